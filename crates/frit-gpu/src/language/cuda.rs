//! The CUDA dialect. Functions become methods of a struct that holds the arguments, so that all can see them.

use super::emit;
use crate::signature::{Names, Signature};

/// What `language::arrays` asks of a dialect.
pub fn items(signature: &Signature, names: &Names) -> String {
    let mut text = String::new();
    for (array, name) in signature.arrays.iter().zip(&names.arrays) {
        let (bytes, words) = (array.bytes(), array.words());
        let address = format!("(u{}*)memory{} + at", 8 * array.dtype.size_in_bytes(), array.binding);
        emit!(text, "fn fetch_{name}(at: Index) -> array<u32, {words}> {{ return fetch<{bytes}>({address}); }}");
        emit!(text, "fn put_{name}(at: Index, words: array<u32, {words}>) {{ put<{bytes}>({address}, words); }}");
        emit!(text, "fn address_{name}(at: Index) -> const void* {{ return {address} + {name}_offset; }}");
        emit!(text, "fn claim_{name}() -> bool {{ return atomicExch(memory{}, 1u) == 0u; }}", array.binding);
    }
    text
}

pub fn source(items: &[String], signature: &Signature, names: &Names) -> String {
    let mut text = include_str!("prelude.cu").to_owned();
    let (functions, others): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.starts_with("fn "));
    others.into_iter().for_each(|item| emit!(text, "{}", declaration(item)));

    emit!(text, "struct Given {{");
    (0..signature.scalars).for_each(|slot| emit!(text, "    u32 scalar{slot}_low, scalar{slot}_high;"));
    names.numbers.iter().for_each(|name| emit!(text, "    Index {name};"));
    emit!(text, "}};\nstruct Kernel : Given {{");
    let constness = |binding: usize| if signature.bindings[binding].is_written { "" } else { "const " };
    let bindings = 0..signature.bindings.len();
    bindings.clone().for_each(|binding| emit!(text, "{}u32* memory{binding};", constness(binding)));
    functions.into_iter().for_each(|item| function(&mut text, item));

    let parameters: String =
        bindings.clone().map(|it| format!("{}u32* __restrict__ memory{it}, ", constness(it))).collect();
    emit!(
        text,
        "}};\nextern \"C\" __global__ __launch_bounds__({}) void entry({parameters}const Given given) {{",
        signature.threads
    );
    let memories: String = bindings.map(|binding| format!(", memory{binding}")).collect();
    emit!(text, "    Kernel{{given{memories}}}.begin(blockIdx.x, threadIdx.x);\n}}\n}}");
    text
}

fn declaration(item: &str) -> String {
    let (keyword, rest) = item.split_once(' ').unwrap_or_default();
    match (keyword, rest.trim_end_matches(';').split_once(": ")) {
        ("var<workgroup>", Some((name, kind))) => format!("__shared__ __align__(16) {kind} {name};"),
        ("alias", _) => format!("using {rest}"),
        _ => format!("constexpr auto {rest}"),
    }
}

fn function(text: &mut String, item: &str) {
    let (header, body) = item["fn ".len()..].split_once(" {").expect("a function has a body");
    let (header, result) = header.split_once(" -> ").unwrap_or((header, "void"));
    let (name, parameters) = header.trim_end_matches(')').split_once('(').expect("a function has parameters");
    // The one comma that parts no parameters is that of an `array`.
    let mut converted: Vec<(&str, String)> = Vec::new();
    for part in parameters.split(", ").filter(|part| !part.is_empty()) {
        match (part.split_once(": "), converted.last_mut()) {
            (None, Some((_, kind))) => *kind += &format!(", {part}"),
            (parts, _) => converted.extend(parts.map(|(name, kind)| (name, kind.to_owned()))),
        }
    }
    let parameters: Vec<String> = converted.iter().map(|(name, kind)| format!("{kind} {name}")).collect();
    *text += &format!("__forceinline__ {result} {name}({}) {{", parameters.join(", "));
    for line in body.lines() {
        match line.split_once(" // unroll") {
            Some((code, count)) => emit!(text, "#pragma unroll{count}\n{code}"),
            None => emit!(text, "{line}"),
        }
    }
}
