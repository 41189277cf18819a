//! Joins a matrix product or a convolution with the elementwise nest that consumes it.

use frit_ir::dim::element_count;
use frit_ir::kernel::AxisSet;
use frit_ir::plan::{Access, LoopNest, Region, Step, Work};
use frit_ir::{Dim, Layout, PerAxis};

pub(crate) fn attach_epilogues(steps: Vec<Step>, outputs: &[Region], buffer_count: usize) -> Vec<Step> {
    let mut mentions = vec![0; buffer_count];
    for buffer in steps.iter().flat_map(Step::buffers).chain(outputs.iter().map(|output| output.buffer)) {
        mentions[buffer] += 1;
    }
    // For a buffer that a product writes and one access reads: the product's step.
    let mut products = vec![None; buffer_count];
    let mut kept: Vec<Option<Step>> = Vec::with_capacity(steps.len());
    for mut step in steps {
        match &step.work {
            Work::Matmul { .. } | Work::Convolution { .. } if mentions[step.results[0].buffer] == 2 => {
                products[step.results[0].buffer] = Some(kept.len());
            }
            Work::Loops(nest) if nest.kernel.reduced_axes().is_empty() && nest.kernel.levels.len() == 1 => {
                let candidates = nest.accesses.iter().filter_map(|access| {
                    let position: usize = products[access.buffer?.0]?;
                    Some((position, over_product(nest, access, kept[position].as_ref()?)?))
                });
                // The product moves down to its consumer, and the latest has the least far to go.
                if let Some((position, nest)) = candidates.max_by_key(|candidate| candidate.0)
                    && let Some(mut product) = kept[position].take()
                    && let Work::Matmul { epilogue } | Work::Convolution { epilogue, .. } = &mut product.work
                {
                    *epilogue = Some(nest);
                    step = product;
                }
            }
            _ => {}
        }
        kept.push(Some(step));
    }
    kept.into_iter().flatten().collect()
}

/// The same nest over the axes of the product's epilogue, if `read` visits each of its elements once.
fn over_product(nest: &LoopNest, read: &Access, product: &Step) -> Option<LoopNest> {
    let sizes = match (&product.work, &product.results[0].layout.shape[..]) {
        (Work::Convolution { .. }, [images, groups, filters, pixels @ ..]) => {
            PerAxis::from_slice(&[*images, *groups, *filters, element_count(pixels)])
        }
        (_, [batch @ .., rows, columns]) => PerAxis::from_slice(&[element_count(batch), *rows, *columns]),
        _ => return None,
    };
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
