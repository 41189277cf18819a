//! Quantized tensors as operands. The bytes of each format are checked with the files that hold them.

use frit::Quantization::{self, Q4_0, Q4_1, Q4_K, Q5_0, Q5_1, Q8_0};
use frit::prelude::*;
use frit::{ErrorKind, Result, nn};

use super::{assert_within, data, floats};

const MADE: [Quantization; 5] = [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1];

/// An ordinary tensor with the same values.
fn dense(tensor: &Tensor) -> Tensor {
    Tensor::from_vec(tensor.to_vec::<f32>().unwrap(), tensor.shape().unwrap())
}

fn stored(shape: &[usize], format: Quantization) -> Tensor {
    let weight = data(shape).quantize(format);
    frit::eval([&weight]).unwrap();
    weight
}

#[track_caller]
fn assert_is_one_small_kernel(tensor: &Tensor, most_bytes: usize) {
    let report = frit::explain([tensor]).unwrap();
    assert!(report.kernel_count() == 1 && report.peak_bytes() <= most_bytes, "{report}");
}

#[test]
fn each_value_is_within_a_step_at_any_rank() -> Result<()> {
    for (format, step) in MADE.into_iter().zip([0.0045, 0.13, 0.07, 0.065, 0.035]) {
        for shape in [&[64][..], &[1, 32], &[21, 96], &[2, 3, 17, 32], &[0, 32], &[3, 0]] {
            let rounded = data(shape).quantize(format);
            assert_eq!((rounded.shape()?, rounded.dtype()?), (shape.to_vec(), DType::F32));
            assert_within(&rounded, &floats(&data(shape)), step);
            let again = Tensor::from_blocks(rounded.blocks(), format);
            assert_eq!((again.shape()?, floats(&again)), (shape.to_vec(), floats(&rounded)));
            assert_eq!([&rounded, &again].map(Tensor::quantization), [Some(format); 2], "reading must not widen it");
        }
    }
    assert_eq!(floats(&Tensor::zeros([2, 32]).quantize(Q4_0)), [0.0; 64]);
    Ok(())
}

#[test]
fn mistakes_are_named() {
    let message = |tensor: Tensor| tensor.to_vec::<f32>().unwrap_err().to_string();
    let with = |value: f32| data(&[20, 32]).slice_set(s![17, 3], value);
    assert!(message(data(&[2, 48]).quantize(Q8_0)).contains("[2, 48] is not whole blocks of q8_0, which have 32"));
    assert!(message(Tensor::ones(()).quantize(Q8_0)).contains("not whole blocks"));
    assert!(message(Tensor::arange(32).quantize(Q8_0)).contains("takes floats, not i64"));
    assert!(message(data(&[256]).quantize(Q4_K)).contains("reads q4_k, but makes only"));
    assert!(message(data(&[32]).blocks()).contains("not quantized"));
    assert!(message(Tensor::from_blocks(data(&[18]), Q4_0)).contains("blocks are u8, not f32"));
    assert!(message(Tensor::from_blocks(data(&[19]).to_dtype(DType::U8), Q4_0)).contains("which have 18 bytes"));
    for format in MADE {
        for (value, text) in [(f32::NAN, "NaN"), (f32::NEG_INFINITY, "-inf"), (1e9, "1000000000.0")] {
            assert!(message(with(value).quantize(format)).contains(&format!("{format} cannot hold the value {text}")));
        }
    }
    assert!("q3_k".parse::<Quantization>().unwrap_err().to_string().contains("q4_k"));
    assert_eq!("Q4_0".parse::<Quantization>().unwrap(), Q4_0);
}

#[test]
fn a_product_reads_it_on_either_side_and_either_way_round() {
    for format in MADE {
        let weight = stored(&[70, 128], format);
        let products: [fn(&Tensor) -> Tensor; 7] = [
            |weight| nn::linear(data(&[2, 5, 128]), weight, Some(&data(&[70]))).relu(),
            |weight| data(&[128]).matmul(weight.t()),
            |weight| data(&[128, 3]).t().matmul(weight.t()),
            |weight| data(&[3, 70]).matmul(weight),
            |weight| weight.matmul(data(&[128])),
            |weight| weight.matmul(data(&[128, 9])),
            |weight| weight.t().matmul(data(&[70, 2])),
        ];
        for product in products {
            assert_is_one_small_kernel(&product(&weight), 70 * 128 * 3);
            assert_within(&product(&weight), &floats(&product(&dense(&weight))), 0.08);
        }
        let halves = data(&[4, 128]).to_dtype(DType::BF16);
        assert_within(&halves.matmul(weight.t()), &floats(&halves.matmul(dense(&weight).t())), 0.08);
    }
}

#[test]
fn rows_are_looked_up_without_widening_the_table() {
    let table = stored(&[100, 64], Q5_1);
    for index in [tensor![99, 0, -3], tensor![[7, 7], [16, 15]], tensor![5]] {
        let rows = table.index_select(0, &index);
        assert_is_one_small_kernel(&rows, 100 * 64 * 2);
        assert_eq!(floats(&rows), floats(&dense(&table).index_select(0, &index)));
    }
    // The last panel has room for this row.
    let error = frit::eval([table.index_select(0, tensor![100])]).unwrap_err();
    assert!(error.kind() == ErrorKind::Index && error.to_string().contains("which has size 100"), "{error}");
}

