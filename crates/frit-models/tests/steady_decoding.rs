//! The counters that this test reads are per process, so it has a program to itself.

mod support;

use frit_models::{GenerateOptions, LanguageModel, LoraOptions, Session};

use support::{TinyModel, tokens};

#[test]
fn decoding_compiles_plans_and_allocates_nothing_after_the_first_tokens() {
    let folder = TinyModel { dtype: "BF16", ..TinyModel::new() }.write();
    let model = LanguageModel::load(folder.path()).unwrap();
    let trainable = model.with_lora(&LoraOptions::new()).unwrap();
    for (model, temperature) in [(&model, 0.0), (&model, 1.0), (&trainable, 0.0)] {
        let mut session = Session::new(model);
        let mut sequence = tokens(5);
        let mut counters_after = |new_tokens| {
            let options = GenerateOptions::new().temperature(temperature).max_tokens(new_tokens);
            let mut answer = session.generate(&sequence, &options).unwrap();
            answer.by_ref().for_each(|piece| drop(piece.unwrap()));
            sequence.extend(answer.tokens());
            frit::stats()
        };

        let (early, late) = (counters_after(3), counters_after(240));
        assert_eq!(late.kernels_compiled, early.kernels_compiled);
        assert_eq!(late.plans_built, early.plans_built);
        assert_eq!(late.live_bytes, early.live_bytes);

        // The cache grows at 256 positions and again at 512, which is the same work at other sizes.
        let (grown, grown_again) = (counters_after(20), counters_after(300));
        assert_eq!(grown_again.kernels_compiled, grown.kernels_compiled);
    }
}
