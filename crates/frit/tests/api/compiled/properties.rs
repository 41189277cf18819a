//! Random programs with state, compiled and plain, through the same random sequence of calls.
//!
//! Every value is a small whole number, so the two must agree exactly. `FRIT_SEEDS=start..end` runs other seeds.

use frit::prelude::*;
use frit::{DimVar, Result, compile, nn};

use super::Counter;
use crate::floats;

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Stored, and sometimes a view.
    fn matrix(&mut self, rows: usize, columns: usize) -> Tensor {
        let elements = (0..(rows + 1) * columns).map(|_| self.below(7) as f32 - 3.0).collect();
        match self.below(4) {
            0 => Tensor::from_vec(elements, [columns, rows + 1]).t().narrow(0, 0, rows),
            1 => Tensor::from_vec(elements, [rows + 1, columns]).narrow(0, 1, rows),
            _ => Tensor::from_vec(elements[columns..].to_vec(), [rows, columns]),
        }
    }
}

/// All that a program can change.
struct World {
    /// The first two are `[3, 3]`, and the last has any shape.
    vars: [Var; 3],
    position: DimVar,
    dropout: nn::Dropout,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let vars = [Var::param(random.matrix(3, 3)), Var::new(random.matrix(3, 3)), Var::new(random.matrix(2, 3))];
        Self { vars, position: DimVar::new(0), dropout: nn::Dropout::new(0.5) }
    }

    /// The same operations for a seed, whatever the sizes. Every tensor in the pool is a matrix.
    fn program(&self, seed: u64, inputs: [Tensor; 2]) -> Result<Vec<Tensor>> {
        let (mut random, mut pool) = (Random(seed), inputs.to_vec());
        for _ in 0..2 + random.below(12) {
            let [x, y] = [(); 2].map(|()| pool[pool.len() - 1 - random.below(pool.len().min(4))].clone());
            let next = if random.below(3) == 0 { self.stateful(&mut random, &x)? } else { pure(&mut random, &x, &y) };
            pool.push(next.check().map(|()| next)?);
        }
        Ok(pool
            .into_iter()
            .rev()
            .enumerate()
            .filter(|(age, _)| *age == 0 || random.below(4) == 0)
            .map(|it| it.1)
            .collect())
    }

    fn stateful(&self, random: &mut Random, x: &Tensor) -> Result<Tensor> {
        let (square, any) = (&self.vars[random.below(2)], &self.vars[2]);
        let old = square.get();
        Ok(match random.below(11) {
            0 => square.set(small(square + x.sum(..))).map(|()| old)?,
            1 => square.set(small(old.matmul(&self.vars[1]))).map(|()| square.get())?,
            2 => square.set(old.slice_set(s![self.position.get() % 3], small(x.sum(..)))).map(|()| x.clone())?,
            3 => self.vars[0].set(self.vars[1].get().t()).and_then(|()| self.vars[1].set(&old)).map(|()| old)?,
            4 => any.set(x).map(|()| old)?,
            5 => small(x + any.get().sum(..)),
            6 => self.position.set((self.position.get() + x.size(0)) % 50).map(|()| small(x + self.position.get()))?,
            7 => self.dropout.forward(x),
            8 => x + Tensor::randint(-2, 3, (x.size(0), x.size(1))),
            9 => small(x.sum(keep(1)) * (old.square() + 1).sum(keep(0))),
            _ => {
                let loss = (x.detach().sum(..) * &self.vars[0]).square().sum(..);
                let gradient = if loss.requires_grad() { loss.backward()?.get(&self.vars[0]) } else { None };
                gradient.map_or(old, |gradient| gradient.sign())
            }
        })
    }

    fn contents(&self) -> Vec<(Vec<usize>, Vec<f64>)> {
        contents(self.vars.iter().map(Var::get).chain([Tensor::full((), self.position.get())]))
    }
}

fn small(x: Tensor) -> Tensor {
    x % 7 - 3
}

