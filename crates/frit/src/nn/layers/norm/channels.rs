//! Norms of `[batch, channels, others..]` that have a weight and a bias for each channel.

use frit_ir::dim::element_count;
use frit_ir::{DType, Dim, Result, Shape};

use super::{Moments, inverse_deviation};
use crate::nn::Mode;
use crate::nn::layers::{Site, shape_of_floats};
use crate::node::Role;
use crate::ops::elementwise::widened;
use crate::record::require;
use crate::{IntoDim, Layer, Module, Tensor, Var};

/// Gives each channel of `[batch, channels, others..]` a mean of 0 and a variance of 1, and then applies a weight and
/// a bias. It stands for PyTorch's `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d`.
///
/// In training mode it uses the statistics of the batch, and moves the running ones toward them. Otherwise it uses the
/// running ones.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let layer = nn::BatchNorm::new(1).momentum(1.0);
/// assert!(layer.forward(&tensor![[1.0], [5.0]]).allclose(tensor![[-1.0], [1.0]])?);
/// layer.set_training(false);
/// assert_eq!(layer.forward(&tensor![[3.0]]).item::<f32>()?, 0.0);
/// # frit::Result::Ok(())
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct BatchNorm {
    /// `[channels]`, which begins as ones.
    pub weight: Option<Var>,
    /// `[channels]`, which begins as zeros.
    pub bias: Option<Var>,
    /// `[channels]`, which begins as zeros.
    pub running_mean: Option<Var>,
    /// `[channels]`, which begins as ones. It follows the unbiased variance.
    pub running_var: Option<Var>,
    /// An `i64` scalar that counts the calls in training mode.
    pub num_batches_tracked: Option<Var>,
    #[module(skip)]
    channels: Result<Dim>,
    #[module(skip)]
    eps: f64,
    #[module(skip)]
    momentum: Option<f64>,
    mode: Mode,
    site: Site,
}

impl BatchNorm {
    /// A layer with a weight, a bias and running statistics.
    #[track_caller]
    pub fn new(channels: impl IntoDim) -> Self {
        Site::make("BatchNorm", |site| Self {
            weight: Some(Var::param(Tensor::ones([channels]))),
            bias: Some(Var::param(Tensor::zeros([channels]))),
            running_mean: Some(Var::new(Tensor::zeros([channels]))),
            running_var: Some(Var::new(Tensor::ones([channels]))),
            num_batches_tracked: Some(Var::new(0)),
            channels: channels.dim(),
            eps: 1e-5,
            momentum: Some(0.1),
            mode: Mode::default(),
            site,
        })
    }

    /// What is added to the variance, in place of 1e-5.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The share that each batch gets in the running statistics, in place of 0.1. With `None`, all batches so far have
    /// equal shares.
    pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
        Self { momentum: momentum.into(), ..self }
    }

    /// Leaves out the weight and the bias.
    pub fn no_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }

    /// Keeps no running statistics, and uses those of the batch in both modes.
    pub fn no_running_stats(self) -> Self {
        Self { running_mean: None, running_var: None, num_batches_tracked: None, ..self }
    }

    fn track(&self, running: [&Var; 2], moments: &Moments, count: Dim) -> Result<()> {
        if let Some(momentum) = self.momentum {
            require!((0.0..=1.0).contains(&momentum), Other, "the momentum must be from 0 to 1, not {momentum}");
        }
        let (mean, variance) = (moments.mean.detach(), moments.variance.detach());
        let batches = self.num_batches_tracked.as_ref().map_or(Tensor::ones(()), |batches| batches.get() + 1);
        for (var, latest) in running.into_iter().zip([mean.flatten(), variance.flatten() * count / (count - 1)]) {
            let (earlier, dtype) = (var.get(), latest.dtype()?);
            let share = self.momentum.map_or_else(|| batches.to_dtype(dtype).recip(), |it| latest.full_like(it));
            var.set((earlier.to_dtype(dtype) * (1 - &share) + latest * share).to_dtype(earlier.dtype()?))?;
        }
        // Nothing needs the count, so it is tied to the mean, to be stored with that and not pile up.
        self.num_batches_tracked.iter().try_for_each(|var| var.set(batches.in_role(Role::Cut, &[&mean])?))
    }
}

