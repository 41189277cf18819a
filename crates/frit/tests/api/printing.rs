//! `Display` and `Debug`.

use frit::PrintOptions;
use frit::prelude::*;

#[track_caller]
fn assert_prints(tensor: Tensor, expected: &str) {
    assert_eq!(tensor.to_string(), format!("{expected}\n{tensor:?}"));
}

#[track_caller]
fn assert_prints_with(tensor: &Tensor, options: PrintOptions, expected: &str) {
    assert_eq!(tensor.display(options).to_string(), format!("{expected}\n{tensor:?}"));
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
fn the_style_follows_the_finite_values_that_are_shown() {
    let pair = |first: f64, second: f64| Tensor::from_vec(vec![first, second], [2]);
    assert_prints(pair(1e8, 0.0), "[100000000.,         0.]");
    assert_prints(pair(1e8 + 1.0, 0.0), "[1.0000e8, 0.0000e0]");
    assert_prints(pair(1e-4, 0.0), "[0.0001, 0.0000]");
    assert_prints(pair(9e-5, f64::NAN), "[9.0000e-5,       NaN]");
    assert_prints(pair(1.0, -1000.0), "[    1., -1000.]");
    assert_prints(pair(1.0, -1001.0), "[ 1.0000e0, -1.0010e3]");
    assert_prints(pair(42.0, f64::NEG_INFINITY), "[ 42., -inf]");
    assert_prints(Tensor::ones([2000]).slice_set(s![1000], 1e-9), "[1., 1., 1., ..., 1., 1., 1.]");
    assert_prints(tensor![1, -10_000_000_000], "[           1, -10000000000]");
    assert_prints(tensor![0.5, 2.0].to_dtype(DType::BF16), "[0.5000, 2.0000]");
}

#[test]
fn long_rows_wrap_and_large_tensors_show_their_edges() {
    let line = ["42."; 16].join(", ");
    assert_prints(Tensor::full([50], 42.0), &format!("[{line},\n {line},\n {line},\n 42., 42.]"));
    assert_prints(Tensor::full([11_000], 42.0), "[42., 42., 42., ..., 42., 42., 42.]");
    assert_prints(Tensor::arange(4).reshape([2, 2, 1]), "[[[0],\n  [1]],\n [[2],\n  [3]]]");
    let edges = "[[   0,    1],\n [   2,    3],\n [   4,    5],\n ...\n [1994, 1995],\n [1996, 1997],\n [1998, 1999]]";
    assert_prints(Tensor::arange(2000).reshape([1000, 2]), edges);
}

#[test]
fn every_axis_is_cut_with_one_space_of_indent_a_level() {
    let row = "[0., 0., 0., ..., 0., 0., 0.]";
    let rows = [row; 3].join(",\n ");
    assert_eq!(Tensor::zeros([200, 100]).to_string(), format!("[{rows},\n ...\n {rows}]\nTensor[[200, 100], f32]"));
    let cube = Tensor::arange(27).reshape([3, 3, 3]);
    let (first, last) = ("[[ 0, ...,  2],\n  ...\n  [ 6, ...,  8]]", "[[18, ..., 20],\n  ...\n  [24, ..., 26]]");
    assert_prints_with(&cube, PrintOptions::new().threshold(26).edge_items(1), &format!("[{first},\n ...\n {last}]"));
    assert!(!Tensor::zeros([1000]).to_string().contains("...") && Tensor::zeros([1001]).to_string().contains("..."));
}

#[test]
fn only_what_is_shown_is_computed() {
    let options = PrintOptions::new().edge_items(1);
    let side = Tensor::arange(1 << 26);
    let (first, last) = ("[       0, ..., 67108863]", "[67108863, ...,        0]");
    assert_prints_with(&(side.unsqueeze(1) ^ &side), options, &format!("[{first},\n ...\n {last}]"));
    let expanded = (tensor![1, 2] * 2).expand([1i64 << 50, 2]);
    (0..3).for_each(|_| assert_prints_with(&expanded, options, "[[2, 4],\n ...\n [2, 4]]"));
    let deep = Tensor::ones([vec![1; 31], vec![2000]].concat());
    assert_prints(deep, &format!("{}1., 1., 1., ..., 1., 1., 1.{}", "[".repeat(32), "]".repeat(32)));
}

#[test]
fn options_change_one_printing() {
    let (x, long, options) = (tensor![0.5, 2000.0], Tensor::arange(1001), PrintOptions::default());
    assert_prints_with(&x, options.precision(1), "[5.0e-1,  2.0e3]");
    assert_prints_with(&x, options.scientific(false), "[   0.5000, 2000.0000]");
    assert_prints_with(&x, options.scientific(false).scientific(None), "[5.0000e-1,  2.0000e3]");
    assert_prints_with(&tensor![1.0], options.scientific(true), "[1.0000e0]");
    assert_prints_with(&tensor![1], options.scientific(true), "[1]");
    assert_prints_with(&(&long / 1000), PrintOptions::short().scientific(false), "[0.00, 0.00, ..., 1.00, 1.00]");
    assert_prints_with(&long, options.line_width(23), "[   0,    1,    2, ...,\n  998,  999, 1000]");
    assert_eq!(long.display(PrintOptions::full()).to_string().matches(',').count(), 1000 + 1);
    assert!(format!("{:.1}", tensor![0.5].display(options.precision(6))).starts_with("[0.5]"));
}

#[test]
fn extreme_options_still_print() {
    let (x, options) = (tensor![[1, 2], [3, 4]], PrintOptions::new().threshold(0));
    assert_prints_with(&x, options.edge_items(0), "[...]");
    assert_prints_with(&x, options.edge_items(usize::MAX).line_width(usize::MAX), "[[1, 2],\n [3, 4]]");
    assert_prints_with(&x, options.line_width(0), "[[1,\n  2],\n [3,\n  4]]");
    assert_prints_with(&x.max(..), options.edge_items(0).line_width(0), "[4]");
    assert_prints_with(&Tensor::zeros([1i64 << 40, 0]), options.edge_items(0), "[]");
    let (half, zeros) = (tensor![0.5], "0".repeat(1073));
    assert_prints_with(&half, options.precision(usize::MAX), &format!("[0.5{zeros}]"));
    assert_prints_with(&half, options.precision(usize::MAX).scientific(true), &format!("[5.0{zeros}e-1]"));
    assert_prints_with(&tensor![1.75], options.precision(0), "[2]");
    assert!(format!("{half:.65535}").starts_with("[0.500"));
    let huge = Tensor::ones([1i64 << 50]).display(PrintOptions::full()).to_string();
    assert!(huge.starts_with("Tensor[failed:") && huge.contains("out of memory"), "{huge}");
}

#[test]
fn a_failed_tensor_prints_its_error() {
    assert!(tensor![1].sum(1).to_string().starts_with("Tensor[failed: sum: axis 1"));
    assert!(tensor![1].gather(0, tensor![1]).to_string().starts_with("Tensor[failed: index 1"));
}
