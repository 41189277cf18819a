//! A tokenizer as GGUF describes one.

use frit::Result;
use frit::gguf::Metadata;

use super::byte_level::ByteLevel;
use super::roles::Roles;
use super::sentence_piece::{Prefix, SentencePiece};
use super::vocabulary::{Kind, Part, Vocabulary, WholeTokens};
use super::{Reasoned, keys};

pub struct Tokenizer {
    pub(super) vocabulary: Vocabulary,
    pub(super) roles: Roles,
    model: Model,
    special_tokens: WholeTokens,
}

pub(super) enum Model {
    ByteLevel(Box<ByteLevel>),
    SentencePiece(SentencePiece),
}

impl Tokenizer {
    pub(super) fn new(vocabulary: Vocabulary, model: Model, roles: Roles) -> Reasoned<Self> {
        let special_tokens = WholeTokens::new(&vocabulary, |token, kind| match &model {
            Model::SentencePiece(model) if model.is_symbol(token, kind) => false,
            _ => matches!(kind, Kind::Unknown | Kind::Control | Kind::UserDefined),
        })?;
        Ok(Self { vocabulary, roles, model, special_tokens })
    }

    pub(super) fn read(metadata: &Metadata) -> Result<Self> {
        let (name, known) = (metadata.get::<&str>(keys::MODEL)?, [ByteLevel::NAME, SentencePiece::NAME]);
        if !known.contains(&name) {
            let known = known.join(" and ");
            return Err(
                metadata.error(format!("the tokenizer `{name}` (`{}`) is not supported, only {known}", keys::MODEL))
            );
        }
        let vocabulary = Vocabulary::read(metadata)?;
        let (usual, model) = if name == ByteLevel::NAME {
            let model = ByteLevel::read(metadata, &vocabulary)?;
            (Roles::of_byte_level(model.splitting.keeps_words), Model::ByteLevel(Box::new(model)))
        } else {
            (Roles::of_sentence_piece(), Model::SentencePiece(SentencePiece::read(metadata, &vocabulary)?))
        };
        let roles = Roles::read(metadata, &vocabulary, usual)?;
        Self::new(vocabulary, model, roles).map_err(|reason| metadata.error(reason))
    }

    /// All but the roles.
    pub(super) fn write(&self, metadata: &mut Metadata, vocabulary_size: usize) {
        self.vocabulary.write(metadata, vocabulary_size);
        match &self.model {
            Model::ByteLevel(model) => model.write(metadata, &self.vocabulary),
            Model::SentencePiece(model) => model.write(metadata, vocabulary_size),
        }
    }

    pub fn encode(&self, text: &str, add_markers: bool) -> Reasoned<Vec<u32>> {
        let [start, end] = if add_markers { self.roles.markers() } else { [None; 2] };
        let mut tokens = Vec::from_iter(start);
        for (at, part) in self.special_tokens.split(text).into_iter().enumerate() {
            match (part, &self.model) {
                (Part::Token(token), _) => tokens.push(token),
                (Part::Text(text), Model::ByteLevel(model)) => model.encode(text, &self.vocabulary, &mut tokens),
                (Part::Text(text), Model::SentencePiece(model)) => {
                    model.encode(text, at == 0, &self.vocabulary, &mut tokens)?;
                }
            }
        }
        tokens.extend(end);
        Ok(tokens)
    }

    pub fn decode(&self, tokens: &[u32]) -> String {
        let mut bytes = Vec::new();
        for &token in tokens {
            let Some(spelling) = self.spelling(token) else { continue };
            match self.model {
                Model::SentencePiece(_) => SentencePiece::decode(spelling, &mut bytes),
                _ if self.vocabulary.kind(token) == Some(Kind::UserDefined) => bytes.extend(spelling.bytes()),
                Model::ByteLevel(_) => ByteLevel::decode(spelling, &mut bytes),
            }
        }
        let is_prefixed = matches!(&self.model, Model::SentencePiece(model) if model.prefix != Prefix::Never);
        String::from_utf8_lossy(bytes.strip_prefix(b" ").filter(|_| is_prefixed).unwrap_or(&bytes)).into()
    }

    /// `None` if decoding leaves it out.
    pub fn spelling(&self, token: u32) -> Option<&str> {
        self.vocabulary.kind(token)?.is_text().then(|| self.vocabulary.spelling(token))
    }
}