#[test]
fn any_other_operation_sees_its_values() {
    let (weight, stack) = (stored(&[32, 32], Q4_0), stored(&[3, 5, 32], Q8_0));
    let uses: [fn(&Tensor, &Tensor) -> Tensor; 7] = [
        |weight, _| weight.sum(0) + weight.t().slice(s![3]),
        |weight, _| data(&[2, 32]).matmul(weight.narrow(0, 1, 20).t()),
        |weight, _| data(&[2, 32]).matmul(weight.flip(0).t()),
        |weight, _| weight.index_select(1, tensor![4, 2]),
        |weight, _| weight.gather(0, Tensor::arange(32).unsqueeze(0)),
        |weight, _| weight.slice_set(s![0], 1),
        |_, stack| data(&[3, 2, 32]).matmul(stack.transpose(1, 2)),
    ];
    for using in uses {
        assert_within(&using(&weight, &stack), &floats(&using(&dense(&weight), &dense(&stack))), 1e-5);
    }
    assert_eq!(weight.quantization(), Some(Q4_0));
}

#[test]
fn it_stays_quantized_however_often_it_is_used() -> Result<()> {
    let weight = Var::new(data(&[64, 256]).quantize(Q4_0));
    let (turned, x) = (weight.get().t(), data(&[1, 256]));
    let first = floats(&x.matmul(&turned));
    for _ in 0..3 {
        assert_eq!(floats(&x.matmul(&turned)), first);
        assert_is_one_small_kernel(&x.matmul(&turned), 64 * 256);
    }
    weight.set(weight.get().to(&"cpu".parse()?))?;
    assert_eq!(weight.get().quantization(), Some(Q4_0));
    Ok(())
}

#[test]
fn gradients_reach_the_activations() -> Result<()> {
    let (weight, x) = (stored(&[2000, 64], Q4_0), data(&[3, 64]));
    let gradient = |weight: &Tensor| frit::grad(|[x]| Ok((nn::linear(x, weight, None) * data(&[2000])).sum(..)), [&x]);
    let ([found], [expected]) = (gradient(&weight)?, gradient(&dense(&weight))?);
    assert!(frit::explain([&found])?.peak_bytes() < 2000 * 64);
    assert_within(&found, &floats(&expected), 1e-2);

    assert!(!Var::param(data(&[32])).get().quantize(Q8_0).requires_grad());
    let trained = Var::param(&weight);
    let grads = trained.get().sum(..).backward()?;
    assert_eq!((trained.get().quantization(), floats(&grads.get(&trained).unwrap())), (None, vec![1.0; 2000 * 64]));
    Ok(())
}

#[test]
fn vmap_maps_over_either_side() -> Result<()> {
    let (weight, stack) = (stored(&[20, 32], Q8_0), data(&[3, 5, 32]));
    let mapped = frit::vmap(|[x]| Ok(x.matmul(weight.t())), [&stack])?;
    assert_eq!(floats(&mapped), floats(&stack.matmul(weight.t())));
    for source in [&stack, &stack.slice(s![0])] {
        assert_eq!(floats(&frit::vmap(|[x]| Ok(x.quantize(Q4_1)), [source])?), floats(&source.quantize(Q4_1)));
    }
    Ok(())
}

#[test]
fn a_compiled_function_takes_it_as_a_var_a_capture_or_an_input() -> Result<()> {
    let (held, captured, x) = (Var::new(stored(&[32, 32], Q4_0)), data(&[32, 32]).quantize(Q5_0), data(&[2, 32]));
    let plain = |[x, given]: [Tensor; 2]| Ok(x.matmul(held.get().t()).matmul(captured.t()).matmul(given.t()));
    let compiled = frit::compile(plain).dynamic(0, 0, "batch");
    let weights =
        [stored(&[32, 32], Q8_0), (data(&[32, 32]) * 2).quantize(Q8_0), stored(&[32, 32], Q4_1), data(&[32, 32])];
    for (given, next) in weights.iter().zip(weights.iter().rev()) {
        assert_eq!(floats(&compiled.call([&x, given])?), floats(&plain([x.clone(), given.clone()])?));
        held.set(next)?;
    }
    let trained = Var::param(&x);
    let gradient = |result: Tensor| Ok::<_, frit::Error>(floats(&result.sum(..).backward()?.get(&trained).unwrap()));
    let inputs = [trained.get(), weights[0].clone()];
    assert_eq!(gradient(compiled.call(inputs.clone())?)?, gradient(plain(inputs)?)?);
    Ok(())
}

#[test]
fn a_compiled_function_may_make_one() -> Result<()> {
    let held = Var::new(data(&[3, 32]));
    let halve = frit::compile(|[]| held.set((&held * 0.5).quantize(Q8_0)).map(|()| held.get()));
    let (mut expected, mut earlier) = (data(&[3, 32]), Vec::new());
    for _ in 0..3 {
        expected = (expected * 0.5).quantize(Q8_0);
        earlier.push((halve.call([])?, floats(&expected)));
        assert_eq!(held.get().quantization(), Some(Q8_0));
    }
    assert!(earlier.iter().all(|(found, expected)| found.quantization().is_some() && floats(found) == *expected));
    Ok(())
}
