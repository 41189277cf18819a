//! Convolution, as [`Op::Convolution`](frit_ir::graph::Op::Convolution) defines it.

use std::ops::Range;

use frit_ir::graph::Slide;
use frit_ir::{DType, PerAxis};

use crate::operand::Operand;
use crate::pool::Pool;

/// Takes the images, groups, channels and pixels of a block of the output. Pixels are counted in row-major order.
type Finished<'a> = &'a (dyn Fn([Range<usize>; 4]) + Sync);

/// Computes `out`, and calls `finished` with each block of it as it becomes final, on the thread that made it. The
/// blocks cover the output once, and `finished` may overwrite its own.
///
/// # Safety
/// `input` and `weight` must be readable. `out` must be row-major and writable, and overlap neither.
pub unsafe fn convolution(pool: &Pool, slides: &[Slide], [input, weight, out]: [&Operand; 3], finished: Finished) {
    let read = |operand: &Operand, offset: isize| {
        // SAFETY: every offset below is that of a position inside the operand.
        unsafe {
            match operand.dtype {
                DType::F16 => operand.at::<half::f16>(offset).read().to_f32(),
                DType::BF16 => operand.at::<half::bf16>(offset).read().to_f32(),
                _ => operand.at::<f32>(offset).read(),
            }
        }
    };
    let position = |sizes: &[usize], mut number: usize| {
        let mut position: PerAxis<usize> = sizes.into();
        position.iter_mut().rev().for_each(|at| (*at, number) = (number % *at, number / *at));
        position
    };
    let (pixels, depth) = (out.sizes[3..].iter().product::<usize>(), weight.sizes[2..].iter().product::<usize>());
    pool.run(out.sizes[..3].iter().product(), &|plane| {
        for number in plane * pixels..(plane + 1) * pixels {
            let at = position(&out.sizes, number);
            let term = |tap: usize| {
                let within = position(&weight.sizes[2..], tap);
                let mut from = [at[0], at[1], within[0]].iter().zip(&input.strides).map(|(&a, s)| a as isize * s).sum();
                for (axis, slide) in slides.iter().enumerate() {
                    let Some(source) = slide.source(at[3 + axis], within[1 + axis], input.sizes[3 + axis]) else {
                        return 0.0;
                    };
                    from += source as isize * input.strides[3 + axis];
                }
                let filter = (at[1] * out.sizes[2] + at[2]) * depth;
                read(input, from) * read(weight, weight.offset(&weight.sizes, filter + tap))
            };
            // SAFETY: the plane is this task's own.
            unsafe { out.at::<f32>(number as isize).write((0..depth).map(term).sum()) };
        }
        let at = position(&out.sizes[..3], plane);
        finished([at[0]..at[0] + 1, at[1]..at[1] + 1, at[2]..at[2] + 1, 0..pixels]);
    });
}
