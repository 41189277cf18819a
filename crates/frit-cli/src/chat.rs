//! `frit chat`.

use std::io::{self, IsTerminal};
use std::iter;

use frit_models::{LanguageModel, Message, Session};

use crate::arguments::Answering;
use crate::{Failure, output, text};

pub fn run(answering: Answering) -> Result<(), Failure> {
    let options = answering.options()?;
    let model = LanguageModel::load(&answering.model)?;
    // A model that cannot chat should say so before the user has typed anything.
    model.encode_chat(&[answering.opening(), vec![Message::user("Hello")]].concat())?;

    let mut session = Session::new(&model);
    let mut messages = answering.opening();
    let is_interactive = io::stdin().is_terminal();
    if is_interactive {
        output::tell("Type a message. /clear starts over, and /exit or Ctrl-D leaves.\n");
    }
    for line in iter::repeat_with(|| read_lines(is_interactive)).take_while(|lines| !lines.is_empty()).flatten() {
        match line?.trim() {
            "" => {}
            "/exit" => break,
            "/clear" => messages = answering.opening(),
            question => {
                messages.push(Message::user(question));
                match model.encode_chat(&messages).and_then(|prompt| session.generate(&prompt, &options)) {
                    Ok(answer) => messages.push(Message::assistant(output::stream(answer)?)),
                    // One message that does not fit need not end the conversation.
                    Err(error) if is_interactive => {
                        messages.pop();
                        output::tell(format_args!("error: {error}; /clear starts over\n"));
                    }
                    Err(error) => return Err(error.into()),
                }
            }
        }
    }
    Ok(())
}

/// One line, unless they end in carriage returns alone, and none at the end of the input.
fn read_lines(is_interactive: bool) -> Vec<frit::Result<String>> {
    if is_interactive {
        output::tell("\n> ");
    }
    let lines = match text::read_line() {
        Ok(text) => text.lines().map(|line| Ok(line.into())).collect(),
        Err(error) => vec![Err(error)],
    };
    if is_interactive && lines.is_empty() {
        output::tell("\n");
    }
    lines
}
