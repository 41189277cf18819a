//! Tokens by number and by spelling, with each spelling held once.

use ahash::RandomState;
use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use frit::Result;
use frit::gguf::{Array, Metadata};
use hashbrown::HashTable;

use super::{Reasoned, keys};

/// Numbered as in a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Normal = 1,
    Unknown,
    Control,
    /// Matched whole, as a control token is, but part of the text.
    UserDefined,
    Unused,
    Byte,
}

impl Kind {
    fn from_code(code: i32) -> Option<Self> {
        use Kind::*;
        [Unused, Normal, Unknown, Control, UserDefined, Unused, Byte].get(usize::try_from(code).ok()?).copied()
    }

    /// Whether decoding keeps it.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Normal | Self::UserDefined | Self::Byte)
    }
}

pub struct Vocabulary {
    joined: String,
    /// Where each spelling starts, and where the last one ends.
    bounds: Vec<usize>,
    kinds: Vec<Kind>,
    by_spelling: HashTable<u32>,
    hasher: RandomState,
}

impl Vocabulary {
    /// Where two tokens are spelled alike, the first is found.
    pub fn new(spellings: &[impl AsRef<str>], kinds: Vec<Kind>) -> Self {
        let mut joined = String::with_capacity(spellings.iter().map(|spelling| spelling.as_ref().len()).sum());
        let mut bounds = Vec::with_capacity(spellings.len() + 1);
        let (mut by_spelling, hasher) = (HashTable::with_capacity(spellings.len()), RandomState::new());
        let spelled = |token: &u32| spellings[*token as usize].as_ref();
        for (spelling, token) in spellings.iter().map(AsRef::as_ref).zip(0..) {
            bounds.push(joined.len());
            joined.push_str(spelling);
            let hash = hasher.hash_one(spelling);
            by_spelling.entry(hash, |it| spelled(it) == spelling, |it| hasher.hash_one(spelled(it))).or_insert(token);
        }
        bounds.push(joined.len());
        Self { joined, bounds, kinds, by_spelling, hasher }
    }

    pub fn read(metadata: &Metadata) -> Result<Self> {
        let spellings: Vec<&str> = metadata.get(keys::TOKENS)?;
        let codes = metadata.optional(keys::KINDS)?.unwrap_or_else(|| vec![Kind::Normal as i32; spellings.len()]);
        check_count(metadata, keys::KINDS, codes.len(), spellings.len())?;
        let kind = |code| {
            Kind::from_code(code)
                .ok_or_else(|| metadata.error(format!("`{}` has the unknown type {code}", keys::KINDS)))
        };
        Ok(Self::new(&spellings, codes.into_iter().map(kind).collect::<Result<_>>()?))
    }

    /// Unused tokens fill it up to `size`.
    pub fn write(&self, metadata: &mut Metadata, size: usize) {
        let padding: Vec<String> = (self.len()..size).map(padding).collect();
        let spellings = self.iter().map(|(_, spelling, _)| spelling).chain(padding.iter().map(String::as_str));
        let kinds = self.kinds.iter().copied().chain(padding.iter().map(|_| Kind::Unused));
        metadata.insert(keys::TOKENS, spellings.collect::<Array>());
        metadata.insert(keys::KINDS, kinds.map(|kind| kind as i32).collect::<Array>());
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// `None` if there is no such token.
    pub fn kind(&self, token: u32) -> Option<Kind> {
        self.kinds.get(token as usize).copied()
    }

    /// Of a token that there is.
    pub fn spelling(&self, token: u32) -> &str {
        &self.joined[self.bounds[token as usize]..self.bounds[token as usize + 1]]
    }

    pub fn find(&self, spelling: &str) -> Option<u32> {
        self.by_spelling.find(self.hasher.hash_one(spelling), |&token| self.spelling(token) == spelling).copied()
    }

    /// Only these come of merging.
    pub fn find_normal(&self, spelling: &str) -> Option<u32> {
        self.find(spelling).filter(|&token| self.kind(token) == Some(Kind::Normal))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &str, Kind)> {
        self.kinds.iter().zip(0..).map(|(&kind, token)| (token, self.spelling(token), kind))
    }
}

/// The spelling of a token that the model has a row for, and the tokenizer does not use.
pub fn padding(token: usize) -> String {
    format!("[PAD{token}]")
}

pub fn check_size(tokens: usize, vocabulary_size: usize) -> Reasoned<()> {
    if tokens > vocabulary_size {
        return Err(format!("it has {tokens} tokens, but the model has only {vocabulary_size}"));
    }
    Ok(())
}

/// For the arrays that have an item for each token.
pub fn check_count(metadata: &Metadata, key: &str, items: usize, tokens: usize) -> Result<()> {
    if items != tokens {
        return Err(metadata.error(format!("`{key}` has {items} items, but there are {tokens} tokens")));
    }
    Ok(())
}

/// Finds the tokens that are matched whole, before anything is merged.
pub struct WholeTokens {
    tokens: Vec<u32>,
    finder: AhoCorasick,
}

pub enum Part<'a> {
    Text(&'a str),
    Token(u32),
}

impl WholeTokens {
    pub fn new(vocabulary: &Vocabulary, is_whole: impl Fn(u32, Kind) -> bool) -> Reasoned<Self> {
        let chosen = vocabulary.iter().filter(|&(token, spelling, kind)| is_whole(token, kind) && !spelling.is_empty());
        let (tokens, spellings): (Vec<_>, Vec<_>) = chosen.map(|(token, spelling, _)| (token, spelling)).unzip();
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::ContiguousNFA));
        let finder = builder.build(spellings).map_err(|error| format!("its special tokens are too many: {error}"))?;
        Ok(Self { tokens, finder })
    }

    /// No text among the parts is empty.
    pub fn split<'a>(&self, text: &'a str) -> Vec<Part<'a>> {
        let (mut parts, mut done) = (Vec::new(), 0);
        for found in self.finder.find_iter(text) {
            parts.extend([Part::Text(&text[done..found.start()]), Part::Token(self.tokens[found.pattern()])]);
            done = found.end();
        }
        parts.push(Part::Text(&text[done..]));
        parts.retain(|part| !matches!(part, Part::Text("")));
        parts
    }
}
