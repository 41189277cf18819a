//! Data-parallel training against one process that takes the whole batch.

use std::ops::Range;

use frit::data::Batches;
use frit::distributed::{self, all_gather, all_reduce, average, average_weighted, broadcast_module, rank, shard, size};
use frit::prelude::*;
use frit::{ErrorKind, Grads, Quantization, Result, nn, optim};

use crate::jobs::{EVERY_JOB, THREE, TWO, alone_and_in};
use crate::{assert_fails, assert_near, assert_same_on_every_rank, floats};

/// A small transformer with dropout, which learns to give back each token of its input.
pub struct Run {
    pub model: nn::Sequential,
    pub optimizer: optim::AdamW,
    batches: Batches<1>,
}

impl Run {
    /// Its weights come from this seed. Afterwards the generator is the same for all.
    pub fn new(seed: usize) -> Result<Self> {
        frit::seed(seed as u64);
        let block = nn::TransformerEncoderLayer::new(32, 4).dim_feedforward(64).dropout(0.1).batch_first();
        let model =
            nn::Sequential::new().append(nn::Embedding::new(16, 32)).append(block).append(nn::Linear::new(32, 16));
        let optimizer = optim::AdamW::new(model.parameters(), 3e-3);
        frit::seed(99);
        Ok(Self { model, optimizer, batches: Batches::new([Tensor::randint(0, 16, [40, 10])], 8)?.shuffle(1) })
    }

    /// Takes a step on this rank's rows, and gives the loss of the whole batch.
    fn step(&self, tokens: &Tensor) -> Result<Tensor> {
        let loss = nn::cross_entropy(self.model.forward(tokens).flatten_axes(0, 1), tokens.flatten());
        self.optimizer.step(&average(loss.backward()?, &self.model)?.clip_norm(1.0))?;
        Ok(distributed::all_reduce_mean(loss))
    }

    pub fn losses(&self, steps: Range<usize>) -> Result<Tensor> {
        let batches = self.batches.clone().shard();
        let losses = batches.starting_at(steps.start).take(steps.len()).map(|[tokens]| self.step(&tokens));
        Ok(Tensor::stack(losses.collect::<Result<Vec<_>>>()?, 0))
    }

    /// The losses of one process that uses no collective. Its masks are those of rank 0.
    pub fn losses_alone(steps: usize) -> Result<Tensor> {
        let Self { model, optimizer, batches } = Self::new(0)?;
        let step = |[tokens]: [Tensor; 1]| {
            let loss = nn::cross_entropy(model.forward(&tokens).flatten_axes(0, 1), tokens.flatten());
            optimizer.step(&loss.backward()?.clip_norm(1.0)).map(|()| loss)
        };
        Ok(Tensor::stack(batches.starting_at(0).take(steps).map(step).collect::<Result<Vec<_>>>()?, 0))
    }
}

#[test]
fn ranks_follow_one_process_and_hold_the_same_weights() -> Result<()> {
    alone_and_in(EVERY_JOB, |folder| {
        if size() == 1 {
            Run::losses_alone(30)?.save(folder.join("losses.npy"))?;
        }
        let expected = Tensor::load(folder.join("losses.npy"))?;
        assert!(floats(&expected)[29] < floats(&expected)[0] / 4.0, "{expected}");
        for is_compiled in [false, true] {
            let run = Run::new(rank())?;
            broadcast_module(&run.model)?;
            let step = frit::compile(|[tokens]| run.step(&shard(tokens)));
            let replayed =
                || Tensor::stack(run.batches.starting_at(0).take(30).map(|it| Tensor::from(step.call(it))), 0);
            assert_near(&if is_compiled { replayed() } else { run.losses(0..30)? }, &expected, 1e-4);
            assert_same_on_every_rank(&(&run.model, &run.optimizer));
        }
        Ok(())
    })
}

