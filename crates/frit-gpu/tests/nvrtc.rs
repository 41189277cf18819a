//! Compiles the kernels that other tests have left in the folder `FRIT_CUDA_SOURCES`. It needs NVRTC, but no GPU.

#![cfg(feature = "cuda")]

use std::{env, fs, thread};

use frit_gpu::cuda::Compiler;

/// Starting NVRTC costs more than a small kernel does, so each of its programs is this many.
const BATCH: usize = 32;

/// Fewer optimisations save a third of the time.
const QUICKLY: [&str; 1] = ["--Ofast-compile=mid"];

#[test]
#[ignore = "needs NVRTC, and kernels in FRIT_CUDA_SOURCES"]
fn every_kernel_compiles_for_ampere_and_hopper() {
    let (compiler, folder) = (Compiler::find().unwrap(), env::var_os("FRIT_CUDA_SOURCES").unwrap());
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    let renamed = |(number, path): (usize, &std::path::PathBuf)| {
        let source = fs::read_to_string(path).unwrap().replace("namespace frit", &format!("namespace frit{number}"));
        format!("#line 1 {path:?}\n{}", source.replace(" entry(", &format!(" entry{number}(")))
    };
    let programs: Vec<String> =
        paths.chunks(BATCH).map(|paths| paths.iter().enumerate().map(renamed).collect()).collect();
    let compile =
        |architecture| programs.iter().try_for_each(|it| compiler.cubin(it, architecture, &QUICKLY).map(drop));
    thread::scope(|scope| [80, 90].map(|it| scope.spawn(move || compile(it))).map(|it| it.join().unwrap().unwrap()));
    println!("{} kernels", paths.len());
}
