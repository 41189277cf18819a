//! Loading what `torch.save` writes.

use std::fs;

use frit::Tensors;
use frit::prelude::*;
use tempfile::tempdir;

use super::{assert_fails, assert_holds, fixture, write};

/// A file in the older format around `pickle`, with the `u8` 0 to 8 as its storage `0`. Memo slot 0 is taken.
pub(super) fn load_pickle(pickle: &[u8]) -> frit::Result<Tensors> {
    let preamble = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.";
    let storage = b"(U\x07storagectorch\nByteStorage\nU\x010U\x03cpuK\x09NtQq\x000";
    let data = [&b".]U\x010a."[..], &9u64.to_le_bytes(), &[0, 1, 2, 3, 4, 5, 6, 7, 8]].concat();
    let folder = tempdir()?;
    let tensors = frit::load(write(folder.path(), "made.pth.tar", [preamble, &storage[..], pickle, &data].concat()))?;
    frit::eval(tensors.iter().map(|(_, tensor)| tensor)).map(|()| tensors)
}

/// The pickle of a vector in that storage.
pub(super) fn vector(offset: i64, size: i64, stride: i64) -> Vec<u8> {
    let [offset, size, stride] = [offset, size, stride].map(|number| [&[0x8a, 8], &number.to_le_bytes()[..]].concat());
    [&b"ctorch._utils\n_rebuild_tensor\n(h\x00"[..], &offset, &size, b"\x85", &stride, b"\x85tR"].concat()
}

#[test]
fn strides_and_offsets_are_followed() -> frit::Result<()> {
    for name in ["views.pt", "legacy_views.pth"] {
        let tensors = frit::load(fixture(name))?;
        assert_holds(&tensors.get("strided"), &[2, 2], &[3, 5, 4, 6]);
        assert_holds(&tensors.get("square"), &[3, 3], &Vec::from_iter(0..9));
        assert_holds(&tensors.get("tied"), &[3, 3], &Vec::from_iter(0..9));
        assert_holds(&tensors.get("repeated"), &[2, 2], &[7, 8, 7, 8]);
        assert_holds(&tensors.get("scalar"), &[], &[5]);
        assert_holds(&tensors.get("empty"), &[0, 3], &[]);
        assert_holds(&tensors.get("column_major"), &[2, 3], &[1, 2, 3, 4, 5, 6]);
    }
    Ok(())
}

#[test]
fn a_shared_storage_is_read_once_and_never_copied() -> frit::Result<()> {
    let folder = tempdir()?;
    let path = write(folder.path(), "views.pt", fs::read(fixture("views.pt"))?);
    let tensors = frit::load(&path)?;
    assert_eq!(
        frit::explain(tensors.names().filter(|&name| name != "empty").map(|name| tensors.get(name)))?.kernel_count(),
        0
    );
    assert_holds(&tensors.get("scalar"), &[], &[5]);
    fs::write(&path, "")?;
    assert_holds(&tensors.get("strided"), &[2, 2], &[3, 5, 4, 6]);
    assert_fails(tensors.get("column_major").to_vec::<i64>(), "views.pt: it has changed since it was opened");
    Ok(())
}

#[test]
fn updating_one_view_leaves_the_others() -> frit::Result<()> {
    let tensors = frit::load(fixture("views.pt"))?;
    let (square, strided) = (tensors.get("square"), tensors.get("strided"));
    drop(tensors);
    let updated = square.slice_set(s![1], -1);
    drop(square);
    assert_holds(&updated, &[3, 3], &[0, 1, 2, -1, -1, -1, 6, 7, 8]);
    assert_holds(&strided, &[2, 2], &[3, 5, 4, 6]);
    Ok(())
}

#[test]
fn a_checkpoint_gives_its_tensors_dotted_names_in_every_protocol() -> frit::Result<()> {
    for protocol in 2..=5 {
        let tensors = frit::load(fixture(&format!("protocol_{protocol}.pt")))?;
        let names = ["model.fc.bias", "model.fc.weight", "optimizer.state.3.step", "parameters.0", "parameters.1.1"];
        assert_eq!(tensors.names().collect::<Vec<_>>(), names);
        assert_holds(&tensors.get("model.fc.weight"), &[2, 3], &[1, 2, 3, 4, 5, 6]);
        assert_holds(&tensors.get("optimizer.state.3.step"), &[], &[10]);
        assert_holds(&tensors.get("parameters.0"), &[2], &[7, 8]);
        assert_holds(&tensors.get("parameters.1.1"), &[1], &[9]);
    }
    Ok(())
}

