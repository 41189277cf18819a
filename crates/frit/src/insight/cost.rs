//! The bytes that a kernel must move and the arithmetic that it must do.

use frit_ir::graph::Attention;
use frit_ir::kernel::{AxisSet, Operation};
use frit_ir::plan::{BufferId, LoopNest, Region, Step, Work};
use frit_ir::symbols::Bindings;
use frit_ir::{Dim, ScalarOp};

#[derive(Clone, Default)]
pub(super) struct Cost {
    /// The bytes that it reads from each buffer, and those that it writes. An element counts once, however often it is used.
    pub traffic: Vec<(BufferId, f64)>,
    pub flops: f64,
}

impl Cost {
    pub fn of(step: &Step, bindings: &Bindings) -> Self {
        let size = |dim: &Dim| bindings.value(*dim) as f64;
        let count = |shape: &[Dim]| shape.iter().map(size).product::<f64>();
        let shape = |operand: usize| &step.operands[operand].layout.shape[..];
        let result = step.results.first().map_or(0.0, |result| count(&result.layout.shape));
        let attention = |Attention { causal, .. }, [by_key, by_value]: [f64; 2]| {
            let (queries, keys) = (size(&shape(0)[2]), size(&shape(1)[2]));
            let last = queries.min(keys);
            let pairs = if causal { last * keys - last * (last - 1.0) / 2.0 } else { queries * keys };
            let products = 2.0 * (by_key * size(&shape(0)[3]) + by_value * size(&shape(2)[3]));
            count(&shape(0)[..2]) * pairs * (products + flops(ScalarOp::Exp))
        };
        let flops = match &step.work {
            Work::Matmul { .. } => 2.0 * result * shape(0).last().map_or(0.0, size),
            Work::Convolution { slides, .. } => {
                2.0 * result * count(&shape(1)[2..]) / slides.iter().map(|it| f64::from(it.spread)).product::<f64>()
            }
            Work::Attention(options) => attention(*options, [1.0, 1.0]),
            Work::AttentionGradient(options) => attention(*options, [3.0, 2.0]),
            Work::Scan(..) | Work::Dequantize(_) | Work::QuantizedGather(_) => result,
            Work::WeightedGather(_) => 2.0 * result * size(&shape(1)[1]),
            Work::Scatter { accumulate: true, .. } => count(shape(1)),
            Work::Loops(_) | Work::Host(_) | Work::Sort { .. } | Work::Gather(_) | Work::Scatter { .. } => 0.0,
        };

        // Indexing touches no more of its table than the index has elements.
        let most = match step.work {
            Work::Gather(_) | Work::Scatter { .. } => count(shape(1)),
            Work::QuantizedGather(_) => result,
            Work::WeightedGather(_) => result * size(&shape(1)[1]),
            _ => f64::INFINITY,
        };
        let traffic = |Region { buffer, dtype, layout }: &Region| {
            let (count, _) = footprint(&layout.shape, &layout.strides, layout.offset, bindings);
            (*buffer, count.min(most) * dtype.size_in_bytes() as f64)
        };
        // An epilogue finds its product in cache.
        let results = if step.loops().is_some() { &[] } else { &step.results[..] };
        let mut cost = Self { traffic: step.operands.iter().chain(results).map(traffic).collect(), flops };
        if let Some(nest) = step.loops() {
            cost.add_loops(nest, step.results.first().map(|product| product.buffer), bindings);
        }
        cost
    }

    fn add_loops(&mut self, nest: &LoopNest, product: Option<BufferId>, bindings: &Bindings) {
        let free = nest.kernel.free_axes();
        let count = |axes: AxisSet| axes.iter().map(|axis| bindings.value(nest.sizes[axis]) as f64).product::<f64>();
        for (value, &axes) in nest.kernel.values.iter().zip(&free) {
            self.flops += match value.operation {
                Operation::Map(op) => flops(op) * count(axes),
                Operation::Reduce(_, axis) => count(axes | AxisSet::of(axis)),
                _ => 0.0,
            };
        }

        let mut accesses = Vec::new();
        for access in &nest.accesses {
            if let Some((buffer, dtype)) = access.buffer.filter(|buffer| Some(buffer.0) != product) {
                let (count, span) = footprint(&nest.sizes, &access.strides, access.offset, bindings);
                accesses.push((buffer, dtype.size_in_bytes() as f64, count, span));
            }
        }
        // Accesses to one buffer, as in a stencil, cover no more than lies between their ends.
        accesses.sort_by_key(|access| access.0);
        for group in accesses.chunk_by(|left, right| left.0 == right.0) {
            let (least, greatest) = group.iter().fold(group[0].3, |span, it| (span.0.min(it.3.0), span.1.max(it.3.1)));
            let count = group.iter().map(|access| access.2).sum::<f64>().min(greatest - least + 1.0);
            self.traffic.push((group[0].0, count * group[0].1));
        }
    }

    pub fn bytes(&self) -> f64 {
        self.traffic.iter().fold(0.0, |total, traffic| total + traffic.1)
    }
}

/// A function counts as the arithmetic of its polynomial.
fn flops(op: ScalarOp) -> f64 {
    if op == ScalarOp::MulAdd { 2.0 } else { op.cost().into() }
}

/// How many different elements some strides reach, and the least and greatest of their offsets.
fn footprint(sizes: &[Dim], strides: &[Dim], offset: Dim, bindings: &Bindings) -> (f64, (f64, f64)) {
    let value = |dim: &Dim| bindings.value(*dim) as f64;
    let (mut count, mut least, mut greatest) = (1.0, value(&offset), value(&offset));
    for (size, stride) in sizes.iter().map(value).zip(strides.iter().map(value)) {
        let reach = (size - 1.0).max(0.0) * stride;
        count *= if stride == 0.0 { size.min(1.0) } else { size };
        (least, greatest) = (least + reach.min(0.0), greatest + reach.max(0.0));
    }
    (count.min(greatest - least + 1.0), (least, greatest))
}
