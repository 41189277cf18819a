//! Text as people save it.

use std::fs;

use crate::program::{Run, frit, success};
use crate::support::TinyModel;

const CLEAN: &str = "Größe, 大小\nand more\n";

fn equivalents() -> [String; 3] {
    [format!("\u{feff}{CLEAN}"), CLEAN.replace('\n', "\r\n"), CLEAN.replace('\n', "\r")]
}

/// UTF-16 with a mark and without, and Latin-1.
fn other_encodings() -> [Vec<u8>; 3] {
    let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [wide("\u{feff}Size\n"), wide("Size\n"), b"Gr\xf6\xdfe\n".into()]
}

#[test]
fn a_text_file_has_one_perplexity_or_is_refused() {
    let folder = tempfile::Builder::new().prefix("mein Größe 模型").tempdir().unwrap();
    TinyModel::new().write_to(folder.path());
    let perplexity = |contents: &[u8]| {
        let (path, mut command) = (folder.path().join("é 文.txt"), frit(&["perplexity", "--model"]));
        fs::write(&path, contents).unwrap();
        command.arg(folder.path()).arg(path);
        command
    };
    let expected = perplexity(CLEAN.as_bytes()).text();
    for text in equivalents() {
        assert_eq!(perplexity(text.as_bytes()).text(), expected, "{text:?}");
    }
    for bytes in other_encodings() {
        perplexity(&bytes).fails(1, "é 文.txt: it is not UTF-8 text");
    }
}

#[test]
fn piped_messages_have_one_answer_or_are_refused() {
    let folder = TinyModel::new().write();
    let chat = |input: &[u8]| {
        frit(&["chat", "--temperature=0", "--max-tokens=4", "--model"]).arg(folder.path()).with_input(input)
    };
    let expected = success(chat(CLEAN.as_bytes()));
    for text in equivalents() {
        assert_eq!(success(chat(text.as_bytes())), expected, "{text:?}");
    }
    for bytes in other_encodings() {
        assert!(chat(&bytes).stderr.starts_with(b"error: cannot read standard input: it is not UTF-8 text"));
    }
}

#[test]
#[cfg(unix)]
fn a_text_without_end_is_refused() {
    let (folder, expected) = (TinyModel::new().write(), "the text is longer than the limit of 16000000 bytes");
    frit(&["perplexity", "/dev/zero"]).fails(1, expected);
    let output = frit(&["chat", "--model"]).arg(folder.path()).stdin(fs::File::open("/dev/zero").unwrap()).output();
    assert!(String::from_utf8(output.unwrap().stderr).unwrap().contains(expected));
}

#[test]
fn a_tokenizer_that_its_library_panics_on_is_one_message() {
    let folder = TinyModel::new().write();
    let tokenizer = r#"{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}}"#;
    fs::write(folder.path().join("tokenizer.json"), tokenizer).unwrap();
    frit(&["generate", "x", "--model"]).arg(folder.path()).fails(1, "tokenizer.json: not a valid tokenizer");
}
