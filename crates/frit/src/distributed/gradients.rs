//! Averaging gradients over the ranks, a bucket at a time.

use frit_ir::DType;

use super::collective::Collective;
use super::replicas::line;
use super::size;
use crate::ops::elementwise::widened;
use crate::ops::verify::verified;
use crate::record::require;
use crate::{Device, Grads, Module, Operand, Result, Tensor, Var, eval, no_grad};

/// Large enough that the time goes to the bytes and not to the messages, and small enough to copy at little cost.
const BUCKET_BYTES: usize = 25 << 20;

/// The mean of every rank's gradients. Each rank gets the same bits, so replicas that start equal stay equal.
///
/// `module` must hold each `Var` that has a gradient, and the same ones must have one on every rank. Halves are added
/// as `f32`. This is right for a loss that is a mean over as many rows on each rank. Clip afterwards, not before.
///
/// As after a step, nothing that the loss was computed from can be differentiated again.
#[track_caller]
pub fn average(grads: Grads, module: &(impl Module + ?Sized)) -> Result<Grads> {
    Collective::call("average", |collective| {
        let named = prepare(&grads, module)?;
        if size() == 1 { Ok(grads) } else { summed(&collective, grads, named, |gradient| gradient / size()) }
    })
}

/// As [`average`], where each rank counts in proportion to its `weight`: the number of rows or tokens that its loss is
/// a mean over.
///
/// The result is then the gradient of the mean over the whole batch, however unequal the parts. A rank of weight 0 adds
/// nothing, even if its gradients are NaN.
#[track_caller]
pub fn average_weighted(grads: Grads, module: &(impl Module + ?Sized), weight: impl Operand) -> Result<Grads> {
    Collective::call("average_weighted", |collective| {
        let named = prepare(&grads, module)?;
        let weight = weight.tensor().detach().to_dtype(DType::F32);
        require!(weight.numel()? == 1, Shape, "a weight has one element, but the shape is {:?}", weight.shape()?);
        let is_valid = weight.ge(0) & weight.isfinite();
        let is_valid = verified!("average_weighted", is_valid, Other, "the weight is negative or not finite");
        let weight = is_valid.select(weight.reshape(()), 0);
        if size() == 1 {
            return eval([weight]).map(|()| grads);
        }
        let total = collective.sum(&weight)?;
        summed(&collective, grads, named, |gradient| weight.gt(0).select(gradient * &weight / &total, 0))
    })
}

/// A parameter's name, the parameter, and its gradient.
type Named = (String, Var, Tensor);

/// Checks and spends the gradients, and gives them in the module's order.
fn prepare(grads: &Grads, module: &(impl Module + ?Sized)) -> Result<Vec<Named>> {
    let with_gradient = |(name, var)| grads.get(&var).map(|gradient| (name, var, gradient));
    let named: Vec<Named> = module.named_parameters().into_iter().filter_map(with_gradient).collect();
    named.iter().try_for_each(|(.., gradient)| gradient.check())?;
    let (strays, count) = (grads.iter().len() - named.len(), grads.iter().len());
    require!(
        strays == 0,
        Other,
        "{strays} of the {count} gradients are not for the module's parameters: give a tuple of all that is trained"
    );
    grads.spend();
    Ok(named)
}

/// The sum over the ranks of what `scaled` makes of each gradient.
fn summed(
    collective: &Collective,
    grads: Grads,
    named: Vec<Named>,
    scaled: impl Fn(Tensor) -> Tensor,
) -> Result<Grads> {
    // Without the names, two ranks that each used another of several equal layers would mix those up.
    let listing: String = named.iter().map(|(name, _, gradient)| line(name, gradient)).collect::<Result<_>>()?;
    let collective = collective.and(format_args!("{listing}\na bucket of "));
    // In one plan, and each as early as it can be, which frees the activations behind it.
    eval(grads.groundwork().iter().chain(grads.iter().map(|pair| pair.1)))?;
    let buckets = Bucket::fill(named.into_iter().map(|(_, var, gradient)| (var, gradient)))?;
    // Each bucket's own gradients are then freed as soon as it has been sent.
    drop(grads);
    let mut sums = Vec::new();
    for Bucket { pairs, dtype, .. } in buckets {
        let flat = |(_, gradient): &(Var, Tensor)| scaled(gradient.to_dtype(dtype)).flatten();
        let (sum, mut start) = (no_grad(|| collective.sum(&Tensor::cat(pairs.iter().map(flat), 0)))?, 0);
        for (var, gradient) in pairs {
            let length = gradient.numel()?;
            sums.push((var, sum.narrow(0, start, length).reshape(gradient.shape()?).to_dtype(gradient.dtype()?)));
            start += length;
        }
    }
    Ok(Grads::from_iter(sums))
}

/// Gradients that are sent together.
struct Bucket {
    pairs: Vec<(Var, Tensor)>,
    dtype: DType,
    device: Device,
    bytes: usize,
}

impl Bucket {
    fn fill(pairs: impl Iterator<Item = (Var, Tensor)>) -> Result<Vec<Self>> {
        let mut buckets: Vec<Self> = Vec::new();
        for (var, gradient) in pairs {
            let (dtype, device) = (widened(gradient.dtype()?), var.get().device()?);
            let bytes = gradient.numel()? * dtype.size_in_bytes();
            let latest = buckets.iter_mut().rfind(|bucket| (bucket.dtype, &bucket.device) == (dtype, &device));
            match latest.filter(|bucket| bucket.bytes + bytes <= BUCKET_BYTES) {
                Some(bucket) => {
                    bucket.pairs.push((var, gradient));
                    bucket.bytes += bytes;
                }
                None => buckets.push(Self { pairs: vec![(var, gradient)], dtype, device, bytes }),
            }
        }
        Ok(buckets)
    }
}
