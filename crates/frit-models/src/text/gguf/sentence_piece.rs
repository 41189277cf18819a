//! SentencePiece's BPE, which GGUF calls `llama`: any two neighbours that spell a token merge, highest score first.

use frit::Result;
use frit::gguf::{Array, Metadata};

use super::merge::{Symbol, merge};
use super::vocabulary::{Kind, Part, Vocabulary, WholeTokens, check_count};
use super::{Reasoned, keys};

/// How a vocabulary spells a space.
pub const SPACE: &str = "▁";

/// The usual score of a token that was added to a trained vocabulary.
pub const ADDED_SCORE: f32 = -1000.0;

/// Which runs of text, between special tokens, get a space put before them.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefix {
    Never,
    /// As SentencePiece itself does.
    Always,
    /// Each that does not start with one.
    IfAbsent,
    /// One that opens the whole text, and does not start with one.
    FirstIfAbsent,
}

/// As `tokenizer.json` and GGUF both name them.
pub const SCHEMES: [(&str, Prefix); 3] =
    [("never", Prefix::Never), ("always", Prefix::IfAbsent), ("first", Prefix::FirstIfAbsent)];

pub struct SentencePiece {
    scores: Vec<f32>,
    pub prefix: Prefix,
    /// Whether spaces are dropped from the ends of a text, and made single within it.
    trims_spaces: bool,
    symbols: WholeTokens,
    /// For a character that has no token, when its bytes have none either.
    unknown: Option<u32>,
}

impl SentencePiece {
    pub const NAME: &str = "llama";

    pub fn new(vocabulary: &Vocabulary, scores: Vec<f32>, prefix: Prefix, trims_spaces: bool) -> Reasoned<Self> {
        let symbols = WholeTokens::new(vocabulary, |token, kind| is_symbol(kind, scores[token as usize]))?;
        let unknown = vocabulary.iter().find(|&(_, _, kind)| kind == Kind::Unknown).map(|(token, ..)| token);
        Ok(Self { scores, prefix, trims_spaces, symbols, unknown })
    }

    pub fn read(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        let scores: Vec<f32> = metadata.get(keys::SCORES)?;
        check_count(metadata, keys::SCORES, scores.len(), vocabulary.len())?;
        let prefix = match (metadata.optional(keys::ADDS_SPACE)?, metadata.optional::<&str>(keys::SPACE_SCHEME)?) {
            (Some(false), _) => Prefix::Never,
            (_, None) => Prefix::Always,
            (_, Some(name)) => (SCHEMES.iter().find(|scheme| scheme.0 == name).map(|scheme| scheme.1))
                .ok_or_else(|| metadata.error(format!("`{}` {name:?} is not supported", keys::SPACE_SCHEME)))?,
        };
        let trims_spaces = metadata.optional(keys::TRIMS_SPACES)?.unwrap_or(false);
        Self::new(vocabulary, scores, prefix, trims_spaces).map_err(|reason| metadata.error(reason))
    }

    pub fn write(&self, metadata: &mut Metadata, vocabulary_size: usize) {
        let scores = self.scores.iter().copied().chain(std::iter::repeat(ADDED_SCORE)).take(vocabulary_size);
        metadata.insert(keys::MODEL, Self::NAME);
        metadata.insert(keys::SCORES, scores.collect::<Array>());
        metadata.insert(keys::ADDS_SPACE, self.prefix != Prefix::Never);
        metadata.insert(keys::TRIMS_SPACES, self.trims_spaces);
        if let Some((name, _)) = SCHEMES.into_iter().find(|scheme| scheme.1 == self.prefix) {
            metadata.insert(keys::SPACE_SCHEME, name);
        }
    }

    /// Whether this finds `token` within a run of text, so that it must not end one.
    pub fn is_symbol(&self, token: u32, kind: Kind) -> bool {
        is_symbol(kind, self.scores[token as usize])
    }

    pub fn encode(&self, text: &str, is_first: bool, vocabulary: &Vocabulary, tokens: &mut Vec<u32>) -> Reasoned<()> {
        for part in self.symbols.split(&self.normalized(text, is_first)) {
            match part {
                Part::Token(token) => tokens.push(token),
                Part::Text(text) => self.merge(text, vocabulary, tokens)?,
            }
        }
        Ok(())
    }

    fn normalized(&self, text: &str, is_first: bool) -> String {
        let words: Vec<&str> = text.split(' ').filter(|word| !(self.trims_spaces && word.is_empty())).collect();
        let text = words.join(SPACE);
        let is_prefixed = match self.prefix {
            Prefix::Never => false,
            Prefix::Always => true,
            Prefix::IfAbsent => !text.starts_with(SPACE),
            Prefix::FirstIfAbsent => is_first && !text.starts_with(SPACE),
        };
        let text = if is_prefixed { [SPACE, &text].concat() } else { text };
        if self.trims_spaces { text.trim_end_matches(SPACE).into() } else { text }
    }

    /// Adds the tokens of text whose spaces are spelled already.
    pub fn merge(&self, text: &str, vocabulary: &Vocabulary, tokens: &mut Vec<u32>) -> Reasoned<()> {
        let join = |left: Symbol, right: Symbol| {
            let token = vocabulary.find_normal(&text[left.start..right.end])?;
            Some((rank(self.scores[token as usize]), token))
        };
        let mut follows_unknown = false;
        for Symbol { start, end, token } in merge(text, |letter| vocabulary.find_normal(letter), join) {
            let letter = &text[start..end];
            let bytes = || letter.bytes().map(|byte| vocabulary.find(&byte_spelling(byte))).collect::<Option<Vec<_>>>();
            let known = token.map(|token| vec![token]).or_else(bytes);
            let was_unknown = std::mem::replace(&mut follows_unknown, known.is_none());
            match known {
                Some(known) => tokens.extend(known),
                // A run of them is one token.
                None if was_unknown => {}
                None => tokens.push(self.unknown.ok_or_else(|| format!("the vocabulary has no token for {letter:?}"))?),
            }
        }
        Ok(())
    }

    /// Adds the bytes that a token stands for.
    pub fn decode(spelling: &str, bytes: &mut Vec<u8>) {
        match spelled_byte(spelling) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(spelling.replace(SPACE, " ").bytes()),
        }
    }
}

/// SentencePiece gives its own user-defined symbols the score 0. Any other was added later, by a library that cuts the
/// text there before SentencePiece sees it.
fn is_symbol(kind: Kind, score: f32) -> bool {
    kind == Kind::UserDefined && score == 0.0
}

/// An integer that falls as `score` rises, and is the same for both zeros.
fn rank(score: f32) -> i64 {
    let size = i64::from(score.abs().to_bits());
    if score < 0.0 { size } else { -size }
}

pub fn byte_spelling(byte: u8) -> String {
    format!("<0x{byte:02X}>")
}

pub fn spelled_byte(spelling: &str) -> Option<u8> {
    let byte = u8::from_str_radix(spelling.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()?;
    (byte_spelling(byte) == spelling).then_some(byte)
}
