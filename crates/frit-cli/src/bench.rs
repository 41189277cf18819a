//! `frit bench`.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::{Duration, Instant};

use frit_models::LanguageModel;
use frit_onnx::Model;
use serde_json::json;

use crate::arguments::Bench;
use crate::files::is_onnx;
use crate::{Failure, inputs, output};

/// After its first run, an ONNX model runs for this long, within these numbers of runs.
const DURATION: Duration = Duration::from_secs(1);
const FEWEST_RUNS: usize = 5;
const MOST_RUNS: usize = 1000;

pub fn run(Bench { model, inputs, prompt_tokens, new_tokens, json }: Bench) -> Result<(), Failure> {
    let refuse = |problem| Err(Failure::WrongCall(frit::Error::msg(format!("{problem} {}", model.display()))));
    match is_onnx(&model) {
        true if prompt_tokens.is_some() => refuse("--prompt-tokens is for language models, and not for"),
        true if new_tokens.is_some() => refuse("--new-tokens is for language models, and not for"),
        true => onnx(&model, &inputs.files, json),
        false if !inputs.files.is_empty() => refuse("--input is for `.onnx` files, and not for"),
        false => {
            let count = |given: Option<NonZeroUsize>, default| given.map_or(default, NonZeroUsize::get);
            language(&model, count(prompt_tokens, 256), count(new_tokens, 64), json)
        }
    }
}

fn onnx(path: &Path, files: &[String], json: bool) -> Result<(), Failure> {
    let model = Model::load(path)?;
    let inputs = inputs::read(&model, files)?;
    let device = frit::Tensor::zeros([1]).device()?;
    let milliseconds = || {
        let start = Instant::now();
        frit::eval(model.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?.into_vec())?;
        device.synchronize()?;
        frit::Result::Ok(start.elapsed().as_secs_f64() * 1000.0)
    };
    let (first, start, mut times) = (milliseconds()?, Instant::now(), Vec::new());
    while times.len() < FEWEST_RUNS || (times.len() < MOST_RUNS && start.elapsed() < DURATION) {
        times.push(milliseconds()?);
    }
    times.sort_by(f64::total_cmp);
    let (median, runs) = (times[times.len() / 2], times.len());
    if json {
        return output::print_json(json!({"median_ms": median, "first_ms": first}));
    }
    output::print(format_args!("first  {first:10.3} ms\nmedian {median:10.3} ms of {runs} more runs\n"))
}

fn language(model: &Path, prompt_tokens: usize, new_tokens: usize, json: bool) -> Result<(), Failure> {
    let speed = LanguageModel::load(model)?.measure_speed(prompt_tokens, new_tokens)?;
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
