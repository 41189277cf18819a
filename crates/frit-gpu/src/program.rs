//! Kernels, made once for each template and signature.

use std::any::{Any, type_name};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use frit_ir::cache::Cache;
use frit_ir::{Error, ErrorKind, Result};

use crate::language;
use crate::limits::{Dialect, Limits};
use crate::signature::{Names, Signature};

/// The bytes of source in the kernels that are kept. Plans keep theirs alive besides.
const CAPACITY: usize = 32 << 20;

/// All that the text of a kernel depends on, besides its signature.
pub trait Template: Hash {
    /// Its items, in the [language] of kernels.
    fn text(&self, limits: &Limits) -> String;
}

pub struct Program {
    pub source: String,
    pub signature: Signature,
    /// What the driver has made of it.
    pub compiled: OnceLock<Box<dyn Any + Send + Sync>>,
}

pub struct Programs {
    pub limits: Limits,
    cache: Mutex<Cache<Vec<u8>, Arc<Program>>>,
}

/// Keeps all that it is given, so that keys are compared in full.
struct Key(Vec<u8>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes themselves are the key")
    }
}

impl Programs {
    pub fn new(limits: Limits) -> Self {
        Self { limits, cache: Mutex::new(Cache::new(CAPACITY)) }
    }

    pub fn get<T: Template>(
        &self,
        template: &T,
        signature: Signature,
        names: impl FnOnce() -> Names,
    ) -> Result<Arc<Program>> {
        let mut key = Key(Vec::with_capacity(1024));
        (type_name::<T>(), template, &signature).hash(&mut key);
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(program) = cache.get(&key.0) {
            return Ok(program.clone());
        }
        self.check(&signature).map_err(|lack| Error::new(ErrorKind::Device, lack))?;
        let source = language::source(&template.text(&self.limits), &signature, &names(), &self.limits);
        let program = Arc::new(Program { source, signature, compiled: OnceLock::new() });
        cache.insert(key.0, program.clone(), program.source.len());
        Ok(program)
    }

    fn check(&self, signature: &Signature) -> std::result::Result<(), String> {
        let Limits { bindings, piece_bytes, .. } = self.limits;
        let pieces: usize = signature.bindings.iter().map(|binding| binding.pieces as usize).sum();
        if signature.is_wide && self.limits.dialect == Dialect::Wgsl {
            Err("a wgpu device takes tensors of up to 2^30 elements, and kernels of as many threads: \
                 split the tensor, or use another device"
                .to_owned())
        } else if pieces > bindings {
            Err(format!(
                "the kernel needs {pieces} buffers of up to {} MiB, and this device binds {bindings}: \
                 evaluate a part of the expression first, or split the tensors",
                piece_bytes >> 20
            ))
        } else {
            Ok(())
        }
    }
}
