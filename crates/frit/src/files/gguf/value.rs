//! The values of metadata, and their types.

use std::fmt;

use super::Array;

/// How much of a string is shown.
const MOST_SHOWN_CHARACTERS: usize = 60;

/// How much of an array is shown.
const MOST_SHOWN_ITEMS: usize = 4;

/// Declares the values and their types, from the table of those that have a fixed size.
macro_rules! values {
    ($($variant:ident($number:ty) = $code:literal),*) => {
        /// One value of a file's [`Metadata`](super::Metadata).
        ///
        /// It is displayed in short: only the start of a long string or array is shown.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Value {
            $(#[doc = concat!("A number of type `", stringify!($number), "`.")] $variant($number),)*
            /// True or false.
            Bool(bool),
            /// Text.
            String(String),
            /// Values of one type, which may be arrays themselves.
            Array(Array),
        }

        /// Numbered as in a file.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Type {
            $($variant = $code,)*
            Bool = 7,
            String = 8,
            Array = 9,
        }

        impl Type {
            pub fn from_code(code: u32) -> Option<Self> {
                [$(Self::$variant,)* Self::Bool, Self::String, Self::Array].into_iter().find(|&it| it as u32 == code)
            }

            /// The bytes that a value takes in a file. For a string or an array, those that an empty one takes.
            pub fn least_bytes(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$number>(),)*
                    Self::Bool => 1,
                    Self::String => 8,
                    Self::Array => 12,
                }
            }

            /// The number or boolean whose bytes these are.
            pub fn decode(self, bytes: &[u8]) -> Value {
                match self {
                    $(Self::$variant => <$number>::from_le_bytes(bytes.try_into().expect("one value's bytes")).into(),)*
                    Self::Bool => Value::Bool(bytes != [0]),
                    Self::String | Self::Array => unreachable!("{self:?} has no fixed size"),
                }
            }
        }

        impl Value {
            /// Adds its type, and then its bytes, as a file has them.
            pub(super) fn encode(&self, output: &mut Vec<u8>) {
                let mut tagged = |kind: Type, bytes: &[u8]| output.extend((kind as u32).to_le_bytes().iter().chain(bytes));
                match self {
                    $(Self::$variant(number) => tagged(Type::$variant, &number.to_le_bytes()),)*
                    Self::Bool(flag) => tagged(Type::Bool, &[u8::from(*flag)]),
                    Self::String(text) => {
                        tagged(Type::String, &[]);
                        encode_string(text, output);
                    }
                    Self::Array(array) => {
                        tagged(Type::Array, &[]);
                        array.encode(output);
                    }
                }
            }
        }

        impl fmt::Display for Value {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(number) => write!(formatter, "{number:?}"),)*
                    Self::Bool(flag) => write!(formatter, "{flag}"),
                    Self::String(text) => show_string(text, formatter),
                    Self::Array(array) => show_array(array, formatter),
                }
            }
        }

        $(
            impl From<$number> for Value {
                fn from(number: $number) -> Self {
                    Self::$variant(number)
                }
            }

            impl FromIterator<$number> for Array {
                fn from_iter<I: IntoIterator<Item = $number>>(numbers: I) -> Self {
                    Self::of_bytes(Type::$variant, numbers.into_iter().flat_map(<$number>::to_le_bytes).collect())
                }
            }
        )*
    };
}

values! {
    U8(u8) = 0, I8(i8) = 1, U16(u16) = 2, I16(i16) = 3, U32(u32) = 4, I32(i32) = 5, U64(u64) = 10, I64(i64) = 11,
    F32(f32) = 6, F64(f64) = 12
}

pub(super) fn encode_string(text: &str, output: &mut Vec<u8>) {
    output.extend((text.len() as u64).to_le_bytes());
    output.extend(text.as_bytes());
}

fn show_string(text: &str, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    match text.char_indices().nth(MOST_SHOWN_CHARACTERS) {
        Some((cut, _)) => write!(formatter, "{:?}.. ({} bytes)", &text[..cut], text.len()),
        None => write!(formatter, "{text:?}"),
    }
}

fn show_array(array: &Array, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    let shown: Vec<String> = array.iter().take(MOST_SHOWN_ITEMS).map(|item| item.to_string()).collect();
    if array.len() > shown.len() {
        write!(formatter, "[{}, ..] ({} items)", shown.join(", "), array.len())
    } else {
        write!(formatter, "[{}]", shown.join(", "))
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl<T> From<Vec<T>> for Value
where
    Array: FromIterator<T>,
{
    fn from(items: Vec<T>) -> Self {
        Self::Array(items.into_iter().collect())
    }
}
