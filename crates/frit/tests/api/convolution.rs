//! Tests of convolution.
