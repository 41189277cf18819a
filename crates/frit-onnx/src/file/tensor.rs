//! The elements of stored tensors.

use std::io::{Read, Seek, SeekFrom};

use bytemuck::Pod;
use frit::{DType, Element, Result, Tensor, bf16, f16};

use super::{File, external, proto};
use crate::error::{refuse, require};
use crate::memory;
use crate::value::{Host, MOST_AXES, MOST_ON_HOST, Number};

/// The dtype that ONNX gives this number.
pub fn dtype(element_type: i64) -> Result<DType> {
    use DType::*;
    let name = match element_type {
        1 => return Ok(F32),
        2..=7 => return Ok([U8, I8, U16, I16, I32, I64][element_type as usize - 2]),
        9..=13 => return Ok([Bool, F16, F64, U32, U64][element_type as usize - 9]),
        16 => return Ok(BF16),
        8 => "strings",
        14 | 15 => "complex numbers",
        17..=20 | 23 | 24 | 27 | 28 => "floats of 8 bits or fewer",
        21 | 22 | 25 | 26 => "integers of 4 bits or fewer",
        _ => refuse!(Format, "there is no element type {element_type}"),
    };
    refuse!(Format, "{name} (element type {element_type}) are not supported")
}

impl File<'_> {
    /// The tensor, and its elements once more if they are few enough to keep on the host.
    pub fn tensor(&mut self, stored: &proto::Tensor) -> Result<(Tensor, Option<Host>)> {
        fn whole<T: Into<i64>>(element: T) -> Option<Number> {
            Some(element.into().into())
        }
        fn real<T: Into<f64>>(element: T) -> Option<Number> {
            Some(Number::Real(element.into()))
        }
        match dtype(stored.element_type)? {
            // This collects in place.
            DType::Bool => {
                made(self.elements::<u8>(stored)?.into_iter().map(|byte| byte != 0).collect(), stored, whole)
            }
            DType::U8 => made(self.elements::<u8>(stored)?, stored, whole),
            DType::U16 => made(self.elements::<u16>(stored)?, stored, whole),
            DType::U32 => made(self.elements::<u32>(stored)?, stored, whole),
            DType::U64 => made(self.elements::<u64>(stored)?, stored, |element| whole(i64::try_from(element).ok()?)),
            DType::I8 => made(self.elements::<i8>(stored)?, stored, whole),
            DType::I16 => made(self.elements::<i16>(stored)?, stored, whole),
            DType::I32 => made(self.elements::<i32>(stored)?, stored, whole),
            DType::I64 => made(self.elements::<i64>(stored)?, stored, whole),
            DType::F16 => made(self.elements::<f16>(stored)?, stored, real),
            DType::BF16 => made(self.elements::<bf16>(stored)?, stored, real),
            DType::F32 => made(self.elements::<f32>(stored)?, stored, real),
            _ => made(self.elements::<f64>(stored)?, stored, real),
        }
    }

    fn elements<T: Pod + Element>(&mut self, stored: &proto::Tensor) -> Result<Vec<T>> {
        let (shape, width) = (&stored.shape, size_of::<T>());
        require!(shape.len() <= MOST_AXES, Format, "a tensor has at most {MOST_AXES} axes, not {}", shape.len());
        let bytes = shape.iter().try_fold(width as u64, |bytes, &size| bytes.checked_mul(size.try_into().ok()?));
        let Some(bytes) = bytes else {
            refuse!(Format, "the shape {shape:?} has a negative size or too many elements")
        };
        let room = |given: u64| {
            require!(given == bytes, Format, "the shape {shape:?} takes {bytes} bytes, but there are {given}");
            memory::zeros::<T>(bytes / width as u64)
        };

        let inline = stored.bytes.len() as u64 + stored.spans.iter().map(|span| span.1).sum::<u64>();
        require!(inline == 0 || stored.integers.is_empty(), Format, "the elements are given twice");
        if let Some(written) = stored.float_type.filter(|&written| inline > 0 && written != stored.element_type) {
            refuse!(Format, "elements of {} are written as {}", dtype(stored.element_type)?, dtype(written)?);
        }
        if stored.is_external {
            let (mut file, length) = external::open(self.path.as_deref(), &stored.external, bytes)?;
            let mut elements = room(length)?;
            file.read_exact(bytemuck::cast_slice_mut(&mut elements))?;
            return Ok(elements);
        }
        if !stored.integers.is_empty() {
            require!(![DType::F32, DType::F64].contains(&T::DTYPE), Format, "floats are written as integers");
            let mut elements = room((stored.integers.len() * width) as u64)?;
            for (element, integer) in elements.iter_mut().zip(&stored.integers) {
                // Writers differ on whether the bits above those of the element are zeros or copies of its sign.
                let fits = (-1..=1).contains(&(integer >> (8 * width - 1)));
                require!(fits, Format, "{integer} does not fit {}", dtype(stored.element_type)?);
                *element = bytemuck::pod_read_unaligned(&integer.to_le_bytes()[..width]);
            }
            return Ok(elements);
        }
        let mut elements = room(inline)?;
        let (first, mut rest) = bytemuck::cast_slice_mut::<T, u8>(&mut elements).split_at_mut(stored.bytes.len());
        first.copy_from_slice(&stored.bytes);
        for &(start, length) in &stored.spans {
            let part;
            (part, rest) = rest.split_at_mut(length as usize);
            self.stream.seek(SeekFrom::Start(start))?;
            self.stream.read_exact(part)?;
        }
        Ok(elements)
    }
}

fn made<T: Element>(
    elements: Vec<T>,
    stored: &proto::Tensor,
    number: fn(T) -> Option<Number>,
) -> Result<(Tensor, Option<Host>)> {
    let is_small = stored.shape.iter().all(|&size| size <= MOST_ON_HOST as i64) && elements.len() <= MOST_ON_HOST;
    let numbers: Option<Vec<_>> = if is_small { elements.iter().copied().map(number).collect() } else { None };
    let tensor = Tensor::from_vec(elements, &stored.shape);
    let shape = tensor.shape()?;
    Ok((tensor, numbers.map(|numbers| Host::new(T::DTYPE, shape, numbers))))
}
