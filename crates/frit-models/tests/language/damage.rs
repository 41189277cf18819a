//! Files that are not what they should be, and tokenizers whose parts do not fit.

use std::fs;

use frit::Result;
use frit_models::{LanguageModel, Message, WeightFormat};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::loading::assert_refused;
use crate::lora;
use crate::support::TinyModel;

const TEXT_FILES: [&str; 5] =
    ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"];

/// The model, with the part of one file at `pointer` replaced.
fn with_part(file: &str, pointer: &str, part: Value) -> TempDir {
    let model = TinyModel::new();
    let (folder, mut json) = (model.write(), serde_json::from_slice::<Value>(&model.files()[file]).unwrap());
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    json.pointer_mut(parent).unwrap()[key] = part;
    fs::write(folder.path().join(file), json.to_string()).unwrap();
    folder
}

#[test]
fn a_file_that_is_not_utf_8_text_is_named_with_the_cause() {
    let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for file in TEXT_FILES {
        for (contents, expected) in [
            (wide("\u{feff}{}"), "it is not UTF-8 text"),
            (wide("{}"), "it is not UTF-8 text"),
            (b"version https://git-lfs.github.com/spec/v1\n".into(), "it is a Git LFS pointer"),
        ] {
            let folder = TinyModel::new().write();
            fs::write(folder.path().join(file), contents).unwrap();
            assert_refused(folder.path(), &format!("{file}: {expected}"));
        }
    }
}

#[test]
#[cfg(unix)]
fn a_broken_link_or_a_device_is_not_taken_for_an_absent_file() {
    for file in TEXT_FILES {
        for (target, expected) in [("absent", "a link is broken"), ("/dev/zero", "it is not a regular file")] {
            let folder = TinyModel::new().write();
            let _ = fs::remove_file(folder.path().join(file));
            std::os::unix::fs::symlink(target, folder.path().join(file)).unwrap();
            assert_refused(folder.path(), expected);
        }
    }
}

#[test]
fn a_template_s_mark_and_line_endings_change_nothing() -> Result<()> {
    let prompt = |template: &str| {
        let folder = TinyModel::new().write();
        fs::write(folder.path().join("chat_template.jinja"), template)?;
        LanguageModel::load(folder)?.encode_chat(&[Message::user("x")])
    };
    let clean = "{% for m in messages %}\n«{{ m.content }}»\n{% endfor %}\n答:\n";
    assert_eq!(prompt(&format!("\u{feff}{}", clean.replace('\n', "\r\n")))?, prompt(clean)?);
    Ok(())
}

#[test]
fn a_special_token_that_is_no_text_is_refused() {
    assert_refused(
        with_part("tokenizer_config.json", "/bos_token", json!(1)).path(),
        "`bos_token` must be a token's text",
    );
}

/// The `tokenizers` crate panics on each of these.
#[test]
fn a_tokenizer_whose_parts_do_not_fit_is_an_error() {
    for (pointer, part) in [
        ("/model", json!({"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]})),
        ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": null})),
        ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": "AAAAAA=="})),
        ("/pre_tokenizer", json!({"type": "FixedLength", "length": 0})),
        ("/post_processor/special_tokens", json!({})),
        ("/post_processor/single/1/Sequence/id", json!("B")),
        ("/decoder", json!({"type": "Strip", "content": "a", "start": 1, "stop": 1})),
    ] {
        let folder = with_part("tokenizer.json", pointer, part);
        let text = LanguageModel::load(&folder).and_then(|model| model.decode(&model.encode("a")?));
        lora::assert_refused(text.clone(), "tokenizer.json: ");
        lora::assert_refused(text, "its parts do not fit together");
        if pointer.starts_with("/post_processor") {
            let saved =
                LanguageModel::load(&folder).unwrap().save_gguf(folder.path().join("a.gguf"), WeightFormat::F32);
            lora::assert_refused(saved, "its parts do not fit together");
        }
    }
}

#[test]
fn a_token_that_the_model_lacks_is_named() {
    let model = LanguageModel::load(with_part("tokenizer.json", "/model/vocab/a", json!(999))).unwrap();
    lora::assert_refused(model.perplexity("banana"), "the token 999 is outside the model's vocabulary of 259");
}
