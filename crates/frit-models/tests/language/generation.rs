//! Prompts, stopping and streaming.

use std::{fs, thread};

use frit::prelude::*;
use frit_models::{GenerateOptions, LanguageModel, Message, Session, StopReason};
use serde_json::json;

use crate::logits::{EXACT, assert_close};
use crate::reference;
use crate::support::{CONTEXT_LENGTH, TinyModel, spelled, tokens};

#[derive(Debug, PartialEq)]
struct Answer {
    pieces: Vec<String>,
    tokens: Vec<u32>,
    stop_reason: StopReason,
}

fn answer(model: &LanguageModel, prompt: &[u32], options: GenerateOptions) -> Answer {
    let mut session = Session::new(model);
    let mut generation = session.generate(prompt, &options).unwrap();
    let pieces = generation.by_ref().map(Result::unwrap).collect();
    Answer { pieces, tokens: generation.tokens().into(), stop_reason: generation.stop_reason().unwrap() }
}

fn greedy(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::new().temperature(0.0).max_tokens(max_tokens)
}

#[test]
fn greedy_tokens_are_those_of_the_reference() {
    let tiny = TinyModel::new();
    let mut expected = tokens(5);
    for _ in 0..12 {
        let logits = reference::logits(&tiny, &expected);
        expected.push((0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32);
    }
    let folder = tiny.write();
    let answer = answer(&LanguageModel::load(folder.path()).unwrap(), &tokens(5), greedy(12));
    assert_eq!((&answer.tokens[..], answer.stop_reason), (&expected[5..], StopReason::MaxTokens));
}

#[test]
fn a_seed_fixes_the_answer_on_any_thread_and_pieces_join_to_its_text() {
    let folder = TinyModel::new().write();
    let model = LanguageModel::load(folder.path()).unwrap();
    let sample = |seed| answer(&model, &tokens(3), GenerateOptions::new().temperature(2.0).seed(seed).max_tokens(60));
    let [first, again, other] = thread::scope(|scope| {
        [1, 1, 2].map(|seed| scope.spawn(move || sample(seed))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(first, again);
    assert_ne!(first.tokens, other.tokens);
    for answer in [first, other] {
        assert!(!answer.pieces.contains(&String::new()));
        assert_eq!(answer.pieces.concat(), model.decode(&answer.tokens).unwrap());
    }
}

#[test]
fn a_stop_token_from_either_file_ends_the_answer() {
    let folder = TinyModel::new().write();
    let free = answer(&LanguageModel::load(folder.path()).unwrap(), &tokens(5), greedy(8)).tokens;
    let stop = free[3];
    let end = free.iter().position(|&token| token == stop).unwrap();

    fs::write(folder.path().join("generation_config.json"), json!({"eos_token_id": [9999, stop]}).to_string()).unwrap();
    for folder in [folder, TinyModel::with(json!({"eos_token_id": stop})).write()] {
        let model = LanguageModel::load(folder.path()).unwrap();
        let answer = answer(&model, &tokens(5), greedy(8));
        assert_eq!((&answer.tokens[..], answer.stop_reason), (&free[..=end], StopReason::StopToken));
        assert_eq!(answer.pieces.concat(), model.decode(&free[..end]).unwrap());
    }
}

#[test]
fn an_answer_ends_with_the_context_or_its_limit() {
    let folder = TinyModel::with(json!({"max_position_embeddings": 10})).write();
    let model = LanguageModel::load(folder.path()).unwrap();
    for (prompt, limit, expected) in [
        (7, 99, (3, StopReason::ContextFull)),
        (10, 99, (0, StopReason::ContextFull)),
        (7, 0, (0, StopReason::MaxTokens)),
    ] {
        let answer = answer(&model, &tokens(prompt), greedy(limit));
        assert_eq!((answer.tokens.len(), answer.stop_reason), expected);
    }
}

#[test]
fn a_session_survives_a_dropped_answer_and_refused_prompts() {
    let folder = TinyModel::new().write();
    let model = LanguageModel::load(folder.path()).unwrap();
    let mut session = Session::new(&model);
    session.generate(&tokens(5), &greedy(20)).unwrap().next().unwrap().unwrap();
    for (prompt, options, expected) in [
        (vec![], greedy(1), "the prompt is empty"),
        (tokens(CONTEXT_LENGTH + 1), greedy(1), "the prompt has 601 tokens, but the model's context holds 600"),
        (vec![259], greedy(1), "the token 259 is outside the model's vocabulary of 259"),
        (vec![1], greedy(1).temperature(f64::NAN), "the temperature must be a finite number, 0 or more, not NaN"),
        (vec![1], greedy(1).top_p(0.0), "top-p must be above 0 and at most 1, not 0"),
    ] {
        assert_eq!(session.generate(&prompt, &options).unwrap_err().to_string(), expected);
    }
    let pieces: Vec<_> = session.generate(&tokens(6), &greedy(9)).unwrap().map(Result::unwrap).collect();
    assert_eq!(pieces, answer(&model, &tokens(6), greedy(9)).pieces);
}

#[test]
fn a_conversation_reads_no_earlier_turn_again() -> frit::Result<()> {
    // It answers in capitals, so that its text gives its own tokens back.
    let mut tiny = TinyModel::new();
    let rows = tiny.weights.get_mut("lm_head.weight").unwrap().values.chunks_mut(24);
    rows.zip(0..).filter(|(_, token)| !(65..91).contains(token)).for_each(|(row, _)| row.fill(0.0));
    let folder = tiny.write();
    let model = LanguageModel::load(folder.path())?;
    let (mut session, mut messages) = (Session::new(&model), vec![Message::user("123")]);
    let first: String = session.generate(&model.encode_chat(&messages)?, &greedy(6))?.collect::<Result<_, _>>()?;
    messages.extend([Message::assistant(&first), Message::user("456")]);
    let prompt = model.encode_chat(&messages)?;
    let expected = reference::logits(&tiny, &prompt);

    // From now on, reading any of these gives NaN. The answer's last token has been picked, but not yet read.
    let (said, unread) = first.split_at(5);
    let spoiled = spelled(&format!("[123{}", said.replace(unread, "")));
    assert!(spoiled.len() > 4, "{first}");
    let name = "model.embed_tokens.weight";
    let table = spoiled.iter().fold(model.state_dict().get(name), |table, &row| table.slice_set(s![row], f32::NAN));
    model.load_partial([(name, table)])?;
    assert_close(&session.logits(&prompt)?.to_vec()?, &expected, EXACT, "the second turn");
    assert!(Session::new(&model).logits(&prompt)?.isnan().all(..).item::<bool>()?);
    Ok(())
}

#[test]
fn prompts_have_one_start_token_and_are_never_cut() {
    let folder = TinyModel::new().write();
    let model = LanguageModel::load(folder.path()).unwrap();
    assert_eq!(model.encode("Grüße aus Köln").unwrap(), spelled("[Grüße aus Köln"));
    let messages = [Message::system("x"), Message::user("é"), Message::assistant("y"), Message::user("z")];
    assert_eq!(model.encode_chat(&messages).unwrap(), spelled("[s:x]u:é]a:y]u:z]a:"));
    for result in [model.encode(""), model.encode_chat(&[]), model.encode_chat(&[Message::user("")])] {
        assert_eq!(result.unwrap_err().to_string(), "the prompt is empty");
    }
}

#[test]
fn the_chat_template_is_found_wherever_it_is_kept() {
    let folder = TinyModel::new().write();
    let prompt_after_writing = |file: &str, contents: &str| {
        fs::write(folder.path().join(file), contents).unwrap();
        LanguageModel::load(folder.path()).unwrap().encode_chat(&[Message::user("x")])
    };
    let error = prompt_after_writing("tokenizer_config.json", "{}").unwrap_err();
    assert!(error.to_string().contains("no chat template"), "{error}");
    let named = json!({"chat_template": [{"name": "tools", "template": "a"}, {"name": "default", "template": "b"}]});
    assert_eq!(prompt_after_writing("tokenizer_config.json", &named.to_string()).unwrap(), spelled("b"));
    assert_eq!(prompt_after_writing("chat_template.jinja", "c\n").unwrap(), spelled("c"));
}
