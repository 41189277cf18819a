//! What only a GPU has. These need one in `FRIT_DEVICE`, and take turns, since they count and change the default
//! device.
//!
//! The other tests run on it too: see `.ci/gpu`.

#![cfg(any(feature = "cuda", feature = "wgpu"))]

use std::sync::{Mutex, MutexGuard, PoisonError};

use frit::prelude::*;
use frit::{ErrorKind, Result, nn, optim};

fn gpu() -> (MutexGuard<'static, ()>, Device) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let device = Tensor::zeros([1]).device().unwrap();
    assert_ne!(device, Device::cpu(), "FRIT_DEVICE must name a GPU");
    (turn, device)
}

fn stored(tensor: Tensor) -> Tensor {
    frit::eval([&tensor]).unwrap();
    tensor
}

/// On any machine: where there is no driver that is what it says, and else it lists the devices that there are.
#[test]
#[cfg(feature = "doctor")]
fn a_device_that_is_not_there_is_an_error_that_says_what_to_do() {
    for (kind, devices) in frit::__private::survey().filter(|(kind, _)| ["cuda", "wgpu"].contains(kind)) {
        let error = Tensor::ones([1]).to(&format!("{kind}:200").parse().unwrap()).check().unwrap_err();
        let advice = devices.map_or_else(|lack| lack.to_string(), |_| format!("choose from `{kind}:0` ("));
        assert!(error.kind() == ErrorKind::Device && error.to_string().contains(&advice), "{error}");
        assert!(["install", "choose from", "nvidia-smi"].iter().any(|word| advice.contains(word)), "{advice}");
    }
}

#[test]
#[ignore = "needs a GPU in FRIT_DEVICE"]
#[cfg(feature = "doctor")]
fn large_shapes_agree_with_the_cpu() -> Result<()> {
    let (_turn, device) = gpu();
    let (mut comparison, [.., (_, large_shapes)]) =
        (frit::__private::Comparison::new(&device), frit::__private::GROUPS);
    large_shapes(&mut comparison)?;
    assert!(comparison.failures.is_empty(), "{}", comparison.failures.join("\n"));
    assert_eq!(comparison.count, 110);
    Ok(())
}

#[test]
#[ignore = "needs a GPU in FRIT_DEVICE"]
fn gradients_cross_between_devices_and_random_bits_are_the_same() -> Result<()> {
    let (_turn, device) = gpu();
    let weight = Var::param(tensor![3.0, -1.0].to(&Device::cpu()));
    let gradient = weight.get().to(&device).square().sum(..).backward()?.get(&weight).unwrap();
    assert_eq!((gradient.device()?, gradient.to_vec::<f32>()?), (Device::cpu(), vec![6.0, -2.0]));

    let [there, here] = [device, Device::cpu()].map(|device| {
        frit::seed(7);
        Tensor::rand([1001]).to(&device).to_vec::<f32>()
    });
    assert_eq!(there?, here?);
    Ok(())
}

#[test]
#[ignore = "needs a GPU in FRIT_DEVICE"]
fn a_bad_index_is_named_and_no_weight_is_overwritten() -> Result<()> {
    let (_turn, _) = gpu();
    let table = nn::Embedding::new(5, 3);
    let optimizer = optim::Sgd::new(table.parameters(), 0.5);
    let step = frit::compile(|[ids]: [Tensor; 1]| {
        let loss = table.forward(&ids).sum(..);
        optimizer.step(&loss.backward()?).map(|()| loss)
    });
    // By then it is replayed.
    (0..4).try_for_each(|_| step.call([tensor![1i64, -1]]).map(drop))?;
    let before = table.weight.get().to_vec::<f32>()?;
    let error = step.call([tensor![1i64, -(1 << 40)]]).unwrap_err();
    let expected = "index -1099511627776 is out of range for axis 0, which has size 5";
    assert!(error.kind() == ErrorKind::Index && error.to_string().contains(expected), "{error}");
    assert_eq!(table.weight.get().to_vec::<f32>()?, before);
    step.call([tensor![0i64, 0]])?.check()?;
    assert_eq!(table.weight.get().to_vec::<f32>()?[0], before[0] - 1.0);
    Ok(())
}

