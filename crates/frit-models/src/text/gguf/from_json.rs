//! From a `tokenizer.json` to the tokenizer that GGUF describes, if there is one that gives the same tokens.

use serde_json::{Value, json};
use tokenizers::{Model as _, ModelWrapper};

use super::Reasoned;
use super::byte_level::ByteLevel;
use super::roles::Roles;
use super::sentence_piece::{ADDED_SCORE, Prefix, SCHEMES, SPACE, SentencePiece, byte_spelling, spelled_byte};
use super::splitting::{DIGIT, DIGITS, GPT_2, SPLITTINGS};
use super::tokenizer::{Model, Tokenizer};
use super::vocabulary::{Kind, Vocabulary, check_size, padding};

/// What the conversion reads. The crate shows much of it only as JSON.
struct Original<'a> {
    tokenizer: &'a tokenizers::Tokenizer,
    model: &'a Value,
    added_tokens: &'a [Value],
    normalizers: Vec<&'a Value>,
    pre_tokenizers: Vec<&'a Value>,
    merges: Vec<(&'a str, &'a str)>,
}

pub fn convert(tokenizer: &tokenizers::Tokenizer, vocabulary_size: usize) -> Reasoned<Tokenizer> {
    // This comes first, since the crate serializes a vocabulary by counting up to its last token.
    let vocabulary = vocabulary(tokenizer, vocabulary_size)?;
    let json = serde_json::to_value(tokenizer).map_err(|error| error.to_string())?;
    let merges = list(&json["model"]["merges"]).iter().filter_map(|pair| pair[0].as_str().zip(pair[1].as_str()));
    let original = Original {
        tokenizer,
        model: &json["model"],
        added_tokens: list(&json["added_tokens"]),
        normalizers: steps(&json["normalizer"], "normalizers"),
        pre_tokenizers: steps(&json["pre_tokenizer"], "pretokenizers"),
        merges: merges.collect(),
    };
    original.check_options()?;
    let model = if original.pre_tokenizers.iter().any(|step| step["type"] == "ByteLevel") {
        Model::ByteLevel(Box::new(original.byte_level(&vocabulary)?))
    } else {
        Model::SentencePiece(original.sentence_piece(&vocabulary)?)
    };
    let roles = original.roles(&vocabulary)?;
    Tokenizer::new(vocabulary, model, roles)
}

fn vocabulary(tokenizer: &tokenizers::Tokenizer, vocabulary_size: usize) -> Reasoned<Vocabulary> {
    let (found, added) = (tokenizer.get_vocab(true), tokenizer.get_added_tokens_decoder());
    let falls_back = matches!(tokenizer.get_model(), ModelWrapper::BPE(model) if model.byte_fallback);
    let count = found.values().max().map_or(0, |&last| last as usize + 1);
    check_size(count, vocabulary_size)?;
    let (mut spellings, mut kinds) = (Vec::from_iter((0..count).map(padding)), vec![Kind::Unused; count]);
    for (spelling, token) in found {
        if kinds[token as usize] != Kind::Unused {
            return Err(format!("two tokens have the number {token}"));
        }
        kinds[token as usize] = match added.get(&token) {
            Some(added) if added.special => Kind::Control,
            Some(_) => Kind::UserDefined,
            None if falls_back && spelled_byte(&spelling).is_some() => Kind::Byte,
            None => Kind::Normal,
        };
        spellings[token as usize] = spelling;
    }
    Ok(Vocabulary::new(&spellings, kinds))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// With any sequences opened.
fn steps<'a>(step: &'a Value, key: &str) -> Vec<&'a Value> {
    match step["type"].as_str() {
        None => Vec::new(),
        Some("Sequence") => list(&step[key]).iter().flat_map(|step| steps(step, key)).collect(),
        Some(_) => vec![step],
    }
}

fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || *value == "" || *value == 0.0)
}

fn nameless(what: &str, steps: &[&Value]) -> String {
    format!("frit knows no GGUF equivalent of its {what}, {}", json!(steps))
}

