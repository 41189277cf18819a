//! The environment variables, and the generated code that `FRIT_DEBUG` shows. Each test runs itself in a new process.

use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering};
use std::{env, thread};

use frit::prelude::*;
use frit::{nn, optim};

/// What `body` writes to standard error under these variables, and whether it succeeded.
fn run_with(variables: &[(&str, &str)], body: fn() -> frit::Result<()>) -> (String, bool) {
    if env::var_os("FRIT_TEST_CHILD").is_some() {
        let outcome = body().inspect_err(|error| eprintln!("{error}"));
        std::process::exit(outcome.is_err().into());
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env_remove("FRIT_JIT");
    let output = child.env("FRIT_TEST_CHILD", "1").envs(variables.iter().copied()).output().unwrap();
    (String::from_utf8(output.stderr).unwrap(), output.status.success())
}

fn ones(shape: [usize; 2]) -> Tensor {
    Tensor::from_vec(vec![1f32; shape[0] * shape[1]], shape)
}

fn softmax() -> frit::Result<()> {
    frit::eval([ones([50, 100]).softmax(-1)])
}

#[test]
fn each_stage_is_printed_only_when_it_is_asked_for() {
    let stages = [
        ("graph", "f32[50, 1] = reduce(max, 1) %0  // crates/frit/tests/environment.rs:"),
        ("kernels", "f32 = sum over i1 of v"),
        ("assembly", "for each tile of i1"),
        ("timings", "planned 6 nodes as 1 kernels in "),
    ];
    for switch in ["", "graph", "kernels", "assembly", "timings", "all"] {
        let (printed, succeeded) = run_with(&[("FRIT_DEBUG", switch)], softmax);
        assert!(succeeded, "{printed}");
        for (stage, text) in stages {
            assert_eq!(printed.contains(text), switch == stage || switch == "all", "{switch}, {stage}: {printed}");
        }
    }
}

#[test]
fn a_softmax_takes_each_exponential_once() {
    let (printed, _) = run_with(&[("FRIT_DEBUG", "assembly")], softmax);
    let log2_e = format!("Constant({:x})", std::f32::consts::LOG2_E.to_bits());
    assert_eq!(printed.matches(&log2_e).count(), 1, "{printed}");
}

#[test]
fn the_vector_axis_is_a_long_one_whatever_the_layout() {
    let (printed, _) = run_with(&[("FRIT_DEBUG", "assembly")], || {
        frit::eval([ones([5000, 3]) * ones([1, 3])])?;
        frit::eval([ones([300, 200]).sum(0)])?;
        frit::eval([ones([300, 200]).t() + ones([200, 300])])?;
        // Along the batch, each block of the output would copy both operands again.
        let batch = ones([97, 64 * 64]).reshape([97, 64, 64]);
        frit::eval([(batch.unsqueeze(-1) * batch.unsqueeze(1)).sum(2)])
    });
    let axes: Vec<&str> = printed.split("vector_axis: ").skip(1).map(|rest| &rest[..7]).collect();
    assert_eq!(axes, ["Some(0)", "Some(0)", "Some(1)", "Some(2)"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_width_of_dtype_gets_full_vector_code_unless_the_jit_is_off() {
    fn kernels() -> frit::Result<()> {
        let dtypes = [DType::U8, DType::BF16, DType::F16, DType::I32, DType::F32, DType::I64, DType::F64];
        frit::eval(dtypes.map(|dtype| (Tensor::arange(1000).to_dtype(dtype) * 3).max(0)))
    }
    let (printed, _) = run_with(&[("FRIT_DEBUG", "assembly,timings")], kernels);
    let is_generated = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    assert_eq!(printed.matches("loops, interpreted").count(), if is_generated { 0 } else { 7 });
    assert!(!is_generated || (printed.contains("vmulps ymm") && printed.contains("vmulpd ymm")), "{printed}");

    let (printed, _) = run_with(&[("FRIT_DEBUG", "assembly,timings"), ("FRIT_JIT", "0")], kernels);
    assert!(printed.matches("loops, interpreted").count() == 7 && !printed.contains("ymm"), "{printed}");
}

#[test]
fn a_mistake_can_be_made_to_panic() {
    let mistake = || {
        let _unread = ones([2, 2]).sum(7);
        Ok(())
    };
    let (printed, succeeded) = run_with(&[("FRIT_DEBUG", "panic")], mistake);
    assert!(!succeeded && printed.contains("panicked") && printed.contains("sum: axis 7"), "{printed}");
    assert!(run_with(&[], mistake).1);
}

/// Symbolic sizes, updates in place, epilogues, host functions and every tuned kernel, forwards and backwards.
#[test]
fn right_kernels_pass_the_check() {
    let (printed, succeeded) = run_with(&[("FRIT_DEBUG", "check")], || {
        let (convolution, linear) = (nn::Conv2d::new(2, 4, 3), nn::Linear::new(16, 16));
        let optimizer = optim::AdamW::new((&convolution, &linear).parameters(), 0.01);
        let cache = Var::new(Tensor::zeros([9, 16]));
        for batch in 5..9 {
            let x = convolution.forward(&Tensor::randn([batch, 2, 6, 6])).relu().reshape([batch, 1, 4, 16]);
            let x = nn::Attention::new().causal().apply(&x, &x, linear.forward(&x).gelu()).mean([1, 2]);
            cache.set(cache.get().slice_set(s![batch], x.cumsum(1).sort(0).0.sum(0)))?;
            optimizer.step(&nn::cross_entropy(&x, Tensor::arange(batch)).backward()?)?;
            frit::eval([frit::host_op("first", [cache.get()], [1], |[all]: [&[f32]; 1], first: &mut [f32]| {
                first[0] = all[0];
                Ok(())
            })])?;
        }
        Ok(())
    });
    assert!(succeeded, "{printed}");
}

#[test]
fn the_check_names_a_kernel_that_does_not_repeat_itself() {
    fn fickle() -> frit::Result<()> {
        let calls = AtomicI64::new(0);
        frit::eval([frit::host_op("count", [ones([2, 2]).exp()], [1], move |_: [&[f32]; 1], count: &mut [i64]| {
            count[0] = calls.fetch_add(1, Ordering::Relaxed);
            Ok(())
        })])
    }
    let (printed, succeeded) = run_with(&[("FRIT_DEBUG", "check")], fickle);
    let message = "kernel 1 (count) differs from the reference: element [0] of its i64[1] result is 1, not 0";
    assert!(!succeeded && printed.contains(message) && printed.contains("tests/environment.rs:"), "{printed}");
    assert!(run_with(&[("FRIT_DEBUG", "")], fickle).1);
}

#[test]
fn a_bad_value_is_named() {
    for (name, value, message, is_fatal) in [
        ("FRIT_DEVICE", "tpu", "FRIT_DEVICE: there is no device `tpu`", true),
        ("FRIT_THREADS", "0", "FRIT_THREADS: the number of threads must be from 1 to 4096, not 0", true),
        ("FRIT_THREADS", "many", "FRIT_THREADS: `many` is not a number of threads", true),
        ("FRIT_JIT", "off", "FRIT_JIT: expected 0 or 1, not `off`", true),
        ("FRIT_DEBUG", "grpah", "ignoring `grpah` in FRIT_DEBUG", false),
    ] {
        let (printed, succeeded) = run_with(&[(name, value)], softmax);
        assert!(printed.contains(message) && succeeded != is_fatal, "{printed}");
    }
}
