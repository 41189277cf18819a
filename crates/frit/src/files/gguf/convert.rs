//! From the values of metadata to Rust's types.

use super::{Array, Value};

/// A type that [`Metadata::get`](super::Metadata::get) can give.
///
/// | Type | From |
/// | --- | --- |
/// | Any integer type | Any integer that fits it |
/// | `f32`, `f64` | Any number |
/// | `bool` | A boolean |
/// | `&str`, `String` | A string |
/// | `Vec` of any of these | An array |
#[expect(private_bounds, reason = "that is what hides its methods")]
pub trait FromValue<'a>: Convert<'a> {}

impl<'a, T: Convert<'a>> FromValue<'a> for T {}

pub(crate) trait Convert<'a>: Sized {
    /// What an error calls it.
    fn name() -> String;

    fn convert(item: Item<'a>) -> Option<Self>;
}

/// A value or an item of an array, with no string or array copied.
pub enum Item<'a> {
    Fixed(Value),
    String(&'a str),
    Array(&'a Array),
}

impl<'a> Item<'a> {
    pub fn of(value: &'a Value) -> Self {
        match value {
            Value::String(text) => Self::String(text),
            Value::Array(array) => Self::Array(array),
            fixed => Self::Fixed(fixed.clone()),
        }
    }

    pub fn into_value(self) -> Value {
        match self {
            Self::Fixed(value) => value,
            Self::String(text) => text.into(),
            Self::Array(array) => array.clone().into(),
        }
    }

    fn integer(&self) -> Option<i128> {
        let Self::Fixed(value) = self else { return None };
        Some(match *value {
            Value::U8(number) => number.into(),
            Value::I8(number) => number.into(),
            Value::U16(number) => number.into(),
            Value::I16(number) => number.into(),
            Value::U32(number) => number.into(),
            Value::I32(number) => number.into(),
            Value::U64(number) => number.into(),
            Value::I64(number) => number.into(),
            _ => return None,
        })
    }

    fn number(&self) -> Option<f64> {
        match *self {
            Self::Fixed(Value::F32(number)) => Some(number.into()),
            Self::Fixed(Value::F64(number)) => Some(number),
            _ => self.integer().map(|number| number as f64),
        }
    }
}

macro_rules! convert {
    ($($target:ty),* => $name:expr, |$item:ident| $body:expr) => {$(
        impl<'a> Convert<'a> for $target {
            fn name() -> String {
                $name.into()
            }

            fn convert($item: Item<'a>) -> Option<Self> {
                $body
            }
        }
    )*};
}

convert! {
    u8, i8, u16, i16, u32, i32, u64, i64, usize, isize =>
    format!("an integer from {} to {}", Self::MIN, Self::MAX), |item| item.integer()?.try_into().ok()
}
convert!(f32, f64 => "a number", |item| item.number().map(|number| number as Self));
convert!(bool => "a boolean", |item| if let Item::Fixed(Value::Bool(flag)) = item { Some(flag) } else { None });
convert!(&'a str => "a string", |item| if let Item::String(text) = item { Some(text) } else { None });
convert!(String => "a string", |item| <&str>::convert(item).map(Self::from));

impl<'a, T: Convert<'a>> Convert<'a> for Vec<T> {
    fn name() -> String {
        format!("an array in which each item is {}", T::name())
    }

    fn convert(item: Item<'a>) -> Option<Self> {
        let Item::Array(array) = item else { return None };
        let mut items = Self::with_capacity(array.len());
        array.items().try_for_each(|item| T::convert(item).map(|item| items.push(item)))?;
        Some(items)
    }
}
