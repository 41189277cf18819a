//! Which nodes lie in a buffer, and where.

use frit_ir::dim::element_count;
use frit_ir::graph::{Graph, NodeId, Op};
use frit_ir::plan::{BufferId, Region};
use frit_ir::{DType, Dim, Layout};
use rustc_hash::FxHashMap;

/// A buffer before it is given a place.
pub(crate) enum Buffer {
    Input { index: usize, donated_bytes: Option<Dim> },
    Computed { bytes: Dim },
}

pub(crate) struct Storage {
    pub buffers: Vec<Buffer>,
    regions: Vec<Option<Region>>,
    second_outputs: FxHashMap<NodeId, Region>,
}

impl Storage {
    /// Places the nodes that are stored whatever the fuser decides, and the views of them that strides can express.
    pub fn of_unfusable_nodes(graph: &Graph) -> Self {
        let regions = vec![None; graph.nodes.len()];
        let mut storage = Self { buffers: Vec::new(), regions, second_outputs: FxHashMap::default() };
        let orders = wanted_axis_orders(graph);
        for (id, node) in graph.nodes.iter().enumerate() {
            match &node.op {
                Op::Scalar(_) | Op::Constant(_) | Op::Iota | Op::Map(_) | Op::Reduce(..) => {}
                Op::View(_) | Op::Reshape => storage.alias(graph, id),
                Op::Input(input) => {
                    let donated_bytes = input.donated.then(|| byte_count(node.dtype, &input.layout));
                    let buffer = storage.add(Buffer::Input { index: input.index, donated_bytes });
                    storage.regions[id] = Some(Region { buffer, dtype: node.dtype, layout: input.layout.clone() });
                }
                Op::Output(_) => storage.regions[id] = storage.second_output(node.inputs[0]).cloned(),
                Op::Attention(_) => {
                    let order = orders.get(&id).cloned().unwrap_or(vec![0, 1, 2, 3]);
                    storage.regions[id] =
                        Some(storage.fresh(node.dtype, Layout::dense(&node.shape, order.into_iter())));
                    let log_sum_exp = storage.fresh(DType::F32, Layout::row_major(&node.shape[..3]));
                    storage.second_outputs.insert(id, log_sum_exp);
                }
                Op::Sort { .. } => {
                    storage.store(graph, id);
                    let positions = storage.fresh(DType::I64, Layout::row_major(&node.shape));
                    storage.second_outputs.insert(id, positions);
                }
                Op::Scan(_) | Op::Concat(_) | Op::Update(_) | Op::Gather(_) | Op::Scatter { .. } | Op::Matmul => {
                    storage.store(graph, id);
                }
            }
        }
        storage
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

    pub fn second_output(&self, id: NodeId) -> Option<&Region> {
        self.second_outputs.get(&id)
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

/// For each node that is permuted and then reshaped, the order of axes in memory that makes both free.
fn wanted_axis_orders(graph: &Graph) -> FxHashMap<NodeId, Vec<usize>> {
    let wanted_order = |permuted: NodeId| {
        let node = &graph.nodes[permuted];
        let Op::View(view) = &node.op else { return None };
        let source = &graph.nodes[node.inputs[0]].shape;
        view.is_permutation(source, &node.shape).then(|| {
            let mut order: Vec<usize> = (0..source.len()).collect();
            order.sort_by_key(|&axis| view.steps.iter().position(|step| step.is_some_and(|step| step.0 == axis)));
            (node.inputs[0], order)
        })
    };
    let reshapes = graph.nodes.iter().filter(|node| node.op == Op::Reshape);
    reshapes.filter_map(|reshape| wanted_order(reshape.inputs[0])).collect()
}
