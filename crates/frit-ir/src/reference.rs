//! The oracle: a graph evaluated one node and one element at a time.
//!
//! Floats are computed in `f64` and rounded to the node's dtype. Nothing here is shared with the compiler.

use std::cmp::Ordering;

use crate::graph::{Attention, Graph, Node, Op, Slide};
use crate::host::{Closure, Item};
use crate::quantized::{Quantization, decode_panel};
use crate::{DType, Dim, Error, ErrorKind, Number, ReduceOp, Result, ScalarOp, View};

/// A tensor's elements in row-major order.
#[derive(Clone, Debug)]
pub struct Array {
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The elements.
    pub elements: Vec<Number>,
}

impl Array {
    fn from_fn(shape: &[usize], element: impl FnMut(Vec<usize>) -> Number) -> Self {
        Self { shape: shape.to_vec(), elements: positions(shape).map(element).collect() }
    }

    /// Broadcasts: extra leading axes are ignored, and an axis of size 1 repeats.
    fn offset(&self, position: &[usize]) -> usize {
        let position = &position[position.len() - self.shape.len()..];
        position.iter().zip(&self.shape).fold(0, |offset, (&at, &size)| offset * size + if size == 1 { 0 } else { at })
    }

    fn at(&self, position: &[usize]) -> Number {
        self.elements[self.offset(position)]
    }

    /// The elements along `axis` that pass through `position`.
    fn line(&self, position: &[usize], axis: usize) -> Vec<Number> {
        (0..self.shape[axis]).map(|at| self.at(&moved(position, axis, at))).collect()
    }
}

fn sizes(shape: &[Dim]) -> Vec<usize> {
    shape.iter().map(|size| size.get() as usize).collect()
}

fn positions(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |mut offset: usize| {
        let mut position = vec![0; shape.len()];
        for (at, &size) in position.iter_mut().zip(shape).rev() {
            (*at, offset) = (offset % size, offset / size);
        }
        position
    })
}

fn moved(position: &[usize], axis: usize, at: usize) -> Vec<usize> {
    let mut position = position.to_vec();
    position[axis] = at;
    position
}

/// Evaluates the outputs of `graph`, given the whole buffer of each input and the other arguments.
pub fn evaluate(graph: &Graph, buffers: &[Vec<Number>], scalars: &[u64], functions: &[Closure]) -> Result<Vec<Array>> {
    let mut values: Vec<Vec<Array>> = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let shape = sizes(&node.shape);
        let mut outputs = match &node.op {
            Op::Input(input) => vec![Array::from_fn(&shape, |position| {
                let moves = position.iter().zip(&input.layout.strides).map(|(&at, stride)| at as i64 * stride.get());
                buffers[input.index][(input.layout.offset.get() + moves.sum::<i64>()) as usize]
            })],
            Op::Scalar(slot) => vec![Array::from_fn(&shape, |_| Number::from_bits(scalars[*slot], node.dtype))],
            Op::Output(port) => vec![values[node.inputs[0]][*port].clone()],
            Op::Host(host) => {
                let operands = node.inputs.iter().map(|&input| (graph.nodes[input].dtype, &values[input][0]));
                let further = host.further_outputs.iter().map(|(dtype, shape)| (*dtype, sizes(shape)));
                let types: Vec<_> = [(node.dtype, shape)].into_iter().chain(further).collect();
                call(host.function(functions), host.batch_rank, &operands.collect::<Vec<_>>(), &types)?
            }
            _ => compute(node, &shape, &node.inputs.iter().map(|&input| &values[input][0]).collect::<Vec<_>>())?,
        };
        outputs[0].elements.iter_mut().for_each(|element| *element = element.cast(node.dtype));
        values.push(outputs);
    }
    Ok(graph.outputs.iter().map(|&output| values[output][0].clone()).collect())
}

