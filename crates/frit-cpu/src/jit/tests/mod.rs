//! Generated code against the interpreter, at every level that this processor has.

mod cases;
mod encodings;

use bytemuck::{cast_slice, cast_slice_mut};
use frit_ir::{DType, Number};

use self::cases::{COLUMNS, Case, ROWS, Role};
use super::Code;
use crate::interpreter::Interpreter;
use crate::isa::Isa;
use crate::program::{Frame, Slot};

const EDGE_COUNT: usize = 23;

#[rustfmt::skip]
const FLOATS: [f64; EDGE_COUNT] = [
    0.0, -0.0, 1.0, -1.0, 0.1, 0.5, -0.5, 1.5, 2.5, -3.7, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e-40, -1e-310,
    6e-8, 2049.0, 65_520.0, 16_777_217.0, -2_147_483_649.0, 1_234_567_890.9, -3e38, 1e300,
];

#[rustfmt::skip]
const INTEGERS: [i64; EDGE_COUNT] = [
    0, 1, -1, 2, -7, 31, 32, 33, 63, 64, 127, 128, 255, 256, 0x8001, 0x7fff_ffff, 0x8000_0000, 0x0100_0001, 1 << 32,
    0x1234_5679_9abc_def1, -0x0fed_cba9_8765_4321, i64::MIN, i64::MAX,
];

/// Two rows, and a margin that shows a stray store.
const ROW_COUNT: usize = 2;
const MARGIN: usize = 64;

/// The element at `index` of the access `number`.
fn element(role: Role, number: usize, index: usize) -> u64 {
    let edge = (index + number * (index / EDGE_COUNT + 1)) % EDGE_COUNT;
    match role {
        Role::Input(dtype) if dtype.is_float() => Number::Float(FLOATS[edge]).to_bits(dtype),
        Role::Input(_) => INTEGERS[edge] as u64,
        Role::Powers(dtype) => Number::Integer([1, -1, 2, 1, -1, 1, -2, 1, 1, -1, 4][index % 11]).to_bits(dtype),
        Role::Output(_) | Role::Position => 0x5a5a_5a5a_5a5a_5a5a,
    }
}

/// Runs a case over rows of `length`, and gives its outputs and cells, with every NaN as `None`.
fn outcome(case: &Case, length: usize, frame: &mut [u64], run: impl FnOnce(&mut [u64])) -> Vec<Vec<Option<u64>>> {
    let (layout, aligned) = (case.program.frame, frame.as_ptr().align_offset(64));
    let frame = &mut frame[aligned..];
    (frame[Frame::TILE], frame[layout.extent(ROWS)], frame[layout.extent(COLUMNS)]) =
        (300, ROW_COUNT as u64, length as u64);
    frame[layout.slot(Slot::Cell(0))..][..layout.cells].copy_from_slice(&case.cells);
    let (count, mut buffers) = (ROW_COUNT * length + MARGIN, Vec::new());
    for (access, &role) in case.roles.iter().enumerate() {
        let (Role::Input(dtype) | Role::Powers(dtype) | Role::Output(dtype)) = role else {
            (frame[layout.origin(access)], frame[layout.stride(access, COLUMNS)]) = (5, 3);
            frame[layout.stride(access, ROWS)] = 3 * length as u64;
            continue;
        };
        let (mut words, size) = (vec![0u64; count], dtype.size_in_bytes());
        for (index, bytes) in cast_slice_mut::<_, u8>(&mut words).chunks_mut(size).take(count).enumerate() {
            bytes.copy_from_slice(&element(role, access, index).to_le_bytes()[..size]);
        }
        frame[layout.origin(access)] = words.as_mut_ptr().expose_provenance() as u64;
        frame[layout.stride(access, ROWS)] = (length * size) as u64;
        frame[layout.stride(access, COLUMNS)] = if case.program.varies(access) { size as u64 } else { 0 };
        buffers.push((role, words));
    }
    run(frame);

    let elements = |words: &[u64], dtype: DType| {
        let numbers = cast_slice::<_, u8>(words).chunks(dtype.size_in_bytes()).map(|it| Number::from_bytes(it, dtype));
        numbers.map(|number| (!number.is_nan()).then(|| number.to_bits(dtype))).collect()
    };
    let outputs = buffers.iter().filter_map(|(role, words)| match *role {
        Role::Output(dtype) => Some(elements(words, dtype)),
        _ => None,
    });
    outputs.chain([elements(&frame[layout.slot(Slot::Cell(0))..][..layout.cells], DType::U64)]).collect()
}

fn check(case: &Case, lengths: impl Iterator<Item = usize> + Clone) {
    let interpreter = Interpreter::new(&case.program);
    for isa in Isa::available().into_iter().filter(|&isa| isa != Isa::Baseline) {
        let code = Code::for_level(isa, &case.program).expect("this host runs generated code");
        let frame = &mut vec![0; code.frame_words + 8];
        for length in lengths.clone() {
            // SAFETY: the frame is long enough, and `outcome` aligns it and fills it in.
            let [expected, found] = unsafe {
                [
                    outcome(case, length, frame, |frame| interpreter.run(&case.program, frame)),
                    outcome(case, length, frame, |frame| code.run(frame)),
                ]
            };
            for (output, (found, expected)) in found.iter().zip(&expected).enumerate() {
                if let Some(at) = found.iter().zip(expected).position(|(found, expected)| found != expected) {
                    let (name, found, expected) = (&case.name, found[at], expected[at]);
                    panic!("{isa}, {name}, length {length}: output {output} has {found:x?} at {at}, not {expected:x?}");
                }
            }
        }
    }
}

#[test]
fn every_operation_gives_the_interpreters_bits() {
    cases::operations().iter().for_each(|case| check(case, [EDGE_COUNT * EDGE_COUNT / ROW_COUNT + 23].into_iter()));
}

#[test]
fn a_row_may_end_anywhere() {
    cases::accesses().iter().for_each(|case| check(case, (1..36).chain([63, 64, 65, 83, 301])));
}

#[test]
fn small_elements_stay_packed_where_no_bit_changes() {
    let cases = cases::small_elements();
    cases.iter().for_each(|case| check(case, [5, 64, 129, 301].into_iter()));
    let packed = cases.iter().filter(|case| super::packed::packed_dtype(&case.program.blocks[0]).is_some());
    assert_eq!(packed.count(), 2 * 5 + 2 * 6, "all but `Max`, the wrong shifts and products of bytes");
}

#[test]
fn memory_may_be_far_away() {
    check(&cases::distant_memory(), [7, 333].into_iter());
}

#[test]
fn a_function_may_be_long() {
    check(&cases::chain(40_000), [87].into_iter());
}

#[test]
#[cfg(target_os = "linux")]
fn code_cannot_be_written() {
    let best = *Isa::available().last().unwrap();
    let Some(code) = Code::for_level(best, &cases::chain(1).program) else { return assert_eq!(best, Isa::Baseline) };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let permissions = maps.lines().find_map(|line| {
        let (range, rest) = line.split_once(' ')?;
        let mut ends = range.split('-').map(|address| usize::from_str_radix(address, 16).unwrap());
        (ends.next()?..ends.next()?).contains(&code.pages.address().addr()).then_some(&rest[..3])
    });
    assert_eq!(permissions, Some("r-x"), "{maps}");
}
