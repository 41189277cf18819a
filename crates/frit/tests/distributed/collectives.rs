//! Each collective against what one process computes from the tensors of all the ranks.

use frit::distributed::{
    all_gather, all_reduce, all_reduce_max, all_reduce_mean, all_reduce_min, barrier, broadcast, local_rank, rank,
    reduce_scatter, shard, size,
};
use frit::prelude::*;
use frit::{ErrorKind, Result};

use crate::jobs::{EVERY_JOB, THREE, TWO, alone_and_in};
use crate::{assert_fails, assert_near, floats};

type Collective = fn(&Tensor) -> Tensor;

/// From the tensors of all the ranks, along the first axis, to the result of one.
type Model = fn(&Tensor, usize) -> Tensor;

const CASES: [(Collective, Model); 7] = [
    (|x| all_reduce(x), |all, _| all.sum(0).to_dtype(all.dtype().unwrap())),
    (|x| all_reduce_max(x), |all, _| all.max(0)),
    (|x| all_reduce_min(x), |all, _| all.min(0)),
    (|x| broadcast(x, size() - 1), |all, _| all.slice(s![-1])),
    (|x| all_gather(x), |all, _| all.flatten_axes(0, 1)),
    (|x| reduce_scatter(x), |all, rank| part(&all.sum(0).to_dtype(all.dtype().unwrap()), rank)),
    (|x| all_reduce_mean(x.to_dtype(DType::F64)), |all, _| all.to_dtype(DType::F64).mean(0)),
];

fn part(x: &Tensor, rank: usize) -> Tensor {
    x.narrow(0, x.size(0) / size() * rank, x.size(0) / size())
}

/// Whole numbers under 251 for every rank, along the first axis.
fn for_all(shape: &[usize]) -> Tensor {
    let shape = [&[size()], shape].concat();
    (Tensor::arange(shape.iter().product::<usize>()) * 7919 % 251).reshape(shape)
}

fn own(all: &Tensor) -> Tensor {
    all.slice(s![rank()])
}

#[test]
fn each_gives_its_values_in_every_dtype_and_layout() -> Result<()> {
    use DType::*;
    alone_and_in(EVERY_JOB, |_| {
        assert_eq!(all_gather(local_rank()).to_vec::<i64>()?, Vec::from_iter(0..size() as i64));
        let dtypes = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];
        let mut inputs = dtypes.map(|dtype| (for_all(&[12, 3]) / 50).floor().to_dtype(dtype)).to_vec();
        // Sums that wrap, a view, and two kinds of empty tensor.
        inputs.extend([
            for_all(&[12, 70]).to_dtype(U8),
            for_all(&[12]) << 55,
            for_all(&[5, 12]).transpose(1, 2).flip(1),
        ]);
        inputs.extend([for_all(&[0, 3]), for_all(&[12, 0])]);
        for (all, (collective, model)) in inputs.iter().flat_map(|all| CASES.map(|case| (all, case))) {
            assert_near(&collective(&own(all)), &model(all, rank()), 1e-12);
        }
        barrier()
    })
}

#[test]
fn halves_are_rounded_once_and_nan_reaches_every_rank() -> Result<()> {
    alone_and_in(THREE, |_| {
        let half = |first: f64, others: f64| Tensor::full([1], [first, others][rank().min(1)]).to_dtype(DType::F16);
        assert_eq!(floats(&all_reduce(half(2048.0, 1.0))), [2047.0 + size() as f64]);
        assert_eq!(floats(&all_reduce_mean(half(60000.0, 60000.0))), [60000.0]);
        let x = Tensor::arange(size()).eq(rank()).select(f32::NAN, 1.0);
        for result in [all_reduce(&x), all_reduce_max(&x), all_reduce_min(&x)] {
            assert!(result.isnan().all(..).item::<bool>()?);
        }
        Ok(())
    })
}

#[test]
fn a_tensor_too_large_for_one_message_goes_in_pieces() -> Result<()> {
    alone_and_in(TWO, |_| {
        let all = for_all(&[6, 800_003]);
        frit::eval([&all])?;
        for (collective, model) in [0, 3, 4, 5].map(|case| CASES[case]) {
            assert!(collective(&own(&all)).eq(model(&all, rank())).all(..).item::<bool>()?);
        }
        Ok(())
    })
}