#[test]
#[ignore = "needs a GPU in FRIT_DEVICE"]
fn too_much_memory_is_an_error_and_the_device_goes_on() -> Result<()> {
    let (_turn, _) = gpu();
    let (small, before) = (stored(Tensor::arange(4) * 2), frit::stats().live_bytes);
    let error = frit::eval([small.slice(s![0]).expand([1 << 20, 1 << 20]) + 1]).unwrap_err();
    let text = error.to_string();
    assert!(text.contains("use smaller tensors") || text.contains("split the tensor"), "{error}");
    assert_eq!((frit::stats().live_bytes, small.to_vec::<i64>()?), (before, vec![0, 2, 4, 6]));
    Ok(())
}

#[test]
#[ignore = "needs a GPU in FRIT_DEVICE"]
fn more_tensors_than_a_kernel_can_bind_are_added() -> Result<()> {
    let (_turn, _) = gpu();
    let ones: Vec<Tensor> = (0..100).map(|_| Tensor::from_vec(vec![1.0f32; 4], [4])).collect();
    assert_eq!(ones.iter().skip(1).fold(ones[0].clone(), |sum, one| sum + one).to_vec::<f32>()?, [100.0; 4]);
    Ok(())
}

/// More than some adapters bind at once, and more workgroups than one axis of a dispatch may have.
#[test]
#[ignore = "needs a GPU in FRIT_DEVICE"]
fn a_tensor_of_140_megabytes_is_whole() -> Result<()> {
    let (_turn, _) = gpu();
    let count = 35_000_001;
    let steps = stored(Tensor::arange(count).to_dtype(DType::I32));
    let chosen = steps.index_select(0, tensor![5i64, (1 << 25) - 1, 1 << 25, -1]);
    assert_eq!(chosen.to_vec::<i32>()?, [5, (1 << 25) - 1, 1 << 25, count - 1]);
    assert!(steps.to_vec::<i32>()?.into_iter().eq(0..count));
    Ok(())
}

#[test]
#[ignore = "needs a GPU in FRIT_DEVICE"]
fn a_new_length_or_number_compiles_nothing_and_a_replay_sees_its_arguments() -> Result<()> {
    let (_turn, _) = gpu();
    let function = |x: &Tensor, factor: f64| {
        let weights = stored(Tensor::full([128, 128], 1.0 / 128.0));
        (0..3).fold(x * factor, |x, _| (x.matmul(&weights) + 1).softmax(1) * x.sum(keep(1))).max(..).item::<f32>()
    };
    let mut compiled = Vec::new();
    for (rows, factor) in [(70, 1.0), (72, 2.0), (72, 3.0), (72, 4.0), (72, 5.0), (71, 6.0), (72, 7.0), (73, 8.0)] {
        let found = function(&Tensor::from_vec(vec![1.0f32; rows * 128], [rows, 128]), factor)?;
        assert!((f64::from(found) - factor).abs() < 1e-4, "{found} is not {factor}");
        compiled.push(frit::stats().kernels_compiled);
    }
    assert_eq!(compiled[1..], [compiled[1]; 7]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU in FRIT_DEVICE, and FRIT_GPU_LIMITS=has_f64=0"]
fn without_f64_those_steps_run_on_the_host_and_a_report_says_so() -> Result<()> {
    let (_turn, _) = gpu();
    let steps = Tensor::linspace(0.0, 3.0, 4).reshape([2, 2]).cumsum(1).to_dtype(DType::F64);
    let result = (steps + 1e-12).sort(1).0.flatten().index_select(0, tensor![3i64, 0]);
    let text = frit::explain([&result])?.to_string();
    assert!(text.contains("sort (on the host)") && text.contains("cumsum") && !text.contains("cumsum (on"), "{text}");
    assert_eq!(result.to_vec::<f64>()?, [5.0 + 1e-12, 1e-12]);
    assert_eq!(frit::eval([result.index_select(0, tensor![2i64])]).unwrap_err().kind(), ErrorKind::Index);
    Ok(())
}