fn compute(node: &Node, shape: &[usize], inputs: &[&Array]) -> Result<Vec<Array>> {
    let each = |element: &dyn Fn(&[usize]) -> Number| Array::from_fn(shape, |position| element(&position));
    Ok(vec![match &node.op {
        Op::Constant(bits) => each(&|_| Number::from_bits(*bits, node.dtype)),
        Op::Identity => inputs[0].clone(),
        Op::Iota => each(&|position| Number::Integer(position[0] as i128)),
        Op::Map(op) => each(&|position| op.formula(&inputs.iter().map(|input| input.at(position)).collect::<Vec<_>>())),
        Op::Reduce(op, axis) => each(&|position| reduce(*op, node.dtype, &inputs[0].line(position, *axis))),
        Op::Scan(op, axis) => {
            each(&|position| reduce(*op, node.dtype, &inputs[0].line(position, *axis)[..=position[*axis]]))
        }
        Op::Sort { axis, descending } => return Ok(sort(inputs[0], shape, *axis, *descending)),
        Op::View(view) => each(&|position| inputs[0].at(&through(view, position))),
        Op::Reshape => Array { shape: shape.to_vec(), elements: inputs[0].elements.clone() },
        Op::Concat(axis) => each(&|position| {
            let mut line = inputs.iter().flat_map(|input| input.line(position, *axis));
            line.nth(position[*axis]).expect("the parts add up to the whole")
        }),
        Op::Update(view) => {
            let mut result = inputs[0].clone();
            for position in positions(&inputs[1].shape) {
                result.elements[inputs[0].offset(&through(view, &position))] = inputs[1].at(&position);
            }
            result
        }
        Op::Gather(axis) => {
            let elements = indexed(inputs[0], inputs[1], *axis)?.into_iter().map(|offset| inputs[0].elements[offset]);
            Array { shape: shape.to_vec(), elements: elements.collect() }
        }
        Op::Scatter { axis, accumulate } => {
            let mut result = inputs[0].clone();
            for (offset, &source) in indexed(inputs[0], inputs[1], *axis)?.into_iter().zip(&inputs[2].elements) {
                let target = &mut result.elements[offset];
                *target = if *accumulate { ScalarOp::Add.formula(&[*target, source]) } else { source };
            }
            result
        }
        Op::Matmul => each(&|position| {
            let rank = position.len();
            Number::Float(dot(&inputs[0].line(position, rank - 1), &inputs[1].line(position, rank - 2)))
        }),
        Op::Dequantize(format) => dequantize(*format, inputs[0], shape),
        Op::QuantizedMatmul(_) | Op::QuantizedGather(_) | Op::WeightedGather(_) => {
            unreachable!("only the compiler makes these")
        }
        Op::Attention(options) => return Ok(attention(*options, shape, inputs)),
        Op::AttentionGradient(options) => return Ok(attention_gradient(*options, inputs)),
        Op::Convolution(slides) => each(&|position| Number::Float(correlate(slides, inputs[0], inputs[1], position))),
        Op::Input(_) | Op::Scalar(_) | Op::Output(_) | Op::Host(_) => unreachable!("`evaluate` handles these"),
    }])
}

fn dequantize(format: Quantization, panels: &Array, shape: &[usize]) -> Array {
    let [batch @ .., count, panel_bytes] = &panels.shape[..] else { unreachable!("panels have two axes") };
    let kept = shape.iter().product::<usize>() / batch.iter().product::<usize>().max(1);
    let bytes: Vec<u8> = panels.elements.iter().map(|byte| byte.integer() as u8).collect();
    let matrices = bytes.chunks((count * panel_bytes).max(1));
    let weights = matrices.flat_map(|it| it.chunks(*panel_bytes).flat_map(|it| decode_panel(format, it)).take(kept));
    Array { shape: shape.to_vec(), elements: weights.map(|weight| Number::Float(weight.into())).collect() }
}

fn through(view: &View, position: &[usize]) -> Vec<usize> {
    let mut source: Vec<i64> = view.starts.iter().map(|start| start.get()).collect();
    for (&at, step) in position.iter().zip(&view.steps) {
        if let Some((axis, step)) = step {
            source[*axis] += at as i64 * step.get();
        }
    }
    source.into_iter().map(|at| at as usize).collect()
}

fn reduce(op: ReduceOp, dtype: DType, line: &[Number]) -> Number {
    let combine = |total, element| op.combiner().formula(&[total, element]);
    let total = line.iter().copied().reduce(combine).unwrap_or(op.identity(dtype));
    if !op.gives_position() {
        return total;
    }
    Number::Integer(line.iter().position(|&element| element == total || element.is_nan()).unwrap_or(0) as i128)
}

