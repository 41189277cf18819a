//! A second back end, which shows that one implementation and one registration are enough.

use std::any::Any;
use std::sync::Arc;

use frit_cpu::{Cpu, Executor};
use frit_ir::Layout;
use frit_ir::backend::{Arguments, Backend, Buffer, Buffers, Capabilities, Executable, HostVector, Memory};
use frit_ir::plan::Plan;

use super::registry::Request;
use crate::prelude::*;
use crate::{ErrorKind, Result, nn, optim};

/// The processor, behind memory of a type that no other device accepts.
struct Mock<T>(u8, T);

pub(super) fn open_mock(Request { number, threads }: Request) -> Result<Box<dyn Backend>> {
    if number > 1 {
        return Err(frit_ir::Error::new(ErrorKind::Device, format!("there is no mock:{number}, only 0 and 1")));
    }
    Ok(Box::new(Mock(number, Cpu::new(Executor::Interpreter, threads))))
}

impl<T> Mock<T> {
    fn wrap(&self, buffer: Buffer) -> Buffer {
        Arc::new(Mock(self.0, buffer))
    }

    fn unwrap<'a>(&self, buffer: &'a Buffer) -> &'a Buffer {
        let Mock(number, inner) = (buffer.as_ref() as &dyn Any).downcast_ref().expect("another kind's memory");
        assert_eq!(*number, self.0, "another device's memory");
        inner
    }
}

impl Memory for Mock<Buffer> {
    fn byte_count(&self) -> usize {
        self.1.byte_count()
    }
}

impl Backend for Mock<Cpu> {
    fn capabilities(&self) -> Capabilities {
        self.1.capabilities()
    }

    fn allocate(&self, byte_count: usize) -> Result<Buffer> {
        self.1.allocate(byte_count).map(|buffer| self.wrap(buffer))
    }

    fn upload(&self, vector: HostVector) -> Result<Buffer> {
        self.1.upload(vector).map(|buffer| self.wrap(buffer))
    }

    fn write(&self, buffer: &mut Buffer, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut inner = self.1.allocate(buffer.byte_count())?;
        self.1.write(&mut inner, fill).map(|()| *buffer = self.wrap(inner))
    }

    fn read(&self, buffer: &Buffer, dtype: DType, layout: &Layout<i64>, target: &mut [u8]) -> Result<()> {
        self.1.read(self.unwrap(buffer), dtype, layout, target)
    }

    fn prepare(&self, plan: Arc<Plan>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Mock(self.0, self.1.prepare(plan)?)))
    }
}

impl Executable for Mock<Box<dyn Executable>> {
    fn run(&self, arguments: Arguments<'_>) -> Result<Buffers> {
        let inputs: Vec<Buffer> = arguments.inputs.iter().map(|input| self.unwrap(input).clone()).collect();
        let mut known = arguments.inputs.to_vec();
        let outputs = self.1.run(Arguments { inputs: &inputs, ..arguments })?;
        // Whatever shares memory must share its handle too, since the handle's count says who can see it.
        let wrapped = |output: Buffer| {
            let found = known.iter().find(|known| Arc::ptr_eq(self.unwrap(known), &output)).cloned();
            known.push(found.unwrap_or_else(|| self.wrap(output)));
            known[known.len() - 1].clone()
        };
        Ok(outputs.into_iter().map(wrapped).collect())
    }
}

#[test]
fn names_parse_and_print() -> Result<()> {
    assert_eq!(
        ["cpu", "mock", "mock:1"].map(|name| name.parse::<Device>().unwrap().to_string()),
        ["cpu", "mock:0", "mock:1"]
    );
    for name in ["cpu:0", "mock:", "mock:-1", "mock:999", "tpu", ""] {
        let error = name.parse::<Device>().unwrap_err().to_string();
        assert!(error.starts_with(&format!("there is no device `{name}`: this build has only `cpu`, ")), "{error}");
        assert!(error.ends_with(", `mock:N`"), "{error}");
    }
    assert!(Tensor::ones([1]).to(&"mock:2".parse()?).check().unwrap_err().to_string().contains("only 0 and 1"));
    Ok(())
}

#[test]
fn tensors_from_no_data_follow_and_stored_ones_must_be_moved() -> Result<()> {
    let (first, second): (Device, Device) = ("mock:0".parse()?, "mock:1".parse()?);
    let (x, steps) = (tensor![[1.0, 2.0], [3.0, 4.0]].t().to(&first), Tensor::arange(2).flip(0));
    crate::eval([&steps])?;
    let (y, z) = (&x + &steps + Tensor::ones([2]), x.to(&second) * 2);
    crate::eval([&y, &z, &(&steps + 1)])?;
    assert_eq!((y.device()?, y.to_vec::<f32>()?), (first.clone(), vec![3.0, 4.0, 4.0, 5.0]));
    assert_eq!((z.device()?, z.to(&Device::cpu()).to_vec::<f32>()?), (second, vec![2.0, 6.0, 4.0, 8.0]));
    let error = (y + tensor![1.0]).check().unwrap_err();
    assert!(error.kind() == ErrorKind::Device && error.to_string().contains("two devices, mock:0 and cpu"), "{error}");
    assert_eq!(Tensor::zeros([2]).to(&first).device()?, first);
    Ok(())
}

#[test]
fn gradients_cross_back_and_a_model_trains_there_plain_and_compiled() -> Result<()> {
    let (device, weight): (Device, _) = ("mock:1".parse()?, Var::param(tensor![3.0]));
    let gradient = weight.get().to(&device).square().sum(..).backward()?.get(&weight).unwrap();
    assert_eq!((gradient.device()?, gradient.item::<f32>()?), (Device::cpu(), 6.0));

    crate::seed(0);
    let (model, x) = (nn::Linear::new(3, 1), Tensor::randn([32, 3]).to(&device));
    model.to(&device)?;
    let optimizer = optim::Sgd::new(model.parameters(), 0.1).momentum(0.5);
    let step = |[x]: [Tensor; 1]| {
        let loss = nn::mse_loss(model.forward(&x), x.sum(keep(1)));
        optimizer.step(&loss.backward()?).map(|()| loss)
    };
    let compiled = crate::compile(step);
    (0..30).try_for_each(|_| step([x.clone()]).and_then(|_| compiled.call([&x])).map(drop))?;
    let loss = compiled.call([&x])?;
    assert!(loss.item::<f32>()? < 1e-6 && loss.device()? == device && model.weight.get().device()? == device);
    assert_eq!(compiled.call([tensor![[1.0, 2.0, 3.0]]]).unwrap_err().kind(), ErrorKind::Device);
    Ok(())
}

#[test]
fn a_step_that_fails_on_one_device_is_undone_on_the_other() -> Result<()> {
    let devices: [Device; 2] = ["mock:0".parse()?, "mock:1".parse()?];
    for failing in 0..2 {
        let weights = devices.each_ref().map(|device| Var::param(tensor![3.0].to(device)));
        let gradient = |at: usize| tensor![1.0].to(&devices[at]).index_select(0, Tensor::full([1], at == failing) * 9);
        let grads = (0..2).map(|at| (&weights[at], gradient(at))).collect();
        assert_eq!(crate::optim::Sgd::new(&weights, 1.0).step(&grads).unwrap_err().kind(), ErrorKind::Index);
        assert_eq!([weights[0].get().item::<f32>()?, weights[1].get().item()?], [3.0; 2]);
    }
    Ok(())
}
