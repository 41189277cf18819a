//! Saving, and loading again.

use std::fs;
use std::path::Path;

use frit::ErrorKind;
use frit::prelude::*;
use tempfile::tempdir;

use super::{DTYPES, assert_every_dtype, assert_fails, assert_holds, fixture, write};
use crate::{data, floats};

const EXTENSIONS: [&str; 3] = ["npy", "npz", "safetensors"];

fn files_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// The files stay, and `scripts/check_saved_files.py` reads them with the formats' own libraries.
#[test]
fn every_dtype_and_kind_of_shape_comes_back() -> frit::Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("saved_files");
    fs::create_dir_all(&folder)?;
    let numbers = tensor![[0, 1], [2, 100]];
    for (name, has_bf16) in [("dtypes.npz", false), ("dtypes.safetensors", true)] {
        let dtypes = DTYPES.into_iter().filter(|&dtype| has_bf16 || dtype != DType::BF16);
        frit::save(folder.join(name), dtypes.map(|dtype| (dtype.to_string(), numbers.to_dtype(dtype))))?;
        assert_every_dtype(&frit::load(folder.join(name))?, has_bf16);
    }

    let matrix = Tensor::from_vec(vec![1i16, 2, 3, 4, 5, 6], [2, 3]);
    let shapes = [
        ("scalar", Tensor::full((), 7)),
        ("empty", Tensor::zeros([0, 3])),
        ("größe", matrix.t()),
        ("dense/kernel:0", matrix.slice(s![1, ..;-1])),
        ("repeated", matrix.slice(s![0, ..2]).expand([2, 2])),
    ];
    for name in ["shapes.npz", "shapes.safetensors", "shapes.gguf"] {
        frit::save(folder.join(name), shapes.clone())?;
        let tensors = frit::load(folder.join(name))?;
        assert_holds(&tensors.get("scalar"), &[], &[7]);
        assert_holds(&tensors.get("empty"), &[0, 3], &[]);
        assert_holds(&tensors.get("größe"), &[3, 2], &[1, 4, 2, 5, 3, 6]);
        assert_holds(&tensors.get("dense/kernel:0"), &[3], &[6, 5, 4]);
        assert_holds(&tensors.get("repeated"), &[2, 2], &[1, 2, 1, 2]);
    }
    matrix.save(folder.join("matrix.npy"))
}

#[test]
fn one_tensor_comes_back_from_each_format() -> frit::Result<()> {
    let folder = tempdir()?;
    // The last is written in several pieces.
    let large = data(&[301, 3, 700]).permute([1, 2, 0]).flip(1);
    for tensor in [Tensor::zeros([0, 3]), Tensor::full((), 1.5), Tensor::ones(vec![1; 32]), large] {
        for extension in EXTENSIONS {
            let path = folder.path().join("x").with_extension(extension);
            tensor.save(&path)?;
            let back = Tensor::load(&path)?;
            assert!(back.shape()? == tensor.shape()? && floats(&back) == floats(&tensor), "{extension}");
        }
    }
    Ok(())
}

#[test]
fn an_array_is_written_byte_for_byte_as_numpy_writes_it() -> frit::Result<()> {
    let folder = tempdir()?;
    Tensor::from_vec(vec![1.5f64, -2.0], [2]).save(folder.path().join("x.npy"))?;
    assert_eq!(fs::read(folder.path().join("x.npy"))?, fs::read(fixture("f64.npy"))?);
    Ok(())
}

#[test]
fn safetensors_data_is_aligned() -> frit::Result<()> {
    let folder = tempdir()?;
    let (path, mark) = (folder.path().join("x.safetensors"), 0x0807060504030201u64);
    frit::save(&path, [("a", Tensor::from_vec(vec![0u8; 3], [3])), ("bc", Tensor::from_vec(vec![mark], [1]))])?;
    assert!(fs::read(&path)?.as_chunks().0.contains(&mark.to_le_bytes()));
    Ok(())
}

#[test]
fn any_collection_of_named_operands_can_be_saved() -> frit::Result<()> {
    let folder = tempdir()?;
    for name in ["x.npz", "x.safetensors", "x.gguf"] {
        let path = folder.path().join(name);
        frit::save(&path, &frit::load(fixture("views.pt"))?)?;
        assert_holds(&frit::load(&path)?.get("strided"), &[2, 2], &[3, 5, 4, 6]);
        frit::save(&path, [(String::from("state"), &Var::new(tensor![1, 2]))])?;
        assert_holds(&frit::load(&path)?.get("state"), &[2], &[1, 2]);
        frit::save(&path, Vec::<(&str, Tensor)>::new())?;
        assert!(frit::load(&path)?.is_empty());
    }
    Ok(())
}

