//! Loading `.npy` and `.npz`.

use std::fs;

use frit::prelude::*;
use tempfile::tempdir;

use super::{assert_fails, assert_holds, fixture, replaced, write};

/// A version 1 file with the `f32` 1 and 2.
fn with_header(text: &str) -> Vec<u8> {
    let length = (text.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], text.as_bytes(), &1f32.to_le_bytes(), &2f32.to_le_bytes()].concat()
}

#[test]
fn an_array_keeps_its_dtype_and_is_named_after_its_file() -> frit::Result<()> {
    assert_eq!(Tensor::load(fixture("f64.npy"))?.to_vec::<f64>()?, [1.5, -2.0]);
    assert!(frit::load(fixture("f64.npy"))?.contains("f64"));
    Ok(())
}

#[test]
fn each_order_and_version_gives_the_same_matrix() -> frit::Result<()> {
    for name in ["column_major.npy", "version_2.npy", "version_3.npy"] {
        assert_holds(&Tensor::load(fixture(name))?, &[2, 3], &[1, 2, 3, 4, 5, 6]);
    }
    Ok(())
}

#[test]
fn unusual_arrays_load_beside_those_that_cannot() -> frit::Result<()> {
    let tensors = frit::load(fixture("unusual.npz"))?;
    assert_holds(&tensors.get("scalar"), &[], &[7]);
    assert_holds(&tensors.get("empty"), &[0, 3], &[]);
    assert_holds(&tensors.get("column_major"), &[2, 3, 2], &Vec::from_iter(0..12));
    assert_holds(&tensors.get("größe/kernel:0"), &[2, 3], &[1, 2, 3, 4, 5, 6]);
    assert_holds(&tensors.get("odd_booleans").eq(true), &[4], &[0, 1, 1, 1]);
    assert_fails(tensors.get("objects").check(), "the tensor `objects` has the dtype `|O` (Python objects)");
    assert_fails(tensors.get("strings").check(), "`<U4` (strings)");
    assert_fails(tensors.get("times").check(), "`<M8[s]` (times)");
    assert_fails(tensors.get("structured").check(), "the dtype of a structured array");
    assert_fails(
        Tensor::load(fixture("complex.npy")),
        "complex.npy: the tensor `complex` has the dtype `<c16` (complex",
    );
    Ok(())
}

#[test]
fn headers_from_other_writers_are_understood() -> frit::Result<()> {
    let folder = tempdir()?;
    for header in [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (1L, 2L), }\n",
        r#"{"shape":(1,2, ),"fortran_order":True,"descr":"<f4"}"#,
    ] {
        assert_holds(&Tensor::load(write(folder.path(), "X.NPY", with_header(header)))?, &[1, 2], &[1, 2]);
    }
    Ok(())
}

#[test]
fn a_damaged_array_is_named_with_the_cause() {
    let with_shape = |shape| with_header(&format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}"));
    let folder = tempdir().unwrap();
    for (bytes, cause) in [
        (vec![], "bad.npy: it is cut off"),
        (b"1, 2, 3, 4\n".to_vec(), "is not in NumPy's format"),
        (b"version 1\noid sha256:0\n".to_vec(), "Git LFS pointer"),
        (b"\x93NUMPY\x04\x00".to_vec(), "unknown version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "claims a header of 4294967295 bytes"),
        (with_header("{'descr': '<f4', 'shape': (2,)}"), "has a damaged header"),
        (with_shape("(-2,)"), "has a damaged header"),
        (with_shape("(3,)"), "needs 12 bytes, but has 8"),
        (with_shape("(1000000000000,)"), "needs 4000000000000 bytes"),
        (with_shape("(4294967296, 4294967296)"), "has too large a shape"),
    ] {
        assert_fails(Tensor::load(write(folder.path(), "bad.npy", bytes)), cause);
    }
}

#[test]
fn a_damaged_archive_is_named_with_the_cause() -> frit::Result<()> {
    let (folder, whole) = (tempdir()?, fs::read(fixture("zip64.npz"))?);
    let load = |bytes: &[u8]| frit::load(write(folder.path(), "bad.npz", bytes));
    assert_fails(load(&whole[..whole.len() - 30]), "bad.npz: it is cut off or is not a zip archive");
    assert_fails(load(&replaced(&whole, b"first", b"frost")), "`first.npy` is damaged");
    assert_fails(load(&fs::read(fixture("dtypes.pt"))?), "not one of `.npy` files");

    // Elements are not looked at until they are needed.
    let tensors = load(&replaced(&whole, &6f32.to_le_bytes(), &7f32.to_le_bytes()))?;
    assert_fails(tensors.get("first").to_vec::<f32>(), "bad.npz: it is damaged: a checksum does not match");
    assert_holds(&tensors.get("second"), &[2, 3], &[-1, -2, -3, -4, -5, -6]);
    Ok(())
}
