//! The plan that a back end takes: kernels in order, and a place for every buffer.

use std::collections::BTreeSet;
use std::fmt;

use crate::graph::{Attention, Origin, Slide};
use crate::host::Host;
use crate::kernel::Kernel;
use crate::notes::{PlanNotes, StepNotes};
use crate::quantized::{Quantization, Table, Weight};
use crate::{DType, Dim, Layout, PerAxis, ReduceOp};

/// The position of a buffer in its [`Plan`].
pub type BufferId = usize;

/// A tensor in a buffer.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    /// The buffer.
    pub buffer: BufferId,
    /// The type of the elements.
    pub dtype: DType,
    /// Where they lie.
    pub layout: Layout,
}

/// A position that is affine in a kernel's axes, counted in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The buffer and the type of its elements, or `None` if the kernel wants only the position.
    pub buffer: Option<(BufferId, DType)>,
    /// The distance moved along each axis of the kernel.
    pub strides: PerAxis<Dim>,
    /// The position where all axes are 0.
    pub offset: Dim,
}

/// A kernel and its arguments.
#[derive(Clone, Debug, Default)]
pub struct LoopNest {
    /// What to compute.
    pub kernel: Kernel,
    /// The extent of each axis, never 0.
    pub sizes: PerAxis<Dim>,
    /// One for each of the kernel's accesses.
    pub accesses: Vec<Access>,
    /// For each of the kernel's scalars, its slot among the plan's.
    pub scalars: Vec<usize>,
}

impl LoopNest {
    /// Whether the kernel writes through this access.
    pub fn is_store(&self, access: usize) -> bool {
        self.kernel.stores.iter().any(|store| store.access == access)
    }
}

/// The work of a [`Step`]. The names follow [`Op`](crate::graph::Op), and so do the operands.
#[derive(Clone, Debug)]
pub enum Work {
    /// A fused loop nest. It has no operands or results besides its accesses.
    Loops(LoopNest),
    /// A matrix product into a row-major result.
    Matmul {
        /// How to read the right side, if it is quantized.
        weight: Option<Weight>,
        /// Runs on each block of the result while it is in cache. Its axes are batch, row and column.
        epilogue: Option<LoopNest>,
    },
    /// A convolution into a row-major result.
    Convolution {
        /// One for each axis of pixels.
        slides: Box<[Slide]>,
        /// As a product's. Its axes are image, group, filter and pixel.
        epilogue: Option<LoopNest>,
    },
    /// A Rust function. Each item of its operands and results is row-major.
    Host(Box<Host>),
    /// Attention. Its second result is row-major.
    Attention(Attention),
    /// The gradients of attention's query, key and value.
    AttentionGradient(Attention),
    /// A running reduction along an axis.
    Scan(ReduceOp, usize),
    /// A sort, whose results are the values and their positions.
    Sort {
        /// The axis to sort along.
        axis: usize,
        /// Whether the greatest comes first.
        descending: bool,
    },
    /// A gather along an axis.
    Gather(usize),
    /// Weighted sums of gathered slices.
    WeightedGather(usize),
    /// Rows of a quantized matrix, into a row-major result.
    QuantizedGather(Table),
    /// All of a quantized tensor, into a row-major result.
    Dequantize(Quantization),
    /// A scatter of index and source into a result that already holds the base. It checks every index before it writes.
    Scatter {
        /// The axis that the index runs along.
        axis: usize,
        /// Whether to add instead of replacing.
        accumulate: bool,
    },
}

/// One kernel launch.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it does.
    pub work: Work,
    /// What it reads, besides the loads of a loop nest.
    pub operands: Vec<Region>,
    /// What it writes, besides the stores of a loop nest.
    pub results: Vec<Region>,
    /// The line that recorded its last operation.
    pub origin: Origin,
    /// Its piece of the graph, if notes were asked for.
    pub notes: Option<Box<StepNotes>>,
}

impl Work {
    /// The axes of a product's epilogue, given the sizes of its result: batches, rows and columns, or for a convolution
    /// images, groups, filters and pixels.
    pub fn epilogue_sizes<T: Copy + std::iter::Product>(&self, sizes: &[T]) -> PerAxis<T> {
        let merged = if let Self::Convolution { .. } = self { 3..sizes.len() } else { 0..sizes.len() - 2 };
        let product = sizes[merged.clone()].iter().copied().product();
        [&sizes[..merged.start], &[product], &sizes[merged.end..]].concat().into()
    }
}

impl Step {
    /// Its loop nest or epilogue.
    #[inline]
    pub fn loops(&self) -> Option<&LoopNest> {
        match &self.work {
            Work::Loops(nest) => Some(nest),
            Work::Matmul { epilogue, .. } | Work::Convolution { epilogue, .. } => epilogue.as_ref(),
            _ => None,
        }
    }

