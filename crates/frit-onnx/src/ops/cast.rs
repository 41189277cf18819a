//! Changing the dtype.

use frit::{DType, Element, Result, Tensor, bf16, f16, host_op};

use super::attention::written;
use super::node::{Node, needed};
use super::{Call, Lowering, Operator, one, op};
use crate::error::require;
use crate::value::sizes;

pub const OPERATORS: &[Operator] = &[
    op("Cast", 1..=1, |node| {
        let dtype = needed("to", node.dtype("to")?)?;
        cast(node, move |_| Ok(dtype))
    }),
    op("CastLike", 2..=2, |node| cast(node, |call| call.value(1)?.dtype())),
    op("BitCast", 1..=1, |node| {
        let dtype = needed("to", node.dtype("to")?)?;
        one(move |call| reinterpret(&call.tensor(0)?, dtype))
    }),
];

fn cast(node: &mut Node<'_>, target: impl Fn(&Call) -> Result<DType> + Send + Sync + 'static) -> Result<Lowering> {
    // These concern only the floats of 8 bits, which are refused.
    node.pass_over("saturate");
    node.pass_over("round_mode");
    one(move |call| written::cast(call, call.value(0)?.cast(target(call)?)?))
}

fn reinterpret(input: &Tensor, dtype: DType) -> Result<Tensor> {
    fn same_bits<T: Element + bytemuck::Pod, U: Element + bytemuck::Pod>(input: &Tensor) -> Result<Tensor> {
        Ok(host_op("BitCast", [input.to_dtype(T::DTYPE)], sizes(input)?, |[from]: [&[T]; 1], to: &mut [U]| {
            to.copy_from_slice(bytemuck::cast_slice(from));
            Ok(())
        }))
    }
    let source = input.dtype()?;
    require!(
        source.size_in_bytes() == dtype.size_in_bytes(),
        DType,
        "{source} and {dtype} differ in their number of bits"
    );
    // Between integers of one width, a cast keeps the bits.
    let integers = match source {
        DType::F16 => same_bits::<f16, i16>(input)?,
        DType::BF16 => same_bits::<bf16, i16>(input)?,
        DType::F32 => same_bits::<f32, i32>(input)?,
        DType::F64 => same_bits::<f64, i64>(input)?,
        _ => input.clone(),
    };
    match dtype {
        DType::F16 => same_bits::<i16, f16>(&integers),
        DType::BF16 => same_bits::<i16, bf16>(&integers),
        DType::F32 => same_bits::<i32, f32>(&integers),
        DType::F64 => same_bits::<i64, f64>(&integers),
        _ => Ok(integers.to_dtype(dtype)),
    }
}
