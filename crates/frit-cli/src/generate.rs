//! `frit generate`.

use frit_models::{LanguageModel, Message, Session};
use serde_json::json;

use crate::arguments::Generate;
use crate::{Failure, output};

pub fn run(Generate { prompt, answering, raw, json }: Generate) -> Result<(), Failure> {
    let options = answering.options()?;
    let model = LanguageModel::load(&answering.model)?;
    let prompt = if raw {
        model.encode(&prompt)?
    } else {
        model.encode_chat(&[answering.opening(), vec![Message::user(prompt)]].concat())?
    };
    let mut session = Session::new(&model);
    let mut answer = session.generate(&prompt, &options)?;
    if !json {
        return output::stream(answer).map(drop);
    }
    let text: String = answer.by_ref().collect::<frit::Result<_>>()?;
    output::print_json(json!({"text": text, "tokens": answer.tokens(), "prompt_tokens": prompt}))
}
