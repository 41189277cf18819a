//! Shapes that are cut into several tiles, teams, slices and passes, and that mostly fill none of them exactly.

use frit_ir::DType::{BF16, F16, F64, I16, I32, I64, U8};
use frit_ir::quantized::{ALL, PANEL_ROWS};

use crate::nn::{Attention, Convolution, Interpolation};
use crate::prelude::*;

type Cases = Vec<(String, Tensor)>;

pub(super) const GROUPS: [fn() -> Cases; 7] = [loops, reductions, orders, products, convolutions, attention, quantized];

/// Each expression under its own text.
macro_rules! named {
    ($($case:expr),* $(,)?) => { vec![$((stringify!($case).to_owned(), $case)),*] };
}

/// From -1 to 1, with repeats.
fn data(shape: &[usize]) -> Tensor {
    let (count, salt) = (shape.iter().product::<usize>(), shape[0] + shape.len());
    Tensor::from_vec((0..count).map(|at| ((at * 7919 + at / 97 + salt) % 1009) as f32 / 503.0 - 1.0).collect(), shape)
}

/// The same, stored as another dtype.
fn data_of(dtype: DType, shape: &[usize]) -> Tensor {
    let tensor = (data(shape) * if dtype.is_float() { 1 } else { 100 }).to_dtype(dtype);
    // A failure shows again when the case is read.
    let _ = crate::eval([&tensor]);
    tensor
}

fn positions(count: usize, extent: usize) -> Tensor {
    Tensor::from_vec((0..count).map(|at| (at * 7919 % (2 * extent)) as i64 - extent as i64).collect(), [count])
}

/// A function's result and its gradients, one after another.
fn with_gradients<const N: usize>(inputs: [Tensor; N], function: impl Fn(&[Tensor; N]) -> Tensor) -> Tensor {
    crate::attempt(|| {
        let gradients = crate::grad(|inputs| Ok(function(&inputs).sin().sum(..)), inputs.each_ref())?;
        let parts = [function(&inputs)].into_iter().chain(gradients).map(|it| it.flatten());
        Ok(Tensor::cat(parts.map(|it| &it / it.abs().max(..)), 0))
    })
}

fn loops() -> Cases {
    named![
        (data(&[300, 260]) * data(&[260]) + 1).gelu(),
        data(&[301, 259]).t() + data(&[259, 301]).flip(1).exp(),
        data(&[3, 128, 96]).transpose(1, 2) + data(&[3, 96, 128]),
        data_of(BF16, &[70, 512]) * data_of(BF16, &[512]) + 0.5,
        data_of(F16, &[70, 513]).slice(s![.., 1..]).tanh(),
        data_of(F64, &[50, 128]).sin() * 3,
        data_of(U8, &[90, 256]) + data_of(I16, &[90, 1]),
        data(&[5001]).gt(0.25),
        (data(&[20_000, 3]) * data(&[3])).tanh(),
        data(&[64, 400]).tril(),
    ]
}

fn reductions() -> Cases {
    let normalized = |x: &Tensor, axes: &[isize]| {
        let centred = x - x.mean(keep(axes));
        &centred * (centred.square().mean(keep(axes)) + 1e-5).rsqrt()
    };
    named![
        data(&[5, 9001]).softmax(1),
        data(&[70, 1000]).softmax(1),
        data(&[9001, 5]).softmax(0),
        data(&[300, 260]).softmax(0),
        data_of(BF16, &[33, 768]).log_softmax(1),
        with_gradients([data(&[50, 768])], |[x]| normalized(x, &[1])),
        with_gradients([data(&[48, 16, 40, 40])], |[x]| normalized(x, &[0, 2, 3])),
        data(&[6000, 320]).abs().sum(0),
        data(&[70_001]).abs().mean(0) + data(&[3, 23_337]).max(..),
        data(&[400_000]).slice(s![..;2]).argmin(0),
        data(&[2, 131_072]).argmax(1),
        data(&[700, 36]).argmax(0),
        data_of(I32, &[9, 5000]).sum(1),
        (data(&[300, 1, 32]) - data(&[17, 32])).square().sum(-1).min(1),
        (data(&[200, 1, 3]) - data(&[500, 3])).tanh().sum(1),
    ]
}

fn orders() -> Cases {
    named![
        data(&[7, 3, 1030]).cumsum(2),
        data(&[5000, 3]).cummax(0).1,
        data(&[70_001]).gt(0).cumsum(0),
        data(&[3, 5001]).sort(1).1,
        data_of(F16, &[700, 5]).sort(0).0,
        data_of(I64, &[2, 999]).topk(999, 1).1,
        data(&[5, 9001]).topk(12, 1).1,
        data(&[2, 3000]).topk(100, 1).0,
        data(&[1009]).index_select(0, positions(40_000, 1009)),
        data_of(BF16, &[300, 70]).index_select(0, positions(500, 300)),
        data(&[50, 40]).index_add(0, positions(3000, 50), data(&[3000, 40])),
        data_of(U8, &[6, 90]).scatter(1, positions(1200, 90).reshape([6, 200]), data_of(U8, &[6, 200])),
        Interpolation::linear().resize(data(&[2, 3, 40, 50]), [67, 31]),
    ]
}

