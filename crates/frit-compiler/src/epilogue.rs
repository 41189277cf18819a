//! Joins a matrix product or a convolution with the elementwise nest that consumes it.

use frit_ir::dim::element_count;
use frit_ir::kernel::AxisSet;
use frit_ir::notes::Cut;
use frit_ir::plan::{Access, LoopNest, Region, Step, Work};
use frit_ir::{Dim, Layout};

pub(crate) fn attach_epilogues(steps: Vec<Step>, outputs: &[Region], buffer_count: usize) -> Vec<Step> {
    let (mut mentions, mut is_output) = (vec![0; buffer_count], vec![false; buffer_count]);
    steps.iter().flat_map(Step::buffers).for_each(|buffer| mentions[buffer] += 1);
    outputs.iter().for_each(|output| is_output[output.buffer] = true);
    let mut steps: Vec<Option<Step>> = steps.into_iter().map(Some).collect();
    // For a buffer that a product writes: the product's step.
    let mut products = vec![None; buffer_count];
    for position in 0..steps.len() {
        let (earlier, [Some(step), ..]) = steps.split_at_mut(position) else { unreachable!("only earlier steps move") };
        match &step.work {
            Work::Matmul { .. } | Work::Convolution { .. } => products[step.results[0].buffer] = Some(position),
            Work::Loops(nest) => {
                let candidates = nest.accesses.iter().filter_map(|access| {
                    let buffer = access.buffer?.0;
                    let position: usize = products[buffer]?;
                    let product = earlier[position].as_mut()?;
                    let epilogue = match mentions[buffer] {
                        2 => as_epilogue(nest, access, product),
                        _ => Err(Cut::ProductShared),
                    };
                    // The note on the one that is chosen goes with its store.
                    note_refusal(product, epilogue.as_ref().err().copied().unwrap_or(Cut::OtherProduct));
                    Some((position, epilogue.ok()?))
                });
                // The product moves down to its consumer, and the latest has the least far to go.
                if let Some((position, nest)) = candidates.max_by_key(|candidate| candidate.0)
                    && let Some(mut product) = earlier[position].take()
                    && let Work::Matmul { epilogue, .. } | Work::Convolution { epilogue, .. } = &mut product.work
                {
                    *epilogue = Some(nest);
                    if let (Some(notes), Some(consumer)) = (&mut product.notes, step.notes.take()) {
                        let buffer = product.results[0].buffer;
                        notes.loads.extend(consumer.loads.into_iter().filter(|load| load.1.buffer != buffer));
                        notes.stores.retain(|_| is_output[buffer]);
                        notes.stores.iter_mut().for_each(|stored| stored.cut = Cut::Wanted);
                        notes.stores.extend(consumer.stores);
                    }
                    *step = product;
                }
            }
            _ => {}
        }
    }
    steps.into_iter().flatten().collect()
}

fn note_refusal(product: &mut Step, cut: Cut) {
    product.notes.iter_mut().for_each(|notes| notes.stores[0].cut = cut);
}

fn as_epilogue(nest: &LoopNest, read: &Access, product: &Step) -> Result<LoopNest, Cut> {
    if !nest.kernel.reduced_axes().is_empty() || nest.kernel.levels.len() != 1 {
        return Err(Cut::ProductReduced);
    }
    over_product(nest, read, product).ok_or(Cut::ProductRearranged)
}

/// The same nest over the axes of the product's epilogue, if `read` visits each of its elements once.
fn over_product(nest: &LoopNest, read: &Access, product: &Step) -> Option<LoopNest> {
    let sizes = product.work.epilogue_sizes(&product.results[0].layout.shape);
    if read.offset != 0 || element_count(&nest.sizes) != element_count(&sizes) {
        return None;
    }
    // For each new axis, the old one that contains it and how many of its steps one new step is.
    let mut sources = Vec::new();
    for (&size, stride) in sizes.iter().zip(Layout::row_major(&sizes).strides) {
        let contains = |&old: &usize| {
            let old_stride = read.strides[old];
            old_stride > 0 && stride % old_stride == 0 && stride * size <= old_stride * nest.sizes[old]
        };
        let old = if size == 1 { None } else { Some((0..nest.sizes.len()).find(contains)?) };
        sources.push(old.map(|old| (old, stride / read.strides[old])));
    }

    let mut epilogue = LoopNest { sizes, ..nest.clone() };
    for set in epilogue.kernel.levels.iter_mut().chain(&mut epilogue.kernel.accesses) {
        *set = (0..sources.len())
            .filter(|&axis| sources[axis].is_some_and(|(old, _)| set.contains(old)))
            .collect::<AxisSet>();
    }
    for access in &mut epilogue.accesses {
        let stride =
            |source: &Option<(usize, Dim)>| source.map_or(Dim::ZERO, |(old, steps)| access.strides[old] * steps);
        access.strides = sources.iter().map(stride).collect();
    }
    Some(epilogue)
}
