//! Any bytes as a file of tensors, in the format that `FUZZ_EXTENSION` names. What loads must also be readable.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use frit::DType;
use frit_fuzz::{folder, is_modest};

static PATH: LazyLock<PathBuf> =
    LazyLock::new(|| folder().join("input").with_extension(std::env::var("FUZZ_EXTENSION").expect("an extension")));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(&*PATH, bytes).unwrap();
    let names_the_file = |error: frit::Error| assert!(error.to_string().contains("input."), "{error}");
    let Ok(tensors) = frit::load(&*PATH).map_err(names_the_file) else { return };
    for (_, tensor) in tensors.into_iter().filter(|(_, tensor)| is_modest(tensor)) {
        if let Ok(values) = tensor.to_dtype(DType::F64).to_vec::<f64>().map_err(names_the_file) {
            assert_eq!(values.len(), tensor.shape().unwrap().iter().product::<usize>());
        }
    }
});
