//! Tests of optimizers.
