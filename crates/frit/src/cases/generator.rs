//! Random programs on the public API.

use frit_ir::dtype::ALL;

use super::sample::Sample;
use crate::prelude::*;
use crate::{Slice, nn};

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 += 1;
        let [bits, _] = frit_ir::scalar::threefry(bytemuck::cast(self.0), [1, 2]);
        bits as usize % limit.max(1)
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

pub struct Generator {
    /// Draws the same numbers in every round of a seed.
    choices: Random,
    data: Random,
    sizes: [usize; 3],
    pool: Vec<Sample>,
}

impl Generator {
    /// The latest results of a program, and a few earlier ones. The rest are dropped, so their memory may be reused.
    pub fn samples(seed: u64, round: u64) -> Vec<Sample> {
        let (choices, mut data) = (Random(seed << 32), Random(seed << 32 | (round + 1) << 24));
        let sizes =
            [&[2, 3, 5, 6, 1, 0][..], &[4, 7, 8, 9, 12, 2], &[8, 17, 33, 40, 6, 70]].map(|sizes| data.pick(sizes));
        let mut generator = Self { choices, data, sizes, pool: Vec::new() };
        let first = generator.fresh();
        generator.pool.push(first);
        for _ in 0..3 + generator.choices.below(16) {
            let is_modest =
                |sample: &Sample| sample.tensor.shape().is_ok_and(|shape| shape.iter().product::<usize>() < 4000);
            let next = generator.step().filter(|sample| is_modest(sample) && sample.error < 0.05);
            generator.pool.extend(next);
        }
        let Self { mut choices, pool, .. } = generator;
        pool.into_iter()
            .rev()
            .enumerate()
            .filter(|(age, _)| *age == 0 || choices.below(5) == 0)
            .map(|kept| kept.1)
            .collect()
    }

    fn fresh(&mut self) -> Sample {
        let shape: Vec<usize> =
            (0..self.choices.pick(&[0, 1, 2, 2, 2, 3, 3])).map(|_| self.choices.pick(&self.sizes)).collect();
        self.input(&shape)
    }

    /// Stored data of any dtype, sometimes behind a view.
    fn input(&mut self, shape: &[usize]) -> Sample {
        let dtype = if self.choices.below(3) == 0 { self.choices.pick(&ALL) } else { DType::F32 };
        let whole = !dtype.is_float() || self.choices.below(2) == 0;
        let finite = !dtype.is_float() || self.choices.below(6) > 0;
        let reversed = self.choices.below(4) == 0;
        let mut element = |_| match self.data.below(if finite { 1 } else { 40 }) {
            1 => f32::NAN,
            2 => f32::INFINITY,
            3 => f32::NEG_INFINITY,
            4 => -0.0,
            _ if whole => self.data.below(7) as f32 - 3.0,
            _ => self.data.below(6001) as f32 / 1000.0 - 3.0,
        };
        let elements: Vec<f32> = (0..shape.iter().product()).map(&mut element).collect();
        let stored: Vec<usize> = if reversed { shape.iter().rev().copied().collect() } else { shape.to_vec() };
        let mut tensor = Tensor::from_vec(elements, stored).to_dtype(dtype);
        crate::eval([&tensor]).unwrap();
        if reversed {
            tensor = tensor.permute((0..shape.len()).rev().collect::<Vec<_>>());
        }
        Sample { tensor, bound: 3.0, error: 0.0, whole, finite }
    }

    /// Something that broadcasts against `shape`: an earlier result if one does.
    fn partner(&mut self, shape: &[usize]) -> Sample {
        let fits = |sample: &&Sample| (Tensor::zeros(shape) + &sample.tensor).check().is_ok();
        let earlier: Vec<Sample> = self.pool.iter().filter(fits).cloned().collect();
        if !earlier.is_empty() && self.choices.below(3) > 0 {
            return self.choices.pick(&earlier);
        }
        let mut shape: Vec<usize> =
            shape.iter().map(|&size| if self.choices.below(4) == 0 { 1 } else { size }).collect();
        shape
            .iter_mut()
            .filter(|size| **size == 1)
            .take(1)
            .for_each(|size| *size = self.choices.pick(&[1, self.sizes[1]]));
        self.input(&shape)
    }

    fn positions(&mut self, shape: &[usize], size: usize) -> Option<Tensor> {
        let count = shape.iter().product();
        let positions = (0..count).map(|_| self.data.below(2 * size) as i64 - size as i64).collect();
        (size > 0).then(|| Tensor::from_vec(positions, shape))
    }

