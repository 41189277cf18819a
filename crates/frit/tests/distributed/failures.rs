//! Ranks that disagree, fail, leave or are killed. None may hang, or give a wrong value.

use std::process::{self, Command};

use frit::distributed::{self, all_gather, all_reduce, average, barrier, broadcast, broadcast_module, rank, size};
use frit::prelude::*;
use frit::{ErrorKind, Result};

use crate::jobs::{EVERY_JOB, THREE, TWO, folder, in_jobs, launch};
use crate::training::Run;
use crate::{assert_fails, assert_near, assert_same_on_every_rank, floats};

/// `odd` on the last rank, and `usual` on the others.
fn but_last<T>(usual: T, odd: T) -> T {
    if rank() == size() - 1 { odd } else { usual }
}

#[track_caller]
fn assert_disagree<T: std::fmt::Debug>(outcome: Result<T>, usual: &str, odd: &str) {
    let error = assert_fails(outcome, &format!("disagree: rank 0 has `{usual}`, but rank {} has `{odd}`", size() - 1));
    assert_eq!((error.kind(), error.location().map(|it| it.file())), (ErrorKind::Distributed, Some(file!())));
}

#[test]
fn every_rank_hears_of_a_mismatch_and_can_go_on() -> Result<()> {
    in_jobs(EVERY_JOB, |_| {
        let (x, usual) = (Tensor::ones([2, 3]), "all_reduce of f32[2, 3]");
        let odd_ones = [
            (Tensor::ones([100_000]), "f32[100000]"),
            (x.t(), "f32[3, 2]"),
            (Tensor::ones([0]), "f32[0]"),
            (x.to_dtype(DType::I32), "i32[2, 3]"),
            (x.to_dtype(DType::BF16), "bf16[2, 3]"),
        ];
        let calls = Var::new(0);
        let compiled = frit::compile(|[x]| calls.set(&calls + 1).map(|()| all_reduce(x)));
        for (odd, kind) in &odd_ones {
            assert_disagree(all_reduce(but_last(&x, odd)).check(), usual, &format!("all_reduce of {kind}"));
            assert_disagree(compiled.call([but_last(&x, odd)]), usual, &format!("all_reduce of {kind}"));
        }
        let is_odd = but_last(false, true);
        assert_disagree(if is_odd { all_gather(&x) } else { all_reduce(&x) }.check(), usual, "all_gather of f32[2, 3]");
        assert_disagree(if is_odd { barrier() } else { all_reduce(&x).check() }, usual, "barrier");
        let roots = ["broadcast from rank 0 of i64[]", "broadcast from rank 1 of i64[]"];
        assert_disagree(broadcast(5, but_last(0, 1)).check(), roots[0], roots[1]);

        // Only one rank's tensor has a gradient, so the others go on to a sum of the same shape.
        let weight = Var::param(&x);
        let sum = all_reduce(but_last(x.clone(), weight.get())).sum(..);
        let next = if is_odd { sum.backward().map(drop) } else { all_reduce(&x).check() };
        assert_disagree(next, usual, "the gradient of all_reduce of f32[2, 3]");

        assert_eq!((floats(&compiled.call([&x])?), calls.get().item::<i64>()?), (vec![size() as f64; 6], 1));
        Ok(())
    })
}

#[test]
fn models_that_differ_are_told_apart_by_name() -> Result<()> {
    in_jobs(THREE, |folder| {
        let experts = [0, 1, 2].map(|_| Var::param(Tensor::full([2], rank() as f32)));
        let loss = (&experts[0] * but_last(&experts[1], &experts[2])).sum(..);
        assert_disagree(average(loss.backward()?, &experts), "1: f32[2]", "2: f32[2]");

        let model = (&experts[0], Var::new(Tensor::zeros([but_last(3, 4)])));
        assert_disagree(broadcast_module(&model), "1: f32[3]", "1: f32[4]");
        assert_eq!(floats(&experts[0].get()), [rank() as f64; 2]);

        let saved = distributed::save_checkpoint(folder.join("run.safetensors"), &model, &model, but_last(5, 6));
        assert_disagree(saved, "save_checkpoint at step 5", "save_checkpoint at step 6");
        Ok(())
    })
}

