//! Finds the weights that a plan's products stream, so that waiting threads can fetch them early.

use std::ops::Range;

use frit_ir::plan::{Place, Step, Work};
use frit_ir::symbols::Bindings;
use frit_ir::{Dim, Layout};

use crate::dense::FEW;

/// Less than this is likely to be in a cache, and not worth telling the other threads of.
const LEAST_BYTES: usize = 64 << 10;

/// A weight is fetched at most this many steps early. Any sooner, it would only crowd out what those steps read.
const MOST_STEPS: usize = 4;

/// A weight that is read once, from its first byte to its last, if its product turns out to have few rows.
#[derive(Clone, Copy)]
pub struct Streamed {
    buffer: usize,
    offset: usize,
    byte_count: usize,
    rows: Dim,
}

impl Streamed {
    /// For each step, the next weight after it, if one comes soon.
    pub fn upcoming(steps: &[Step], places: &[Place]) -> Vec<Option<Self>> {
        let weights: Vec<_> = steps.iter().map(|step| Self::of(step, places)).collect();
        (1..=steps.len()).map(|next| weights[next..].iter().take(MOST_STEPS).find_map(|&weight| weight)).collect()
    }

    fn of(step: &Step, places: &[Place]) -> Option<Self> {
        let (Work::Matmul { weight: quantized, .. }, [left, weight]) = (&step.work, &step.operands[..]) else {
            return None;
        };
        let Layout { shape, strides, offset } = &weight.layout;
        let (&[height, width], &[row_stride, column_stride]) = (&shape[..], &strides[..]) else { return None };
        let number = |size: Dim| usize::try_from(size.hint()).ok().filter(|_| size.is_number());
        let (height, width, strides) = (number(height)?, number(width)?, [number(row_stride)?, number(column_stride)?]);
        let is_read_in_order = match quantized {
            // Its operand has a row of bytes for each panel.
            Some(quantized) => quantized.is_transposed && strides == [width, 1],
            None => strides == [1, height],
        };
        // What the plan computes is in a cache already, or is not yet there to fetch.
        if !is_read_in_order || !matches!(places[weight.buffer], Place::Input(_)) {
            return None;
        }
        let size = weight.dtype.size_in_bytes();
        let (offset, byte_count) = (number(*offset)? * size, height.checked_mul(width)?.checked_mul(size)?);
        let rows = left.layout.shape[0];
        (byte_count >= LEAST_BYTES).then_some(Self { buffer: weight.buffer, offset, byte_count, rows })
    }

    /// Its addresses, if this run streams it.
    pub fn bind(self, buffers: &[*mut u8], bindings: &Bindings) -> Option<Range<usize>> {
        let start = buffers[self.buffer].addr() + self.offset;
        (bindings.value(self.rows) <= FEW as i64).then(|| start..start + self.byte_count)
    }
}

#[cfg(test)]
mod tests {
    use std::panic::Location;
    use std::ptr;

    use frit_ir::plan::Region;
    use frit_ir::quantized::Weight;
    use frit_ir::{DType, Quantization};

    use super::*;

    /// A product of some rows by 512 by 256 weights, from 100 elements into a buffer.
    fn product(rows: i64, buffer: usize, dtype: DType, strides: [i64; 2]) -> Step {
        let region = |sizes: [i64; 2]| Region { buffer, dtype, layout: Layout::row_major(&sizes.map(Dim::new)) };
        let mut weight = region([512, 256]);
        (weight.layout.strides, weight.layout.offset) = (strides.map(Dim::new)[..].into(), Dim::new(100));
        let (operands, results) = (vec![region([rows, 512]), weight], vec![region([rows, 256])]);
        let work = Work::Matmul { weight: None, epilogue: None };
        Step { work, operands, results, origin: Location::caller(), notes: None }
    }

    /// Buffers 0 and 1 are arguments, and 2 is computed. They lie a million bytes apart.
    fn forecasts(steps: &[Step]) -> Vec<Option<Range<usize>>> {
        let buffers = [0, 1_000_000, 2_000_000].map(ptr::without_provenance_mut);
        let upcoming = Streamed::upcoming(steps, &[Place::Input(0), Place::Input(1), Place::Slot(0)]);
        upcoming.into_iter().map(|weight| weight?.bind(&buffers, &Bindings::default())).collect()
    }

    #[test]
    fn each_step_forecasts_the_next_weight_if_it_comes_soon() {
        let [first, second, computed] = [0, 1, 2].map(|buffer| product(1, buffer, DType::BF16, [1, 512]));
        let steps = [vec![second.clone(), first], vec![computed; MOST_STEPS], vec![second]].concat();
        let [first, second] = [200, 1_000_200].map(|start| Some(start..start + 512 * 256 * 2));
        assert_eq!(forecasts(&steps), [vec![first, None], vec![second; MOST_STEPS], vec![None]].concat());
    }

    #[test]
    fn only_weights_that_few_rows_read_in_order_are_forecast() {
        let forecast = |step: Step| forecasts(&[step.clone(), step]).remove(0);
        assert_eq!(forecast(product(8, 0, DType::F32, [1, 512])), Some(400..400 + 512 * 256 * 4));
        assert_eq!(forecast(product(9, 0, DType::F32, [1, 512])), None);
        assert_eq!(forecast(product(1, 0, DType::F32, [1, 600])), None);
        assert_eq!(forecast(product(1, 0, DType::F32, [256, 1])), None);
        for is_transposed in [true, false] {
            let weight = Some(Weight { format: Quantization::Q8_0, is_transposed });
            let step = Step { work: Work::Matmul { weight, epilogue: None }, ..product(1, 0, DType::U8, [256, 1]) };
            assert_eq!(forecast(step), is_transposed.then_some(100..100 + 512 * 256));
        }
    }
}
