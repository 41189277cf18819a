//! Where a model's files come from: a folder, or the Hugging Face Hub.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use frit::{Error, ErrorKind, Result};

use crate::files::{Json, error_in};
use crate::hub::{self, Repository, Snapshot};

const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

/// A model's files. Those on the Hub are downloaded as they are asked for, so that a model that cannot run is
/// refused before its weights are fetched.
pub enum Source {
    Folder { folder: PathBuf, weights: Option<PathBuf> },
    Hub(Box<Repository>),
}

impl Source {
    /// Finds `model`, which is a folder, a file in one, or a name on the Hub.
    ///
    /// The network is left alone if the cache has the weights and knows about each `essential` file. Other files are
    /// then taken not to exist, because other clients do not always record which files a model lacks.
    pub fn find(model: &Path, essential: &[&str]) -> Result<Self> {
        if model.is_dir() {
            return Ok(Self::Folder { folder: model.into(), weights: None });
        }
        if model.is_file() {
            let folder = model.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
            return Ok(Self::Folder { folder: folder.into(), weights: holds_all_weights(model).then(|| model.into()) });
        }
        let Some(name) = model.to_str().filter(|name| hub::is_model_name(name)) else {
            return Err(Error::new(
                ErrorKind::Io,
                format!("`{}` is not a folder, a file or a Hugging Face name of the form owner/model", model.display()),
            ));
        };
        Self::on_hub(name, |snapshot| has_weights(snapshot) && essential.iter().all(|file| snapshot.knows(file)))
    }

    /// The cached model if that `is_complete`, or else the Hub's.
    fn on_hub(name: &str, is_complete: impl Fn(&Snapshot) -> bool) -> Result<Self> {
        let settings = hub::Settings::from_environment()?;
        let cache = hub::Cache::new(&settings.cache, name);
        match cache.latest_snapshot() {
            Some(snapshot) if is_complete(&snapshot) => {
                Ok(Self::Folder { folder: snapshot.folder().into(), weights: None })
            }
            _ => Ok(Self::Hub(Box::new(Repository::connect(name, cache, settings)?))),
        }
    }

    /// The path of `file`, if the model has it.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder { folder, .. } => {
                // A file that cannot be reached, such as by a broken link, must not count as one that was left out.
                let path = folder.join(file);
                let is_absent = path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
                Ok((!is_absent).then_some(path))
            }
            Self::Hub(repository) => repository.fetch(file),
        }
    }

    pub fn required(&self, file: &str) -> Result<PathBuf> {
        self.optional(file)?.ok_or_else(|| self.lacks(file))
    }

    /// The settings in `file`, which are empty if the model has no such file.
    pub fn optional_json(&self, file: &str) -> Result<Json> {
        self.optional(file)?.map_or_else(|| Ok(Json::default()), |path| Json::read(&path))
    }

    /// The path to give to [`frit::load`]: one file, or an index with all its shards beside it.
    pub fn weights(&self) -> Result<PathBuf> {
        if let Self::Folder { weights: Some(path), .. } = self {
            return Ok(path.clone());
        }
        if let Some(path) = self.optional(WEIGHTS)? {
            return Ok(path);
        }
        let index =
            self.optional(WEIGHTS_INDEX)?.ok_or_else(|| self.lacks(&format!("{WEIGHTS} or {WEIGHTS_INDEX}")))?;
        for shard in shards(&index)? {
            self.required(&shard)?;
        }
        Ok(index)
    }

    pub fn lacks(&self, file: &str) -> Error {
        match self {
            Self::Folder { folder, .. } => error_in(folder, format!("the model has no {file}")),
            Self::Hub(repository) => {
                Error::new(ErrorKind::Format, format!("{}: the model has no {file}", repository.name()))
            }
        }
    }
}

/// The GGUF file that `model` stands for, if it does: one on disk, or `owner/model/file.gguf` on the Hub.
pub fn find_gguf(model: &Path) -> Result<Option<PathBuf>> {
    let is_named_gguf = model.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
    if model.is_file() {
        // Some programs keep their files under a hash, with no extension.
        let mut magic = [0; 4];
        let is_gguf = File::open(model).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"GGUF";
        return Ok((is_named_gguf || is_gguf).then(|| model.into()));
    }
    if !is_named_gguf || model.is_dir() {
        return Ok(None);
    }
    let Some((name, file)) = model.to_str().and_then(split_hub_path) else {
        let problem = "is not a file or a Hugging Face name of the form owner/model/file.gguf";
        return Err(Error::new(ErrorKind::Io, format!("`{}` {problem}", model.display())));
    };
    Source::on_hub(name, |snapshot| snapshot.has(file))?.required(file).map(Some)
}

/// A model's name, and the path of a file in it. What begins in a folder that exists is a mistyped path, which should not
/// be sent to a server.
fn split_hub_path(path: &str) -> Option<(&str, &str)> {
    let (owner, _) = path.split_once('/')?;
    let (slash, _) = path.match_indices('/').nth(1)?;
    let (name, file) = (&path[..slash], &path[slash + 1..]);
    let is_valid = hub::is_model_name(name) && file.split('/').all(hub::is_plain_name);
    (is_valid && !Path::new(owner).is_dir()).then_some((name, file))
}

/// Whether `file` is the weights to use, and not a settings file or one shard, which only stand for their folder.
fn holds_all_weights(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_settings = name.ends_with(".json") && !name.ends_with(".index.json") || name.ends_with(".jinja");
    let is_shard = || shards(&file.with_file_name(WEIGHTS_INDEX)).is_ok_and(|shards| shards.contains(&*name));
    !is_settings && !is_shard()
}

fn has_weights(snapshot: &Snapshot) -> bool {
    snapshot.has(WEIGHTS)
        || shards(&snapshot.path(WEIGHTS_INDEX)).is_ok_and(|shards| shards.iter().all(|shard| snapshot.has(shard)))
}

/// The files that an index lists.
fn shards(index: &Path) -> Result<BTreeSet<String>> {
    let index = Json::read(index)?;
    let shards: BTreeSet<_> = index.required::<BTreeMap<String, String>>("weight_map")?.into_values().collect();
    match shards.iter().find(|shard| !hub::is_plain_name(shard)) {
        Some(shard) => Err(index.error(format!("the shard {shard:?} is not a plain file name"))),
        None => Ok(shards),
    }
}
