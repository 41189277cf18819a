//! What is too large is refused before it costs time or memory.

use std::fs::{self, File};

use frit_models::LanguageModel;
use serde_json::json;

use crate::loading::assert_refused;
use crate::lora;
use crate::support::TinyModel;

#[test]
fn a_file_is_refused_by_its_length_alone() {
    for (file, limit) in
        [("config.json", 32_000_000), ("tokenizer.json", 128_000_000), ("chat_template.jinja", 100_000)]
    {
        let folder = TinyModel::new().write();
        File::create(folder.path().join(file)).unwrap().set_len(limit + 1).unwrap();
        assert_refused(folder.path(), &format!("{file}: it has {} bytes, but the limit is {limit}", limit + 1));
    }
}

#[test]
fn deep_json_is_refused() {
    for file in ["config.json", "tokenizer.json"] {
        let folder = TinyModel::new().write();
        let deep = format!(r#"{{"decoder": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
        fs::write(folder.path().join(file), deep).unwrap();
        assert_refused(folder.path(), "recursion limit exceeded");
    }
}

#[test]
fn the_context_ends_where_positions_stop_being_exact() {
    let yarn = json!({"rope_scaling": {"type": "yarn", "factor": 1e30}});
    for changes in [json!({"max_position_embeddings": u32::MAX}), yarn] {
        assert_eq!(LanguageModel::load(TinyModel::with(changes).write()).unwrap().context_length(), 1 << 24);
    }
}

#[test]
fn a_text_is_refused_before_it_is_tokenized() {
    let model = LanguageModel::load(TinyModel::new().write()).unwrap();
    lora::assert_refused(model.encode(&"a".repeat(16_000_001)), "it has 16000001 bytes, but the limit is 16000000");
}
