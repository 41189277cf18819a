//! How a byte-level tokenizer cuts text into words. A file gives only a name for that, so the patterns are here.

use regex_automata::meta::Regex;

/// Most patterns end with this: whitespace, less its last character if other text follows.
pub const WHITESPACE: &str = r"|\s+(?!\S)|\s+";

pub const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
pub const DIGIT: &str = r"\p{N}";
pub const DIGITS: &str = r"\p{N}+";

const LLAMA_3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN_2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

pub struct Splitting {
    /// The usual one first.
    pub names: &'static [&'static str],
    /// As `tokenizer.json` spells them. Each cuts the words of the one before, at both ends of every match.
    pub patterns: &'static [&'static str],
    /// Whether a word that is a token is taken as it is, even if no merges lead to it. Those that do this also expect a
    /// start token, unless the file says otherwise.
    pub keeps_words: bool,
}

/// The first is for a file that names none.
pub const SPLITTINGS: [Splitting; 7] = [
    Splitting {
        names: &["default"],
        patterns: &[r"[\p{P}\$\+<=>\^~\|]+", GPT_2, DIGITS, "[0-9][0-9][0-9]"],
        keeps_words: false,
    },
    Splitting {
        names: &["gpt-2", "phi-2", "olmo", "mpt", "gigachat", "mellum"],
        patterns: &[GPT_2],
        keeps_words: false,
    },
    Splitting {
        names: &["smollm", "starcoder", "refact", "command-r", "minerva-7b"],
        patterns: &[DIGIT, GPT_2],
        keeps_words: false,
    },
    Splitting { names: &["llama-bpe", "llama3", "llama-v3", "falcon3"], patterns: &[LLAMA_3], keeps_words: true },
    Splitting { names: &["smaug-bpe", "dbrx"], patterns: &[LLAMA_3], keeps_words: false },
    Splitting { names: &["qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"], patterns: &[QWEN_2], keeps_words: false },
    Splitting { names: &["tekken", "pixtral"], patterns: &[TEKKEN], keeps_words: true },
];

/// One pattern, compiled. Its look-ahead is done by hand, so that matching never backtracks and has no limit of length.
pub struct Cutter(Regex);

impl Cutter {
    pub fn new(pattern: &str) -> Self {
        let regex = match pattern.strip_suffix(WHITESPACE) {
            Some(rest) => Regex::new_many(&[rest, r"\s+"]),
            None => Regex::new(pattern),
        };
        Self(regex.expect("the patterns above are valid"))
    }

    /// Adds the matches in `text`, and what is between them, to `words`.
    pub fn cut<'a>(&self, mut text: &'a str, words: &mut Vec<&'a str>) {
        while let Some(found) = self.0.find(text) {
            let mut word = &text[found.range()];
            if found.pattern().as_usize() == 1 && found.end() < text.len() {
                word = word.strip_suffix(|_| true).filter(|rest| !rest.is_empty()).unwrap_or(word);
            }
            words.extend([&text[..found.start()], word].into_iter().filter(|word| !word.is_empty()));
            text = &text[found.start() + word.len()..];
        }
        words.extend((!text.is_empty()).then_some(text));
    }
}