/// The positions of `line`'s elements once they are sorted, stably and with NaN greatest.
pub(crate) fn sorted_order(line: &[Number], descending: bool) -> Vec<usize> {
    let ascending = |left: Number, right: Number| -> Ordering {
        left.partial_cmp(&right).unwrap_or(left.is_nan().cmp(&right.is_nan()))
    };
    let mut order: Vec<usize> = (0..line.len()).collect();
    order.sort_by(|&x, &y| if descending { ascending(line[y], line[x]) } else { ascending(line[x], line[y]) });
    order
}

fn sort(input: &Array, shape: &[usize], axis: usize, descending: bool) -> Vec<Array> {
    let order = Array::from_fn(shape, |position| {
        let line = input.line(&position, axis);
        Number::Integer(sorted_order(&line, descending)[position[axis]] as i128)
    });
    let value = |position: Vec<usize>| input.at(&moved(&position, axis, order.at(&position).integer() as usize));
    vec![Array::from_fn(shape, value), order]
}

/// The offset in `table` that each element of `index` names.
fn indexed(table: &Array, index: &Array, axis: usize) -> Result<Vec<usize>> {
    let size = table.shape[axis] as i128;
    let offset = |position: Vec<usize>| match index.at(&position).integer() {
        at if (-size..size).contains(&at) => Ok(table.offset(&moved(&position, axis, at.rem_euclid(size) as usize))),
        at => Err(Error::new(ErrorKind::Index, format!("index {at} is out of range for size {size}"))),
    };
    positions(&index.shape).map(offset).collect()
}

fn dot(left: &[Number], right: &[Number]) -> f64 {
    left.iter().zip(right).fold(0.0, |sum, (left, right)| sum + left.float() * right.float())
}

fn correlate(slides: &[Slide], input: &Array, weight: &Array, position: &[usize]) -> f64 {
    let term = |tap: Vec<usize>| {
        let along = |axis: usize| slides[axis].source(position[3 + axis], tap[1 + axis], input.shape[3 + axis]);
        let pixel: Option<Vec<usize>> = (0..slides.len()).map(along).collect();
        let element = pixel.map_or(0.0, |pixel| input.at(&[&position[..2], &tap[..1], &pixel].concat()).float());
        element * weight.at(&[&position[1..3], &tap].concat()).float()
    };
    positions(&weight.shape[2..]).map(term).fold(0.0, |sum, term| sum + term)
}

/// Calls `function` on each item of the first `rank` axes, for results of these types.
pub(crate) fn call(
    function: &Closure,
    rank: usize,
    operands: &[(DType, &Array)],
    types: &[(DType, Vec<usize>)],
) -> Result<Vec<Array>> {
    /// Words, so that the bytes are aligned for any dtype.
    fn words(dtype: DType, shape: &[usize]) -> (Vec<u64>, usize) {
        let byte_count = shape.iter().product::<usize>() * dtype.size_in_bytes();
        (vec![0; byte_count.div_ceil(8)], byte_count)
    }
    let mut results: Vec<_> = types.iter().map(|(_, shape)| Array { shape: shape.clone(), elements: vec![] }).collect();
    for number in 0..types[0].1[..rank].iter().product() {
        let mut read: Vec<_> = operands.iter().map(|(dtype, array)| words(*dtype, &array.shape[rank..])).collect();
        let mut written: Vec<_> = types.iter().map(|(dtype, shape)| words(*dtype, &shape[rank..])).collect();
        let (mut from, mut to) = (Vec::new(), Vec::new());
        for ((words, length), &(dtype, array)) in read.iter_mut().zip(operands) {
            let (bytes, width) = (&mut bytemuck::cast_slice_mut(words)[..*length], dtype.size_in_bytes());
            for (target, element) in bytes.chunks_mut(width).zip(&array.elements[number * *length / width..]) {
                target.copy_from_slice(&element.to_bits(dtype).to_le_bytes()[..width]);
            }
            from.push(Item { dtype, shape: &array.shape[rank..], bytes: &*bytes });
        }
        for ((words, length), (dtype, shape)) in written.iter_mut().zip(types) {
            let bytes = &mut bytemuck::cast_slice_mut(words)[..*length];
            to.push(Item { dtype: *dtype, shape: &shape[rank..], bytes });
        }
        function(&from, &mut to)?;
        for (result, Item { dtype, bytes, .. }) in results.iter_mut().zip(to) {
            result.elements.extend(bytes.chunks(dtype.size_in_bytes()).map(|bytes| Number::from_bytes(bytes, dtype)));
        }
    }
    Ok(results)
}

