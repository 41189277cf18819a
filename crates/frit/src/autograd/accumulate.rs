//! Adding up what a value's users send back to it.

use frit_ir::{Dim, PerAxis, Result, Shape, View};
use smallvec::{SmallVec, smallvec};

use crate::Tensor;
use crate::node::Type;

/// One user's share of a gradient.
#[derive(Clone)]
pub(super) enum Share {
    Whole(Tensor),
    /// For a slice, and zero elsewhere. The view keeps the axes in order, and its steps are positive.
    Part(Box<View>, Tensor),
}

#[derive(Default)]
pub(super) struct Sum {
    whole: Option<Tensor>,
    parts: Vec<(View, Tensor)>,
}

impl Share {
    /// The share of a view's source, from the gradient of the view.
    pub fn through(view: &View, gradient: &Tensor, source: &[Dim]) -> Result<Self> {
        let shape = gradient.value()?.shape();
        let (moving, repeated): (Vec<usize>, Vec<usize>) =
            (0..shape.len()).partition(|&axis| view.steps[axis].is_some() && shape[axis] != 1);
        let mut part = gradient.sum(repeated);
        let mut steps: Vec<(usize, Dim)> = moving.iter().filter_map(|&axis| view.steps[axis]).collect();
        let twin =
            |steps: &[(usize, Dim)], second: usize| steps[..second].iter().position(|it| it.0 == steps[second].0);
        while let Some((first, second)) = (0..steps.len()).find_map(|second| Some((twin(&steps, second)?, second))) {
            part = folded(&part.movedim(second, -1), first, [steps[first].1, steps.remove(second).1])?;
            steps[first].1 = Dim::ONE;
        }

        let mut order: Vec<usize> = (0..steps.len()).collect();
        order.sort_by_key(|&axis| steps[axis].0);
        let (mut slice, mut sizes) =
            (View { starts: view.starts.clone(), ..View::identity(source.len()) }, ones(source));
        let mut reversed = PerAxis::new();
        for (&(axis, step), &size) in steps.iter().zip(part.value()?.shape()) {
            if step < 0 {
                slice.starts[axis] = slice.starts[axis] + step * (size - 1);
                reversed.push(axis);
            }
            (slice.steps[axis], sizes[axis]) = (Some((axis, step.greater(step * -1))), size);
        }
        let is_whole = sizes[..] == *source;
        let part = if order.is_sorted() { part } else { part.permute(order) }.reshaped(sizes)?;
        let part = if reversed.is_empty() { part } else { part.flip(&reversed[..]) };
        Ok(if is_whole { Self::Whole(part) } else { Self::Part(Box::new(slice), part) })
    }
}

fn ones(shape: &[Dim]) -> Shape {
    smallvec![Dim::ONE; shape.len()]
}

/// Adds up sliding windows, which `axis` counts and the last axis runs through, onto the span that they cover.
fn folded(windows: &Tensor, axis: usize, steps: [Dim; 2]) -> Result<Tensor> {
    let shape = windows.value()?.shape();
    let (last, counts) = (shape.len() - 1, [shape[axis], shape[shape.len() - 1]]);
    if counts.contains(&Dim::ZERO) || (steps[1] == 1 && steps[0] == counts[1]) {
        return Ok(windows.movedim(last, axis + 1).flatten_axes(axis, axis + 1));
    }
    let span = (counts[0] - 1) * steps[0] + (counts[1] - 1) * steps[1] + 1;
    // Windows that overlap are written to planes of their own, which are then added.
    let (mut steps, fewer) = (steps, usize::from(counts[1] < counts[0]));
    let planes = if steps[0] > (counts[1] - 1) * steps[1] { Dim::ONE } else { counts[fewer] };
    if planes > 1 {
        steps[fewer] = steps[fewer] + span;
    }
    let (mut view, mut room) = (View::identity(last), Shape::from_slice(&shape[..last]));
    (view.steps[axis], room[axis]) = (Some((axis, steps[0])), planes * span);
    view.steps.push(Some((axis, steps[1])));
    let zeros = Tensor::full(&room[..], 0).to_dtype(windows.dtype()?);
    Ok(zeros.updated(view, windows)?.unflatten(axis, [planes, span]).sum(axis))
}

impl Sum {
    pub fn add(&mut self, share: Share) {
        match share {
            Share::Whole(share) => self.whole = Some(self.whole.take().map_or(share.clone(), |sum| sum + share)),
            Share::Part(view, share) => self.parts.push((*view, share)),
        }
    }

    /// `None` if nothing was sent.
    pub fn total(mut self, Type { dtype, shape }: &Type) -> Result<Option<Tensor>> {
        if let Some(joined) = self.joined(shape)? {
            self.parts.clear();
            self.add(Share::Whole(joined));
        }
        // Each part is added where it lies, so that slicing a long sequence step by step costs linear time.
        for (view, part) in self.parts {
            self.whole = Some(match self.whole {
                Some(sum) => sum.updated(view.clone(), &(sum.viewed(view, part.value()?.shape().clone())? + part)),
                None => Tensor::full(&shape[..], 0).to_dtype(*dtype).updated(view, &part),
            }?);
        }
        self.whole.map(|sum| sum.check().map(|()| sum)).transpose()
    }

    /// The parts side by side, if they cut one axis into pieces, as those of `chunk` do.
    fn joined(&self, shape: &[Dim]) -> Result<Option<Tensor>> {
        let Some((_, first)) = self.parts.first() else { return Ok(None) };
        let Some(axis) = first.value()?.shape().iter().zip(shape).position(|(part, whole)| part != whole) else {
            return Ok(None);
        };
        let mut parts: SmallVec<[_; 4]> = self.parts.iter().collect();
        parts.sort_by_key(|part| part.0.starts[axis].hint());
        let mut end = Dim::ZERO;
        for (view, part) in &parts {
            let sizes = part.value()?.shape();
            let is_full = (0..shape.len()).all(|other| other == axis || sizes[other] == shape[other]);
            if !is_full || *view != View::shifted(shape.len(), axis, end) {
                return Ok(None);
            }
            end = end + sizes[axis];
        }
        Ok((end == shape[axis]).then(|| Tensor::cat(parts.iter().map(|part| &part.1), axis)))
    }
}
