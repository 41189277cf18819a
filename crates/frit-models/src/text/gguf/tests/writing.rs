//! From a loaded tokenizer to metadata, which must read back as the same tokenizer.

use std::collections::BTreeMap;

use frit::Result;
use frit::gguf::Metadata;
use serde_json::{Value, json};

use super::super::keys;
use super::{assert_fails, expected, json, metadata, texts};
use crate::text::metadata::{read, write};
use crate::text::{ChatTemplate, Message, Tokenizer};

/// More than any of the fixtures has.
const SIZE: usize = 700;

/// A fixture, with a value put at each JSON pointer.
fn changed(name: &str, changes: &[(&str, Value)]) -> Tokenizer {
    let mut tokenizer = json(name);
    changes.iter().for_each(|(pointer, value)| *tokenizer.pointer_mut(pointer).unwrap() = value.clone());
    Tokenizer::parse(&tokenizer.to_string()).unwrap()
}

fn byte_level_after(cuts: impl IntoIterator<Item = Value>, use_regex: bool) -> (&'static str, Value) {
    let last = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": use_regex});
    ("/pre_tokenizer", json!({"type": "Sequence", "pretokenizers": Vec::from_iter(cuts.into_iter().chain([last]))}))
}

fn written(tokenizer: &Tokenizer, template: Option<&ChatTemplate>, stop_tokens: &[u32]) -> Result<Metadata> {
    let mut metadata = Metadata::new();
    write(&mut metadata, tokenizer, template, stop_tokens, SIZE).map(|()| metadata)
}

/// Also writes what was read, and expects the same metadata.
#[track_caller]
fn assert_survives(original: &Tokenizer) -> Result<Metadata> {
    let metadata = written(original, None, &[])?;
    let tokenizer = read(&metadata)?.tokenizer;
    for text in texts().iter().flat_map(|text| [text.clone(), format!("<s>{text}<s> {text}")]) {
        assert_eq!(tokenizer.encode(&text, true)?, original.encode(&text, true)?, "{text:?}");
    }
    assert_eq!(written(&tokenizer, None, &[])?.value(keys::TOKENS), metadata.value(keys::TOKENS));
    Ok(metadata)
}

#[test]
fn a_byte_level_tokenizer_is_named_by_its_patterns() -> Result<()> {
    for (name, patterns) in expected::<BTreeMap<String, Vec<String>>>("patterns") {
        let cut = |it| json!({"type": "Split", "pattern": {"Regex": it}, "behavior": "Isolated", "invert": false});
        let keeps_words = ("/model/ignore_merges", json!(name == "llama-bpe" || name == "tekken"));
        let original = changed("byte_level", &[byte_level_after(patterns.iter().map(cut), false), keeps_words]);
        assert_eq!(assert_survives(&original)?.get::<&str>(keys::SPLITTING)?, name);
    }
    let digits = byte_level_after([json!({"type": "Digits", "individual_digits": true})], true);
    let original = changed("byte_level", &[digits, ("/normalizer", json!({"type": "NFC"}))]);
    assert_eq!(assert_survives(&original)?.get::<&str>(keys::SPLITTING)?, "smollm");
    assert_survives(&changed("byte_level", &[("/model/merges", json!([]))])).map(drop)
}

#[test]
fn merges_become_scores_with_each_way_of_adding_a_space() -> Result<()> {
    assert_eq!(assert_survives(&changed("sentence_piece", &[]))?.get::<&str>(keys::MODEL)?, "llama");
    let replace = json("sentence_piece")["normalizer"]["normalizers"][1].clone();
    assert_survives(&changed("sentence_piece", &[("/normalizer", replace)]))?;
    for (scheme, split) in [("first", false), ("always", true), ("never", false)] {
        let step = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split});
        assert_survives(&changed("sentence_piece", &[("/normalizer", Value::Null), ("/pre_tokenizer", step)]))?;
    }
    Ok(())
}