#[test]
fn each_job_resumes_from_the_last_at_another_size() -> Result<()> {
    alone_and_in(&[(4, "tcp"), (2, "memory")], |folder| {
        if size() == 1 {
            Run::losses_alone(15)?.save(folder.join("losses.npy"))?;
        }
        // Only rank 0 can see the file.
        let (run, path) = (Run::new(rank())?, folder.join(format!("{}.safetensors", rank())));
        let done = distributed::resume(&path, &run.model, &run.optimizer)?;
        assert_eq!(done, [0, 10, 0, 5][size() - 1]);
        let expected = Tensor::load(folder.join("losses.npy"))?.narrow(0, done, 5);
        assert_near(&run.losses(done..done + 5)?, &expected, 1e-4);
        distributed::save_checkpoint(&path, &run.model, &run.optimizer, done + 5)?;
        assert_eq!((path.exists(), folder.join("0.safetensors").exists()), (rank() == 0, true));
        Ok(())
    })
}

#[test]
fn ranks_with_seeds_of_their_own_keep_them_when_they_resume() -> Result<()> {
    alone_and_in(THREE, |folder| {
        let (path, model) = (folder.join(format!("{}.safetensors", size())), Var::new(0));
        let start = || {
            frit::seed(rank() as u64);
            distributed::resume(&path, &model, &Var::new(0))
        };
        assert_eq!(start()?, 0);
        let first = floats(&all_gather(Tensor::rand([1])));
        distributed::save_checkpoint(&path, &model, &Var::new(0), 1)?;
        let second = floats(&Tensor::rand([4]));
        assert_eq!((start()?, floats(&Tensor::rand([4]))), (1, second));
        assert!(first[1..].iter().all(|&other| other != first[0]));
        Ok(())
    })
}

#[test]
fn a_checkpoint_that_fails_on_the_first_rank_fails_on_all() -> Result<()> {
    alone_and_in(TWO, |folder| {
        let (model, path) = (Var::new(Tensor::ones([2])), folder.join("run.safetensors"));
        let nowhere = folder.join("absent/run.safetensors");
        let error = assert_fails(distributed::save_checkpoint(&nowhere, &model, &model, 1), "absent/run.safetensors");
        assert_eq!(error.kind(), ErrorKind::Io);
        distributed::save_checkpoint(&path, &model, &model, 1)?;
        let error = assert_fails(distributed::resume(&path, &Var::new(Tensor::ones([3])), &model), "is [2], not [3]");
        assert_eq!((error.kind(), distributed::resume(&path, &model, &model)?), (ErrorKind::Shape, 1));
        Ok(())
    })
}

#[test]
fn a_broadcast_reaches_state_and_keeps_each_kind_of_var() -> Result<()> {
    #[derive(Module)]
    struct Mixed {
        norm: nn::BatchNorm,
        tied: [Var; 2],
        quantized: Var,
        #[module(transient)]
        cache: Var,
    }
    let make = |rank: usize| {
        frit::seed(rank as u64);
        let (norm, half) = (nn::BatchNorm::new(3), Var::param(Tensor::randn([3]).to_dtype(DType::BF16)));
        frit::eval([norm.forward(&Tensor::randn([5, 3]))])?;
        let quantized = Var::new(Tensor::randn([5, 32]).quantize(Quantization::Q8_0));
        Result::Ok(Mixed { norm, tied: [half.clone(), half], quantized, cache: Var::new(rank) })
    };
    alone_and_in(TWO, |_| {
        let (module, first) = (make(rank())?, make(0)?.state_dict());
        broadcast_module(&module)?;
        module.state_dict().iter().for_each(|(name, tensor)| assert_near(tensor, &first.get(name), 0.0));
        assert_eq!(module.quantized.get().quantization(), Some(Quantization::Q8_0));
        assert_eq!((module.parameters().len(), module.cache.get().item::<i64>()?), (3, rank() as i64));
        Ok(())
    })
}

