//! Conversions to and from `ndarray`.