#[test]
fn derivatives_are_those_of_the_sum_of_all_losses() -> Result<()> {
    alone_and_in(THREE, |_| {
        let all = (for_all(&[6, 2]) / 251).to_dtype(DType::F64);
        let loss = |result: Tensor, rank: usize| (result * (rank + 1)).sin().sum(..);
        for (collective, model) in CASES {
            let ours = |x: &Tensor| Ok(frit::grad(|[x]| Ok(loss(collective(&x), rank())), [x])?[0].clone());
            let total =
                |all: &Tensor| (0..size()).fold(Tensor::zeros(()), |sum, rank| sum + loss(model(all, rank), rank));
            let theirs = |all: &Tensor| Ok(frit::grad(|[all]| Ok(total(&all)), [all])?[0].clone());
            assert_near(&ours(&own(&all))?, &own(&theirs(&all)?), 1e-12);

            let second = |first: &dyn Fn(&Tensor) -> Result<Tensor>, x: &Tensor| {
                frit::grad(|[x]| Ok(first(&x)?.square().sum(..)), [x]).map(|[second]| second)
            };
            assert_near(&second(&ours, &own(&all))?, &own(&second(&theirs, &all)?), 1e-9);

            let (_, change) = frit::jvp(|[x]| Ok(collective(&x)), [own(&all)], [own(&all).cos()])?;
            assert_near(&change, &frit::jvp(|[all]| Ok(model(&all, rank())), [&all], [all.cos()])?.1, 1e-12);

            let (parameter, compiled) = (Var::param(own(&all)), frit::compile(|[x]| Ok(loss(collective(&x), rank()))));
            let gradient = compiled.call([&parameter])?.backward()?.get(&parameter).unwrap();
            assert_near(&gradient, &own(&theirs(&all)?), 1e-12);
        }
        Ok(())
    })
}

#[test]
fn vmap_gives_what_a_loop_would() -> Result<()> {
    alone_and_in(THREE, |_| {
        let batch = (own(&for_all(&[2, 4, 6, 2])) / 251).to_dtype(DType::F64);
        let looped =
            |function: &dyn Fn(&Tensor) -> Tensor, x: &Tensor| Tensor::stack(x.unbind(0).iter().map(function), 0);
        let mapped = |function: &dyn Fn(&Tensor) -> Tensor, x: &Tensor| frit::vmap(|[x]| Ok(function(&x)), [x]).into();
        for (collective, _) in CASES {
            let slope = |x: &Tensor| frit::grad(|[x]| Ok(collective(&x).sin().sum(..)), [x]).map(|[it]| it).into();
            for function in [&collective as &dyn Fn(&Tensor) -> Tensor, &slope] {
                let found: Tensor = mapped(&|rows| mapped(function, rows), &batch);
                assert_near(&found, &looped(&|rows| looped(function, rows), &batch), 1e-12);
            }
        }
        // Only rank 0 uses the sums, and the second belongs to the outer batch alone.
        let inner = |rows: &Tensor| {
            let used = |row: &Tensor| [all_reduce(row) + all_reduce(rows).sum(0), row.clone()][rank().min(1)].clone();
            mapped(&used, rows)
        };
        let sum = all_reduce(&batch);
        assert_near(&mapped(&inner, &batch), [&(&sum + sum.sum(keep(1))), &batch][rank().min(1)], 1e-12);
        barrier()
    })
}

#[test]
fn none_is_merged_dropped_or_moved_whatever_each_rank_reads() -> Result<()> {
    // On rank 0 the four are alike, and constant. On the others each differs, and few are read, the last first.
    let function = |[x]: [Tensor; 1]| {
        let constant = Tensor::zeros([2]);
        let input = |turn: usize| if rank() == 0 { constant.clone() } else { &x * 10usize.pow(turn as u32) };
        let sums: Vec<_> = (0..4).map(|turn| barrier().map(|()| all_reduce(input(turn)))).collect::<Result<_>>()?;
        Ok(if rank() == 0 { sums } else { vec![sums[3].clone(), sums[1].clone()] })
    };
    alone_and_in(EVERY_JOB, |_| {
        let compiled = frit::compile(function);
        for call in 1..7 {
            let x = Tensor::from_vec(vec![call as f32; 2], [2]);
            // A rank may be replaying while another runs the closure.
            let sums = if (call + rank()).is_multiple_of(3) { function([x]) } else { compiled.call([x]) }?;
            let turns = if rank() == 0 { &[0, 1, 2, 3][..] } else { &[3, 1] };
            for (sum, &turn) in sums.iter().zip(turns) {
                assert_eq!(floats(sum), [(call * (size() - 1)) as f64 * 10f64.powi(turn); 2]);
            }
        }
        barrier()
    })
}

