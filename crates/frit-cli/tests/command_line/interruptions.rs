//! A full disk, a kill, a closed pipe and Ctrl-C.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use frit::Tensor;
use tempfile::TempDir;

use crate::program::{Mishap, Run, frit};
use crate::support::TinyModel;
use crate::tiny;
use crate::writer::Graph;

const RUN: &str = "run model.onnx --input x=x.npy --output out.npz";
const QUANTIZE: &str = "quantize . out.gguf";
const CHAT: &str = "chat --model . --max-tokens 2";

/// A folder with all that the commands need.
fn scene() -> TempDir {
    let folder = TinyModel::new().write();
    let path = |name| folder.path().join(name);
    fs::write(path("model.onnx"), Graph::new("x", "y").nodes("y = Relu x").model()).unwrap();
    Tensor::arange(1000).to_dtype(frit::DType::F32).save(path("x.npy")).unwrap();
    fs::write(path("text.txt"), "Hello\n").unwrap();
    for (target, link) in
        [(tiny::model("bert"), "bert"), (tiny::model("basic"), "resnet"), (tiny::image("rgb.png"), "png")]
    {
        std::os::unix::fs::symlink(target, path(link)).unwrap();
    }
    folder
}

fn command(folder: &TempDir, line: &str) -> Command {
    let mut command = frit(&line.split(' ').collect::<Vec<_>>());
    command.current_dir(folder.path());
    command
}

fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

#[test]
fn a_full_disk_or_a_kill_leaves_the_old_output_and_the_next_run_works() {
    let explain = "explain model.onnx --input x=x.npy --html out.html";
    for (line, file) in [(RUN, "out.npz"), (QUANTIZE, "out.gguf"), (explain, "out.html")] {
        let folder = scene();
        let (path, file_count) = (folder.path().join(file), || fs::read_dir(folder.path()).unwrap().count());
        fs::write(&path, "old").unwrap();
        let before = file_count();
        Mishap::FullDisk.strikes(&command(&folder, line));
        assert_eq!(file_count(), before, "{line}");
        Mishap::Kill.strikes(&command(&folder, line));
        assert_eq!(fs::read(&path).unwrap(), b"old", "{line}");
        command(&folder, line).text();
        assert!(fs::metadata(path).unwrap().len() > 512, "{line}");
    }
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let folder = scene();
    for line in [
        "--help",
        "generate x --model . --max-tokens 2",
        CHAT,
        "embed x --model bert",
        "classify png --model resnet",
        RUN,
        "bench model.onnx --input x=x.npy",
        "bench . --prompt-tokens 2 --new-tokens 1",
        "perplexity text.txt --model .",
        QUANTIZE,
        "explain model.onnx --input x=x.npy",
        "inspect model.safetensors",
        "doctor",
    ] {
        let input = fs::File::open(folder.path().join("text.txt")).unwrap();
        let output = command(&folder, line).stdin(input).stdout(closed_pipe()).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        // A graphics driver may have words of its own.
        assert!(output.status.success() && (message.is_empty() || line == "doctor"), "{line}: {message}");
    }
}

#[test]
fn a_closed_standard_error_changes_no_status() {
    let folder = scene();
    let fills_the_context = format!("generate {} --raw --model .", "x".repeat(598));
    for (line, status) in [(&*fills_the_context, 0), ("inspect absent.npz", 1), ("dance", 2)] {
        assert_eq!(command(&folder, line).stderr(closed_pipe()).with_input("").status.code(), Some(status), "{line}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_standard_output_is_an_error() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    command(&scene(), "inspect x.npy").stdout(full).fails(1, "cannot write to standard output: No space left");
}

/// No command handles the signal, so one stands for all.
#[test]
fn control_c_ends_the_program_quietly() {
    let folder = scene();
    let mut child = command(&folder, CHAT).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"x\n").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert!(Command::new("sh").arg("-c").arg(format!("kill -INT {}", child.id())).status().unwrap().success());
    let output = child.wait_with_output().unwrap();
    // Where the tests are a script's background job the signal is ignored, and the end of the input ends the chat.
    assert!(output.status.signal() == Some(2) || output.status.success());
    assert_eq!(output.stderr, b"");
}
