//! `Display` and `Debug`.

use frit::prelude::*;

#[track_caller]
fn assert_prints(tensor: Tensor, expected: &str) {
    assert_eq!(tensor.to_string(), format!("{expected}\n{tensor:?}"));
}

#[test]
fn numbers_share_one_style_and_width() {
    assert_eq!(Tensor::full((), 1234).to_dtype(DType::I32).to_string(), "[1234]\nTensor[[], i32]");
    assert_eq!(format!("{:.2}", tensor![0.5, -1.25]), "[ 0.50, -1.25]\nTensor[[2], f32]");
    assert_prints(Tensor::full((), -123.4), "[-123.4000]");
    assert_prints(Tensor::full((), -1.234e-5), "[-1.2340e-5]");
    assert_prints(Tensor::full((), -1.234e11), "[-1.2340e11]");
    assert_prints(Tensor::zeros(()), "[0.]");
    assert_prints(Tensor::zeros([2, 0]), "[]");
    assert_prints(tensor![true, false], "[ true, false]");
    assert_prints(tensor![0.12346, 1.0, -1.2, 4.1, f32::NAN], "[ 0.1235,  1.0000, -1.2000,  4.1000,     NaN]");
}

#[test]
fn long_rows_wrap_and_large_tensors_show_their_edges() {
    let line = ["42."; 16].join(", ");
    assert_prints(Tensor::full([34], 42.0), &format!("[{line},\n {line},\n 42., 42.]"));
    assert_prints(Tensor::full([11_000], 42.0), "[42., 42., 42., ..., 42., 42., 42.]");
    assert_prints(Tensor::arange(4).reshape([2, 2, 1]), "[[[0],\n  [1]],\n [[2],\n  [3]]]");
    let edges = "[[   0,    1],\n [   2,    3],\n [   4,    5],\n ...\n [1994, 1995],\n [1996, 1997],\n [1998, 1999]]";
    assert_prints(Tensor::arange(2000).reshape([1000, 2]), edges);
}

#[test]
fn a_failed_tensor_prints_its_error() {
    assert!(tensor![1].sum(1).to_string().starts_with("Tensor[failed: sum: axis 1"));
    assert!(tensor![1].gather(0, tensor![1]).to_string().starts_with("Tensor[failed: index 1"));
}
