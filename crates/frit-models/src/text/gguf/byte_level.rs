//! Byte-level BPE, which GGUF calls `gpt2`: text is cut into words, whose bytes are merged by a ranked list of pairs.

use std::sync::LazyLock;

use ahash::AHashMap;
use frit::Result;
use frit::gguf::{Array, Metadata};
use tokenizers::NormalizedString;

use super::merge::{Symbol, merge};
use super::splitting::{Cutter, SPLITTINGS, Splitting};
use super::vocabulary::Vocabulary;
use super::{Reasoned, keys};

/// How a vocabulary spells each byte: as itself if it prints, or else as the next character from U+0100 on.
static ALPHABET: LazyLock<[char; 256]> = LazyLock::new(|| {
    let mut stand_ins = '\u{100}'..;
    std::array::from_fn(|byte| match byte as u8 {
        byte @ (b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff) => char::from(byte),
        _ => stand_ins.next().expect("there are more characters than bytes"),
    })
});

pub struct ByteLevel {
    pub splitting: &'static Splitting,
    cutters: Vec<Cutter>,
    /// Whether text is put in Unicode's composed form first.
    composes: bool,
    /// Whether each byte has a token. Those that have none are left out, as the `tokenizers` crate does.
    has_token: [bool; 256],
    ranks: AHashMap<(u32, u32), u32>,
}

impl ByteLevel {
    pub const NAME: &str = "gpt2";

    pub fn new<'a>(
        vocabulary: &Vocabulary,
        merges: impl ExactSizeIterator<Item = (&'a str, &'a str)>,
        splitting: &'static Splitting,
        composes: bool,
    ) -> Reasoned<Self> {
        let (mut ranks, mut merged) = (AHashMap::with_capacity(merges.len()), String::new());
        for ((left, right), rank) in merges.zip(0..) {
            let find = |spelling: &str| {
                let lacking =
                    || format!("the merge of {left:?} and {right:?} needs the token {spelling:?}, which is missing");
                vocabulary.find(spelling).ok_or_else(lacking)
            };
            ranks.entry((find(left)?, find(right)?)).or_insert(rank);
            merged.clear();
            merged.extend([left, right]);
            find(&merged)?;
        }
        let cutters = splitting.patterns.iter().map(|pattern| Cutter::new(pattern)).collect();
        let has_token = ALPHABET.map(|letter| vocabulary.find(letter.encode_utf8(&mut [0; 4])).is_some());
        Ok(Self { splitting, cutters, composes, has_token, ranks })
    }

    pub fn read(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        let name = metadata.optional(keys::SPLITTING)?.filter(|name: &&str| !name.is_empty());
        let splitting =
            SPLITTINGS.iter().find(|it| name.is_none_or(|name| it.names.contains(&name))).ok_or_else(|| {
                let (name, known) = (name.unwrap_or_default(), SPLITTINGS.map(|it| it.names[0]).join(", "));
                metadata
                    .error(format!("the pre-tokenizer `{name}` (`{}`) is not supported, only {known}", keys::SPLITTING))
            })?;
        let merges: Vec<&str> = metadata.get(keys::MERGES)?;
        let pairs = merges.iter().map(|merge| merge.split_once(' ').unwrap_or((merge, "")));
        let composes = metadata.optional(keys::COMPOSES)?.unwrap_or(false);
        Self::new(vocabulary, pairs, splitting, composes).map_err(|reason| metadata.error(reason))
    }

    pub fn write(&self, metadata: &mut Metadata, vocabulary: &Vocabulary) {
        let mut merges: Vec<_> = self.ranks.iter().collect();
        merges.sort_unstable_by_key(|&(_, rank)| rank);
        let spell = |(&(left, right), _)| format!("{} {}", vocabulary.spelling(left), vocabulary.spelling(right));
        metadata.insert(keys::MODEL, Self::NAME);
        metadata.insert(keys::SPLITTING, self.splitting.names[0]);
        metadata.insert(keys::MERGES, merges.into_iter().map(spell).collect::<Array>());
        metadata.insert(keys::COMPOSES, self.composes);
    }

    pub fn has_every_byte(&self) -> bool {
        !self.has_token.contains(&false)
    }

    pub fn encode(&self, text: &str, vocabulary: &Vocabulary, tokens: &mut Vec<u32>) {
        let composed = (self.composes && !text.is_ascii()).then(|| NormalizedString::from(text).nfc().get().to_owned());
        let words = self.cutters.iter().fold(vec![composed.as_deref().unwrap_or(text)], |parts, cutter| {
            let mut words = Vec::new();
            parts.into_iter().for_each(|part| cutter.cut(part, &mut words));
            words
        });
        for word in words {
            let bytes = word.bytes().map(usize::from).filter(|&byte| self.has_token[byte]);
            let word: String = bytes.map(|byte| ALPHABET[byte]).collect();
            let join = |left: Symbol, right: Symbol| {
                let rank = *self.ranks.get(&(left.token?, right.token?))?;
                Some((rank.into(), vocabulary.find(&word[left.start..right.end])?))
            };
            match self.splitting.keeps_words.then(|| vocabulary.find_normal(&word)).flatten() {
                Some(token) => tokens.push(token),
                None => tokens.extend(merge(&word, |it| vocabulary.find(it), join).iter().filter_map(|it| it.token)),
            }
        }
    }

    /// Adds the bytes that a normal token stands for.
    pub fn decode(spelling: &str, bytes: &mut Vec<u8>) {
        let byte = |letter| ALPHABET.iter().position(|&it| it == letter).map(|byte| byte as u8);
        bytes.extend(spelling.chars().map(byte).collect::<Option<Vec<_>>>().unwrap_or_else(|| spelling.into()));
    }
}
