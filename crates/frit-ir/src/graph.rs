//! The graph that the compiler takes: what to compute, with no word on how.

use std::fmt;
use std::panic::Location;

use smallvec::SmallVec;

use crate::host::Host;
use crate::quantized::{Quantization, Table, Weight};
use crate::{DType, Dim, Layout, Number, ReduceOp, ScalarOp, Shape, View};

/// The position of a node in its [`Graph`].
pub type NodeId = usize;

/// A line of the user's code.
pub type Origin = &'static Location<'static>;

/// What a node computes. Each comment names the inputs in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A stored tensor that the caller passes.
    Input(Box<Input>),
    /// One value everywhere, passed by the caller in this slot so that another value needs no new plan.
    Scalar(usize),
    /// One value everywhere, given by its bits.
    Constant(u64),
    /// The `i64` vector 0, 1, 2 and so on.
    Iota,
    /// The first input, unchanged. Any others are there only for its derivative.
    Identity,
    /// An operation on each element of the inputs, which are broadcast to the node's shape.
    Map(ScalarOp),
    /// Reduces one axis of the input to size 1.
    Reduce(ReduceOp, usize),
    /// The running sum, product, greatest or least along an axis, of `f32`, `f64` or 64-bit integers. The compiler lets
    /// a sum in `i64` read `bool`, `u8` or `i32`.
    Scan(ReduceOp, usize),
    /// Sorts the input along an axis, stably and with NaN greatest, and keeps as many as the node's shape has room for.
    /// The second output is their `i64` positions.
    Sort {
        /// The axis to sort along.
        axis: usize,
        /// Whether the greatest comes first.
        descending: bool,
    },
    /// A view of the input.
    View(Box<View>),
    /// The input's elements in row-major order, in another shape.
    Reshape,
    /// Joins the inputs along an axis.
    Concat(usize),
    /// Base and source: the base, with the part that the view selects replaced by the source.
    Update(Box<View>),
    /// Source and `i64` index: reads the source along an axis. The index has the node's shape.
    Gather(usize),
    /// Table, `i64` index and weights, the last two `[outputs, terms]`: along an axis, each output is the weighted sum of
    /// the slices that its indices choose. The compiler makes it from a sum over a [`Op::Gather`]. All is `f64`, or else
    /// `f32`, with a table that may also be of halves or `u8`.
    WeightedGather(usize),
    /// Base, `i64` index and source of the index's shape: the base, with the source written into it along an axis.
    Scatter {
        /// The axis that the index runs along.
        axis: usize,
        /// Whether to add to the base instead of replacing it.
        accumulate: bool,
    },
    /// Left and right, with equal batch axes and of `f32` or a half: their `f32` product. Or all three are `f64`.
    Matmul,
    /// `u8` [panels](crate::quantized), `[batch.., panels, bytes]`: the `f32` rows that they hold. Each item of the batch
    /// has an equal share of the node's rows.
    Dequantize(Quantization),
    /// An `f32` matrix, and the panels of another: their product. The compiler makes it from a
    /// [`Op::Matmul`] of an [`Op::Dequantize`]. If the weight is transposed, the left side may be rounded to 8 bits first.
    QuantizedMatmul(Weight),
    /// The panels of a matrix, and an `i64` vector: those rows. The compiler makes it from an [`Op::Gather`] likewise.
    QuantizedGather(Table),
    /// Query, key, value and perhaps an additive `f32` mask, all `[batch, heads, length, size]`: `f32` attention.
    /// The second output is the log-sum-exp of each query's scores.
    Attention(Attention),
    /// Query, key and value, both outputs of their [`Op::Attention`], the `f32` gradient of the first, and perhaps the
    /// mask. The three outputs are the `f32` gradients of the query, the key and the value.
    AttentionGradient(Attention),
    /// Input `[images, groups, channels, pixels..]` and weight `[groups, filters, channels, taps..]`, of `f32` or a half:
    /// their `f32` correlation `[images, groups, filters, pixels..]`, with a [`Slide`] for each axis of pixels.
    ///
    /// With the groups on an axis of their own, the transpose and both gradients are this same node on views.
    Convolution(Box<[Slide]>),
    /// A Rust function of the inputs.
    Host(Box<Host>),
    /// A further output of the input node, counted from 1.
    Output(usize),
}

