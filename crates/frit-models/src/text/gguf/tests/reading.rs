//! From metadata to tokens, and back to text.

use std::collections::BTreeMap;

use frit::Result;
use frit::gguf::Value;

use super::super::keys;
use super::super::splitting::SPLITTINGS;
use super::{assert_fails, expected, metadata, texts};
use crate::text::metadata::read;
use crate::text::{Message, TextStream};

/// The last four tokens of the byte-level vocabulary are `<s>`, `<|im_end|>`, `<tool>` and `<tool>s`.
const START: u32 = 640;

#[test]
fn scores_give_the_tokens_and_the_text_that_sentencepiece_gives() -> Result<()> {
    let cases: BTreeMap<String, Vec<(Vec<u32>, String)>> = expected("sentence_piece");
    assert_eq!(cases.len(), 3);
    for (name, cases) in cases {
        let tokenizer = read(&metadata(&name))?.tokenizer;
        for (text, (tokens, decoded)) in texts().iter().zip(cases) {
            assert_eq!(tokenizer.encode(text, false)?, tokens, "{name}: {text:?}");
            // SentencePiece keeps a first space that follows an unknown token, and when trimming drops more than one.
            if !(tokens.contains(&0) || name == "trimmed" && text.starts_with('▁')) {
                assert_eq!(tokenizer.decode(&tokens)?, decoded, "{name}: {text:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn each_pre_tokenizer_gives_the_tokens_that_its_patterns_do() -> Result<()> {
    let (mut metadata, cases) = (metadata("byte_level"), expected::<BTreeMap<String, Vec<Vec<u32>>>>("byte_level"));
    for splitting in SPLITTINGS {
        metadata.insert(keys::SPLITTING, *splitting.names.last().unwrap());
        let (tokenizer, name) = (read(&metadata)?.tokenizer, splitting.names[0]);
        for (text, tokens) in texts().iter().zip(&cases[name]) {
            assert_eq!(tokenizer.encode(text, false)?, *tokens, "{name}: {text:?}");
            assert_eq!(tokenizer.decode(tokens)?, *text);
        }
    }
    Ok(())
}

#[test]
fn a_long_run_of_one_character_is_no_trouble() -> Result<()> {
    for name in ["byte_level", "pieces"] {
        let (tokenizer, text) = (read(&metadata(name))?.tokenizer, " ".repeat(50_000) + "a");
        assert_eq!(tokenizer.decode(&tokenizer.encode(&text, true)?)?, text);
    }
    Ok(())
}

#[test]
fn markers_follow_the_file_or_else_the_kind_of_tokenizer() -> Result<()> {
    let markers = |name, changes: &[(&str, Value)]| {
        let mut metadata = metadata(name);
        changes.iter().for_each(|(key, value)| drop(metadata.insert(*key, value.clone())));
        read(&metadata)?.tokenizer.encode("", true)
    };
    assert_eq!(markers("pieces", &[])?, [1]);
    assert_eq!(markers("pieces", &[(keys::ADDS_START, false.into()), (keys::ADDS_END, true.into())])?, [2]);
    assert_eq!(markers("pieces", &[("tokenizer.ggml.bos_token_id", u32::MAX.into())])?, [0; 0]);
    assert_eq!(markers("byte_level", &[])?, [0; 0]);
    assert_eq!(markers("byte_level", &[(keys::ADDS_START, true.into())])?, [START]);
    assert_eq!(markers("byte_level", &[(keys::SPLITTING, "llama-bpe".into())])?, [START]);
    Ok(())
}

#[test]
fn a_control_token_is_matched_whole_and_starts_a_new_text() -> Result<()> {
    let tokenizer = read(&metadata("pieces"))?.tokenizer;
    let word = tokenizer.encode("the", false)?;
    let tokens = tokenizer.encode("the</s><s>the", false)?;
    assert_eq!(tokens, [&word[..], &[2, 1], &word].concat());
    assert_eq!(tokenizer.decode(&tokens)?, "the the");
    Ok(())
}

#[test]
fn the_template_and_the_stop_tokens_come_from_the_file() -> Result<()> {
    let mut metadata = metadata("byte_level");
    let text = read(&metadata)?;
    assert!(text.chat_template.is_none());
    assert_eq!(text.stop_tokens, [START + 1]);

    metadata.insert(keys::CHAT_TEMPLATE, "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}{{ pad_token }}");
    for (role, token) in [("eos", START + 2), ("eot", 7), ("eom", 5), ("padding", 0)] {
        metadata.insert(format!("tokenizer.ggml.{role}_token_id"), token);
    }
    let text = read(&metadata)?;
    assert_eq!(text.chat_template.unwrap().render(&[Message::user("Hi")])?, "<s>Hi<tool>!");
    assert_eq!(text.stop_tokens, [5, 7, START + 1, START + 2]);
    Ok(())
}

#[test]
fn streamed_pieces_join_to_the_full_decode() -> Result<()> {
    for name in ["byte_level", "pieces", "unprefixed"] {
        let tokenizer = read(&metadata(name))?.tokenizer;
        // Bytes of characters, spaces, special tokens, and one that is not in the vocabulary.
        let choices = [tokenizer.encode("€<s>  the🙂<tool>", false)?, vec![9999]].concat();
        let mut state = 1u64;
        for _ in 0..2000 {
            let mut pick = |_| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                choices[(state >> 33) as usize % choices.len()]
            };
            let (tokens, mut stream) = ([(); 6].map(&mut pick), TextStream::new(&tokenizer));
            let pieces = tokens.iter().map(|&token| stream.push(token)).collect::<Result<String>>()?;
            assert_eq!(pieces + &stream.waiting_text()?, tokenizer.decode(&tokens)?, "{name}: {tokens:?}");
        }
    }
    Ok(())
}

#[test]
fn faulty_metadata_is_refused_by_name() {
    let cases: [(_, _, Option<Value>, _); 12] = [
        ("pieces", keys::MODEL, None, "pieces.gguf: `tokenizer.ggml.model` is missing"),
        ("pieces", keys::MODEL, Some("bert".into()), "pieces.gguf: the tokenizer `bert`"),
        ("pieces", keys::SCORES, None, "`tokenizer.ggml.scores` is missing"),
        ("pieces", keys::SCORES, Some(vec![1f32].into()), "has 1 items, but there are 450 tokens"),
        ("pieces", keys::KINDS, Some(vec![1].into()), "token_type` has 1 items"),
        ("pieces", keys::KINDS, Some(vec![7; 450].into()), "has the unknown type 7"),
        ("pieces", keys::SPACE_SCHEME, Some("last".into()), "\"last\" is not supported"),
        ("pieces", "tokenizer.ggml.eos_token_id", Some(450.into()), "is 450, but there are 450 tokens"),
        ("byte_level", keys::SPLITTING, Some("viking".into()), "the pre-tokenizer `viking`"),
        ("byte_level", keys::MERGES, Some(vec!["q z"].into()), "needs the token \"qz\", which is missing"),
        ("byte_level", keys::MERGES, Some(vec!["q"].into()), "needs the token \"\""),
        ("byte_level", keys::ADDS_END, Some(true.into()), "`tokenizer.ggml.eos_token_id` is missing"),
    ];
    for (name, key, value, cause) in cases {
        let mut metadata = metadata(name);
        match value {
            Some(value) => metadata.insert(key, value),
            None => metadata.remove(key),
        };
        assert_fails(read(&metadata), cause);
    }
}

#[test]
fn a_character_that_nothing_can_stand_for_is_an_error() -> Result<()> {
    let mut metadata = metadata("unprefixed");
    metadata.remove(keys::KINDS);
    assert_fails(read(&metadata)?.tokenizer.encode("a🙂", false), "no token for \"🙂\"");
    Ok(())
}
