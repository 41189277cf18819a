//! The commands that take an ONNX file.

use std::fs;
use std::process::Command;

use frit::prelude::*;
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::program::{Run, frit};
use crate::writer::Graph;

/// A folder with `model.onnx`, and the input `x` in `x.npy`.
struct Folder(TempDir);

impl Folder {
    fn new(graph: &Graph) -> Self {
        let folder = Self(tempdir().unwrap());
        fs::write(folder.0.path().join("model.onnx"), graph.model()).unwrap();
        folder.save("x.npy", [("x", tensor![[1.0, 2.0]])])
    }

    fn linear() -> Self {
        let graph = Graph::new("", "").input("x", &["batch", "2"]).output("y", &["batch", "1"]);
        Self::new(&graph.initializer("head.weight", &tensor![[10.0], [1.0]]).nodes("y = MatMul x head.weight"))
    }

    fn save<const N: usize>(self, file: &str, tensors: [(&str, Tensor); N]) -> Self {
        frit::save(self.0.path().join(file), tensors).unwrap();
        self
    }

    fn load(&self, file: &str) -> frit::Tensors {
        frit::load(self.0.path().join(file)).unwrap()
    }

    fn frit(&self, line: &str) -> Command {
        let mut command = frit(&line.split(' ').collect::<Vec<_>>());
        command.current_dir(self.0.path());
        command
    }

    fn file_count(&self) -> usize {
        fs::read_dir(self.0.path()).unwrap().count()
    }
}

const COMMANDS: [&str; 3] = ["run model.onnx --output out.npz", "bench model.onnx", "explain model.onnx"];

#[test]
fn inputs_are_named_by_the_argument_or_by_their_file() {
    let folder = Folder::new(&Graph::new("x a=b", "y").nodes("y = Sub x a=b"))
        .save("x=1 2.npz", [("x", tensor![[1.0, 2.0]])])
        .save("lr=0.1 b.npy", [("", tensor![5.0])])
        .save("b.safetensors", [("a=b", tensor![5.0])])
        .save("both.npz", [("x", tensor![[1.0, 2.0]]), ("a=b", tensor![5.0])]);
    for inputs in [
        &["both.npz"][..],
        &["x=x.npy", "a=b=lr=0.1 b.npy"],
        &["x=1 2.npz", "--input", "b.safetensors"],
        &["x=both.npz", "a=b=b.safetensors"],
    ] {
        folder.frit("run model.onnx --output y.npy --input").args(inputs).text();
        assert_eq!(folder.load("y.npy").get("y").to_vec::<f32>().unwrap(), [-4.0, -3.0], "{inputs:?}");
        fs::remove_file(folder.0.path().join("y.npy")).unwrap();
    }
}

#[test]
fn outputs_keep_their_names_and_dtypes_even_if_empty_or_scalar() {
    let graph = Graph::new("x n", "/a/b:0 層/結果 sum.npy sum.npy");
    let folder = Folder::new(&graph.nodes("/a/b:0 = IsNaN x; 層/結果 = Neg n; sum.npy = ReduceSum x"))
        .save("in.npz", [("x", Tensor::zeros([0, 3])), ("n", Tensor::full((), 7))]);
    for file in ["out.npz", "out.safetensors"] {
        folder.frit("run model.onnx --input in.npz --output").arg(file).text();
        let outputs = folder.load(file);
        let kind = |name| (outputs.get(name).dtype().unwrap(), outputs.get(name).shape().unwrap());
        assert_eq!([kind("/a/b:0"), kind("層/結果")], [(DType::Bool, vec![0, 3]), (DType::I64, vec![])]);
        assert_eq!(outputs.get("層/結果").item::<i64>().unwrap(), -7);
        assert_eq!((outputs.len(), outputs.get("sum.npy").item::<f32>().unwrap()), (3, 0.0));
    }
}

/// No input is given, so these would be other errors if the model ran.
#[test]
fn a_bad_output_is_refused_before_the_run() {
    let folder = Folder::new(&Graph::new("x", "y z").nodes("y = Neg x; z = Abs x"));
    fs::create_dir(folder.0.path().join("folder.npz")).unwrap();
    folder.frit("run model.onnx --output out.txt").fails(2, "cannot save out.txt: frit writes");
    folder.frit("run model.onnx --output out.npy").fails(2, "holds one tensor, not 2");
    folder.frit("run model.onnx --output absent/out.npz").fails(1, "cannot write absent/out.npz");
    folder.frit("run model.onnx --output folder.npz").fails(1, "cannot write folder.npz");
    folder.frit("explain model.onnx --html absent/out.html").fails(1, "cannot write absent/out.html");
    folder.frit("run model.onnx").fails(2, "--output");
    assert_eq!(folder.file_count(), 3);
}

