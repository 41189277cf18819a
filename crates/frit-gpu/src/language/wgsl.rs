//! The WGSL dialect. Every buffer is an array of words or of vectors of them, in as many pieces as its size asks for.

use rustc_hash::FxHashSet;

use super::emit;
use super::link::replace_words;
use crate::limits::Limits;
use crate::signature::{Array, Names, Signature};

/// What a binding is an array of.
#[derive(Clone, Copy)]
struct Cell {
    words: usize,
    /// Threads that write different bytes of one word must not undo each other's work.
    is_atomic: bool,
}

impl Cell {
    fn of(signature: &Signature, binding: usize) -> Self {
        let arrays = || signature.arrays.iter().filter(|array| array.binding == binding);
        let is_atomic = arrays().any(|array| array.is_written && (array.bytes() < 4 || array.is_contended));
        Self { words: arrays().map(Array::words).fold(if is_atomic { 1 } else { 4 }, usize::min), is_atomic }
    }

    fn value_type(self) -> String {
        if self.words == 1 { "u32".to_owned() } else { format!("vec{}<u32>", self.words) }
    }
}

/// What `language::arrays` asks of a dialect.
pub fn items(signature: &Signature, names: &Names, limits: &Limits) -> String {
    let mut text = String::new();
    if limits.has_f16 {
        emit!(text, "fn widen_f16(bits: u32) -> f32 {{ return f32(bitcast<vec2<f16>>(bits).x); }}");
    }
    for (number, binding) in signature.bindings.iter().enumerate() {
        let cell = Cell::of(signature, number);
        let mut function = |header: String, action: &dyn Fn(String) -> String| {
            let length = limits.piece_bytes / 4 / cell.words as u64;
            emit!(text, "{header} {{");
            for piece in 0..binding.pieces {
                let action = action(format!("memory{number}_{piece}[at - {}u]", u64::from(piece) * length));
                match piece + 1 == binding.pieces {
                    true => emit!(text, "    {action}\n}}"),
                    false => emit!(text, "    if (at < {}u) {{ {action} }}", u64::from(piece + 1) * length),
                }
            }
        };
        let kind = cell.value_type();
        function(format!("fn read{number}(at: u32) -> {kind}"), &|it| match cell.is_atomic {
            true => format!("return atomicLoad(&{it});"),
            false => format!("return {it};"),
        });
        function(format!("fn write{number}(at: u32, value: {kind})"), &|it| match cell.is_atomic {
            true => format!("atomicStore(&{it}, value); return;"),
            false => format!("{it} = value; return;"),
        });
        function(format!("fn patch{number}(at: u32, mask: u32, bits: u32)"), &|it| {
            format!("atomicAnd(&{it}, ~mask | bits); atomicOr(&{it}, bits); return;")
        });
    }
    for (array, name) in signature.arrays.iter().zip(&names.arrays) {
        transfers(&mut text, array, name, Cell::of(signature, array.binding));
    }
    text
}

fn transfers(text: &mut String, array: &Array, name: &str, cell: Cell) {
    let (binding, words, size) = (array.binding, array.words(), array.dtype.size_in_bytes());
    let cell_bytes = 4 * cell.words;
    let first = match size <= cell_bytes {
        true => format!("u32(at) / {}u", cell_bytes / size),
        false => format!("u32(at) * {}u", size / cell_bytes),
    };
    let fetch = format!("fn fetch_{name}(at: Index) -> array<u32, {words}>");
    let put = format!("fn put_{name}(at: Index, words: array<u32, {words}>)");
    emit!(text, "fn claim_{name}() -> bool {{ return atomicExchange(&memory{binding}_0[0], 1u) == 0u; }}");
    if array.bytes() < 4 {
        let (shift, mask) = (format!("(u32(at) * {}u % 32u)", 8 * size), (1u32 << (8 * array.bytes())) - 1);
        emit!(text, "{fetch} {{ return array<u32, 1>(read{binding}({first}) >> {shift}); }}");
        emit!(text, "{put} {{ patch{binding}({first}, {mask}u << {shift}, words[0] << {shift}); }}");
        return;
    }
    let cells = 0..words / cell.words;
    emit!(text, "{fetch} {{");
    cells.clone().for_each(|it| emit!(text, "    let cell{it} = read{binding}({first} + {it}u);"));
    let word = |at: usize| match cell.words {
        1 => format!("cell{at}"),
        _ => format!("cell{}[{}]", at / cell.words, at % cell.words),
    };
    emit!(text, "    return array<u32, {words}>({});\n}}", (0..words).map(word).collect::<Vec<_>>().join(", "));
    emit!(text, "{put} {{");
    for it in cells {
        let parts: Vec<String> = (0..cell.words).map(|part| format!("words[{}]", it * cell.words + part)).collect();
        emit!(text, "    write{binding}({first} + {it}u, {}({}));", cell.value_type(), parts.join(", "));
    }
    emit!(text, "}}");
}

/// The arguments that are no buffers are binding 0, and the pieces of the buffers follow.
pub fn source(items: &[String], signature: &Signature, names: &Names, limits: &Limits) -> String {
    let mut text = String::new();
    for (mention, extension) in [("<f16>", "f16"), ("f64", "wgpu_f64")] {
        if items.iter().any(|item| item.contains(mention)) {
            emit!(text, "enable {extension};");
        }
    }
    let scalars = (0..signature.scalars).flat_map(|slot| ["low", "high"].map(|half| format!("scalar{slot}_{half}")));
    let scalars: Vec<String> = scalars.collect();
    emit!(text, "struct Given {{");
    scalars.iter().for_each(|name| emit!(text, "    {name}: u32,"));
    names.numbers.iter().for_each(|name| emit!(text, "    {name}: i32,"));
    emit!(text, "}}\n@group(0) @binding(0) var<uniform> passed: Given;");

    let pieces =
        signature.bindings.iter().enumerate().flat_map(|(at, it)| (0..it.pieces).map(move |piece| (at, piece)));
    for (slot, (number, piece)) in (1..).zip(pieces) {
        let cell = Cell::of(signature, number);
        let kind = if cell.is_atomic { "atomic<u32>".to_owned() } else { cell.value_type() };
        let access = if signature.bindings[number].is_written { "read_write" } else { "read" };
        emit!(text, "@group(0) @binding({slot}) var<storage, {access}> memory{number}_{piece}: array<{kind}>;");
    }
    let given: FxHashSet<&str> = scalars.iter().chain(&names.numbers).map(String::as_str).collect();
    for item in items {
        emit!(text, "{}", replace_words(item, |word| given.contains(word).then(|| format!("passed.{word}"))));
    }
    emit!(text, "@compute @workgroup_size({})", signature.threads);
    emit!(text, "fn entry(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {{");
    emit!(text, "    begin(Index(group.y * {}u + group.x), Index(thread));\n}}", limits.row_groups);
    text
}
