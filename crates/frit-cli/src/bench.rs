//! `frit bench`.

use frit_models::LanguageModel;
use serde_json::json;

use crate::arguments::Bench;
use crate::{Failure, output};

pub fn run(Bench { model, prompt_tokens, new_tokens, json }: Bench) -> Result<(), Failure> {
    let speed = LanguageModel::load(model)?.measure_speed(prompt_tokens.get(), new_tokens.get())?;
    let (prefill, decode) = (speed.prefill_tokens_per_second, speed.decode_tokens_per_second);
    if json {
        let first = speed.first_decode_seconds * 1000.0;
        return output::print_json(
            json!({"prefill_tokens_per_s": prefill, "decode_tokens_per_s": decode, "first_decode_ms": first}),
        );
    }
    output::print(format_args!("prefill {prompt_tokens:6} tokens {prefill:9.1} tokens/s\n"))?;
    output::print(format_args!("decode  {new_tokens:6} tokens {decode:9.1} tokens/s\n"))
}