    /// Every buffer that it reads or writes, once for each way in which it does.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        let accesses = self.loops().into_iter().flat_map(|nest| &nest.accesses);
        let regions = self.operands.iter().chain(&self.results).map(|region| region.buffer);
        regions.chain(accesses.filter_map(|access| Some(access.buffer?.0)))
    }

    /// Every buffer that it writes.
    pub fn written(&self) -> impl Iterator<Item = BufferId> {
        let stores = self
            .loops()
            .into_iter()
            .flat_map(|nest| nest.kernel.stores.iter().filter_map(|store| Some(nest.accesses[store.access].buffer?.0)));
        self.results.iter().map(|region| region.buffer).chain(stores)
    }

    /// Whether it can fail once the run has begun: on an index, for want of memory to sort in, or in a function.
    pub fn can_fail(&self) -> bool {
        self.indexed_axis().is_some() || matches!(self.work, Work::Sort { .. } | Work::Host(_))
    }

    /// The axis that its indices run along and the size of that, if it has any.
    pub fn indexed_axis(&self) -> Option<(usize, Dim)> {
        match self.work {
            Work::Gather(axis) | Work::WeightedGather(axis) => Some((axis, self.operands[0].layout.shape[axis])),
            Work::Scatter { axis, .. } => Some((axis, self.results[0].layout.shape[axis])),
            Work::QuantizedGather(table) => Some((0, Dim::new(table.rows))),
            // No default, since a step that fails after an overwrite would lose an input.
            Work::Loops(_)
            | Work::Matmul { .. }
            | Work::Convolution { .. }
            | Work::Host(_)
            | Work::Attention(_)
            | Work::AttentionGradient(_)
            | Work::Scan(..)
            | Work::Sort { .. }
            | Work::Dequantize(_) => None,
        }
    }

    /// A word for what it does.
    pub fn name(&self) -> &'static str {
        match &self.work {
            Work::Loops(_) => "loops",
            Work::Matmul { weight: None, epilogue: None } => "matmul",
            Work::Matmul { weight: None, epilogue: Some(_) } => "matmul+loops",
            Work::Matmul { weight: Some(_), epilogue: None } => "quantized matmul",
            Work::Matmul { weight: Some(_), epilogue: Some(_) } => "quantized matmul+loops",
            Work::Convolution { epilogue: None, .. } => "convolution",
            Work::Convolution { epilogue: Some(_), .. } => "convolution+loops",
            Work::Host(host) => host.name,
            Work::Attention(_) => "attention",
            Work::AttentionGradient(_) => "attention gradient",
            Work::Scan(..) => "scan",
            Work::Sort { .. } => "sort",
            Work::Gather(_) => "gather",
            Work::WeightedGather(_) => "weighted gather",
            Work::QuantizedGather(_) => "quantized gather",
            Work::Dequantize(_) => "dequantize",
            Work::Scatter { .. } => "scatter",
        }
    }
}

/// Where a buffer lives. Several may share a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// In this argument.
    Input(usize),
    /// In this allocation, which outlives the run.
    Allocation(usize),
    /// In this slot of the arena, which does not.
    Slot(usize),
}

/// Everything that one evaluation does.
///
/// No argument is overwritten until every step that can fail has passed its checks.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The launches, in order.
    pub steps: Vec<Step>,
    /// The place of each buffer.
    pub places: Vec<Place>,
    /// The size in bytes of each allocation.
    pub allocations: Vec<Dim>,
    /// The size in bytes of each slot.
    pub slots: Vec<Dim>,
    /// The graph's outputs, but for those that it discards.
    pub outputs: Vec<Region>,
    /// The arguments whose values are likely to be the same in every run, so that a back end may keep a packed form.
    ///
    /// This plan does not write them. Between its runs, another plan may.
    pub constants: Vec<usize>,
    /// The graph behind it, if notes were asked for.
    pub notes: Option<Box<PlanNotes>>,
}

impl Plan {
    /// The arguments that some step writes, in order.
    pub fn overwritten_arguments(&self) -> Vec<usize> {
        let argument = |buffer| if let Place::Input(argument) = self.places[buffer] { Some(argument) } else { None };
        self.steps.iter().flat_map(Step::written).filter_map(argument).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |Region { buffer, dtype, layout }: &Region| {
            let Layout { shape, strides, offset } = layout;
            format!("{dtype}{shape:?} in {:?} by {strides:?} from {offset}", self.places[*buffer])
        };
        for (number, step) in self.steps.iter().enumerate() {
            writeln!(formatter, "  {number}: {}  // {}", step.name(), step.origin)?;
            step.operands.iter().try_for_each(|region| writeln!(formatter, "    reads {}", describe(region)))?;
            step.results.iter().try_for_each(|region| writeln!(formatter, "    writes {}", describe(region)))?;
            if let Some(nest) = step.loops() {
                writeln!(formatter, "    sizes {:?}", nest.sizes)?;
                for (number, Access { buffer, strides, offset }) in nest.accesses.iter().enumerate() {
                    let place = buffer.map_or(String::new(), |(buffer, _)| format!(" in {:?}", self.places[buffer]));
                    writeln!(formatter, "    a{number}{place} by {strides:?} from {offset}")?;
                }
                write!(formatter, "{}", nest.kernel)?;
            }
        }
        self.outputs.iter().try_for_each(|region| writeln!(formatter, "  return {}", describe(region)))?;
        writeln!(formatter, "  bytes: allocations {:?}, arena slots {:?}", self.allocations, self.slots)
    }
}