    fn slices(&mut self, shape: &[usize]) -> Vec<Slice> {
        let slice = |&size: &usize| match self.choices.below(8) {
            0 if size > 0 => Slice::new(self.data.below(size)),
            1 => Slice::new(..).step(self.choices.pick(&[-1, 2, -3])),
            2 => Slice::new(size / 2..),
            3 => Slice::new(..size / 2),
            4 => Slice::new(self.data.below(3)..),
            _ => Slice::new(..),
        };
        shape.iter().map(slice).collect()
    }

    /// `None`, or a failed tensor, if the step that was drawn does not suit its operands.
    fn step(&mut self) -> Option<Sample> {
        let recent = self.pool.len() - 1 - self.choices.pick(&[0, 0, 0, 0, 1, 2, 5]).min(self.pool.len() - 1);
        let x = self.pool[recent].clone();
        let axis = self.choices.below(x.shape().len());
        match self.choices.below(12) {
            0..=2 => self.view(&x, axis),
            3..=5 => self.arithmetic(&x, axis),
            6 | 7 => self.reduction(&x, axis),
            8 | 9 if x.error == 0.0 => self.exact_step(&x, axis),
            10 if self.choices.below(3) == 0 => self.convolution(&x),
            10 => self.product(&x),
            _ => self.movement(&x, axis),
        }
    }

    fn view(&mut self, x: &Sample, axis: usize) -> Option<Sample> {
        let (tensor, mut shape) = (&x.tensor, x.shape());
        Some(x.with(match self.choices.below(10) {
            8 => tensor.unfold(axis, self.choices.pick(&[2, 3, 5]), self.choices.pick(&[1, 2, 3])),
            9 => self.choices.pick(&[tensor.diagonal_offset(1), tensor.tile([2]), tensor.repeat_interleave(3, axis)]),
            0 | 1 => tensor.transpose(axis, self.choices.below(shape.len())),
            2 => tensor.slice(self.slices(&shape)),
            3 => {
                shape.insert(axis, self.choices.pick(&[1, self.sizes[0], self.sizes[1]]));
                tensor.unsqueeze(axis).expand(shape)
            }
            4 => tensor.reshape(shape.iter().rev().collect::<Vec<_>>()),
            5 => {
                let size = *shape.get(axis)?;
                let factor = [4, 3, 2, 1].into_iter().find(|factor| size % factor == 0)?;
                shape.splice(axis..=axis, self.choices.pick(&[[factor, size / factor], [size / factor, factor]]));
                tensor.reshape(shape)
            }
            _ => {
                let merged = shape.get(axis)? * shape.get(axis + 1)?;
                shape.splice(axis..axis + 2, [merged]);
                tensor.reshape(shape)
            }
        }))
    }

    /// Brings anything to a float of known size.
    fn tamed(&mut self, x: &Sample) -> Sample {
        if x.bound < 200.0 {
            return if x.is_float() { x.clone() } else { x.with(x.tensor.to_dtype(DType::F32)) };
        }
        Sample { bound: 3.0, ..x.with(x.tensor.to_dtype(DType::F32).clamp(-3, 3)) }
    }

    fn arithmetic(&mut self, x: &Sample, axis: usize) -> Option<Sample> {
        let (x, y) = (self.tamed(x), self.partner(&x.shape()));
        let y = self.tamed(&y);
        let (a, b, sum, product) = (&x.tensor, &y.tensor, x.bound + y.bound, x.bound * y.bound);
        Some(match self.choices.below(14) {
            0 | 1 => x.or(&y, a + b).rounded(sum, 2.0),
            2 => x.or(&y, a - b).rounded(sum, 2.0),
            3 | 4 if x.multiplies_predictably(&y) => x.or(&y, a * b).rounded(product, sum),
            5 => x.or(&y, a.clone()).fractional(a / (b.abs() + 1)).rounded(x.bound, 1.0 + x.bound),
            6 => x.or(&y, a.maximum(b)).rounded(sum, 1.0),
            7 => x.with(2 - a.relu() * 3).rounded(3.0 * x.bound + 2.0, 3.0),
            8 => x.fractional(self.choices.pick(&[a.tanh(), a.erf(), a.sigmoid(), (-a.abs()).exp()])).rounded(1.0, 2.0),
            9 => x.fractional(self.choices.pick(&[a.sin(), a.cos()])).rounded(1.0, 1.0),
            10 => x.fractional(self.choices.pick(&[(a.abs() + 1).log(), (a.abs() + 1).sqrt()])).rounded(sum, 1.0),
            11 => x.fractional(a.softmax(axis)).rounded(1.0 + x.bound, 2.0),
            12 => x.fractional(a - a.mean(keep(axis))).rounded(2.0 * x.bound, 2.0),
            _ => {
                let steps = Tensor::arange(*x.shape().last()?).to_dtype(DType::F32);
                x.with(a + steps).rounded(x.bound + *x.shape().last()? as f64, 1.0)
            }
        })
    }

