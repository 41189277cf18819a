//! Graphs that are very deep, wide or shared, and tensors that are very long.

use frit::prelude::*;

use crate::{assert_is, data, floats};

#[test]
fn a_deep_graph_neither_overflows_the_stack_nor_stays_pending() {
    let deep = |rounds| (0..rounds).fold(Tensor::zeros(()), |x, _| x + 1);
    drop(deep(16_000));
    let sum = deep(300_000);
    assert!(frit::explain([&sum]).unwrap().kernel_count() < 300);
    assert_is(sum, [300_000]);
}

#[test]
fn many_rounds_of_split_and_join() {
    assert_is((0..100_000).fold(tensor![1, 2], |x, _| Tensor::cat(x.chunk(2, 0), 0)), [1, 2]);
}

#[test]
fn many_views_of_something_computed() {
    let turn = |x: Tensor, _| x.reshape([2, 3]).flip(1).reshape([6]);
    assert_is((0..10_001).fold(Tensor::arange(6) * 2, turn) + 1, [5, 3, 1, 11, 9, 7]);
}

#[test]
fn a_wide_stack() {
    let stack = Tensor::stack((0..7000).map(|number| Tensor::full([28, 28], number)), 0);
    assert_eq!(stack.shape().unwrap(), [7000, 28, 28]);
    assert_is(stack.slice(s![..;3000, 5, 5]), [0, 3000, 6000]);
}

#[test]
fn shared_subgraphs_take_linear_time() {
    assert_is((0..100).fold(Tensor::ones(()), |p, _| 0.5 * &p + 0.5 * &p), [1]);
    let smoothed = (0..100).fold(Tensor::ones([103]), |x, _| (x.slice(s![1..]) + x.slice(s![..-1])) / 2);
    assert_is(smoothed, [1, 1, 1]);
}

#[test]
fn a_kernel_with_more_values_and_buffers_than_registers() {
    let inputs: Vec<Tensor> = (0..22).map(|number| Tensor::from_vec(vec![number as f32; 37], [37])).collect();
    let squares: Vec<Tensor> = inputs.iter().map(Tensor::square).collect();
    let total = squares.iter().chain(squares.iter().rev()).fold(Tensor::zeros(()), |total, square| total + square);
    assert_eq!(frit::explain([&total]).unwrap().kernel_count(), 1);
    assert_is(total, [2 * 3311; 37]);
}

#[test]
fn many_reductions_of_different_lengths_in_one_sum() {
    assert_is((1..=200).fold(Tensor::zeros(()), |total, length| total + Tensor::ones([length]).sum(0)), [20_100]);
}

#[test]
fn long_lines() {
    assert_is(Tensor::ones([150_000]).cumsum(0).slice(s![-1]), [150_000]);
    for length in [2048, 32_000] {
        let reversed = Tensor::arange(length).flip(0);
        assert_eq!(floats(&reversed.to_dtype(DType::F32).argsort(0)), floats(&reversed));
    }
}

#[test]
fn an_output_too_large_for_the_cache_with_rows_of_odd_length() {
    let (x, row) = (data(&[2100, 1001]), data(&[1001]));
    let (elements, addends) = (x.to_vec::<f32>().unwrap(), row.to_vec::<f32>().unwrap());
    let expected: Vec<f32> = elements.iter().zip(addends.iter().cycle()).map(|(x, addend)| x + addend).collect();
    assert!((&x + &row).to_vec::<f32>().unwrap() == expected);
}

#[test]
#[ignore = "takes 2 GB"]
fn more_elements_than_32_bits_can_count() {
    let ones = Tensor::from_vec(vec![1i8], [1]).expand([65_536, 32_769]);
    assert_is(ones.sum(..), [2_147_549_184u32]);
    let stored = ones.abs();
    frit::eval([&stored]).unwrap();
    assert_is(stored.slice(s![-1, -1]), [1]);
}
