//! Collectives and data-parallel training. With the feature `mpi`, each test also launches itself as a job.

mod collectives;
#[cfg(feature = "mpi")]
mod failures;
mod jobs;
mod training;

use frit::distributed::all_gather;
use frit::prelude::*;

#[track_caller]
fn floats(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).to_vec().unwrap()
}

#[track_caller]
fn assert_near(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(
        (found.shape().unwrap(), found.dtype().unwrap()),
        (expected.shape().unwrap(), expected.dtype().unwrap())
    );
    let gap = floats(found).iter().zip(floats(expected)).position(|(found, expected)| {
        !(*found == expected || (found.is_nan() && expected.is_nan()) || (found - expected).abs() <= tolerance)
    });
    assert_eq!(gap, None, "{found} is not {expected}");
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: frit::Result<T>, message: &str) -> frit::Error {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(message), "`{error}` does not say `{message}`");
    error
}

#[track_caller]
fn assert_same_on_every_rank(module: &impl Module) {
    for (name, tensor) in module.state_dict().iter() {
        let all = all_gather(tensor.unsqueeze(0));
        assert!(all.eq(tensor).all(..).item::<bool>().unwrap(), "the ranks differ in {name}");
    }
}
