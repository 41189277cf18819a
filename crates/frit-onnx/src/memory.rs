//! Lists whose length a model decides. Where a `Vec` would abort for want of memory, these give an error.

use bytemuck::Zeroable;
use frit::{Error, ErrorKind, Result};

fn exhausted(count: u64) -> Error {
    Error::new(ErrorKind::OutOfMemory, format_args!("out of memory for {count} elements"))
}

pub fn zeros<T: Zeroable>(count: u64) -> Result<Vec<T>> {
    let zeros = usize::try_from(count).ok().and_then(|count| bytemuck::allocation::try_zeroed_vec(count).ok());
    zeros.ok_or_else(|| exhausted(count))
}

pub fn extend<T>(list: &mut Vec<T>, items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> Result<()> {
    let items = items.into_iter();
    list.try_reserve(items.len()).map_err(|_| exhausted(list.len() as u64 + items.len() as u64))?;
    list.extend(items);
    Ok(())
}