/// A stored tensor among a plan's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Input {
    /// Its position among the arguments.
    pub index: usize,
    /// Where it lies in its buffer.
    pub layout: Layout,
    /// Whether it fills its buffer and nothing else can read it afterwards, so that the plan may overwrite it.
    pub donated: bool,
    /// Whether the same values are likely to be passed to every run.
    pub is_constant: bool,
}

/// The options of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// Whether each query sees only the keys up to its own, with the last query aligned to the last key.
    pub causal: bool,
    /// The bits of the `f32` that multiplies each score.
    pub scale_bits: u32,
}

/// How a convolution's window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slide {
    /// The distance between windows.
    pub stride: u32,
    /// The distance between the taps of a window.
    pub dilation: u32,
    /// The distance between the input's elements, which a transposed convolution spreads out.
    pub spread: u32,
    /// How far before the input the first window starts. If negative, it starts inside.
    pub padding: i32,
}

impl Slide {
    /// Which of the input's `length` elements a tap of a window falls on. Elsewhere it reads zero.
    pub fn source(self, window: usize, tap: usize, length: usize) -> Option<usize> {
        let at = window as i64 * i64::from(self.stride) + tap as i64 * i64::from(self.dilation);
        let (at, spread) = (usize::try_from(at - i64::from(self.padding)).ok()?, self.spread as usize);
        (at % spread == 0 && at / spread < length).then_some(at / spread)
    }
}

impl Op {
    /// Whether it is a function with an [effect](Host::is_effect).
    #[inline]
    pub fn is_effect(&self) -> bool {
        matches!(self, Self::Host(host) if host.is_effect)
    }

    /// Visits each `Dim`, in the order in which `Hash` does.
    pub fn for_each_dim(&mut self, visit: &mut impl FnMut(&mut Dim)) {
        match self {
            Self::Input(input) => {
                let Layout { shape, strides, offset } = &mut input.layout;
                shape.iter_mut().chain(strides).chain([offset]).for_each(visit);
            }
            Self::View(view) | Self::Update(view) => {
                view.steps.iter_mut().flatten().map(|(_, step)| step).chain(&mut view.starts).for_each(visit);
            }
            Self::Host(host) => host.further_outputs.iter_mut().flat_map(|(_, shape)| shape).for_each(visit),
            _ => {}
        }
    }
}

/// One operation and the type of its first output.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Earlier nodes.
    pub inputs: SmallVec<[NodeId; 3]>,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Shape,
    /// The line that recorded it.
    pub origin: Origin,
}

/// Nodes in an order in which each follows its inputs, and those whose values are wanted.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The nodes.
    pub nodes: Vec<Node>,
    /// The nodes to store.
    pub outputs: Vec<NodeId>,
    /// How many of the outputs, from the first, are computed and stored but not handed back.
    pub discarded: usize,
}

impl Graph {
    /// How many times each node is an input or an output.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        for &id in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs) {
            counts[id] += 1;
        }
        counts
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, Node { op, inputs, dtype, shape, origin }) in self.nodes.iter().enumerate() {
            let op = match op {
                Op::Input(input) => format!("input {}{}", input.index, if input.donated { ", donated" } else { "" }),
                Op::Constant(bits) => format!("{:?}", Number::from_bits(*bits, *dtype)),
                Op::Map(op) => op.name().to_string(),
                Op::View(view) => format!("view from {:?} by {:?}", view.starts, view.steps),
                Op::Update(view) => format!("update from {:?} by {:?}", view.starts, view.steps),
                other => format!("{other:?}").to_lowercase(),
            };
            let inputs: String = inputs.iter().map(|input| format!(" %{input}")).collect();
            writeln!(formatter, "  %{id}: {dtype}{shape:?} = {op}{inputs}  // {origin}")?;
        }
        writeln!(formatter, "  return{}", self.outputs.iter().map(|id| format!(" %{id}")).collect::<String>())
    }
}
