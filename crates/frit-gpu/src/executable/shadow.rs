//! `FRIT_CUDA_SOURCES=FOLDER` also writes there what each step would be on CUDA, whatever device it runs on. So a
//! machine with no NVIDIA GPU can see that all of it compiles.

use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use frit_ir::{Error, Result};
use rustc_hash::FxBuildHasher;

use crate::limits::Limits;
use crate::program::Programs;
use crate::recipe::{Command, Recipe};

static SHADOW: LazyLock<Option<(PathBuf, Programs)>> = LazyLock::new(|| {
    let folder = env::var_os("FRIT_CUDA_SOURCES").filter(|folder| !folder.is_empty())?;
    // Those of an H100.
    Some((folder.into(), Programs::new(Limits::cuda(132, 90, true))))
});

pub fn write_sources(recipe: impl FnOnce(&Programs) -> Result<Recipe>) -> Result<()> {
    let Some((folder, programs)) = &*SHADOW else { return Ok(()) };
    for command in recipe(programs)?.commands {
        let Command::Launch(launch) = command else { continue };
        if launch.program.compiled.set(Box::new(())).is_ok() {
            let path = folder.join(format!("{:016x}.cu", FxBuildHasher.hash_one(&launch.program.source)));
            let written = fs::create_dir_all(folder).and_then(|()| fs::write(&path, &launch.program.source));
            written.map_err(|cause| Error::from(cause).context(path.display()))?;
        }
    }
    Ok(())
}
