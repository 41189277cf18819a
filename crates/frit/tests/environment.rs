//! The environment variables, and the generated code that `FRIT_DEBUG` shows. Each test runs itself in a new process.

use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering};
use std::{env, thread};

use frit::prelude::*;
use frit::{nn, optim};
use frit_cpu::Isa;

/// What `body` writes to standard error under these variables, and whether it succeeded.
fn run_with(variables: &[(&str, &str)], body: fn() -> frit::Result<()>) -> (String, bool) {
    if env::var_os("FRIT_TEST_CHILD").is_some() {
        let outcome = body().inspect_err(|error| eprintln!("{error}"));
        std::process::exit(outcome.is_err().into());
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    child.env_remove("FRIT_JIT").env_remove("FRIT_ISA");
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

fn a_kernel_for_every_width_of_dtype() -> frit::Result<()> {
    let dtypes = [DType::U8, DType::BF16, DType::F16, DType::I32, DType::F32, DType::I64, DType::F64];
    frit::eval(dtypes.map(|dtype| (Tensor::arange(1000).to_dtype(dtype) * 3).max(0)))
}

/// The level whose full vectors multiply both widths of float, or the baseline if all is interpreted.
fn level_of_kernels(variables: &[(&str, &str)]) -> Result<Isa, String> {
    let variables = [variables, &[("FRIT_DEBUG", "assembly,timings")]].concat();
    let (printed, succeeded) = run_with(&variables, a_kernel_for_every_width_of_dtype);
    let has = |[name, operand]: [&str; 2]| printed.lines().any(|line| line.contains(name) && line.contains(operand));
    match printed.matches("loops, interpreted").count() {
        _ if !succeeded => Err(printed),
        7 => Ok(Isa::Baseline),
        0 if has(["vmulps", "ymm"]) && has(["vmulpd", "ymm"]) => Ok(Isa::Avx2),
        0 if has(["vmulps", "zmm"]) && has(["vmulpd", "zmm"]) => Ok(Isa::Avx512),
        0 if has(["fmul", ".4s"]) && has(["fmul", ".2d"]) => Ok(Isa::Neon),
        _ => panic!("{printed}"),
    }
}

#[test]
fn every_width_of_dtype_gets_full_vector_code_unless_the_jit_is_off() {
    assert_eq!(level_of_kernels(&[]).ok(), Isa::available().pop());
    assert_eq!(level_of_kernels(&[("FRIT_JIT", "0")]), Ok(Isa::Baseline));
}

#[test]
fn any_level_that_the_processor_has_can_be_forced() {
    for isa in [Isa::Baseline, Isa::Avx2, Isa::Avx512, Isa::Neon] {
        match level_of_kernels(&[("FRIT_ISA", &isa.to_string())]) {
            Ok(found) => assert_eq!(found, isa),
            Err(printed) => {
                let message = format!("FRIT_ISA: this processor lacks {isa}; it has baseline");
                assert!(!Isa::available().contains(&isa) && printed.contains(&message), "{printed}");
            }
        }
    }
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
        ("FRIT_ISA", "sse", "FRIT_ISA: expected one of baseline, avx2, avx512, neon, not `sse`", true),
        ("FRIT_DEBUG", "grpah", "ignoring `grpah` in FRIT_DEBUG", false),
    ] {
        let (printed, succeeded) = run_with(&[(name, value)], softmax);
        assert!(printed.contains(message) && succeeded != is_fatal, "{printed}");
    }
}

#[test]
fn quantized_products_round_their_activations_unless_they_must_be_exact() {
    let body = || {
        let weight = ones([20, 64]).quantize(frit::Quantization::Q4_0);
        let x = (ones([5, 64]) * 1e-3).slice_set(s![.., 0], 1.0);
        let y = x.matmul(weight.t());
        frit::eval([y.matmul(&weight), weight.index_select(0, tensor![19]), &weight * 2])?;
        eprintln!("{:.3}", y.max(..).item::<f32>()?);
        Ok(())
    };
    assert_eq!(run_with(&[("FRIT_EXACT", "1"), ("FRIT_DEBUG", "check")], body), ("1.063\n".into(), true));
    // The group with the large element loses its small ones, on a processor that multiplies bytes.
    let (printed, succeeded) = run_with(&[("FRIT_EXACT", "0"), ("FRIT_DEBUG", "check")], body);
    assert!(succeeded && ["1.032\n", "1.063\n"].contains(&printed.as_str()), "{printed}");
}

#[test]
fn a_nan_spoils_whole_tiles_of_a_convolution_unless_it_must_be_exact() {
    let body = || {
        let images = Tensor::ones([1, 16, 32, 32]).slice_set(s![0, 0, 9, 9], f32::NAN);
        let spoiled = frit::nn::Convolution::new().padding(1).apply(images, Tensor::ones([16, 16, 3, 3])).isnan();
        eprintln!("{}", spoiled.sum(..).item::<i64>()? / 16);
        Ok(())
    };
    assert_eq!(run_with(&[("FRIT_EXACT", "0")], body), ("16\n".into(), true));
    assert_eq!(run_with(&[("FRIT_EXACT", "1")], body), ("9\n".into(), true));
    assert_eq!(run_with(&[("FRIT_DEBUG", "check")], body), ("9\n".into(), true));
}