fn pure(random: &mut Random, x: &Tensor, y: &Tensor) -> Tensor {
    let (axis, rows, columns) = (random.below(2), x.size(0), x.size(1));
    match random.below(20) {
        0 => x.t(),
        1 => x.flip(axis),
        2 => x.slice(s![rows / 2.., ..;random.pick(&[1, 2, -3])]),
        3 => x.slice(s![1..rows - 1]),
        4 => x.reshape((columns, rows)),
        5 => small(x.sum(keep(axis))),
        6 => small(x * y.sum(..)),
        7 => small(x.sum(keep(1)) + y.sum(keep(0))),
        8 => small(x.matmul(x.t())).relu(),
        9 => small(x.t().matmul(x) + y.size(axis)),
        10 => Tensor::cat([x, &-x, &x.narrow(axis, 0, x.size(axis) / 3)], axis),
        11 => small(x.cumsum(axis)),
        12 => x.sort(axis).0,
        13 => x - x.max(keep(axis)),
        14 => small(x * 5 / (rows + 1)).floor(),
        15 => x.index_select(0, (Tensor::arange(y.size(0)) * 2) % (rows + random.pick(&[0, 0, 0, 1]))),
        16 => x.slice_set(s![..;2], x.slice(s![..;2]).flip(..)),
        17 => x.pad((1, rows % 3)).tril(),
        18 => x.gt(0).select(x, small(Tensor::arange(columns) - rows)),
        _ => random.pick(&[x.maximum(y), x.roll(rows, 1), x.argmax(keep(axis)).to_dtype(DType::F32) % 3]),
    }
}

fn contents(tensors: impl IntoIterator<Item = Tensor>) -> Vec<(Vec<usize>, Vec<f64>)> {
    tensors.into_iter().map(|tensor| (tensor.shape().unwrap(), floats(&tensor))).collect()
}

/// Gives the number of calls that succeeded without a new trace.
fn check(seed: u64) -> usize {
    let ([world, twin], traces) = ([World::new(seed), World::new(seed)], Counter::default());
    let compiled = compile(|inputs| {
        traces.tick();
        world.program(seed, inputs)
    });
    let compiled =
        compiled.dynamic(0, 0, "rows").dynamic(0, 1, "columns").dynamic(1, 0, "other").dynamic(1, 1, "columns");
    let (mut random, mut held, mut replays) = (Random(!seed), Vec::new(), 0);
    for round in 0..14 {
        let sizes: &[usize] = if random.below(3) == 0 { &[0, 1, 1, 2, 3, 4] } else { &[7, 10, 13, 19, 34] };
        let [rows, columns, other] = [(); 3].map(|()| random.pick(sizes));
        let (var, fresh, inputs) =
            (random.below(3), random.matrix(3, 3), [rows, other].map(|it| random.matrix(it, columns)));
        let (change, aliasing) = (random.below(16), random.below(10));
        let [inputs, twin_inputs] = [&world, &twin].map(|world| {
            match change {
                0 | 1 => world.dropout.set_training(change == 0),
                2 | 3 => world.vars[0].set_trainable(change == 2),
                4 => world.vars[var].set(&fresh).unwrap(),
                _ => {}
            }
            match aliasing {
                0 => [inputs[0].clone(), inputs[0].clone()],
                1 => [world.vars[1].get(), world.vars[0].get().detach()],
                _ => inputs.clone(),
            }
        });
        if change == 5 {
            held.push((world.vars[var].get(), contents([world.vars[var].get()])));
        }

        let (before, traces_before, context) = (world.contents(), traces.get(), format!("seed {seed}, round {round}"));
        let twin_before = (twin.vars.each_ref().map(Var::get), twin.position.get());
        frit::seed(round);
        let (found, next_draw) = (compiled.call(inputs), floats(&Tensor::rand([1])));
        frit::seed(round);
        let expected = twin.program(seed, twin_inputs);
        match expected
            .and_then(|all| frit::eval(all.iter().cloned().chain(twin.vars.iter().map(Var::get))).map(|()| all))
        {
            Ok(expected) => {
                let found = found.expect(&context);
                assert_eq!(contents(found.clone()), contents(expected), "{context}");
                assert_eq!((world.contents(), next_draw), (twin.contents(), floats(&Tensor::rand([1]))), "{context}");
                held.extend((change == 6).then(|| (found[0].clone(), contents([found[0].clone()]))));
                replays += usize::from(traces.get() == traces_before);
            }
            Err(error) => {
                assert_eq!(found.expect_err(&context).kind(), error.kind(), "{context}");
                assert_eq!(world.contents(), before, "{context}");
                twin.vars.iter().zip(twin_before.0).for_each(|(var, tensor)| var.set(tensor).unwrap());
                twin.position.set(twin_before.1).unwrap();
            }
        }
    }
    held.into_iter().for_each(|(tensor, then)| assert_eq!(contents([tensor]), then, "seed {seed}"));
    replays
}

#[test]
fn compiled_equals_plain() {
    let seeds = std::env::var("FRIT_SEEDS").unwrap_or("0..150".into());
    let (start, end) =
        seeds.split_once("..").map(|(start, end)| (start.parse().unwrap(), end.parse().unwrap())).unwrap();
    let replays: usize = (start..end).map(check).sum();
    assert!(replays as u64 >= 3 * (end - start), "only {replays} calls were replays");
}
