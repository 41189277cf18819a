//! Loading safetensors, and the index of a sharded model.

use std::fs;

use frit::prelude::*;
use tempfile::tempdir;

use super::write;
use crate::assert_is;

const PAIR: &str = r#"{"up.weight":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}"#;

pub(super) fn contents(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn pair(first: f32, second: f32) -> Vec<u8> {
    contents(PAIR, &[first.to_le_bytes(), second.to_le_bytes()].concat())
}

#[test]
fn unaligned_empty_and_scalar_tensors_load_beside_an_unknown_dtype() -> frit::Result<()> {
    let header = r#"{"__metadata__":{"format":"pt"},
        "bytes":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},
        "floats":{"dtype":"F32","shape":[1,2],"data_offsets":[3,11]},
        "half":{"dtype":"BF16","shape":[],"data_offsets":[11,13]},
        "empty":{"dtype":"I64","shape":[0,3],"data_offsets":[13,13]},
        "flags":{"dtype":"BOOL","shape":[2],"data_offsets":[13,15]},
        "small":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[15,16]}}"#;
    let data = [&[7, 8, 9][..], &1f32.to_le_bytes(), &2f32.to_le_bytes(), &[0x40, 0x40, 0, 2, 0]].concat();
    let folder = tempdir()?;
    let tensors = frit::load(write(folder.path(), "a model.safetensors", contents(header, &data)))?;
    assert_eq!(tensors.names().collect::<Vec<_>>(), ["bytes", "empty", "flags", "floats", "half", "small"]);
    assert_eq!(tensors.get("bytes").to_vec::<u8>()?, [7, 8, 9]);
    assert_is(tensors.get("floats") * tensors.get("half"), [3, 6]);
    assert_is(tensors.get("flags") * 5, [0, 5]);
    assert_eq!((tensors.get("empty").shape()?, tensors.get("empty").to_vec::<i64>()?), (vec![0, 3], vec![]));
    assert!(tensors.get("small").check().unwrap_err().to_string().contains("`small` has the dtype F8_E4M3"));
    assert!(tensors.get("flots").check().unwrap_err().to_string().contains("no tensor `flots` (nearest: `floats`"));
    Ok(())
}

#[test]
fn a_damaged_file_is_named_with_the_cause() {
    let whole = pair(1.0, 2.0);
    let altered = |from: &str, to: &str| contents(&PAIR.replace(from, to), &[0; 8]);
    let folder = tempdir().unwrap();
    for (bytes, cause) in [
        (vec![], "0 bytes are too few"),
        (whole[..20].to_vec(), "cut off or is not safetensors"),
        (whole[..whole.len() - 1].to_vec(), "`up.weight` lies at bytes 0 to 8 of 7: the file is cut off"),
        (vec![0xff; 64], "a header of 18446744073709551615 bytes"),
        (b"version 1\noid sha256:0\n".to_vec(), "Git LFS pointer"),
        (contents("[]", &[]), "not a JSON object"),
        (altered("[2]", "[3]"), "has 8 bytes, which is wrong for f32 in the shape [3]"),
        (altered("[2]", "[-2]"), "lacks a valid dtype, shape or pair of offsets"),
        (altered("[2]", "[4611686018427387906]"), "which is wrong for f32"),
        (altered("[0,8]", "[8,0]"), "lies at bytes 8 to 0"),
    ] {
        let message = frit::load(write(folder.path(), "bad.safetensors", bytes)).unwrap_err().to_string();
        assert!(message.contains("bad.safetensors") && message.contains(cause), "{message}");
    }
    assert_eq!(frit::load(folder.path().join("absent.safetensors")).unwrap_err().kind(), frit::ErrorKind::Io);
    assert!(frit::load("model.txt").unwrap_err().to_string().contains("frit reads `.safetensors`"));
}

#[test]
fn a_file_may_be_replaced_but_not_changed_before_it_is_read() -> frit::Result<()> {
    let folder = tempdir()?;
    let path = write(folder.path(), "model.safetensors", pair(1.0, 2.0));
    let before_renaming = frit::load(&path)?;
    fs::rename(write(folder.path(), "new", pair(3.0, 4.0)), &path)?;
    assert_is(before_renaming.get("up.weight"), [1, 2]);

    let before_changing = frit::load(&path)?;
    fs::write(&path, [pair(5.0, 6.0), vec![0]].concat())?;
    let message = before_changing.get("up.weight").to_vec::<f32>().unwrap_err().to_string();
    assert!(message.ends_with("model.safetensors: it has changed since it was opened"), "{message}");
    Ok(())
}

#[test]
fn an_index_joins_its_shards() -> frit::Result<()> {
    let folder = tempdir()?;
    write(folder.path(), "1.safetensors", pair(1.0, 2.0));
    write(folder.path(), "2.safetensors", contents(&PAIR.replace("up", "down"), &[0; 8]));
    let load = |second: &str| {
        let index =
            format!("\u{feff}{{\"weight_map\":\r\n{{\"up.weight\":\"1.safetensors\",\"down.weight\":\"{second}\"}}}}");
        frit::load(write(folder.path(), "model.safetensors.index.json", index))
    };
    let tensors = load("2.safetensors")?;
    assert_is(Tensor::cat([tensors.get("up.weight"), tensors.get("down.weight")], 0), [1, 2, 0, 0]);
    for (second, cause) in [
        ("1.safetensors", "`down.weight` is not in 1.safetensors"),
        ("3.safetensors", "cannot read"),
        ("model.safetensors.index.json", "is an index itself"),
        ("../2.safetensors", "not a file in the index's folder"),
    ] {
        assert!(load(second).unwrap_err().to_string().contains(cause), "{second}");
    }
    Ok(())
}