#[test]
fn a_bare_tensor_loads_in_either_byte_order_and_without_checksums() -> frit::Result<()> {
    for name in ["big_endian.pt", "no_checksums.pt"] {
        assert_holds(&Tensor::load(fixture(name))?, &[2, 3], &[1, 2, 3, 4, 5, 6]);
    }
    Ok(())
}

#[test]
fn an_index_joins_its_shards() -> frit::Result<()> {
    let tensors = frit::load(fixture("pytorch_model.bin.index.json"))?;
    assert_holds(&(tensors.get("first") - tensors.get("second")), &[2, 3], &[2, 4, 6, 8, 10, 12]);
    Ok(())
}

#[test]
fn an_ordered_dictionary_from_python_2_loads() -> frit::Result<()> {
    let pickle = [&b"ccollections\nOrderedDict\n]](U\x04bias"[..], &vector(2, 3, 3), b"ea\x85R"].concat();
    assert_holds(&load_pickle(&pickle)?.get("bias"), &[3], &[2, 5, 8]);
    Ok(())
}

#[test]
fn a_tensor_that_frit_cannot_hold_fails_alone() -> frit::Result<()> {
    let tensors = frit::load(fixture("legacy_unusual.pt"))?;
    assert_holds(&tensors.get("matrix"), &[2, 3], &[1, 2, 3, 4, 5, 6]);
    assert_fails(tensors.get("complex").check(), "`complex` has the dtype complex64");
    assert_fails(tensors.get("float8").check(), "`float8` has the dtype float8_e5m2");
    assert_fails(tensors.get("negated").check(), "resolve_neg()");
    Ok(())
}

#[test]
fn an_unknown_global_is_named_with_what_to_do() {
    for (name, global, advice) in [
        ("module.pt", "`torch.nn.modules.activation.ReLU`", "`model.state_dict()`"),
        ("legacy_sparse.pt", "`torch._utils._rebuild_sparse_tensor`", "`to_dense()`"),
        ("legacy_quantized.pt", "`torch._utils._rebuild_qtensor`", "`dequantize()`"),
    ] {
        [name, global, advice].into_iter().for_each(|part| assert_fails(frit::load(fixture(name)), part));
    }
    assert_fails(load_pickle(b"cbuiltins\nprint\n)R"), "it needs `builtins.print`, and frit runs no Python code");
    assert_fails(load_pickle(b"c\x1b[2J\nx\n"), r"`\u{1b}[2J.x`");
}

#[test]
fn a_tensor_must_lie_within_its_storage() {
    for (pickle, cause) in [
        (vector(1, 9, 1), "`made.pth` reaches past the 9 elements of its storage"),
        (vector(0, 5, 1 << 62), "reaches past"),
        (vector(i64::MAX, 1, 1), "reaches past"),
        (vector(8, 2, -1), "is described wrongly"),
        (vector(0, 1 << 60, 0), "has too large a shape"),
    ] {
        assert_fails(load_pickle(&pickle), cause);
    }
    assert_holds(&load_pickle(&vector(4, 1, i64::MAX)).unwrap().get("made.pth"), &[1], &[4]);
}

#[test]
fn a_pickle_without_bounds_is_refused() {
    let cycle = b"]q\x01h\x01a".to_vec();
    let deep = [vector(0, 1, 1), vec![0x85; 100_000]].concat();
    let doubling = [vector(0, 1, 1), b"q\x01h\x01\x86".repeat(64)].concat();
    let own_parameter = b"ctorch._utils\n_rebuild_parameter\n]q\x01Rq\x02h\x01h\x02a0".to_vec();
    for pickle in [cycle, deep, doubling, own_parameter] {
        assert_fails(load_pickle(&pickle), "refer to themselves or nest too deeply");
    }
    assert_fails(load_pickle(b"\x8d\xff\xff\xff\xff\xff\xff\xff\x7f"), "it is cut off");
}

#[test]
fn two_tensors_cannot_have_one_dotted_name() {
    let pickle = [&b"}(U\x03a.0"[..], &vector(0, 1, 1), b"U\x01a", &vector(1, 1, 1), b"\x85u"].concat();
    assert_fails(load_pickle(&pickle), "two of its tensors have the dotted name `a.0`");
}

#[test]
fn another_kind_of_file_is_told_apart() -> frit::Result<()> {
    let folder = tempdir()?;
    assert_fails(frit::load(write(folder.path(), "model.bin", [7; 100])), "it was not written by `torch.save`");
    assert_fails(frit::load(write(folder.path(), "model.pt", fs::read(fixture("zip64.npz"))?)), "has no `data.pkl`");
    Ok(())
}