#[test]
fn a_failed_run_leaves_the_old_output() {
    // The second must be recorded, and fails only when it is saved.
    for nodes in ["y = Gather x at", "n = NonZero x; y = Gather n at"] {
        let folder = Folder::new(&Graph::new("x at", "y").nodes(nodes))
            .save("at.npz", [("at", tensor![9])])
            .save("out.npz", [("old", tensor![1])]);
        for command in COMMANDS {
            folder.frit(command).args(["--input", "x=x.npy", "at.npz"]).fails(1, "out of range");
        }
        assert!(folder.load("out.npz").contains("old") && folder.file_count() == 4);
    }
}

#[test]
fn a_wrong_input_is_named_with_what_was_expected() {
    let folder = Folder::linear().save("wide.npz", [("x", Tensor::zeros([1, 3]))]).save("i.npz", [("x", tensor![1])]);
    for command in COMMANDS {
        let with = |input| folder.frit(&format!("{command} --input {input}"));
        folder.frit(command).fails(1, "the input `x` is missing: the model takes x: f32 [batch, 2]");
        with("wide.npz").fails(1, "the input `x` is f32 [1, 3], but the model takes x: f32 [batch, 2]");
        with("i.npz").fails(1, "the input `x` is i64 [1], but");
        with("z=x.npy").fails(1, "no input `z`: it needs [\"x\"]");
        with("x=x.npy wide.npz").fails(1, "given twice");
        with("x=absent.npy").fails(1, "cannot read absent.npy");
        with("x.npy").fails(2, "--input x=x.npy");
    }
}

#[test]
fn a_model_that_cannot_run_is_one_message() {
    let unsupported = Folder::new(&Graph::new("x", "y").nodes("a = Frobnicate x; b = Relu a; y = StringSplit b"));
    let (misshapen, damaged) = (Folder::new(&Graph::new("x", "y").nodes("y = MatMul x x")), Folder::linear());
    fs::write(damaged.0.path().join("model.onnx"), b"\x3a\xff\x01 cut short").unwrap();
    for command in COMMANDS {
        for operator in ["Frobnicate", "StringSplit"] {
            unsupported.frit(command).fails(1, operator);
        }
        damaged.frit(command).fails(1, "cannot load model.onnx");
        misshapen.frit(command).args(["--input", "x=x.npy"]).fails(1, "MatMul");
    }
    damaged.frit("inspect model.onnx").fails(1, "cannot load model.onnx");
}

#[test]
fn bench_times_the_first_run_and_the_median() {
    let folder = Folder::linear();
    let result = folder.frit("bench model.onnx --input x=x.npy --json").json();
    assert!(["first_ms", "median_ms"].iter().all(|key| result[key].as_f64().unwrap() > 0.0), "{result}");
    assert!(folder.frit("bench model.onnx --input x=x.npy").text().contains("\nmedian "));
}

#[test]
fn bench_refuses_the_options_of_its_other_form() {
    let folder = Folder::linear();
    folder.frit("bench model.onnx --prompt-tokens 256").fails(2, "--prompt-tokens is for language models");
    folder.frit("bench model.onnx --new-tokens 3").fails(2, "--new-tokens is for language models");
    folder.frit("bench . --input x=x.npy").fails(2, "--input is for `.onnx` files");
}

#[test]
fn explain_prints_a_profile_and_writes_a_page() {
    let folder = Folder::linear();
    let text = folder.frit("explain model.onnx --input x=x.npy --html page.html").text();
    assert!(["1 kernel", "head.weight f32[2, 1]", "x f32[1, 2]", "time"].iter().all(|it| text.contains(it)), "{text}");
    let page = fs::read_to_string(folder.0.path().join("page.html")).unwrap();
    assert!(page.contains("<title>model.onnx</title>") && page.contains("head.weight"));
}

#[test]
fn a_page_is_not_written_over_a_model() {
    Folder::linear().frit("explain model.onnx --input x=x.npy --html model.onnx").fails(2, "not for a web page");
}

#[test]
fn inspect_lists_inputs_outputs_and_weights() {
    let folder = Folder::linear();
    let expected = "\
input   x: f32 [batch, 2]
output  y: f32 [batch, 1]

head.weight  f32   [2, 1]
1 tensor, 2 elements, 8 bytes
";
    assert_eq!(folder.frit("inspect model.onnx").text(), expected);
    let result = folder.frit("inspect model.onnx --json").json();
    assert_eq!(result["inputs"], json!([{"name": "x", "dtype": "f32", "shape": ["batch", 2], "optional": false}]));
    assert_eq!([&result["outputs"][0]["name"], &result["tensors"][0]["name"]], ["y", "head.weight"]);
}
