//! Which nodes lie in a buffer, and where.

use frit_ir::dim::element_count;
use frit_ir::graph::{Graph, NodeId, Op};
use frit_ir::plan::{BufferId, Region};
use frit_ir::{DType, Dim, Layout, View};
use rustc_hash::{FxHashMap, FxHashSet};

/// A buffer before it is given a place.
pub(crate) enum Buffer {
    Input { index: usize, donated_bytes: Option<Dim>, is_constant: bool },
    Computed { bytes: Dim },
}

pub(crate) struct Storage {
    pub buffers: Vec<Buffer>,
    regions: Vec<Option<Region>>,
    further_outputs: FxHashMap<NodeId, Vec<Region>>,
    /// Each concatenation and position among its inputs, whose part is made where it belongs and needs no copy.
    parts_in_place: FxHashSet<(NodeId, usize)>,
}

impl Storage {
    /// Places the nodes that are stored whatever the fuser decides, and the views of them that strides can express.
    pub fn of_unfusable_nodes(graph: &Graph) -> Self {
        let regions = vec![None; graph.nodes.len()];
        let (buffers, further_outputs, parts_in_place) = Default::default();
        let mut storage = Self { buffers, regions, further_outputs, parts_in_place };
        storage.place_concatenations(graph);
        let orders = wanted_axis_orders(graph);
        let wanted_layout = |id: NodeId, port: usize, shape: &[Dim]| match orders.get(&(id, port)) {
            Some(order) => Layout::dense(shape, order.iter().copied()),
            None => Layout::row_major(shape),
        };
        for (id, node) in graph.nodes.iter().enumerate() {
            match &node.op {
                Op::Scalar(_) | Op::Constant(_) | Op::Iota | Op::Identity | Op::Map(_) | Op::Reduce(..) => {}
                Op::Concat(_) => {}
                Op::View(_) | Op::Reshape => storage.alias(graph, id),
                Op::Input(input) => {
                    let donated_bytes = input.donated.then(|| byte_count(node.dtype, &input.layout));
                    let buffer = storage.add(Buffer::Input {
                        index: input.index,
                        donated_bytes,
                        is_constant: input.is_constant,
                    });
                    storage.regions[id] = Some(Region { buffer, dtype: node.dtype, layout: input.layout.clone() });
                }
                Op::Output(port) => {
                    storage.regions[id] = Some(storage.further_outputs(node.inputs[0])[port - 1].clone())
                }
                Op::Attention(_) => {
                    storage.regions[id] = Some(storage.fresh(node.dtype, wanted_layout(id, 0, &node.shape)));
                    storage.add_output(id, DType::F32, &node.shape[..3]);
                }
                Op::AttentionGradient(_) => {
                    let [query, key, value] = [0, 1, 2].map(|port| {
                        storage.fresh(DType::F32, wanted_layout(id, port, &graph.nodes[node.inputs[port]].shape))
                    });
                    storage.regions[id] = Some(query);
                    storage.further_outputs.insert(id, vec![key, value]);
                }
                Op::Sort { .. } => {
                    storage.store(graph, id);
                    storage.add_output(id, DType::I64, &node.shape);
                }
                Op::Host(host) => {
                    storage.store(graph, id);
                    host.further_outputs.iter().for_each(|(dtype, shape)| storage.add_output(id, *dtype, shape));
                }
                Op::Matmul | Op::Convolution(_) | Op::WeightedGather(_) => storage.store(graph, id),
                Op::Dequantize(_) | Op::QuantizedMatmul(_) | Op::QuantizedGather(_) => storage.store(graph, id),
                Op::Scan(..) | Op::Update(_) | Op::Gather(_) | Op::Scatter { .. } => {
                    storage.store(graph, id);
                }
            }
        }
        storage
    }