impl Original<'_> {
    fn check_options(&self) -> Reasoned<()> {
        if self.model["type"] != "BPE" {
            return Err(format!("its model is {}, and not \"BPE\"", self.model["type"]));
        }
        let options = ["dropout", "continuing_subword_prefix", "end_of_word_suffix"];
        if let Some(option) = options.into_iter().find(|&option| is_set(&self.model[option])) {
            return Err(format!("it has a `{option}`"));
        }
        // A token that is `normalized` is looked for with the space that the normalizer puts before it.
        let is_prefixed = self.normalizers.iter().any(|step| step["type"] == "Prepend");
        for token in self.added_tokens {
            let mut options =
                ["single_word", "lstrip", "rstrip"].into_iter().chain(is_prefixed.then_some("normalized"));
            if let Some(option) = options.find(|&option| is_set(&token[option])) {
                return Err(format!("the added token {} has `{option}` set", token["content"]));
            }
        }
        Ok(())
    }

    fn roles(&self, vocabulary: &Vocabulary) -> Reasoned<Roles> {
        let encoding = self.tokenizer.encode_fast("a", true).map_err(|error| error.to_string())?;
        let (tokens, is_marker) = (encoding.get_ids(), encoding.get_special_tokens_mask());
        let before = is_marker.iter().take_while(|&&flag| flag == 1).count();
        let after = is_marker[before..].iter().rev().take_while(|&&flag| flag == 1).count();
        let [start, end] = [&tokens[..before], &tokens[tokens.len() - after..]].map(|markers| match *markers {
            [] => Ok(None),
            [token] if vocabulary.kind(token).is_some() => Ok(Some(token)),
            _ => Err(format!("it marks a text with {markers:?}, and not with one token of its vocabulary")),
        });
        Ok(Roles::new(start?, end?, self.model["unk_token"].as_str().and_then(|spelling| vocabulary.find(spelling))))
    }

    fn byte_level(&self, vocabulary: &Vocabulary) -> Reasoned<ByteLevel> {
        let composes = match self.normalizers[..] {
            [] => false,
            [step] if step["type"] == "NFC" => true,
            _ => return Err(nameless("normalizer", &self.normalizers)),
        };
        let keeps_words = self.model["ignore_merges"] == true;
        // Where nothing merges, the cuts make no difference.
        let is_moot = self.merges.is_empty() && !keeps_words;
        let splitting = self.patterns().and_then(|patterns| {
            SPLITTINGS.iter().find(|it| it.keeps_words == keeps_words && (is_moot || it.patterns == patterns))
        });
        let splitting = splitting.ok_or_else(|| {
            nameless("pre-tokenizer", &self.pre_tokenizers) + &format!(", with `ignore_merges` {keeps_words}")
        })?;
        let model = ByteLevel::new(vocabulary, self.merges.iter().copied(), splitting, composes)?;
        if !model.has_every_byte() && (is_set(&self.model["unk_token"]) || is_set(&self.model["byte_fallback"])) {
            return Err("it stands other tokens in for the bytes that its vocabulary lacks".into());
        }
        Ok(model)
    }

    /// What cuts the text, before its bytes are spelled.
    fn patterns(&self) -> Option<Vec<&str>> {
        let (last, cuts) = self.pre_tokenizers.split_last()?;
        if last["type"] != "ByteLevel" || last["add_prefix_space"] == true {
            return None;
        }
        let patterns = cuts.iter().map(|step| match step["type"].as_str()? {
            "Digits" => Some(if step["individual_digits"] == true { DIGIT } else { DIGITS }),
            "Split" if step["behavior"] == "Isolated" => step["pattern"]["Regex"].as_str(),
            _ => None,
        });
        patterns.chain((last["use_regex"] == true).then_some(Some(GPT_2))).collect()
    }

    fn sentence_piece(&self, vocabulary: &Vocabulary) -> Reasoned<SentencePiece> {
        let prefix = self.prefix(vocabulary)?;
        let has_byte = |byte| vocabulary.find(&byte_spelling(byte)).is_some();
        if self.model["byte_fallback"] != true || !(0..=255).all(has_byte) {
            return Err("it is not byte-level, and does not fall back on a token for each byte".into());
        }
        // A token scores by its first merge. Those that have none come after all the others.
        let lowest = -(self.merges.len() as f32) - 1.0;
        let unmerged = |(_, _, kind)| if kind == Kind::Normal { lowest } else { ADDED_SCORE };
        let mut scores: Vec<f32> = vocabulary.iter().map(unmerged).collect();
        for (rank, (left, right)) in self.merges.iter().enumerate().rev() {
            if let Some(token) = vocabulary.find_normal(&[*left, *right].concat()) {
                scores[token as usize] = -(rank as f32) - 1.0;
            }
        }
        let model = SentencePiece::new(vocabulary, scores, prefix, false)?;
        // Scores allow every pair that spells a token. If that adds any merge, it shows in that token's own spelling.
        for (_, spelling, _) in vocabulary.iter().filter(|&(_, _, kind)| kind == Kind::Normal) {
            let expected = self.tokenizer.get_model().tokenize(spelling).map_err(|error| error.to_string())?;
            let mut found = Vec::new();
            model.merge(spelling, vocabulary, &mut found)?;
            if !expected.iter().map(|token| token.id).eq(found) {
                return Err(format!("its merges cannot be put as scores, which would cut {spelling:?} differently"));
            }
        }
        Ok(model)
    }

    fn prefix(&self, vocabulary: &Vocabulary) -> Reasoned<Prefix> {
        let prepend = json!({"type": "Prepend", "prepend": SPACE});
        let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": SPACE});
        let spans_words = || {
            let mut normal = vocabulary.iter().filter(|&(_, _, kind)| kind == Kind::Normal);
            normal.any(|(_, spelling, _)| spelling.rfind(SPACE).is_some_and(|at| at > 0))
        };
        let prefix = match (&self.normalizers[..], &self.pre_tokenizers[..]) {
            (steps, []) if steps == [&prepend, &replace] => Some(Prefix::Always),
            (steps, []) if steps == [&replace] => Some(Prefix::Never),
            // Cutting before each space makes no difference unless a token has one inside it.
            ([], [step]) if step["replacement"] == SPACE && !(step["split"] == true && spans_words()) => {
                SCHEMES.iter().find(|scheme| step["prepend_scheme"] == scheme.0).map(|scheme| scheme.1)
            }
            _ => None,
        };
        let steps = [&self.normalizers[..], &self.pre_tokenizers[..]].concat();
        prefix.ok_or_else(|| nameless("normalizer and pre-tokenizer", &steps))
    }
}
