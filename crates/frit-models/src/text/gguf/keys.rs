//! The keys of the metadata. Those of single tokens are in `roles`.

pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
pub const MODEL: &str = "tokenizer.ggml.model";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const KINDS: &str = "tokenizer.ggml.token_type";
pub const ADDS_START: &str = "tokenizer.ggml.add_bos_token";
pub const ADDS_END: &str = "tokenizer.ggml.add_eos_token";

pub const MERGES: &str = "tokenizer.ggml.merges";
pub const SPLITTING: &str = "tokenizer.ggml.pre";
pub const COMPOSES: &str = "tokenizer.ggml.normalizer.nfc";

pub const SCORES: &str = "tokenizer.ggml.scores";
pub const ADDS_SPACE: &str = "tokenizer.ggml.add_space_prefix";
pub const SPACE_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
pub const TRIMS_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";
