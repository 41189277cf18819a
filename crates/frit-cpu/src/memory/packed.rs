//! The packed forms of a constant, which are kept on its buffer until that is overwritten or dropped.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::mapping::Mapping;
use super::{HostMemory, Live};
use crate::strided::AxisList;

/// How many times the forms of one format may cover their buffer. A tied weight is used both ways round, and a window
/// that moves over a constant must not leave a trail of forms.
const MOST_COVERINGS: usize = 2;

/// How a weight is laid out for a kernel.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// The columns of a matrix, in panels.
    ColumnPanels,
    /// The filters of a convolution, in panels.
    FilterPanels,
    /// The filters of a convolution, transformed.
    Winograd,
}

/// A format, and the `f32` elements of a buffer that are put in it.
#[derive(PartialEq)]
pub struct Key {
    format: Format,
    address: usize,
    /// The size and stride of each.
    axes: AxisList<(usize, isize)>,
}

impl Key {
    pub fn new(format: Format, first: *const u8, sizes: &[usize], strides: &[isize]) -> Self {
        let axes = sizes.iter().zip(strides).map(|(&size, &stride)| (size, if size == 1 { 0 } else { stride }));
        Self { format, address: first.addr(), axes: axes.collect() }
    }

    fn source_bytes(&self) -> usize {
        self.axes.iter().fold(size_of::<f32>(), |bytes, &(size, _)| bytes.saturating_mul(size))
    }
}

pub struct Form {
    key: Key,
    /// Weights stream from memory a tenth faster on huge pages, so small forms share them.
    mapping: Arc<Mapping>,
    start: usize,
    _bytes: Live,
}

impl Form {
    pub fn data(&self) -> *const f32 {
        self.mapping.address().wrapping_add(self.start).cast()
    }
}

/// Boxed, since few buffers have any.
#[derive(Default)]
pub(super) struct Forms(OnceLock<Box<Mutex<Vec<Arc<Form>>>>>);

fn lock(forms: &Mutex<Vec<Arc<Form>>>) -> MutexGuard<'_, Vec<Arc<Form>>> {
    forms.lock().unwrap_or_else(PoisonError::into_inner)
}

impl HostMemory {
    /// The form for `key`. If there is none yet, `pack` fills one of `floats` elements, while other callers wait.
    ///
    /// `None` if there is no room for it, and the caller must do without.
    pub fn packed(&self, key: Key, floats: usize, pack: impl FnOnce(*mut f32)) -> Option<Arc<Form>> {
        let mut forms = lock(self.forms.0.get_or_init(Box::default));
        if let Some(known) = forms.iter().find(|form| form.key == key) {
            return Some(known.clone());
        }
        let alike = forms.iter().map(|form| &form.key).filter(|other| other.format == key.format);
        let covered = alike.map(Key::source_bytes).fold(key.source_bytes(), usize::saturating_add);
        if covered.div_ceil(MOST_COVERINGS) > self.bytes.0 {
            return None;
        }
        let byte_count = floats.checked_mul(size_of::<f32>())?;
        let (mapping, start) = Mapping::shared(byte_count)?;
        let form = Form { key, mapping, start, _bytes: Live::new(byte_count) };
        pack(form.data().cast_mut());
        forms.push(Arc::new(form));
        forms.last().cloned()
    }

    /// Must be called before the buffer is written.
    #[inline]
    pub fn forget_packed_forms(&self) {
        if let Some(forms) = self.forms.0.get() {
            lock(forms).clear();
        }
    }

    /// The formats of the forms that it has.
    #[cfg(test)]
    pub fn packed_formats(&self) -> Vec<Format> {
        self.forms.0.get().map_or(Vec::new(), |forms| lock(forms).iter().map(|form| form.key.format).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_are_made_once_and_refused_when_there_is_no_room() {
        let (buffer, mut packings) = (HostMemory::allocate(400).unwrap(), 0);
        let mut is_granted = |format, start: usize, floats| {
            let key = Key::new(format, buffer.address().wrapping_add(4 * start), &[50], &[1]);
            buffer.packed(key, floats, |_| packings += 1).is_some()
        };
        assert!(!is_granted(Format::ColumnPanels, 0, 1 << 60), "no system has this much memory");
        let granted = [0, 1, 0, 2, 3, 4, 3].map(|start| is_granted(Format::ColumnPanels, start, 64));
        assert_eq!(granted, [true, true, true, true, true, false, true]);
        assert!(is_granted(Format::Winograd, 0, 64));
        buffer.forget_packed_forms();
        assert!(is_granted(Format::ColumnPanels, 4, 64));
        assert_eq!(packings, 6);
    }
}
