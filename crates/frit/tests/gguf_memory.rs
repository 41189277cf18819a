//! What loading and saving GGUF hold. The counters are the whole process's, so this is a program of its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use frit::gguf::{self, Metadata};
use frit::{Quantization, Tensor};

const SHAPE: [usize; 2] = [256, 256];

static MOST_HELD: AtomicU64 = AtomicU64::new(0);

/// A copy that notes what is held while it is computed.
fn watched(tensor: Tensor) -> Tensor {
    frit::host_op("watch", [tensor], SHAPE, |[values]: [&[f32]; 1], copy: &mut [f32]| {
        MOST_HELD.fetch_max(frit::stats().live_bytes, Relaxed);
        copy.copy_from_slice(values);
        Ok(())
    })
}

#[test]
fn converting_a_file_never_holds_all_of_it() -> frit::Result<()> {
    let (folder, elements) = (tempfile::tempdir()?, (SHAPE[0] * SHAPE[1]) as u64);
    let (plain, small) = (folder.path().join("plain.gguf"), folder.path().join("small.gguf"));
    gguf::save(&plain, &Metadata::new(), (0..40).map(|number| (number.to_string(), Tensor::ones(SHAPE))))?;
    let quantized = |(name, tensor)| (name, watched(tensor).quantize(Quantization::Q8_0));
    gguf::save(&small, &Metadata::new(), frit::load(plain)?.into_iter().map(quantized))?;
    assert!((1..=4).contains(&(MOST_HELD.load(Relaxed) / (4 * elements))), "{MOST_HELD:?}");

    let (before, tensors) = (frit::stats().live_bytes, frit::load(small)?);
    assert_eq!(frit::stats().live_bytes, before);
    frit::eval([tensors.get("7")])?;
    assert_eq!(frit::stats().live_bytes - before, elements / 32 * 34);
    Ok(())
}
