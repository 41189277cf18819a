//! The functions through which a kernel reaches its arguments, as far as both dialects share them.
//!
//! A dialect moves the bits of one vector as words, with `fetch_NAME` and `put_NAME`. Those under a word long are in
//! its low bits.

use super::{computing_type, emit};
use crate::signature::{Array, Names, Signature};

pub fn items(signature: &Signature, names: &Names) -> String {
    let mut text = String::new();
    emit!(text, "alias Index = i{};", if signature.is_wide { 64 } else { 32 });
    emit!(text, "alias Count = u{};", if signature.is_wide { 64 } else { 32 });
    emit!(text, "const THREADS = {};", signature.threads);
    let guard = if signature.is_guarded { " && load_guard(0) == 0u" } else { "" };
    emit!(
        text,
        "fn begin(group: Index, thread: Index) {{\n    if (group < groups{guard}) {{ run(group, thread); }}\n}}"
    );
    for (array, name) in signature.arrays.iter().zip(&names.arrays) {
        loads(&mut text, array, name);
        stores(&mut text, array, name);
    }
    for (&rank, name) in signature.walks.iter().zip(&names.walks) {
        emit!(text, "fn place_{name}(number: Index) -> Index {{\n    var rest = number;\n    var at = Index(0);");
        for axis in (1..rank).rev() {
            emit!(text, "    at += modulo(rest, {name}_size{axis}) * {name}_step{axis};");
            emit!(text, "    rest = quotient(rest, {name}_size{axis});");
        }
        emit!(text, "    return at + rest * {name}_step0;\n}}");
    }
    text
}

/// The word that a lane starts in, and how many bits into it.
fn start(array: &Array, lane: usize) -> (usize, usize) {
    let byte = lane * array.dtype.size_in_bytes();
    (byte / 4, byte % 4 * 8)
}

fn loads(text: &mut String, array: &Array, name: &str) {
    let (Array { dtype, lanes, .. }, kind) = (*array, computing_type(array.dtype));
    emit!(text, "fn load_{name}(at: Index) -> {kind} {{ return loads_{name}(at)[0]; }}");
    emit!(text, "fn loads_{name}(at: Index) -> array<{kind}, {lanes}> {{");
    emit!(text, "    let words = fetch_{name}(at + {name}_offset);\n    var values = array<{kind}, {lanes}>();");
    for lane in 0..lanes {
        let (word, shift) = start(array, lane);
        let high = if dtype.size_in_bytes() == 8 { format!("words[{}]", word + 1) } else { "0u".to_owned() };
        emit!(text, "    values[{lane}] = decode_{dtype}(words[{word}] >> {shift}u, {high});");
    }
    emit!(text, "    return values;\n}}");
}

fn stores(text: &mut String, array: &Array, name: &str) {
    let (Array { dtype, lanes, .. }, kind) = (*array, computing_type(array.dtype));
    emit!(text, "fn store_{name}(at: Index, value: {kind}) {{");
    emit!(text, "    var values = array<{kind}, 1>();\n    values[0] = value;\n    stores_{name}(at, values);\n}}");
    emit!(text, "fn stores_{name}(at: Index, values: array<{kind}, {lanes}>) {{");
    emit!(text, "    var words = array<u32, {}>();", array.words());
    for lane in 0..lanes {
        let (word, shift) = start(array, lane);
        emit!(text, "    words[{word}] |= encode_{dtype}(values[{lane}]) << {shift}u;");
        if dtype.size_in_bytes() == 8 {
            emit!(text, "    words[{}] = u32(bitcast<u64>(values[{lane}]) >> 32u);", word + 1);
        }
    }
    emit!(text, "    put_{name}(at + {name}_offset, words);\n}}");
}
