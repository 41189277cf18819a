//! Models on a disk, and their external data.

use std::fs;
use std::path::Path;

use frit::Result;
use frit::prelude::*;
use frit_onnx::Model;

use crate::writer::*;
use crate::{assert_close, assert_error};

const DATA: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

/// A model whose output is two floats of external data.
fn external(entries: &[(&str, &str)]) -> Vec<u8> {
    let entries = entries.iter().map(|(key, value)| message().bytes(1, key).bytes(2, value));
    Graph::new("", "out").stored(header("out", 1, &[2]).each(13, entries).integer(14, 1)).model()
}

fn output(path: &Path) -> Result<Tensor> {
    Ok(Model::load(path)?.run(std::iter::empty::<(&str, Tensor)>())?.get("out"))
}

/// A folder with `data` in it, and again in its subfolder `model`.
fn folders() -> Result<tempfile::TempDir> {
    let root = tempfile::tempdir()?;
    fs::create_dir(root.path().join("model"))?;
    ["data", "model/data"]
        .iter()
        .try_for_each(|name| fs::write(root.path().join(name), bytemuck::cast_slice(&DATA)))?;
    Ok(root)
}

fn load(root: &Path, entries: &[(&str, &str)]) -> Result<Tensor> {
    fs::write(root.join("model/model.onnx"), external(entries))?;
    output(&root.join("model/model.onnx"))
}

#[test]
fn large_tensors_are_read_from_where_they_lie() -> Result<()> {
    let (root, weight) = (tempfile::tempdir()?, Tensor::arange(5000).to_dtype(DType::F32));
    let graph =
        Graph::new("", "out").initializer("a", &weight).initializer("b", &weight.flip(0)).nodes("out = Sub a b");
    fs::write(root.path().join("model.onnx"), graph.model())?;
    assert_close(&output(&root.path().join("model.onnx"))?, &(&weight - weight.flip(0)));
    assert_error(Model::load(root.path().join("absent.onnx")), &["cannot load", "absent.onnx"]);
    assert_error(Model::load(root.path()), &["not a regular file"]);
    Ok(())
}

#[test]
fn external_data_is_read_at_its_offset() -> Result<()> {
    let root = folders()?;
    let at = |entries: &[(&str, &str)]| load(root.path(), &[&[("location", "data")], entries].concat());
    assert_close(&at(&[("offset", "4"), ("length", "8")])?, &tensor![2.0, 3.0]);
    assert_close(&at(&[])?, &tensor![1.0, 2.0]);
    assert_error(at(&[("offset", "12")]), &["initializer `out`", "`data`", "past the end"]);
    assert_error(at(&[("offset", "18446744073709551615")]), &["past the end"]);
    assert_error(at(&[("offset", "-4")]), &["not a number"]);
    assert_error(at(&[("length", "12")]), &["takes 8 bytes"]);
    assert_error(Model::from_bytes(&external(&[("location", "data")])), &["`Model::load`"]);
    Ok(())
}

#[test]
fn external_data_must_be_in_the_folder() -> Result<()> {
    let root = folders()?;
    for location in ["../data", root.path().join("data").to_str().unwrap()] {
        assert_error(load(root.path(), &[("location", location)]), &["outside the model's folder"]);
    }
    assert_error(load(root.path(), &[("location", "absent")]), &["`absent`"]);
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_link_may_lead_only_to_where_the_model_is() -> Result<()> {
    let root = folders()?;
    let link = |target: &str, name: &str| std::os::unix::fs::symlink(target, root.path().join(name));
    link("../data", "model/link")?;
    link("..", "model/up")?;
    for location in ["link", "up/data"] {
        assert_error(load(root.path(), &[("location", location)]), &["outside the model's folder"]);
    }
    // As in a download cache.
    fs::write(root.path().join("blob"), external(&[("location", "link")]))?;
    link("../blob", "model/cached.onnx")?;
    assert_close(&output(&root.path().join("model/cached.onnx"))?, &tensor![1.0, 2.0]);
    Ok(())
}
