//! Downloads from the Hugging Face Hub into the cache that its Python client uses.

mod cache;
mod client;
mod download;
mod progress;
mod settings;

use std::path::PathBuf;

use frit::{Error, Result};

pub use cache::{Cache, Snapshot};
use client::{Client, Listing};
use progress::Progress;
pub use settings::Settings;

/// A model on the Hub, held to one commit so that its files belong together.
pub struct Repository {
    name: String,
    commit: String,
    client: Client,
    cache: Cache,
    show_progress: bool,
}

impl Repository {
    /// Asks the Hub for the model's latest commit.
    pub fn connect(name: &str, cache: Cache, settings: Settings) -> Result<Self> {
        let failed = |error: Error| error.context(format_args!("cannot get the model {name}"));
        if settings.offline {
            let folder = settings.cache.display();
            return Err(failed(Error::msg(format!(
                "it is not all in the cache at {folder}, and HF_HUB_OFFLINE is set"
            ))));
        }
        let client = Client::new(name, &settings)?;
        let commit = client.latest_commit().map_err(failed)?;
        cache.set_latest_commit(&commit).map_err(failed)?;
        Ok(Self { name: name.into(), commit, client, cache, show_progress: settings.show_progress })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The path of `file` in the cache, once it is there, or `None` if the model has no such file.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let snapshot = self.cache.snapshot(&self.commit);
        if !snapshot.knows(file) {
            self.add_to(&snapshot, file)
                .map_err(|error| error.context(format_args!("cannot download {file} of {}", self.name)))?;
        }
        Ok(snapshot.has(file).then(|| snapshot.path(file)))
    }

    fn add_to(&self, snapshot: &Snapshot, file: &str) -> Result<()> {
        let Some(listing) = self.client.listing(&self.commit, file)? else {
            return snapshot.mark_absent(file);
        };
        if !self.cache.has_blob(&listing.etag, listing.size) {
            let body = self.client.contents(&self.commit, file)?;
            let mut blob = self.cache.create_blob(&listing.etag)?;
            let mut progress = Progress::start(file, listing.size, self.show_progress);
            download::receive(body, &listing, |bytes| {
                progress.advance(bytes.len());
                blob.append(bytes)
            })?;
            blob.finish()?;
        }
        snapshot.link(file, &listing.etag)
    }
}

/// Whether `name` is safe as one component of both a path and an address.
pub fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// Whether `name` could name a model. A mistyped path should not be sent to a server, and `--` stands for `/` in
/// the cache.
pub fn is_model_name(name: &str) -> bool {
    name.split('/').count() <= 2
        && name.split('/').all(is_plain_name)
        && !name.contains("--")
        && ![".safetensors", ".json", ".gguf"].iter().any(|extension| name.ends_with(extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_not_model_names() {
        for name in ["gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "a_b/c-3.2"] {
            assert!(is_model_name(name), "{name}");
        }
        for name in ["", "/a", "a/", "./a", "../a", "a/..", "a/b/c", "a--b", "a\\b", "a b", "a?b", "a/b.safetensors"] {
            assert!(!is_model_name(name), "{name}");
        }
    }
}
