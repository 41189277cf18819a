//! Arithmetic on sizes that does not read them as numbers, which would tie a trace to them.

use frit::{Dim, Result, Tensor};

use crate::error::require;

/// As many as a tensor may have.
pub const MOST_AXES: usize = 32;

/// The size of each axis.
pub fn sizes(tensor: &Tensor) -> Result<Vec<Dim>> {
    Ok((0..tensor.rank()?).map(|axis| tensor.size(axis)).collect())
}

pub fn product(sizes: &[Dim]) -> Dim {
    sizes.iter().product()
}

/// Whether it comes of an overflow or a division by zero. Such a `Dim` equals nothing.
pub fn is_failed(size: Dim) -> bool {
    !size.eq(&size)
}

pub fn magnitude(size: Dim) -> Dim {
    if size < 0 { -size } else { size }
}

/// The quotient, rounded towards zero.
pub fn truncated(dividend: Dim, divisor: Dim) -> Dim {
    if dividend < 0 { -(-dividend / divisor) } else { dividend / divisor }
}

/// The quotient by a positive divisor, rounded up.
pub fn rounded_up(dividend: Dim, divisor: impl Into<Dim>) -> Dim {
    (dividend - 1) / divisor.into() + 1
}

/// Reads it as a number.
pub fn pinned(size: Dim) -> Result<i64> {
    Ok(if size < 0 { -1 - (-1 - size).get()? as i64 } else { size.get()? as i64 })
}

/// An axis as ONNX writes it, which counts from the end if it is negative.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    require!((-count..count).contains(&axis), Shape, "axis {axis} is out of range for {rank} axes");
    Ok(axis.rem_euclid(count) as usize)
}

/// Several different axes.
pub fn axes(listed: &[i64], rank: usize) -> Result<Vec<usize>> {
    require!(rank <= MOST_AXES, Shape, "a tensor has at most {MOST_AXES} axes, not {rank}");
    let mut axes = Vec::new();
    for &number in listed {
        let axis = axis(number, rank)?;
        require!(!axes.contains(&axis), Shape, "the axes {listed:?} name axis {axis} twice");
        axes.push(axis);
    }
    Ok(axes)
}

/// The shape that two shapes broadcast to.
pub fn broadcast(left: &[Dim], right: &[Dim]) -> Result<Vec<Dim>> {
    let (longer, shorter) = if left.len() < right.len() { (right, left) } else { (left, right) };
    let mut shape = longer.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        if *size != other && other != 1 {
            require!(*size == 1, Shape, "cannot broadcast {left:?} with {right:?}");
            *size = other;
        }
    }
    Ok(shape)
}
