//! `frit perplexity`.

use std::io::{self, IsTerminal};

use frit_models::LanguageModel;
use serde_json::json;

use crate::arguments::Perplexity;
use crate::{Failure, output, text};

pub fn run(Perplexity { file, model, window, json }: Perplexity) -> Result<(), Failure> {
    let text = text::read_file(&file)?;
    let model = LanguageModel::load(model)?;
    let mut windows = model.running_perplexity(&text, window as usize)?;
    let (count, show_progress) = (windows.len(), io::stderr().is_terminal() && windows.len() > 1);
    let perplexity = (1..).zip(&mut windows).try_fold(f64::NAN, |_, (done, so_far)| {
        so_far.inspect(|so_far| {
            if show_progress {
                output::tell(format_args!("\r{so_far:9.4} after {done} of {count} windows"));
            }
        })
    });
    if show_progress {
        output::tell("\n");
    }
    let perplexity = perplexity?;
    if json {
        return output::print_json(json!({"perplexity": perplexity}));
    }
    output::print(format_args!("{perplexity:.4}\n"))
}