impl Layer for BatchNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.site.record(|| {
            let (shape, dtype) = (with_channels(x, &self.channels)?, x.dtype()?);
            let (x, column) = (x.to_dtype(widened(dtype)), Column::new(&shape[1..2], shape.len() - 2, dtype));
            let running = self.running_mean.as_ref().zip(self.running_var.as_ref());
            let affine = [&self.weight, &self.bias];
            if let Some((mean, variance)) = running.filter(|_| !self.mode.is_training()) {
                let (mean, variance) = (column.of(mean)?, column.of(variance)?);
                let moments = Moments { deviations: x - &mean, drift: mean.zeros_like(), mean, variance };
                return Ok(column.normalized(&moments, self.eps, affine)?.to_dtype(dtype));
            }
            let count = shape[0] * element_count(&shape[2..]);
            require!(count != 1, Shape, "the input {shape:?} has one value a channel, which is too few for a variance");
            let moments = Moments::of(&x, &(0..shape.len()).filter(|&axis| axis != 1).collect::<Vec<_>>());
            let normalized = column.normalized(&moments, self.eps, affine)?;
            if let Some(running) = running.filter(|_| count > 0) {
                self.track(running.into(), &moments, count)?;
            }
            Ok(normalized.to_dtype(dtype))
        })
    }
}

/// Cuts the channels of `[batch, channels, others..]` into groups, gives each group of each item a mean of 0 and a
/// variance of 1, and then applies a weight and a bias. With a group for each channel, this is instance norm.
#[derive(Debug, Module)]
#[must_use]
pub struct GroupNorm {
    /// `[channels]`, which begins as ones.
    pub weight: Option<Var>,
    /// `[channels]`, which begins as zeros.
    pub bias: Option<Var>,
    #[module(skip)]
    groups: Result<Dim>,
    #[module(skip)]
    channels: Result<Dim>,
    #[module(skip)]
    eps: f64,
    site: Site,
}

impl GroupNorm {
    /// A layer with a weight and a bias. The groups must divide the channels.
    #[track_caller]
    pub fn new(groups: impl IntoDim, channels: impl IntoDim) -> Self {
        Site::make("GroupNorm", |site| Self {
            weight: Some(Var::param(Tensor::ones([channels]))),
            bias: Some(Var::param(Tensor::zeros([channels]))),
            groups: groups.dim().and_then(|groups| {
                let channels = channels.dim()?;
                let divides = groups > 0 && channels % groups == 0;
                require!(divides, Shape, "{channels} channels do not divide into {groups} groups");
                Ok(groups)
            }),
            channels: channels.dim(),
            eps: 1e-5,
            site,
        })
    }

    /// What is added to the variance, in place of 1e-5.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Leaves out the weight and the bias.
    pub fn no_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }
}

impl Layer for GroupNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.site.record(|| {
            let (groups, shape, dtype) = (self.groups.clone()?, with_channels(x, &self.channels)?, x.dtype()?);
            let channels = [groups, shape[1] / groups];
            let grouped = x.to_dtype(widened(dtype)).unflatten(1, channels);
            let moments = Moments::of(&grouped, &(2..=shape.len()).collect::<Vec<_>>());
            let column = Column::new(&channels, shape.len() - 2, dtype);
            Ok(column.normalized(&moments, self.eps, [&self.weight, &self.bias])?.flatten_axes(1, 2).to_dtype(dtype))
        })
    }
}

fn with_channels<'a>(x: &'a Tensor, channels: &Result<Dim>) -> Result<&'a Shape> {
    let (channels, shape) = (channels.clone()?, shape_of_floats(x)?);
    require!(shape.get(1) == Some(&channels), Shape, "the input {shape:?} must have {channels} channels on axis 1");
    Ok(shape)
}

/// The shape and dtype in which a value for each channel meets the input.
struct Column {
    shape: Shape,
    dtype: DType,
}

impl Column {
    fn new(channels: &[Dim], later_axes: usize, input: DType) -> Self {
        let shape = channels.iter().copied().chain(std::iter::repeat_n(Dim::ONE, later_axes)).collect();
        Self { shape, dtype: widened(input) }
    }

    fn of(&self, var: &Var) -> Result<Tensor> {
        let column = var.get().to_dtype(self.dtype).reshape(&self.shape[..]);
        column.check().map(|()| column)
    }

    /// All else is folded into one scale and one shift, whose gradients are then the only sums over the input.
    fn normalized(&self, moments: &Moments, eps: f64, [weight, bias]: [&Option<Var>; 2]) -> Result<Tensor> {
        let mut scale = inverse_deviation(&moments.variance, eps);
        if let Some(weight) = weight {
            scale *= self.of(weight)?;
        }
        let mut shift = -&moments.drift * &scale;
        if let Some(bias) = bias {
            shift += self.of(bias)?;
        }
        Ok(&moments.deviations * scale + shift)
    }
}