    fn reduction(&mut self, x: &Sample, axis: usize) -> Option<Sample> {
        let shape = x.shape();
        let axes: Vec<usize> = (0..shape.len()).filter(|&other| other == axis || self.choices.below(4) == 0).collect();
        let count = axes.iter().map(|&axis| shape[axis]).product::<usize>() as f64;
        let kept = self.choices.below(2) == 0;
        macro_rules! reduce {
            ($tensor:expr, $method:ident) => {
                if kept { $tensor.$method(keep(&axes)) } else { $tensor.$method(&axes) }
            };
        }
        Some(match self.choices.below(8) {
            0 => x.with(reduce!(x.tensor, max)),
            1 => x.with(reduce!(x.tensor, min)),
            2 if x.error == 0.0 => Sample::exact(reduce!(x.tensor, argmax)),
            3 if x.error == 0.0 => Sample::exact(reduce!(x.tensor, argmin)),
            4 if !x.is_float() => {
                let (sum, product) = (reduce!(x.tensor, sum), reduce!(x.tensor, prod));
                Sample::exact(self.choices.pick(&[sum, product, x.tensor.cumsum(axis), x.tensor.cumprod(axis)]))
            }
            5 if x.error == 0.0 => {
                let (any, all) = (reduce!(x.tensor, any), reduce!(x.tensor, all));
                Sample::exact(self.choices.pick(&[any, all, x.tensor.cummax(axis).0, x.tensor.cummin(axis).1]))
            }
            choice => {
                let x = self.tamed(x);
                let sums = if choice == 4 { x.tensor.cumsum(axis) } else { reduce!(x.tensor, sum) };
                x.with(sums).rounded(x.bound * count, count)
            }
        })
    }

    /// Steps whose result is fully specified, on any dtype.
    fn exact_step(&mut self, x: &Sample, axis: usize) -> Option<Sample> {
        let y = Some(self.partner(&x.shape())).filter(|y| y.error == 0.0)?;
        let (a, b, dtype) = (&x.tensor, &y.tensor, self.choices.pick(&ALL));
        let (a_cast, b_cast) = (a.to_dtype(dtype), b.to_dtype(dtype));
        // A product of wide floats may be fused with a later sum.
        let can_multiply = !matches!(dtype, DType::F32 | DType::F64);
        Some(Sample::exact(match self.choices.below(13) {
            0 => self.choices.pick(&[a.lt(b), a.le(b), a.eq(b), a.ne(b), a.gt(1), a.ge(-1)]),
            1 => a.lt(b).select(a, -2 - b),
            2 => a_cast,
            3 if can_multiply => (a * self.choices.pick(&[50.5, -3e4, 3e9, 4e19])).to_dtype(dtype),
            4 if can_multiply => &a_cast * &a_cast * &b_cast * 100 - b_cast,
            5 => self.choices.pick(&[&a_cast & &b_cast, &a_cast | &b_cast, &a_cast ^ &b_cast, !&a_cast, a % b]),
            6 => self.choices.pick(&[-&a_cast, (-&a_cast).abs(), a.floor(), a_cast.minimum(-&b_cast), a_cast + b_cast]),
            7 => self.choices.pick(&[a.sort(axis).0, a.argsort(axis), a.sort_descending(axis).1, a.topk(2, axis).1]),
            8 if !dtype.is_float() => a_cast.pow(b_cast),
            9 => self.choices.pick(&[a_cast.floor_div(&b_cast), a_cast.fmod(&b_cast), &a_cast % &b_cast]),
            10 => self.choices.pick(&[&a_cast << &b_cast, &a_cast >> &b_cast, &a_cast << 29 >> 27]),
            11 => self.choices.pick(&[a.round(), a.ceil(), a.trunc(), a.sign(), a.tril_offset(-1)]),
            _ => a.gt(0).select(Tensor::arange(*x.shape().last()?), a.argmax(keep(axis))),
        }))
    }