#[test]
fn one_plan_serves_every_length_and_can_be_profiled_by_one_rank() -> Result<()> {
    alone_and_in(TWO, |_| {
        let function = frit::compile(|[x]| Ok(all_gather(all_reduce(shard(&x).exp())) + 1)).dynamic(0, 0, "rows");
        let mut plans = Vec::new();
        for rows in [10, 12, 14, 16] {
            let x = Tensor::from_vec(vec![0f32; rows], [rows]);
            let (before, result) = (frit::stats().plans_built, function.call([&x])?);
            plans.push(frit::stats().plans_built - before);
            assert_eq!(floats(&result), vec![size() as f64 + 1.0; rows]);
            if rank() == 0 && rows == 16 {
                let report = function.profile([&x])?.to_string();
                assert_eq!(report.contains("all_reduce") && report.contains("all_gather"), size() > 1, "{report}");
            }
        }
        // Other tests share the counter when this one runs alone.
        assert!(size() == 1 || plans == [1, 0, 0, 0], "{plans:?}");
        barrier()
    })
}

#[test]
fn shards_cover_the_rows_in_order() -> Result<()> {
    alone_and_in(&[(4, "memory")], |_| {
        for rows in 0..10 {
            let part = shard(Tensor::arange(rows));
            let counts = all_gather(part.size(0));
            assert!((counts.max(0) - counts.min(0)).item::<i64>()? <= 1 && counts.slice(s![0]).ge(rows.min(1)).item()?);
            let before = counts.narrow(0, 0, rank()).sum(0);
            assert_near(&part, &(Tensor::arange(part.size(0)) + before), 0.0);
            assert_eq!(counts.sum(0).item::<i64>()?, rows);
        }
        Ok(())
    })
}

#[test]
fn a_mistake_that_all_make_is_named_and_does_no_harm() -> Result<()> {
    alone_and_in(TWO, |_| {
        let error = assert_fails(broadcast(1.0, 9).check(), "broadcast: there is no rank 9");
        assert_eq!((error.kind(), error.location().map(|it| it.line())), (ErrorKind::Index, Some(line!() - 1)));
        assert_fails(reduce_scatter(1.0).check(), "reduce_scatter: needs a first axis that is a multiple of");
        assert_eq!(reduce_scatter(Tensor::ones([3])).check().is_ok(), size() == 1);
        assert_fails(all_reduce_mean(1).check(), "all_reduce_mean: takes floats, not i64");
        assert_fails(shard(1.0).check(), "shard: a scalar has no rows");
        assert_fails(all_gather(Tensor::ones([2]) + Tensor::ones([3])).check(), "add: ");
        let inside = frit::host_op("outer", [1.0], (), |_: [&[f32]; 1], _: &mut [f32]| barrier());
        assert_fails(inside.item::<f32>(), "the closure of a `host_op` cannot call a collective");
        assert_eq!(all_reduce(1).item::<i64>()?, size() as i64);
        Ok(())
    })
}

#[cfg(feature = "mpi")]
#[test]
fn ranks_share_the_cores_unless_told_how_many_threads_to_use() -> Result<()> {
    let running = || std::fs::read_dir("/proc/self/task").unwrap().count();
    crate::jobs::in_jobs(TWO, |_| {
        let (before, cores) = (running(), std::thread::available_parallelism()?.get());
        let threads_used = || frit::eval([Tensor::rand([4096, 4096]).exp()]).map(|()| 1 + running() - before);
        assert!(((cores / 2).clamp(1, 64)..=(cores / 2).max(1)).contains(&threads_used()?));
        frit::set_threads(3)?;
        assert!(threads_used()? >= 3);
        Ok(())
    })
}
