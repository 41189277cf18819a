//! Picks the items that a kernel needs out of several texts.
//!
//! A function whose name ends in a kind of type stands for one function for each such type: `add_i32` is found as
//! itself, or as `add_signed`, `add_integer` or `add_T`. In it `T` is the type, `U` the unsigned type of its width,
//! `WIDTH` that width, and a name that ends in `_T` the function for the same type.

use std::borrow::Cow;

use frit_ir::polynomials::{self, Polynomial};
use rustc_hash::{FxHashMap, FxHashSet};

/// The items that `begin` needs, each after those that it mentions.
pub fn link(texts: &[&str]) -> Vec<String> {
    let mut linker = Linker::default();
    texts.iter().rev().for_each(|text| linker.known.extend(items(text).into_iter().rev()));
    linker.include("begin");
    linker.items
}

/// The same text with some of its words replaced.
pub fn replace_words(text: &str, replacement: impl Fn(&str) -> Option<String>) -> String {
    let replace = |piece| replacement(piece).map_or(Cow::Borrowed(piece), Cow::Owned);
    pieces(text).map(replace).collect()
}

/// Words, and the runs of other characters between them.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let runs = text.as_bytes().chunk_by(move |left, right| is_in_word(left) == is_in_word(right));
    runs.map(|run| str::from_utf8(run).expect("a word ends at an ASCII character"))
}

/// Each item, with its name.
fn items(text: &str) -> Vec<(&str, &str)> {
    let mut starts: Vec<usize> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    starts.insert(0, 0);
    starts.retain(|&start| !text[start..].starts_with([' ', '}', ')', '\n']));
    starts.push(text.len());
    let items = starts.windows(2).map(|pair| text[pair[0]..pair[1]].trim_end()).filter(|item| !item.starts_with("//"));
    items.filter_map(|item| Some((pieces(item.split_once(' ')?.1).next()?, item))).collect()
}

#[derive(Default)]
struct Linker<'a> {
    known: FxHashMap<&'a str, &'a str>,
    seen: FxHashSet<String>,
    items: Vec<String>,
}

impl Linker<'_> {
    fn include(&mut self, name: &str) {
        if self.seen.contains(name) {
            return;
        }
        self.seen.insert(name.to_owned());
        let Some(item) = self.known.get(name).map(|&item| item.to_owned()).or_else(|| self.instance(name)) else {
            return;
        };
        let code = item.lines().map(|line| line.split_once("//").map_or(line, |parts| parts.0));
        code.flat_map(pieces).for_each(|word| self.include(word));
        self.items.push(item);
    }

    fn instance(&self, name: &str) -> Option<String> {
        let (stem, kind) = name.rsplit_once('_')?;
        let classes: &[&str] = match kind {
            "f32" | "f64" => &["float", "T"],
            "i32" | "i64" => &["signed", "integer", "T"],
            "u32" | "u64" => &["unsigned", "integer", "T"],
            _ => return None,
        };
        if let Some(function) = stem.strip_prefix("polynomial_") {
            return polynomial(function).map(|coefficients| horner(name, kind, coefficients));
        }
        let mut generic = classes.iter().map(|class| format!("{stem}_{class}"));
        let (generic, item) = generic.find_map(|generic| self.known.get_key_value(&*generic))?;
        Some(replace_words(item, |word| match word {
            "T" => Some(kind.to_owned()),
            "U" => Some(format!("u{}", &kind[1..])),
            "WIDTH" => Some(format!("{}u", &kind[1..])),
            _ if word == *generic => Some(name.to_owned()),
            _ => word.strip_suffix("_T").map(|stem| format!("{stem}_{kind}")),
        }))
    }
}

fn polynomial(function: &str) -> Option<Polynomial> {
    Some(match function {
        "atan" => polynomials::ATAN,
        "erf" => polynomials::ERF,
        "exp" => polynomials::EXP,
        "exp2" => polynomials::EXP2,
        "log" => polynomials::LOG,
        "sin" => polynomials::SIN,
        "sinh" => polynomials::SINH,
        _ => return None,
    })
}

fn horner(name: &str, kind: &str, Polynomial { single, double }: Polynomial) -> String {
    let coefficients = if kind == "f32" { single.iter().map(|&it| it.into()).collect() } else { double.to_vec() };
    let terms = coefficients.iter().rev().map(|coefficient| format!("{kind}({coefficient:e})"));
    let sum = terms.reduce(|sum, term| format!("fma({sum}, x, {term})")).unwrap_or_default();
    format!("fn {name}(x: {kind}) -> {kind} {{ return {sum}; }}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_needed_is_taken_and_the_first_definition_wins() {
        let own = "// A comment.\nfn begin() {\n    twice_i64(ONE); // unused\n}\n\nconst ONE = 1;\n";
        let library =
            "const ONE = 2;\nfn unused() {}\nfn twice_integer(x: T) -> U { return add_T(x, x); }\nfn add_T() {}";
        let expected = [
            "fn add_i64() {}",
            "fn twice_i64(x: i64) -> u64 { return add_i64(x, x); }",
            "const ONE = 1;",
            "fn begin() {\n    twice_i64(ONE); // unused\n}",
        ];
        assert_eq!(link(&[own, library]), expected);
    }
}