    fn product(&mut self, x: &Sample) -> Option<Sample> {
        let (x, shape) = (self.tamed(x), x.shape());
        let (depth, columns) = (*shape.last()?, self.choices.pick(&self.sizes));
        let batch = &shape[..if self.choices.below(2) == 0 { shape.len().saturating_sub(2) } else { 0 }];
        let y = self.input(&[batch, &[depth, columns]].concat());
        if self.choices.below(3) > 0 && x.multiplies_predictably(&y) {
            let gain = depth as f64 * y.bound;
            return Some(x.or(&y, x.tensor.matmul(&y.tensor)).rounded(x.bound * gain, gain));
        }
        let key = Some(&y).filter(|y| y.finite && x.finite)?.tensor.transpose(-1, -2);
        let attention = self.choices.pick(&[nn::Attention::new(), nn::Attention::new().causal()]);
        let attention = self.choices.pick(&[attention.clone(), attention.mask(Tensor::arange(columns).ne(1))]);
        let output = attention.apply(&x.tensor, &key, &key);
        let gain = 6.0 * y.bound * (depth as f64).sqrt();
        Some(x.fractional(output).rounded(3.0 + x.bound * gain, gain))
    }

    /// Takes a matrix as one signal, and more axes as a batch of signals or of images.
    fn convolution(&mut self, x: &Sample) -> Option<Sample> {
        let (x, shape) = (self.tamed(x), x.shape());
        let (channels, axes) = (*shape.get(usize::from(shape.len() > 2))?, shape.len().max(3) - 2);
        let groups = self.choices.pick(&[1, 1, channels]);
        let taps: Vec<usize> = (0..axes).map(|_| self.choices.pick(&[1, 2, 3])).collect();
        let y = self.input(&[&[channels, channels / groups.max(1)], &taps[..]].concat());
        let [stride, dilation, padding] = [1, 1, 0].map(|least| least + self.choices.below(2));
        let plain = nn::Convolution::new().groups(groups).stride(stride).dilation(dilation).padding(padding);
        let output = self.choices.pick(&[plain.clone(), plain.transposed()]).apply(&x.tensor, &y.tensor);
        let gain = (channels * taps.iter().product::<usize>()) as f64 * y.bound;
        // Whether an infinite weight meets the padding is not specified.
        (y.finite && x.multiplies_predictably(&y)).then(|| x.or(&y, output).rounded(x.bound * gain, gain))
    }

    fn movement(&mut self, x: &Sample, axis: usize) -> Option<Sample> {
        let (a, mut shape) = (&x.tensor, x.shape());
        let size = *shape.get(axis)?;
        shape[axis] = self.choices.pick(&self.sizes);
        // A cast would change what is known of its size.
        let like_x = |this: &mut Self, shape: &[usize]| {
            Some(this.input(shape)).filter(|y| y.tensor.dtype().ok() == a.dtype().ok())
        };
        Some(match self.choices.below(8) {
            7 => x.with(self.choices.pick(&[a.pad([2, -1]), a.pad_reflect([1, 2]), a.roll(3, axis), a.max_pool1d(2)])),
            0 => x.with(Tensor::cat([a.flip(axis), a.clone(), a.narrow(axis, 0, size / 2)], axis)),
            1 => like_x(self, &shape).map(|y| x.or(&y, Tensor::cat([a, &y.tensor], axis)))?,
            2 => {
                let slices = self.slices(&x.shape());
                let own = x.with(a.slice(&slices).flip(..));
                let other = like_x(self, &own.shape());
                let y = other.filter(|_| self.choices.below(2) == 0).unwrap_or(own);
                x.or(&y, a.slice_set(slices, &y.tensor))
            }
            3 => x.with(a.gather(axis, self.positions(&shape, size)?)),
            4 => x.with(a.index_select(axis, self.positions(&shape[axis..=axis], size)?)),
            choice => {
                let (index, y) = (self.positions(&shape, size)?, like_x(self, &shape)?);
                if choice == 5 || !x.is_float() || x.bound > 200.0 {
                    return Some(x.or(&y, a.scatter(axis, index, &y.tensor)));
                }
                x.or(&y, a.scatter_add(axis, index, &y.tensor)).rounded(x.bound + y.bound * shape[axis] as f64, 1.0)
            }
        })
    }
}
