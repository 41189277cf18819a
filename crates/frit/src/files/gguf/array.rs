//! Arrays in metadata.

use std::fmt;

use super::convert::Item;
use super::value::{Type, Value, encode_string};

/// Values of one type, held about as compactly as in a file. Make one with `collect`, and read one as a `Vec` with
/// [`Metadata::get`](super::Metadata::get).
#[derive(Clone, PartialEq)]
pub struct Array(Items);

#[derive(Clone, PartialEq)]
enum Items {
    /// Numbers or booleans, as a file has them.
    Fixed(Type, Vec<u8>),
    /// The strings joined, and where each one ends.
    Strings(String, Vec<usize>),
    Arrays(Vec<Array>),
}

impl Array {
    pub(super) fn of_bytes(kind: Type, bytes: Vec<u8>) -> Self {
        Self(Items::Fixed(kind, bytes))
    }

    /// `None` unless every string is UTF-8.
    pub(super) fn of_strings(joined: Vec<u8>, ends: Vec<usize>) -> Option<Self> {
        let joined = String::from_utf8(joined).ok()?;
        ends.iter().all(|&end| joined.is_char_boundary(end)).then_some(Self(Items::Strings(joined, ends)))
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.items().len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A copy of each item.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value> {
        self.items().map(Item::into_value)
    }

    pub(super) fn items(&self) -> impl ExactSizeIterator<Item = Item<'_>> {
        let count = match &self.0 {
            Items::Fixed(kind, bytes) => bytes.len() / kind.least_bytes(),
            Items::Strings(_, ends) => ends.len(),
            Items::Arrays(arrays) => arrays.len(),
        };
        (0..count).map(|at| match &self.0 {
            Items::Fixed(kind, bytes) => {
                Item::Fixed(kind.decode(&bytes[at * kind.least_bytes()..][..kind.least_bytes()]))
            }
            Items::Strings(joined, ends) => Item::String(&joined[at.checked_sub(1).map_or(0, |at| ends[at])..ends[at]]),
            Items::Arrays(arrays) => Item::Array(&arrays[at]),
        })
    }

    /// Adds the type of its items, their count and their bytes, as a file has them.
    pub(super) fn encode(&self, output: &mut Vec<u8>) {
        let (kind, fixed) = match &self.0 {
            Items::Fixed(kind, bytes) => (*kind, Some(bytes)),
            Items::Strings(..) => (Type::String, None),
            Items::Arrays(_) => (Type::Array, None),
        };
        output.extend((kind as u32).to_le_bytes());
        output.extend((self.len() as u64).to_le_bytes());
        if let Some(bytes) = fixed {
            return output.extend(bytes);
        }
        for item in self.items() {
            match item {
                Item::String(text) => encode_string(text, output),
                Item::Array(array) => array.encode(output),
                Item::Fixed(_) => unreachable!("these were added whole"),
            }
        }
    }

    fn join(strings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let (mut joined, mut ends) = (String::new(), Vec::new());
        for text in strings {
            joined.push_str(text.as_ref());
            ends.push(joined.len());
        }
        Self(Items::Strings(joined, ends))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

impl FromIterator<bool> for Array {
    fn from_iter<I: IntoIterator<Item = bool>>(flags: I) -> Self {
        Self::of_bytes(Type::Bool, flags.into_iter().map(u8::from).collect())
    }
}

impl<'a> FromIterator<&'a str> for Array {
    fn from_iter<I: IntoIterator<Item = &'a str>>(strings: I) -> Self {
        Self::join(strings)
    }
}

impl FromIterator<String> for Array {
    fn from_iter<I: IntoIterator<Item = String>>(strings: I) -> Self {
        Self::join(strings)
    }
}

impl FromIterator<Self> for Array {
    fn from_iter<I: IntoIterator<Item = Self>>(arrays: I) -> Self {
        Self(Items::Arrays(arrays.into_iter().collect()))
    }
}