#[test]
fn weights_make_unequal_and_empty_parts_exact() -> Result<()> {
    alone_and_in(THREE, |_| {
        frit::seed(0);
        let (model, data) = (nn::Linear::new(4, 2), Tensor::randn([7, 4]));
        // The mean of no rows is NaN, and this spreads it to the gradients.
        let grads = |rows: &Tensor| model.forward(rows).square().mean(..).square().log().backward();
        let mean = |rows: &Tensor| model.forward(rows).square().mean(..).backward();
        let weighted = |[rows]: [Tensor; 1]| {
            let own = shard(rows);
            let grads = if own.size(0) == 0 { grads(&own) } else { mean(&own) }?;
            Ok(average_weighted(grads, &model, own.size(0))?.get(&model.weight).unwrap())
        };
        let compiled = frit::compile(weighted).dynamic(0, 0, "rows");
        for rows in (1..=7).map(|count| data.narrow(0, 0, count)) {
            let expected = mean(&rows)?.get(&model.weight).unwrap();
            assert_near(&weighted([rows.clone()])?, &expected, 1e-5);
            assert_near(&compiled.call([rows])?, &expected, 1e-5);
        }
        assert_fails(average_weighted(mean(&data)?, &model, -1), "the weight is negative or not finite");
        assert_fails(average_weighted(mean(&data)?, &model, tensor![1, 2]), "a weight has one element");
        assert_fails(average(mean(&data)?, &model.weight), "1 of the 2 gradients are not for the module's parameters");
        Ok(())
    })
}

#[test]
fn gradients_go_in_few_buckets_and_keep_their_dtypes() -> Result<()> {
    alone_and_in(TWO, |_| {
        let small = [DType::F32, DType::F64, DType::BF16].repeat(20).into_iter().map(|dtype| (dtype, vec![3, 2]));
        let others = [vec![], vec![0, 2], vec![4_000_000], vec![3_000_000]].map(|shape| (DType::F32, shape));
        let vars: Vec<_> =
            small.chain(others).map(|(dtype, shape)| Var::param(Tensor::zeros(shape).to_dtype(dtype))).collect();
        let unused = Var::param(0.0);
        let averaged = |[scale]: [Tensor; 1]| {
            let own = |(number, var): (usize, &Var)| (var.clone(), var.get().ones_like() * number * &scale);
            let grads = average(Grads::from_iter(vars.iter().enumerate().map(own)), &(&vars, &unused))?;
            assert!(grads.get(&unused).is_none());
            Ok(vars.iter().flat_map(|var| grads.get(var)).collect::<Vec<_>>())
        };
        let scale = Tensor::full((), 2 * rank() + 1);
        for (number, (gradient, var)) in averaged([scale.clone()])?.iter().zip(&vars).enumerate() {
            assert_eq!((gradient.dtype()?, gradient.shape()?), (var.get().dtype()?, var.get().shape()?));
            assert!(gradient.eq(number * size()).all(..).item::<bool>()?);
        }
        // One for the doubles, and two for the rest, which are 28 MB.
        let report = frit::compile(averaged).explain([scale])?.to_string();
        let buckets = report.lines().filter(|line| line.split_whitespace().nth(1) == Some("average")).count();
        assert_eq!(buckets, if size() == 1 { 0 } else { 3 }, "{report}");
        Ok(())
    })
}

#[test]
fn averaging_keeps_no_activations_and_builds_no_more_plans() -> Result<()> {
    alone_and_in(TWO, |_| {
        let layer = |model: nn::Sequential, _| model.append(nn::Linear::new(16, 16)).append_fn(Tensor::tanh);
        let (model, x) =
            ((0..8).fold(nn::Sequential::new(), layer), Tensor::from_vec(vec![1f32; 1 << 18], [1 << 14, 16]));
        let (optimizer, mut seen) = (optim::Sgd::new(model.parameters(), 0.1), Vec::new());
        for _ in 0..10 {
            let scores = model.forward(&x);
            let grads = average(scores.mean(..).backward()?, &model)?;
            seen.push(frit::stats());
            assert_fails(scores.sum(..).backward(), "accumulated or averaged");
            optimizer.step(&grads)?;
            assert_eq!(all_reduce(1).item::<i64>()?, size() as i64);
        }
        // Other tests share the counters when this one runs alone. The input and the scores are a megabyte each.
        assert!(
            size() == 1 || (seen[9].plans_built == seen[4].plans_built && seen[9].live_bytes < 5 << 19),
            "{seen:?}"
        );
        Ok(())
    })
}
