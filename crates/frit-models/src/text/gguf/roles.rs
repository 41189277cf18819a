//! The tokens that have a part to play: around a text, in a chat template, and at the end of an answer.

use frit::Result;
use frit::gguf::Metadata;

use super::vocabulary::{Kind, Vocabulary};
use super::{Reasoned, keys};
use crate::text::ChatTemplate;
use crate::text::chat::SPECIAL_TOKENS;

/// What the keys call them: first a chat template's [`SPECIAL_TOKENS`], and then two more that end an answer. The
/// fourth is the format's own spelling.
const NAMES: [&str; 9] = ["bos", "eos", "unknown", "seperator", "padding", "cls", "mask", "eot", "eom"];
const START: usize = 0;
const END: usize = 1;
const UNKNOWN: usize = 2;
const STOPS: [usize; 3] = [END, 7, 8];

/// Special tokens that end an answer, whether the keys name them or not.
const KNOWN_STOPS: [&str; 9] = [
    "</s>",
    "<end_of_turn>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|im_end|>",
    "<｜end▁of▁sentence｜>",
];

fn key(role: usize) -> String {
    format!("tokenizer.ggml.{}_token_id", NAMES[role])
}

#[derive(Clone, Default)]
pub struct Roles {
    /// Each is in the vocabulary.
    tokens: [Option<u32>; NAMES.len()],
    adds_start: bool,
    adds_end: bool,
}

impl Roles {
    /// `start` and `end` go around every text.
    pub fn new(start: Option<u32>, end: Option<u32>, unknown: Option<u32>) -> Self {
        let mut roles = Self { adds_start: start.is_some(), adds_end: end.is_some(), ..Self::default() };
        (roles.tokens[START], roles.tokens[END], roles.tokens[UNKNOWN]) = (start, end, unknown);
        roles
    }

    /// Where the file is silent, `usual` holds.
    pub fn read(metadata: &Metadata, vocabulary: &Vocabulary, usual: Self) -> Result<Self> {
        let mut tokens = usual.tokens.map(|token| token.filter(|&token| vocabulary.kind(token).is_some()));
        for (role, token) in tokens.iter_mut().enumerate() {
            match metadata.optional::<i64>(&key(role))? {
                None => {}
                // Some converters write -1 for a token that the model lacks, and some as a `u32`.
                Some(-1 | 0xffff_ffff) => *token = None,
                Some(number) if (0..vocabulary.len() as i64).contains(&number) => *token = Some(number as u32),
                Some(number) => {
                    let count = vocabulary.len();
                    return Err(metadata.error(format!("`{}` is {number}, but there are {count} tokens", key(role))));
                }
            }
        }
        let adds = |flag: &str, role: usize, usual: bool| match metadata.optional(flag)? {
            Some(true) if tokens[role].is_none() => {
                Err(metadata.error(format!("`{flag}` is true, but `{}` is missing", key(role))))
            }
            given => Ok(given.unwrap_or(usual)),
        };
        let adds_start = adds(keys::ADDS_START, START, usual.adds_start)?;
        Ok(Self { tokens, adds_start, adds_end: adds(keys::ADDS_END, END, usual.adds_end)? })
    }

    /// Those of a SentencePiece vocabulary whose file says nothing.
    pub fn of_sentence_piece() -> Self {
        Self { adds_end: false, ..Self::new(Some(1), Some(2), Some(0)) }
    }

    /// Those of a byte-level vocabulary whose file says nothing.
    pub fn of_byte_level(adds_start: bool) -> Self {
        Self { adds_start, ..Self::default() }
    }

    pub fn write(&self, metadata: &mut Metadata) {
        for (role, token) in self.tokens.into_iter().enumerate() {
            if let Some(token) = token {
                metadata.insert(key(role), token);
            }
        }
        let [start, end] = self.markers();
        metadata.insert(keys::ADDS_START, start.is_some());
        metadata.insert(keys::ADDS_END, end.is_some());
    }

    /// What goes before and after a text.
    pub fn markers(&self) -> [Option<u32>; 2] {
        [self.tokens[START].filter(|_| self.adds_start), self.tokens[END].filter(|_| self.adds_end)]
    }

    /// For a chat template.
    pub fn spellings<'a>(&self, vocabulary: &'a Vocabulary) -> [Option<&'a str>; SPECIAL_TOKENS.len()] {
        std::array::from_fn(|role| self.tokens[role].map(|token| vocabulary.spelling(token)))
    }

    pub fn stop_tokens(&self, vocabulary: &Vocabulary) -> Vec<u32> {
        let named = STOPS.into_iter().filter_map(|role| self.tokens[role]);
        let mut tokens: Vec<u32> = named.chain(known_stops(vocabulary)).collect();
        tokens.sort_unstable();
        tokens.dedup();
        tokens
    }

    /// Takes the tokens that `template` spells. A clash matters only if the template mentions that token.
    pub fn follow(&mut self, template: &ChatTemplate, vocabulary: &Vocabulary) -> Reasoned<()> {
        for (role, (name, spelling)) in SPECIAL_TOKENS.into_iter().zip(&template.spellings).enumerate() {
            let Some(spelling) = spelling else { continue };
            let marker = self.markers().get(role).copied().flatten();
            let problem = match vocabulary.find(spelling) {
                None => "is not in the vocabulary",
                Some(token) if marker.is_some_and(|marker| marker != token) => "is not the token that marks each text",
                token => {
                    self.tokens[role] = token;
                    continue;
                }
            };
            if template.text.contains(name) {
                return Err(format!("the chat template's `{name}`, {spelling:?}, {problem}"));
            }
        }
        Ok(())
    }

    /// Gives the free roles to those of `tokens` that have none. One that is known anyway is only ever made the end token.
    pub fn stop_at(&mut self, tokens: &[u32], vocabulary: &Vocabulary) -> Reasoned<()> {
        let known: Vec<u32> = known_stops(vocabulary).collect();
        let mut tokens: Vec<u32> = tokens.iter().copied().filter(|&token| vocabulary.kind(token).is_some()).collect();
        tokens.sort_by_key(|token| known.contains(token));
        for &token in &tokens {
            if STOPS.iter().any(|&role| self.tokens[role] == Some(token)) {
                continue;
            }
            match STOPS.into_iter().find(|&role| self.tokens[role].is_none()) {
                Some(role) if role == END || !known.contains(&token) => self.tokens[role] = Some(token),
                _ if known.contains(&token) => {}
                _ => {
                    return Err(format!("it stops at the tokens {tokens:?}, and a file can name only {}", STOPS.len()));
                }
            }
        }
        Ok(())
    }
}

fn known_stops(vocabulary: &Vocabulary) -> impl Iterator<Item = u32> {
    let tokens = KNOWN_STOPS.into_iter().filter_map(|spelling| vocabulary.find(spelling));
    tokens.filter(|&token| matches!(vocabulary.kind(token), Some(Kind::Control | Kind::UserDefined)))
}