    /// One that is a part of another lies inside it, unless it is an output, which would keep the whole alive.
    fn place_concatenations(&mut self, graph: &Graph) {
        let mut outputs = None;
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            let Op::Concat(axis) = node.op else { continue };
            if !self.is_stored(id) {
                self.store(graph, id);
            }
            let (whole, mut start) = (self.region(id).clone(), Dim::ZERO);
            for (position, &source) in node.inputs.iter().enumerate() {
                let part = &graph.nodes[source];
                if matches!(part.op, Op::Concat(_))
                    && !self.is_stored(source)
                    && !outputs.get_or_insert_with(|| FxHashSet::from_iter(&graph.outputs)).contains(&source)
                {
                    let layout = whole.layout.viewed(&View::shifted(node.shape.len(), axis, start), &part.shape);
                    self.regions[source] = Some(Region { layout, ..whole });
                    self.parts_in_place.insert((id, position));
                }
                start = start + part.shape[axis];
            }
        }
    }

    pub fn is_in_place(&self, concatenation: NodeId, position: usize) -> bool {
        self.parts_in_place.contains(&(concatenation, position))
    }

    /// Gives a node a row-major buffer of its own.
    pub fn store(&mut self, graph: &Graph, id: NodeId) {
        let node = &graph.nodes[id];
        self.regions[id] = Some(self.fresh(node.dtype, Layout::row_major(&node.shape)));
    }

    /// Places a view or reshape in its source's buffer, if the source is stored and strides can express it.
    pub fn alias(&mut self, graph: &Graph, id: NodeId) {
        let node = &graph.nodes[id];
        self.regions[id] = self.regions[node.inputs[0]].as_ref().and_then(|source| {
            let layout = match &node.op {
                Op::View(view) => source.layout.viewed(view, &node.shape),
                _ => source.layout.reshaped(&node.shape)?,
            };
            Some(Region { layout, ..*source })
        });
    }

    pub fn is_stored(&self, id: NodeId) -> bool {
        self.regions[id].is_some()
    }

    pub fn region(&self, id: NodeId) -> &Region {
        self.regions[id].as_ref().expect("the fuser stores every node that is read")
    }

    pub fn further_outputs(&self, id: NodeId) -> &[Region] {
        self.further_outputs.get(&id).map_or(&[], Vec::as_slice)
    }

    fn add_output(&mut self, id: NodeId, dtype: DType, shape: &[Dim]) {
        let region = self.fresh(dtype, Layout::row_major(shape));
        self.further_outputs.entry(id).or_default().push(region);
    }

    fn fresh(&mut self, dtype: DType, layout: Layout) -> Region {
        Region { buffer: self.add(Buffer::Computed { bytes: byte_count(dtype, &layout) }), dtype, layout }
    }

    fn add(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }
}

fn byte_count(dtype: DType, layout: &Layout) -> Dim {
    element_count(&layout.shape) * dtype.size_in_bytes() as i64
}

/// For each output of a node that is permuted and then reshaped, the order of axes in memory that makes both free.
fn wanted_axis_orders(graph: &Graph) -> FxHashMap<(NodeId, usize), Vec<usize>> {
    let node_and_port = |id: NodeId| match graph.nodes[id].op {
        Op::Output(port) => (graph.nodes[id].inputs[0], port),
        _ => (id, 0),
    };
    let wanted_order = |permuted: NodeId| {
        let node = &graph.nodes[permuted];
        let Op::View(view) = &node.op else { return None };
        let source = &graph.nodes[node.inputs[0]].shape;
        view.is_permutation(source, &node.shape).then(|| {
            let mut order: Vec<usize> = (0..source.len()).collect();
            order.sort_by_key(|&axis| view.steps.iter().position(|step| step.is_some_and(|step| step.0 == axis)));
            (node_and_port(node.inputs[0]), order)
        })
    };
    let reshapes = graph.nodes.iter().filter(|node| node.op == Op::Reshape);
    reshapes.filter_map(|reshape| wanted_order(reshape.inputs[0])).collect()
}