fn products() -> Cases {
    named![
        (data(&[70, 259]).matmul(data_of(BF16, &[130, 259]).t()) / 16 + data(&[130])).gelu(),
        data(&[3, 50, 128]).matmul(data_of(BF16, &[128, 64])),
        (data(&[64, 128]) * 3.4e38).tril().matmul(data_of(BF16, &[128, 64]).triu() / 1024),
        (data(&[64, 128]).abs().floor() + 1).matmul(1 / data_of(BF16, &[128, 64]).abs().tril()),
        data(&[259, 131]).t().matmul(data(&[259, 67])),
        data(&[20, 9000]).matmul(data(&[9000, 30])),
        data(&[3, 5, 70, 33]).matmul(data(&[5, 33, 65])),
        data(&[3, 70, 5, 40]).transpose(1, 2).matmul(data(&[40, 72])).relu(),
        data(&[4, 70, 64]).matmul(data(&[64, 72])),
        data(&[100, 200]).slice(s![..;-1, ..;2]).matmul(data(&[100, 90])),
        data_of(BF16, &[128, 256]).matmul(data_of(BF16, &[256, 96])),
        data_of(F16, &[2, 67, 101]).matmul(data_of(F16, &[2, 75, 101]).transpose(1, 2)) + 1,
        data_of(F64, &[90, 100]).matmul(data_of(F64, &[100, 80])),
        data(&[1, 576]).matmul(data_of(BF16, &[300, 576]).t()).silu(),
        data(&[3, 2001]).matmul(data(&[2001, 200])),
        data(&[2, 3, 500, 64]).matmul(data(&[3, 64, 2])),
    ]
}

fn convolutions() -> Cases {
    let usual = || Convolution::new().padding(1);
    named![
        with_gradients([data(&[3, 10, 21, 19]), data(&[70, 10, 3, 3]) / 9], |[x, y]| usual().apply(x, y).tanh()),
        with_gradients([data(&[2, 8, 30, 30]), data(&[12, 4, 3, 5]) / 9], |[x, y]| usual()
            .stride(2)
            .groups(2)
            .apply(x, y)),
        with_gradients([data(&[4, 6, 40, 40]), data(&[6, 1, 3, 3])], |[x, y]| usual().groups(6).apply(x, y)),
        usual().transposed().stride(3).dilation(2).apply(data_of(BF16, &[2, 9, 50]), data_of(BF16, &[9, 7, 13])),
        usual().apply(data_of(F16, &[3, 10, 21, 19]), data_of(F16, &[70, 10, 3, 3])),
        data(&[1, 5, 9, 10, 11]).conv3d(data(&[6, 5, 2, 3, 3])),
    ]
}

fn attention() -> Cases {
    let (plain, causal) = (Attention::new, || Attention::new().causal());
    let three = |queries, keys, sizes: [usize; 2]| {
        [data(&[2, 4, queries, sizes[0]]) * 3, data(&[2, 2, keys, sizes[0]]), data(&[2, 2, keys, sizes[1]]).flip(2)]
    };
    let halves = |dtype, queries, keys, size| [[2, 6, queries, size], [2, 2, keys, size]].map(|it| data_of(dtype, &it));
    let attend = |options: Attention, [query, key]: [Tensor; 2]| options.apply(query, &key, key.flip(1));
    named![
        with_gradients(three(130, 130, [32, 32]), |[q, k, v]| causal().apply(q, k, v)),
        with_gradients(three(70, 150, [72, 80]), |[q, k, v]| causal().apply(q, k, v)),
        with_gradients(three(100, 67, [20, 9]), |[q, k, v]| plain().mask(data(&[100, 67]).gt(0)).apply(q, k, v)),
        with_gradients(three(3, 700, [30, 21]), |[q, k, v]| causal().apply(q, k, v)),
        attend(causal(), halves(F16, 1, 2100, 64)),
        attend(plain(), halves(BF16, 1, 90, 128)),
        attend(causal(), halves(BF16, 200, 333, 64)),
        attend(plain(), halves(F16, 150, 70, 128)),
        with_gradients(halves(BF16, 300, 333, 64), |[q, k]| causal().apply(q, k, k)),
        with_gradients(halves(F16, 170, 150, 72), |[q, k]| plain().mask(data(&[170, 150]).gt(0)).apply(q, k, k)),
    ]
}

/// Bytes of any pattern are a weight, as long as its scales are finite. The left sides are whole numbers up to 127 in
/// each group of 32, which the CPU's rounding to 8 bits leaves as they are.
fn quantized() -> Cases {
    let left = |rows: usize, depth: usize| {
        let element = |at: usize| if at.is_multiple_of(32) { 127.0 } else { (at * 7919 % 255) as f32 - 127.0 };
        Tensor::from_vec((0..rows * depth).map(element).collect(), [rows, depth])
    };
    let cases = |format: crate::Quantization| {
        let (rows, length) = (70usize, 512);
        let shape = [rows.div_ceil(PANEL_ROWS), PANEL_ROWS * length / format.block_length() * format.block_bytes()];
        let byte = |at: usize| (at * 7919 + at / 251) as u8 & if at % 2 == 1 { 0xbb } else { 0xff };
        let panels = Tensor::from_vec((0..shape[0] * shape[1]).map(byte).collect(), shape);
        let sizes = [rows, length].map(|size| frit_ir::Dim::new(size as i64));
        let weight = crate::attempt(|| Tensor::from_panels(&panels, format, sizes[..].into()));
        let cases = named![
            &weight + 0,
            weight.index_select(0, positions(9, rows)),
            left(2, length).matmul(weight.t()).relu(),
            left(21, length).matmul(weight.t()),
            data(&[7, rows]).matmul(&weight),
        ];
        cases.into_iter().map(move |(name, tensor)| (format!("{name} in {format}"), tensor))
    };
    ALL.into_iter().flat_map(cases).collect()
}
