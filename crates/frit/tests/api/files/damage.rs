//! Every fixture, cut off and corrupted at many places.

use std::fs;
use std::path::Path;

use frit::prelude::*;
use tempfile::tempdir;

use super::{fixture, write};
use crate::floats;

const TRIALS: usize = 150;

type Contents = Vec<(String, Vec<usize>, Vec<f64>)>;

/// Reads all that can be read, and expects each error to name the file.
fn contents(path: &Path) -> Option<Contents> {
    let check = |error: &frit::Error| {
        assert!(error.to_string().contains(path.file_name().unwrap().to_str().unwrap()), "{error}");
    };
    let read = |(name, tensor): (String, Tensor)| {
        frit::eval([&tensor]).inspect_err(check).ok()?;
        let shape = tensor.shape().unwrap();
        // With a stride of 0, any size is a valid one.
        (shape.iter().product::<usize>() < 1000).then(|| (name, shape, floats(&tensor)))
    };
    Some(frit::load(path).inspect_err(check).ok()?.into_iter().filter_map(read).collect())
}

#[test]
fn damage_never_panics_and_never_passes_a_checksum() {
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    let entries = fs::read_dir(fixture("")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| !name.ends_with(".json"));
    names.sort();
    assert!(names.len() > 20);

    let folder = tempdir().unwrap();
    for name in names {
        let (whole, right) = (fs::read(fixture(&name)).unwrap(), contents(&fixture(&name)).unwrap_or_default());
        let has_checksums = whole.starts_with(b"PK") && name != "no_checksums.pt";
        for trial in 0..TRIALS {
            let (mut bytes, position) = (whole.clone(), below(whole.len()));
            let is_cut = trial % 4 == 0;
            match trial % 4 {
                0 => bytes.truncate(position),
                1 => bytes[position] ^= 1 << below(8),
                2 => bytes[position] = below(256) as u8,
                _ => bytes[position..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            }
            let found = contents(&write(folder.path(), &name, bytes)).unwrap_or_default();
            if has_checksums || is_cut {
                assert!(found.iter().all(|tensor| right.contains(tensor)), "{name} at {position}: {found:?}");
            }
        }
    }
}
