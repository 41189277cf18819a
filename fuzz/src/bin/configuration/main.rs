//! Damaged model configurations.
#![no_main]

libfuzzer_sys::fuzz_target!(|_bytes: &[u8]| {
    let _ = frit_models::LanguageModel::load(frit_fuzz::folder());
});
