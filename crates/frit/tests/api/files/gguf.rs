//! GGUF: metadata, the types of tensors, and headers that lie.

use std::fs;
use std::path::Path;

use frit::gguf::{self, Array, Metadata, Value};
use frit::prelude::*;
use frit::{ErrorKind, Quantization};
use tempfile::tempdir;

use super::{assert_fails, assert_holds, fixture, replaced, write};

const FORMATS: [(&str, Quantization); 8] = {
    use Quantization::*;
    [
        ("Q8_0", Q8_0),
        ("Q4_0", Q4_0),
        ("Q4_1", Q4_1),
        ("Q5_0", Q5_0),
        ("Q5_1", Q5_1),
        ("Q4_K", Q4_K),
        ("Q5_K", Q5_K),
        ("Q6_K", Q6_K),
    ]
};

fn checksum(tensor: &Tensor) -> frit::Result<u32> {
    let mut crc = flate2::Crc::new();
    tensor.to_vec::<f32>()?.iter().for_each(|value| crc.update(&value.to_le_bytes()));
    Ok(crc.sum())
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// A key with a value of the type `code`.
pub(super) fn entry(key: &str, code: u32, value: &[u8]) -> Vec<u8> {
    [&string(key)[..], &code.to_le_bytes(), value].concat()
}

/// What comes before the items of an array.
pub(super) fn array(code: u32, count: u64) -> Vec<u8> {
    [&code.to_le_bytes()[..], &count.to_le_bytes()].concat()
}

/// The description of a tensor named `x`, with its sizes in the file's order.
fn description(sizes: &[u64], code: u32, offset: u64) -> Vec<u8> {
    let (rank, sizes) = (sizes.len() as u32, Vec::from_iter(sizes.iter().flat_map(|size| size.to_le_bytes())));
    [&string("x")[..], &rank.to_le_bytes(), &sizes, &code.to_le_bytes(), &offset.to_le_bytes()].concat()
}

/// A file whose header is followed by 64 bytes of data.
pub(super) fn file(entries: &[Vec<u8>], descriptions: &[Vec<u8>]) -> Vec<u8> {
    let counts = [descriptions.len(), entries.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut bytes = [b"GGUF\x03\0\0\0".to_vec(), counts, entries.concat(), descriptions.concat()].concat();
    bytes.resize(bytes.len().next_multiple_of(32) + 64, 0);
    bytes
}

#[test]
fn every_type_of_metadata_loads() -> frit::Result<()> {
    let nested: Array = [vec![1, -2], vec![3]].into_iter().map(Array::from_iter).collect();
    let mut expected = Metadata::new();
    let values: [(_, Value); 16] = [
        ("general.architecture", "tiny".into()),
        ("general.alignment", 64u32.into()),
        ("u8", u8::MAX.into()),
        ("i8", i8::MIN.into()),
        ("u16", u16::MAX.into()),
        ("i16", i16::MIN.into()),
        ("u32", u32::MAX.into()),
        ("i32", i32::MIN.into()),
        ("u64", u64::MAX.into()),
        ("i64", i64::MIN.into()),
        ("f32", 0.1f32.into()),
        ("f64", 0.1f64.into()),
        ("bool", true.into()),
        ("string", "Größe\n".into()),
        ("strings", vec!["a", "", "▁b", "c", "d"].into()),
        ("nested", nested.into()),
    ];
    values.into_iter().for_each(|(key, value)| assert!(expected.insert(key, value).is_none()));
    assert_eq!(gguf::load(fixture("dtypes.gguf"))?.0, expected);
    Ok(())
}

#[test]
fn getters_convert_or_say_what_they_found() -> frit::Result<()> {
    let (mut metadata, _) = gguf::load(fixture("dtypes.gguf"))?;
    assert_eq!((metadata.get::<usize>("u8")?, metadata.get::<f64>("i8")?), (255, -128.0));
    assert_eq!((metadata.get::<f32>("f64")?, metadata.optional("bool")?), (0.1, Some(true)));
    assert_eq!(metadata.get::<Vec<Vec<i8>>>("nested")?, [vec![1, -2], vec![3]]);
    assert_eq!(metadata.get::<Vec<String>>("strings")?, ["a", "", "▁b", "c", "d"]);
    assert_fails(metadata.get::<u8>("u16"), "dtypes.gguf: `u16` is 65535, which is not an integer from 0 to 255");
    assert_fails(metadata.optional::<u32>("f32"), "`f32` is 0.1, which is not an integer");
    assert_fails(metadata.get::<bool>("string"), r#"`string` is "Größe\n", which is not a boolean"#);
    assert_fails(metadata.get::<Vec<f32>>("strings"), r#"["a", "", "▁b", "c", ..] (5 items), which is not an array"#);
    assert!(metadata.remove("strings").is_some() && metadata.optional::<Vec<&str>>("strings")?.is_none());
    assert_fails(metadata.get::<&str>("strings"), "dtypes.gguf: `strings` is missing");
    assert!(Value::from("é".repeat(100)).to_string().ends_with("é\".. (200 bytes)"));
    Ok(())
}

#[test]
fn every_dtype_loads_from_either_version() -> frit::Result<()> {
    let folder = tempdir()?;
    let older = write(folder.path(), "x.gguf", replaced(&fs::read(fixture("dtypes.gguf"))?, b"GGUF\x03", b"GGUF\x02"));
    for tensors in [frit::load(fixture("dtypes.gguf"))?, frit::load(older)?] {
        assert_eq!(tensors.len(), 8);
        for (name, tensor) in &tensors {
            assert_eq!(tensor.dtype()?.to_string(), name);
            assert_holds(tensor, &[2, 2], &[0, 1, 2, 100]);
        }
    }
    Ok(())
}

#[test]
fn blocks_have_the_values_that_the_gguf_package_gives() -> frit::Result<()> {
    let (checksums, tensors) = gguf::load(fixture("quantized.gguf"))?;
    for (name, format) in FORMATS {
        let length = format.block_length();
        for (label, shape) in [("vector", &[2 * length][..]), ("matrix", &[17, 2 * length]), ("stack", &[2, 3, length])]
        {
            let name = format!("{name}.{label}");
            let tensor = tensors.get(&name);
            assert_eq!((tensor.quantization(), &tensor.shape()?[..]), (Some(format), shape), "{name}");
            assert_eq!(checksum(&tensor)?, checksums.get::<u32>(&name)?, "{name}");
        }
    }
    Ok(())
}

#[test]
fn quantizing_gives_the_bytes_that_the_gguf_package_gives() -> frit::Result<()> {
    let tensors = frit::load(fixture("quantized.gguf"))?;
    for (name, format) in &FORMATS[..5] {
        let (found, expected) = (tensors.get("source").quantize(*format), tensors.get(&format!("source.{name}")));
        assert_eq!(found.blocks().to_vec::<u8>()?, expected.blocks().to_vec::<u8>()?, "{name}");
    }
    Ok(())
}

#[test]
fn a_type_that_frit_lacks_is_named_and_spoils_nothing_else() -> frit::Result<()> {
    let tensors = frit::load(fixture("unusual.gguf"))?;
    for (code, name) in [(20, "IQ4_NL"), (39, "MXFP4"), (10, "Q2_K")] {
        let cause = format!("unusual.gguf: the tensor `lacking.{code}` has the type {name}, which frit does not have");
        assert_fails(tensors.get(&format!("lacking.{code}")).check(), &cause);
    }
    assert_holds(&tensors.get("matrix"), &[2, 3], &[1, 2, 3, 4, 5, 6]);
    let folder = tempdir()?;
    let path = write(folder.path(), "x.gguf", file(&[], &[description(&[1], 999, 0)]));
    assert_fails(frit::load(path)?.get("x").check(), "`x` has the type number 999");
    Ok(())
}

#[test]
fn a_header_that_lies_is_refused_at_once() -> frit::Result<()> {
    let (empty, huge, flag) = (file(&[], &[]), (1u64 << 60).to_le_bytes(), entry("a", 7, &[1]));
    let with_value = |code, value: &[u8]| file(&[entry("a", code, value)], &[]);
    let with_alignment = |code, bytes: u32| file(&[entry("general.alignment", code, &bytes.to_le_bytes())], &[]);
    let with_tensor = |sizes: &[u64], code, offset| file(&[], &[description(sizes, code, offset)]);
    let split_character = [array(8, 2), replaced(&string("a"), b"a", b"\xc3"), replaced(&string("a"), b"a", b"\xa9")];
    let cases = [
        (b"GG".to_vec(), "it is cut off"),
        (replaced(&empty, b"GGUF", b"tjgg"), "not a GGUF file: it starts with \"tjgg\""),
        (replaced(&empty, b"\x03\0\0\0", b"\0\0\0\x03"), "it is big-endian"),
        (replaced(&empty, b"\x03", b"\x01"), "GGUF version 1,"),
        (replaced(&empty, b"\x03", b"\x04"), "GGUF version 4,"),
        ([&empty[..8], &huge, &empty[16..]].concat(), "1152921504606846976 tensors do not fit the 80 bytes"),
        ([&empty[..16], &huge, &empty[24..]].concat(), "keys do not fit"),
        (with_value(8, &huge), "in `a`: it is cut off or damaged: 1152921504606846976 bytes of text"),
        (with_value(9, &array(12, u64::MAX)), "items do not fit"),
        (with_value(9, &array(9, 1).repeat(100_000)), "arrays nest more than 16 deep"),
        (with_value(9, &split_character.concat()), "in `a`: a string is not UTF-8"),
        (with_value(13, &[]), "in `a`: 13 is not a type of value"),
        (file(&[flag.clone(), flag], &[]), "the key `a` is there twice"),
        (with_alignment(4, 0), "`general.alignment` is 0, and not"),
        (with_alignment(4, 48), "`general.alignment` is 48, and not"),
        (with_alignment(6, 32), "not a `u32` power of two"),
        (file(&[], &[description(&[1], 0, 0), description(&[1], 0, 32)]), "two tensors are named `x`"),
        (with_tensor(&[1; 65], 0, 0), "`x` has 65 axes"),
        (with_tensor(&[1], 0, 4), "`x` is at offset 4, which is not a multiple of the alignment, 32"),
        (with_tensor(&[1], 20, u64::MAX - 31), "the file is cut off"),
        (with_tensor(&[17], 0, 0), "`x` needs 68 bytes, but has 64"),
        (with_tensor(&[32, 2], 8, 0), "`x` needs 68 bytes, but has 64"),
        (with_tensor(&[1 << 40, 1 << 40], 8, 0), "too large a shape"),
        (with_tensor(&[16, 2], 8, 0), "`x` has rows of 16, which are not whole blocks of 32"),
        (with_tensor(&[], 8, 0), "`x` has rows of 1,"),
    ];
    let folder = tempdir()?;
    for (bytes, cause) in cases {
        let outcome = gguf::load(write(folder.path(), "x", bytes));
        assert_eq!(outcome.as_ref().err().map(frit::Error::kind), Some(ErrorKind::Format), "{cause}");
        assert_fails(outcome, cause);
    }
    Ok(())
}

#[test]
fn a_count_that_fits_a_large_file_is_still_bounded() -> frit::Result<()> {
    let folder = tempdir()?;
    let path = write(folder.path(), "x.gguf", file(&[entry("a", 9, &array(0, 280 << 20))], &[]));
    fs::File::options().write(true).open(&path)?.set_len(300 << 20)?;
    assert_fails(gguf::load(path), "its header is over the limit");
    Ok(())
}

#[test]
fn every_cut_is_refused_at_once() -> frit::Result<()> {
    let (folder, whole) = (tempdir()?, fs::read(fixture("dtypes.gguf"))?);
    // The last tensor has 8 bytes, and then padding.
    for length in 0..whole.len() - 56 {
        assert_fails(frit::load(write(folder.path(), "x.gguf", &whole[..length])), "cut off");
    }
    Ok(())
}

/// The files stay, and `scripts/check_saved_files.py` reads them with the `gguf` package.
#[test]
fn saving_keeps_the_metadata_and_the_blocks() -> frit::Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("saved_files");
    fs::create_dir_all(&folder)?;
    for name in ["dtypes.gguf", "quantized.gguf"] {
        let (metadata, tensors) = gguf::load(fixture(name))?;
        gguf::save(folder.join(name), &metadata, &tensors)?;
        let (new_metadata, new_tensors) = gguf::load(folder.join(name))?;
        assert_eq!((new_metadata, new_tensors.len()), (metadata, tensors.len()));
        for ((name, old), (_, new)) in tensors.iter().zip(&new_tensors) {
            let summary = |it: &Tensor| {
                frit::Result::Ok((it.quantization(), it.dtype()?, it.shape()?, checksum(&it.to_dtype(DType::F32))?))
            };
            assert_eq!(summary(old)?, summary(new)?, "{name}");
        }
    }
    Ok(())
}

#[test]
fn blocks_that_are_read_in_several_pieces_come_back() -> frit::Result<()> {
    let folder = tempdir()?;
    for shape in [&[2, 301, 4096][..], &[0, 32], &[3, 0], &[0]] {
        let tensor = crate::data(shape).quantize(Quantization::Q8_0);
        tensor.save(folder.path().join("x.gguf"))?;
        let back = Tensor::load(folder.path().join("x.gguf"))?;
        assert!(back.shape()? == shape && back.blocks().to_vec::<u8>()? == tensor.blocks().to_vec::<u8>()?);
    }
    Ok(())
}

#[test]
fn other_formats_get_the_values_of_a_quantized_tensor() -> frit::Result<()> {
    let (folder, (checksums, tensors)) = (tempdir()?, gguf::load(fixture("quantized.gguf"))?);
    for name in ["x.safetensors", "x.npy", "x.npz"] {
        tensors.get("Q4_K.matrix").save(folder.path().join(name))?;
        let back = Tensor::load(folder.path().join(name))?;
        assert_eq!((back.quantization(), checksum(&back)?), (None, checksums.get("Q4_K.matrix")?));
    }
    Ok(())
}

#[test]
fn metadata_that_could_not_be_loaded_is_not_saved() -> frit::Result<()> {
    let folder = tempdir()?;
    let deep = (0..16).fold(Array::from_iter([1]), |inner, _| Array::from_iter([inner]));
    for (key, value, cause) in [("general.alignment", 3u32.into(), "power of two"), ("a", Value::from(deep), "16 deep")]
    {
        let mut metadata = Metadata::new();
        metadata.insert(key, value);
        assert_fails(gguf::save(folder.path().join("x.gguf"), &metadata, [("x", 1)]), cause);
    }
    Ok(())
}
