//! Any bytes as an ONNX model.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = frit_onnx::Model::from_bytes(bytes);
});