#[test]
fn one_that_came_from_a_file_is_written_again() -> Result<()> {
    for name in ["byte_level", "pieces", "unprefixed", "trimmed"] {
        assert_survives(&read(&metadata(name))?.tokenizer)?;
    }
    Ok(())
}

#[test]
fn padding_is_never_made_and_never_decoded() -> Result<()> {
    let metadata = written(&changed("sentence_piece", &[]), None, &[])?;
    let (tokens, last) = (metadata.get::<Vec<&str>>(keys::TOKENS)?, SIZE as u32 - 1);
    assert_eq!((tokens.len(), tokens[SIZE - 1]), (SIZE, "[PAD699]"));
    let tokenizer = read(&metadata)?.tokenizer;
    assert!(!tokenizer.encode("[PAD699]", false)?.contains(&last));
    assert_eq!(tokenizer.decode(&[last])?, "");
    assert_fails(write(&mut Metadata::new(), &tokenizer, None, &[], 699), "700 tokens, but the model has only 699");
    Ok(())
}

#[test]
fn the_template_and_the_stop_tokens_come_back() -> Result<()> {
    let tokenizer = changed("sentence_piece", &[]);
    let template = |text, start, end| ChatTemplate::new(text, [Some(start), Some(end), None, None, None, None, None]);
    let chat = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}";
    let text = read(&written(&tokenizer, Some(&template(chat, "<s>", "<tool>")), &[2, 9, 8, 9, 5000])?)?;
    assert_eq!(text.chat_template.unwrap().render(&[Message::user("Hi")])?, "<s>Hi<tool>");
    assert_eq!(text.stop_tokens, [2, 8, 9, 450]);
    assert_eq!(written(&tokenizer, None, &[2])?.get::<u32>("tokenizer.ggml.eos_token_id")?, 2);

    assert_fails(written(&tokenizer, None, &[6, 7, 8, 9]), "[6, 7, 8, 9], and a file can name only 3");
    assert_fails(written(&tokenizer, Some(&template(chat, "</s>", "</s>")), &[]), "not the token that marks each text");
    assert_fails(written(&tokenizer, Some(&template(chat, "<s>", "<end>")), &[]), "`eos_token`, \"<end>\", is not in");
    written(&tokenizer, Some(&template("{{ messages }}", "</s>", "<end>")), &[]).map(drop)
}

#[test]
fn what_gguf_cannot_express_is_refused_with_the_reason() {
    let mut merges = json("sentence_piece")["model"]["merges"].clone();
    merges.as_array_mut().unwrap().remove(0);
    let cases = [
        ("byte_level", "/normalizer", json!({"type": "Lowercase"}), "its normalizer, [{\"type\":\"Lowercase\"}]"),
        ("byte_level", "/model/ignore_merges", json!(true), "its pre-tokenizer, [{"),
        ("byte_level", "/model/dropout", json!(0.5), "it has a `dropout`"),
        ("byte_level", "/added_tokens/0/rstrip", json!(true), "the added token \"<s>\" has `rstrip` set"),
        ("byte_level", "/model", json!({"type": "WordLevel", "vocab": {}, "unk_token": ""}), "\"WordLevel\""),
        ("sentence_piece", "/added_tokens/1/normalized", json!(true), "has `normalized` set"),
        ("sentence_piece", "/model/byte_fallback", json!(false), "does not fall back on a token for each byte"),
        ("sentence_piece", "/model/merges", merges, "its merges cannot be put as scores"),
        ("sentence_piece", "/normalizer", json!({"type": "NFKC"}), "NFKC"),
        ("sentence_piece", "/post_processor/special_tokens/<s>/ids", json!([1, 2]), "marks a text with [1, 2]"),
        ("sentence_piece", "/model/vocab/<0x00>", json!(4_000_000_000u32), "but the model has only 700"),
    ];
    for (name, pointer, value, cause) in cases {
        let mut metadata = Metadata::new();
        assert_fails(write(&mut metadata, &changed(name, &[(pointer, value)]), None, &[], SIZE), cause);
        assert_eq!(metadata, Metadata::new());
    }
}
