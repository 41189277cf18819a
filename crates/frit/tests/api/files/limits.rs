//! What must fail cleanly, in a process whose memory, time or disk is capped.

use std::process::Command;
use std::{env, fs, thread};

use frit::ErrorKind;
use frit::prelude::*;
use tempfile::tempdir;

use super::gguf::{array, entry, file};
use super::pytorch::{load_pickle, vector};
use super::safetensors::contents;
use super::{assert_fails, fixture, write};

/// Runs the calling test again in a shell, after `setup`. True in that second run.
fn is_under(setup: &str) -> bool {
    if env::var_os("IS_CAPPED").is_some() {
        return true;
    }
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup} && exec \"$0\" --exact \"$1\"")]).arg(env::current_exe().unwrap());
    let output = shell.arg(thread::current().name().unwrap()).env("IS_CAPPED", "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    false
}

#[test]
fn a_header_that_would_fill_the_memory_is_refused() -> frit::Result<()> {
    if !is_under("ulimit -v 1000000 && ulimit -t 60") {
        return Ok(());
    }
    let (folder, many) = (tempdir()?, 600_000);
    let list = |item: &str, count| format!("{{\"weight_map\":[{}0]}}", item.repeat(count));
    let counts =
        |tensors: u64, keys: u64| [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes()].concat();
    // Zeros follow these starts, up to the length.
    let cases = [
        ("x.safetensors", contents(&list("0,", 9_000_000), &[]), 0, "more values than the limit"),
        ("x.safetensors", contents(&list("{\"\":0},", many), &[]), 0, "600001 JSON objects, and the limit"),
        ("x.safetensors", contents(&list("[", 1000), &[]), 0, "recursion limit"),
        ("x.safetensors", (2u64 << 30).to_le_bytes().into(), 3 << 30, "a header of 2147483648 bytes"),
        ("x.json", list("{},", many).into(), 0, "JSON objects, and the limit"),
        ("x.json", b"{".into(), 3 << 30, "the limit for an index"),
        ("x.npy", b"\x93NUMPY\x02\0\xff\xff\xff\x7f".into(), 3 << 30, "a header of 2147483647 bytes, and the limit"),
        ("x.gguf", counts(10_000_000, 0), 3 << 30, "10000000 tensors, and the limit"),
        ("x.gguf", counts(0, 10_000_000), 3 << 30, "10000000 keys, and the limit"),
        ("x.gguf", file(&[entry("a", 9, &array(9, 20_000_000))], &[]), 3 << 30, "arrays in arrays, and the limit"),
    ];
    for (name, start, length, cause) in cases {
        let path = write(folder.path(), name, &start);
        fs::File::options().write(true).open(&path)?.set_len(length.max(start.len() as u64))?;
        assert_fails(frit::load(path), cause);
    }
    // Each `None` adds to what the walk may cost.
    let repeats = [b"(".to_vec(), b"N".repeat(50_000), vector(0, 1, 1), b"q\x01".to_vec(), b"h\x01".repeat(many)];
    assert_fails(load_pickle(&[&repeats.concat()[..], b"t"].concat()), "600001 tensors, and the limit");
    // The archive's two counts of its members come after the signature, the size, the versions and the disks.
    let mut archive = fs::read(fixture("zip64.npz"))?;
    let counts = archive.windows(4).rposition(|bytes| bytes == b"PK\x06\x06").unwrap() + 24;
    archive[counts..][..16].copy_from_slice(&(many as u64).to_le_bytes().repeat(2));
    // The short counts at the very end must say that those are the ones to read.
    let end = archive.len();
    archive[end - 14..end - 10].fill(0xff);
    assert_fails(frit::load(write(folder.path(), "x.npz", archive)), "600000 members, and the limit");
    Ok(())
}

#[test]
fn a_tensor_that_is_too_large_for_the_memory_is_an_error() -> frit::Result<()> {
    if !is_under("ulimit -v 1000000 && export FRIT_THREADS=2") {
        return Ok(());
    }
    let folder = tempdir()?;
    let header = r#"{"x":{"dtype":"U8","shape":[2000000000],"data_offsets":[0,2000000000]}}"#;
    let path = write(folder.path(), "x.safetensors", contents(header, &[]));
    fs::File::options().write(true).open(&path)?.set_len(3 << 30)?;
    let (column, weight) = (Tensor::randn([30_000, 8]), Var::new(tensor![1.0]));
    let long = Tensor::arange(100_000_000).to_dtype(DType::U8);
    for tensor in [Tensor::load(path)?, column.matmul(column.t()), long.argsort(0), Tensor::randperm(1 << 28)] {
        assert_eq!(frit::eval([tensor]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    let grow = frit::compile(|[]| weight.set(Tensor::rand([1 << 30]) + &weight));
    assert_eq!(grow.call([]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(weight.get().item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn a_full_disk_leaves_the_old_file() -> frit::Result<()> {
    // With the signal ignored, a write past the limit fails as one to a full disk does.
    if !is_under("trap '' XFSZ && ulimit -f 64") {
        return Ok(());
    }
    for name in ["x.safetensors", "x.gguf", "x.npy", "x.npz"] {
        let folder = tempdir()?;
        let path = folder.path().join(name);
        tensor![7.0].save(&path)?;
        let error = Tensor::ones([1 << 20]).save(&path).unwrap_err();
        assert!(error.kind() == ErrorKind::Io && error.to_string().contains(name), "{error}");
        assert_eq!((Tensor::load(&path)?.item::<f32>()?, fs::read_dir(&folder)?.count()), (7.0, 1));
    }
    Ok(())
}
