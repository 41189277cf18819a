//! The counters that this test reads are per process, so it has a program to itself.

mod support;

use frit_models::{GenerateOptions, LanguageModel, LoraOptions, Session};
use serde_json::json;

use support::{TinyModel, tokens};

#[test]
fn decoding_compiles_plans_and_allocates_nothing_after_the_first_tokens() {
    let folder = TinyModel { dtype: "BF16", ..TinyModel::new() }.write();
    let model = LanguageModel::load(folder.path()).unwrap();
    let plans_after_a_prompt = || {
        frit::eval([Session::new(&model).logits(&tokens(5)).unwrap()]).unwrap();
        frit::stats().plans_built
    };
    assert_eq!(plans_after_a_prompt(), plans_after_a_prompt(), "reading the weights takes no plan of its own");

    let trainable = model.with_lora(&LoraOptions::new()).unwrap();
    // This window begins to slide among the tokens that are counted, which takes one more plan.
    let sliding_folder = TinyModel::with(json!({"model_type": "mistral", "sliding_window": 40})).write();
    let sliding = LanguageModel::load(sliding_folder.path()).unwrap();
    for (model, temperature, new_plans) in
        [(&model, 0.0, 0), (&model, 1.0, 0), (&trainable, 0.0, 0), (&sliding, 0.0, 1)]
    {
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
        assert_eq!(late.plans_built, early.plans_built + new_plans);
        assert_eq!(late.live_bytes, early.live_bytes);

        // The cache grows at 256 positions and again at 512, which is the same work at other sizes.
        let (grown, grown_again) = (counters_after(20), counters_after(300));
        assert_eq!(grown_again.kernels_compiled, grown.kernels_compiled);
    }
}