/// The scores of the keys that the query at `position` sees, which are always the first ones.
fn scores(options: Attention, [query, key]: [&Array; 2], mask: Option<&Array>, position: &[usize]) -> Vec<f64> {
    let (group, queries, keys) = (query.shape[1] / key.shape[1], query.shape[2], key.shape[2]);
    let [batch, head, row] = [position[0], position[1], position[2]];
    let score = |column| {
        let product = dot(&query.line(&[batch, head, row, 0], 3), &key.line(&[batch, head / group, column, 0], 3));
        let bias = mask.map_or(0.0, |mask| mask.at(&[batch, head, row, column]).float());
        product * f64::from(f32::from_bits(options.scale_bits)) + bias
    };
    (0..keys).filter(|column| !options.causal || column + queries <= row + keys).map(score).collect()
}

fn attention(options: Attention, shape: &[usize], inputs: &[&Array]) -> Vec<Array> {
    let (query, key, value) = (inputs[0], inputs[1], inputs[2]);
    let group = query.shape[1] / key.shape[1].max(1);
    let scores = |position: &[usize]| scores(options, [query, key], inputs.get(3).copied(), position);
    let log_sum_exp = Array::from_fn(&shape[..3], |position| {
        let scores = scores(&position);
        let shift = scores.iter().copied().fold(f64::MIN, f64::max);
        Number::Float(scores.iter().map(|score| (score - shift).exp()).sum::<f64>().ln() + shift)
    });
    let output = Array::from_fn(shape, |position| {
        let total = log_sum_exp.at(&position[..3]).float();
        let weights: Vec<_> = scores(&position).iter().map(|score| Number::Float((score - total).exp())).collect();
        let values = value.line(&moved(&position, 1, position[1] / group), 2);
        Number::Float(if total == f64::NEG_INFINITY { 0.0 } else { dot(&weights, &values) })
    });
    vec![output, log_sum_exp]
}

fn attention_gradient(options: Attention, inputs: &[&Array]) -> Vec<Array> {
    let [query, key, value, output, log_sum_exp, upstream] = std::array::from_fn(|input| inputs[input]);
    let (group, scale) = (query.shape[1] / key.shape[1].max(1), f64::from(f32::from_bits(options.scale_bits)));
    let mut gradients = [query, key, value].map(|input| Array::from_fn(&input.shape, |_| Number::Float(0.0)));
    let mut add = |input: usize, row: &[usize], factor: f64, terms: &[Number]| {
        for (channel, term) in terms.iter().enumerate() {
            let offset = gradients[input].offset(&moved(row, 3, channel));
            let sum = &mut gradients[input].elements[offset];
            *sum = Number::Float(sum.float() + factor * term.float());
        }
    };
    for position in positions(&query.shape[..3]) {
        let (row, total) = ([&position[..], &[0]].concat(), log_sum_exp.at(&position).float());
        let upstream = upstream.line(&row, 3);
        let mean = dot(&upstream, &output.line(&row, 3));
        for (column, score) in scores(options, [query, key], inputs.get(6).copied(), &row).into_iter().enumerate() {
            let column = [row[0], row[1] / group, column, 0];
            let weight = if total == f64::NEG_INFINITY { 0.0 } else { (score - total).exp() };
            let slope = scale * weight * (dot(&upstream, &value.line(&column, 3)) - mean);
            add(0, &row, slope, &key.line(&column, 3));
            add(1, &column, slope, &query.line(&row, 3));
            add(2, &column, weight, &upstream);
        }
    }
    gradients.into()
}
