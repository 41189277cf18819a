//! Loading and saving. `scripts/make_file_fixtures.py` writes the fixtures, with the formats' own libraries.

mod damage;
mod gguf;
#[cfg(target_os = "linux")]
mod limits;
mod numpy;
mod pytorch;
mod safetensors;
mod saving;

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use frit::Tensors;
use frit::prelude::*;

use crate::floats;

const DTYPES: [DType; 13] = {
    use DType::*;
    [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64]
};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/files").join(name)
}

fn write(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    fs::write(folder.join(name), bytes).unwrap();
    folder.join(name)
}

/// `bytes` with the first `from` changed.
fn replaced(bytes: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let start = bytes.windows(from.len()).position(|window| window == from).unwrap();
    [&bytes[..start], to, &bytes[start + from.len()..]].concat()
}

#[track_caller]
fn assert_holds(tensor: &Tensor, shape: &[usize], values: &[i32]) {
    assert_eq!(tensor.shape().unwrap(), shape);
    assert_eq!(floats(tensor), values.iter().map(|&value| f64::from(value)).collect::<Vec<_>>());
}

#[track_caller]
fn assert_fails(outcome: frit::Result<impl Debug>, expected: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}

/// Expects 0, 1, 2 and 100 in each dtype, under its name.
#[track_caller]
fn assert_every_dtype(tensors: &Tensors, has_bf16: bool) {
    assert_eq!(tensors.len(), 12 + usize::from(has_bf16));
    for dtype in DTYPES.into_iter().filter(|&dtype| has_bf16 || dtype != DType::BF16) {
        let tensor = tensors.get(&dtype.to_string());
        assert_eq!(tensor.dtype().unwrap(), dtype);
        assert_holds(&tensor, &[2, 2], if dtype == DType::Bool { &[0, 1, 1, 1] } else { &[0, 1, 2, 100] });
    }
}

#[test]
fn every_dtype_loads_from_every_format() -> frit::Result<()> {
    for name in ["dtypes.npz", "big_endian_deflated.npz", "dtypes.pt", "legacy_dtypes.pt", "dtypes.safetensors"] {
        assert_every_dtype(&frit::load(fixture(name))?, !name.ends_with(".npz"));
    }
    Ok(())
}

#[test]
fn tensors_are_a_collection_sorted_by_name() -> frit::Result<()> {
    let tensors = frit::load(fixture("zip64.npz"))?;
    assert_eq!((tensors.len(), tensors.is_empty()), (2, false));
    assert_eq!(tensors.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["first", "second"]);
    let sums: Vec<_> = tensors.into_iter().map(|(name, tensor)| (name, floats(&tensor.sum(..))[0])).collect();
    assert_eq!(sums, [("first".into(), 21.0), ("second".into(), -21.0)]);
    assert_fails(Tensor::load(fixture("zip64.npz")), "holds 2 tensors, not one: use `frit::load`");
    Ok(())
}