/// The last rank's `attempt` fails on an index, and it goes on to the next, as a loop that skips bad batches would.
fn one_rank_skips(attempt: impl Fn(&Tensor) -> Result<f32>) -> Result<()> {
    assert_eq!(attempt(&tensor![0])?, 2.0);
    if rank() == size() - 1 {
        assert_eq!(assert_fails(attempt(&tensor![7]), "index 7 is out of range").kind(), ErrorKind::Index);
    }
    for _ in 0..2 {
        assert_fails(attempt(&tensor![0]), "rank 1 left out a collective, after this error: index 7 is out of range");
    }
    Ok(())
}

#[test]
fn a_rank_that_skips_a_collective_is_never_paired_with_the_wrong_one() -> Result<()> {
    let sum = |index: &Tensor| all_reduce(Tensor::ones([2]).gather(0, index));
    in_jobs(TWO, |_| one_rank_skips(|index| sum(index).item::<f32>()))
}

#[test]
fn nor_is_one_whose_compiled_call_fails() -> Result<()> {
    let compiled = frit::compile(|[index]| Ok(all_reduce(Tensor::ones([2]).gather(0, index))));
    in_jobs(TWO, |_| one_rank_skips(|index| compiled.call([index])?.item()))
}

#[test]
fn a_rank_that_ends_early_fails_the_others() -> Result<()> {
    if folder().is_some() {
        barrier()?;
        return match (rank(), std::env::var("ENDING").unwrap().as_str()) {
            (1, "return") => Ok(()),
            (1, "exit") => process::exit(0),
            (1, "error") => Err(frit::Error::msg("the data ran out")),
            (1, _) => panic!("the data ran out"),
            _ => all_reduce(1).check(),
        };
    }
    for (ending, job) in ["return", "exit", "error", "panic"].into_iter().zip(EVERY_JOB) {
        let (has_succeeded, output) = launch(*job, &[&format!("ENDING={ending}")], tempfile::tempdir()?.path());
        assert!(!has_succeeded && output.contains("all_reduce: rank 1 has ended without calling it"), "{output}");
        assert_eq!(output.contains("the data ran out"), ["error", "panic"].contains(&ending), "{output}");
    }
    Ok(())
}

#[test]
fn a_killed_rank_ends_the_job_and_the_last_checkpoint_resumes() -> Result<()> {
    if let Some(folder) = folder() {
        let (run, path) = (Run::new(rank())?, folder.join("run.safetensors"));
        let (done, expected) =
            (distributed::resume(&path, &run.model, &run.optimizer)?, Tensor::load(folder.join("losses.npy"))?);
        for step in done..12 {
            if (done, step, rank()) == (0, 7, 1) {
                Command::new("sh").args(["-c", "kill -KILL $PPID"]).status()?;
            }
            assert_near(&run.losses(step..step + 1)?, &expected.narrow(0, step, 1), 1e-4);
            if (step + 1) % 3 == 0 {
                distributed::save_checkpoint(&path, &run.model, &run.optimizer, step + 1)?;
            }
        }
        assert_same_on_every_rank(&run.model);
        println!("went from step {done} to the end");
        return Ok(());
    }
    let losses = Run::losses_alone(12)?;
    for [killed, resumed] in [[(4, "memory"), (2, "tcp")], [(2, "tcp"), (4, "memory")]] {
        let folder = tempfile::tempdir()?;
        losses.save(folder.path().join("losses.npy"))?;
        let (has_succeeded, output) = launch(killed, &[], folder.path());
        assert!(!has_succeeded && output.contains("Killed") && !output.contains("to the end"), "{output}");
        let (has_succeeded, output) = launch(resumed, &[], folder.path());
        assert!(has_succeeded && output.matches("went from step 6 to the end").count() == resumed.0, "{output}");
    }
    Ok(())
}

#[test]
fn processes_that_mpi_does_not_connect_refuse_to_train_alone() -> Result<()> {
    if folder().is_some() {
        assert_fails(broadcast_module(&Var::param(0.0)), "4 processes were started, but MPI does not connect them");
        assert_fails(distributed::shard(tensor![1]).check(), "MPI does not connect them");
        return Ok(());
    }
    let (has_succeeded, output) = launch((1, "memory"), &["OMPI_COMM_WORLD_SIZE=4"], tempfile::tempdir()?.path());
    assert!(has_succeeded && output.contains("1 passed"), "{output}");
    Ok(())
}
