//! Fine-tunes SmolLM2-135M on a text with LoRA, and shows how it continues that text before and after.
//!
//! ```text
//! cargo run --release -p frit-models --example lora -- [STEPS] [TEXTFILE]
//! ```

use std::{env, fs};

use frit::data::Batches;
use frit::prelude::*;
use frit::{Error, Result, nn, optim};
use frit_models::{GenerateOptions, LanguageModel, LoraOptions, Session};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const OUTPUT: &str = "target/lora";
const BATCH_SIZE: usize = 2;
const SEQUENCE_LENGTH: usize = 64;
const PROMPT_LENGTH: usize = 8;

/// It is invented, so the model can only know it by learning it.
const DEFAULT_TEXT: &str = "The island of Quillmarrow is known for its glass bells, which are cast from black sand \
    and rung only when it snows. Its one town, Ember Stair, has nine hundred steps and no streets. The mayor is \
    chosen each spring by a race between tortoises, and the loser must keep the lighthouse. Ferries leave on Tuesdays, \
    and the fare is one jar of pickled plums. The people of Quillmarrow greet each other by asking which way the wind \
    is leaning, and it is rude to give the true answer. Their oldest law says that no bell may be sold, so a visitor \
    who admires one is expected to steal it, and to send it back within a year.";

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let steps = arguments.next().map_or(Ok(30), |steps| steps.parse());
    let steps: usize = steps.map_err(|_| Error::msg("the arguments are [STEPS] [TEXTFILE]"))?;
    let text = arguments.next().map_or(Ok(DEFAULT_TEXT.into()), fs::read_to_string)?;

    let base = LanguageModel::load(MODEL)?;
    let tokens = base.encode(&text)?;
    if tokens.len() <= PROMPT_LENGTH {
        return Err(Error::msg(format!("the text needs more than {PROMPT_LENGTH} tokens")));
    }
    let prompt = &tokens[..PROMPT_LENGTH];
    println!("Before: {}", continued(&base, prompt)?);

    // The base's weights are shared and frozen, so the adapters are the only parameters.
    frit::seed(0);
    let model = base.with_lora(&LoraOptions::new().rank(8).alpha(16.0))?;
    let optimizer = optim::AdamW::new(model.parameters(), 2e-3);

    for [windows] in batches(&tokens)?.starting_at(0).take(steps) {
        let start = std::time::Instant::now();
        // Each position is asked for the token that follows it.
        let (inputs, labels) = (windows.slice(s![.., ..-1]), windows.slice(s![.., 1..]));
        let loss = nn::cross_entropy(model.forward(&inputs).flatten_axes(0, 1), labels.flatten());
        optimizer.step(&loss.backward()?.clip_norm(1.0))?;
        println!("{} {:?} {:?}", loss.item::<f32>()?, start.elapsed(), frit::stats());
    }

    model.save_lora(OUTPUT)?;
    println!("After: {}", continued(&base.load_lora(OUTPUT)?, prompt)?);
    println!("The adapters and the loss curve are in {OUTPUT}");
    Ok(())
}

/// Windows over the text that overlap by half, in a random order. Each has one token more than the model reads.
fn batches(tokens: &[u32]) -> Result<Batches<1>> {
    let length = SEQUENCE_LENGTH.min(tokens.len() - 1);
    let windows = Tensor::from_vec(tokens.to_vec(), [tokens.len()]).unfold(0, length + 1, length / 2);
    Ok(Batches::new([windows], BATCH_SIZE)?.shuffle(0))
}

/// The prompt, and the likeliest way for it to go on.
fn continued(model: &LanguageModel, prompt: &[u32]) -> Result<String> {
    let greedy = GenerateOptions::new().temperature(0.0).max_tokens(40);
    let rest: String = Session::new(model).generate(prompt, &greedy)?.collect::<Result<_>>()?;
    Ok(model.decode(prompt)? + &rest)
}
