//! Tests of linalg.