#[test]
fn saving_over_a_file_leaves_its_unread_tensors_right() -> frit::Result<()> {
    let folder = tempdir()?;
    for extension in EXTENSIONS.into_iter().chain(["gguf"]) {
        let path = folder.path().join("x").with_extension(extension);
        Tensor::ones([4, 4]).save(&path)?;
        let (saved, unread) = (Tensor::load(&path)?, Tensor::load(&path)?);
        saved.save(&path)?;
        let again = Tensor::load(&path)?;
        Tensor::zeros([2]).save(&path)?;
        [saved, unread, again].iter().for_each(|tensor| assert_holds(tensor, &[4, 4], &[1; 16]));
    }
    Ok(())
}

#[test]
fn a_failure_keeps_the_old_file_and_leaves_no_other() -> frit::Result<()> {
    let (x, bf16) = (Tensor::ones([2]), Tensor::ones([2]).to_dtype(DType::BF16));
    let (misshapen, out_of_range) = (x.reshape([3]), x.index_select(0, tensor![5]));
    let long_name = "x".repeat(70_000);
    let cases: [(_, &[(&str, &Tensor)], _); 15] = [
        ("x.npy", &[("x", &bf16)], "x.npy: `x` is bf16, which NumPy does not have"),
        ("x.npz", &[("x", &x), ("y", &bf16)], "`y` is bf16"),
        ("x.npy", &[("x", &x), ("y", &x)], "holds one tensor, not 2"),
        ("x.npz", &[("x", &x), ("x", &x)], "two tensors are named `x`"),
        ("x.npz", &[("x", &x), ("é/../y", &x)], "cannot hold the name"),
        ("x.npz", &[(&long_name, &x)], "too long"),
        ("x.safetensors", &[("__metadata__", &x)], "keeps the name `__metadata__`"),
        ("x.safetensors", &[("x", &misshapen)], "cannot reshape"),
        ("x.safetensors", &[("x", &out_of_range)], "out of range"),
        ("x.gguf", &[("x", &x), ("x", &x)], "two tensors are named `x`"),
        ("x.gguf", &[("x", &x.to_dtype(DType::U8))], "x.gguf: `x` is u8, which GGUF does not have"),
        ("x.gguf", &[("x", &Tensor::ones([1; 5]))], "`x` has 5 axes, and GGUF allows 4"),
        ("x.gguf", &[(&long_name[..64], &x)], "longer than the 63 bytes"),
        ("x.gguf", &[("x", &x), ("y", &out_of_range)], "out of range"),
        ("x.pt", &[("x", &x)], "frit writes `.safetensors`, `.gguf`, `.npy` and `.npz`"),
    ];
    for (name, tensors, cause) in cases {
        let folder = tempdir()?;
        let path = write(folder.path(), name, "old");
        assert_fails(frit::save(&path, tensors.iter().copied()), cause);
        assert_eq!((fs::read_to_string(&path)?, files_in(folder.path())), ("old".into(), vec![name.into()]));
    }
    Ok(())
}

#[test]
fn a_path_that_cannot_be_a_file_is_an_error() -> frit::Result<()> {
    let folder = tempdir()?;
    assert_eq!(Tensor::ones([2]).save(folder.path().join("absent/x.npy")).unwrap_err().kind(), ErrorKind::Io);
    let path = folder.path().join("folder.npy");
    fs::create_dir(&path)?;
    assert_fails(Tensor::ones([2]).save(&path), "folder.npy: it is not a regular file");
    assert_fails(Tensor::load(&path), "folder.npy: it is not a regular file");
    Ok(())
}

#[cfg(unix)]
#[test]
fn links_and_permissions_are_kept() -> frit::Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempdir()?;
    let [link, target, cycle] = ["link.npy", "inner/target.npy", "cycle.npy"].map(|name| folder.path().join(name));
    fs::create_dir(folder.path().join("inner"))?;
    symlink("inner/target.npy", &link)?;
    tensor![1].save(&link)?;
    fs::set_permissions(&target, PermissionsExt::from_mode(0o640))?;
    tensor![2].save(&link)?;
    assert_holds(&Tensor::load(&target)?, &[1], &[2]);
    assert_eq!((link.is_symlink(), fs::metadata(&target)?.permissions().mode() & 0o777), (true, 0o640));

    symlink(&cycle, &cycle)?;
    assert_fails(tensor![1].save(&cycle), "a loop of symbolic links");
    Ok(())
}
