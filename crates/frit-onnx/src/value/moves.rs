//! Moving elements about. What is on the host stays there if it can, and all else, with every error, is a tensor's job.

use frit::{DType, Dim, Result, Slice, Tensor};

use super::{Host, Value, pinned, shared_dtype};

impl Value {
    fn moved(
        &self,
        on_host: impl FnOnce(&Host) -> Option<Host>,
        tensor: impl FnOnce(Tensor) -> Tensor,
    ) -> Result<Self> {
        match self.host().and_then(on_host) {
            Some(host) => Ok(host.into()),
            None => Ok(tensor(self.tensor()?).into()),
        }
    }

    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if self.dtype()? == dtype {
            return Ok(self.clone());
        }
        self.moved(|host| Host::zip([host], dtype, |[number]| Some(number)), |tensor| tensor.to_dtype(dtype))
    }

    pub fn reshape(&self, sizes: &[Dim]) -> Result<Self> {
        let on_host = |host: &Host| {
            let mut reshaped = host.clone();
            reshaped.shape =
                Host::fitting(sizes).filter(|shape| host.numbers.len() == shape.iter().product::<usize>())?;
            Some(reshaped)
        };
        self.moved(on_host, |tensor| tensor.reshape(sizes))
    }

    /// `sizes` is what it broadcasts to.
    pub fn expand(&self, sizes: &[Dim]) -> Result<Self> {
        let on_host = |host: &Host| host.rearranged(sizes, |_| {}).filter(|_| !host.dtype.is_float());
        self.moved(on_host, |tensor| tensor.expand(sizes))
    }

    /// `order` names each axis once.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        let on_host = |host: &Host| {
            let sizes: Vec<Dim> = order.iter().map(|&axis| host.shape[axis].into()).collect();
            host.rearranged(&sizes, |position| {
                let places = position.to_vec();
                places.into_iter().zip(order).for_each(|(place, &axis)| position[axis] = place);
            })
        };
        self.moved(on_host, |tensor| tensor.permute(order))
    }

    /// Takes `count` positions along `axis`, from `start` and `step` apart. They are all in range.
    pub fn stride(&self, axis: usize, start: Dim, count: Dim, step: i64) -> Result<Self> {
        let on_host = |host: &Host| {
            let (mut sizes, start) = (host.sizes(), pinned(start).ok()?);
            sizes[axis] = count;
            host.rearranged(&sizes, |position| position[axis] = (start + position[axis] as i64 * step) as usize)
        };
        self.moved(on_host, |tensor| {
            if step == 1 {
                return tensor.narrow(axis, start, count);
            }
            if count == 0 {
                return tensor.narrow(axis, 0, 0);
            }
            let (mut slices, last) = (vec![Slice::new(..); axis], start + (count - 1) * step);
            slices.push(Slice::new(if step > 0 { start..=last } else { last..=start }).step(step));
            tensor.slice(slices)
        })
    }

    /// The slice at a position along `axis`, without that axis. The position is in range.
    pub fn pick(&self, axis: usize, position: impl Into<Dim>) -> Result<Self> {
        let mut sizes = self.sizes()?;
        sizes.remove(axis);
        self.stride(axis, position.into(), 1.into(), 1)?.reshape(&sizes)
    }

    pub fn concatenate(parts: &[Self], axis: i64) -> Result<Self> {
        let dtype = shared_dtype(parts)?;
        let hosts: Option<Vec<&Host>> = parts.iter().map(Self::host).collect();
        if let Some(joined) = hosts.and_then(|hosts| concatenate_hosts(&hosts, axis, dtype)) {
            return Ok(joined.into());
        }
        Ok(Tensor::cat(parts.iter().map(Self::tensor).collect::<Result<Vec<_>>>()?, axis).into())
    }

    /// Joins them along a new axis.
    pub fn stack(parts: &[Self], axis: i64) -> Result<Self> {
        let widened = |part: &Self| {
            let mut sizes = part.sizes()?;
            sizes.insert(super::axis(axis, sizes.len() + 1)?, 1.into());
            part.reshape(&sizes)
        };
        Self::concatenate(&parts.iter().map(widened).collect::<Result<Vec<_>>>()?, axis)
    }
}

fn concatenate_hosts(parts: &[&Host], axis: i64, dtype: DType) -> Option<Host> {
    let first = &parts[0].shape;
    let axis = super::axis(axis, first.len()).ok()?;
    let agrees =
        |shape: &[usize]| shape.len() == first.len() && (0..shape.len()).all(|at| at == axis || shape[at] == first[at]);
    parts.iter().all(|part| agrees(&part.shape)).then_some(())?;

    let mut sizes = parts[0].sizes();
    sizes[axis] = parts.iter().map(|part| part.shape[axis]).sum::<usize>().into();
    let joined = Host::tabulate(dtype, Host::fitting(&sizes)?, |position| {
        for part in parts {
            match position[axis].checked_sub(part.shape[axis]) {
                Some(further) => position[axis] = further,
                None => return Some(part.at(position)),
            }
        }
        None
    });
    Some(joined?.measured(parts.iter().any(|part| part.is_measured)))
}
