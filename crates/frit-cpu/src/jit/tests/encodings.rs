//! A decoder must read in the bytes what the listing says, whether or not this processor can run them.

use std::collections::BTreeMap;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use super::cases::{self, Case};
use crate::jit::assembler::{Assembled, Assembler};
use crate::jit::generate::generate;
use crate::jit::neon::Neon;

fn assemble<A: Assembler>(case: &Case) -> Option<Assembled> {
    let mut assembler = A::new(true);
    generate(&mut assembler, &case.program);
    assembler.finish()
}

/// `decode` gives the text of each instruction.
fn check<A: Assembler>(decode: impl Fn(&[u8]) -> Vec<String>) {
    let mut differences = BTreeMap::new();
    for case in [cases::operations(), cases::accesses(), cases::small_elements(), vec![cases::distant_memory()]]
        .into_iter()
        .flatten()
    {
        let Assembled { bytes, entry, listing } = assemble::<A>(&case).unwrap();
        let decoded = decode(&bytes[entry..]);
        assert_eq!(decoded.len(), listing.lines().count(), "{}", case.name);
        for (line, decoded) in listing.lines().zip(decoded) {
            let listed = line.trim().split_once("  ").unwrap().1;
            if listed != decoded {
                let name = listed.split(' ').next().unwrap().to_owned();
                differences.insert(name, format!("`{listed}` decodes as `{decoded}`, in {}", case.name));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn neon_decodes_as_listed() {
    let decode = |word: &[u8]| match InstDecoder::default().decode(&mut U8Reader::new(word)) {
        Ok(instruction) => instruction.to_string(),
        Err(error) => error.to_string(),
    };
    check::<Neon>(|bytes| bytes.chunks(4).map(decode).collect());
}

#[test]
fn neon_leaves_the_platforms_register_alone() {
    let listing = assemble::<Neon>(&cases::distant_memory()).unwrap().listing;
    let uses = |register| listing.split([' ', ',', '[', ']', '\n']).any(|word| word == register);
    assert!(uses("x15") && uses("x26") && !uses("x18"), "{listing}");
}

#[test]
fn neon_declines_a_function_that_its_branches_cannot_cross() {
    assert!(assemble::<Neon>(&cases::chain(50_000)).is_none());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn x86_decodes_as_listed() {
    use iced_x86::{Decoder, DecoderOptions, FastFormatter};

    use crate::jit::x86::{Avx2, Avx512, ORIGIN};
    let decode = |bytes: &[u8]| {
        let mut formatter = FastFormatter::new();
        let text = |instruction| {
            let mut text = String::new();
            formatter.format(&instruction, &mut text);
            text
        };
        Decoder::with_ip(64, bytes, ORIGIN, DecoderOptions::NONE).into_iter().map(text).collect()
    };
    check::<Avx2>(decode);
    check::<Avx512>(decode);
}
