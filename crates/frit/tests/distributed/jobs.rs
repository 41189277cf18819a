//! Running a test as every rank of a job.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use frit::{Result, distributed};

/// The number of ranks, and what connects them.
pub type Job = (usize, &'static str);

pub const EVERY_JOB: &[Job] = &[(2, "memory"), (4, "memory"), (2, "tcp"), (4, "tcp")];
pub const TWO: &[Job] = &[(2, "memory")];
pub const THREE: &[Job] = &[(3, "memory")];

/// In a rank of a test's job, the folder that the ranks share.
pub fn folder() -> Option<PathBuf> {
    env::var_os("FRIT_TEST_FOLDER").map(PathBuf::from)
}

/// Runs this test again, after the words of `launcher`. Gives whether it succeeded, and all that it printed.
pub fn run_again(launcher: &[&str], folder: &Path) -> (bool, String) {
    let mut command = Command::new(launcher[0]);
    command.args(&launcher[1..]).arg(env::current_exe().unwrap()).env("FRIT_TEST_FOLDER", folder);
    // A hang is then a failure.
    command.env("MPIEXEC_TIMEOUT", "300");
    let output = command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// As `run_again`, as a job whose ranks also get these variables. `FRIT_TEST_LAUNCHER` names another launcher.
pub fn launch((ranks, transport): Job, variables: &[&str], folder: &Path) -> (bool, String) {
    let own = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/isolated-mpirun");
    let launcher = env::var("FRIT_TEST_LAUNCHER").unwrap_or(own.into());
    let (ranks, expected) = (ranks.to_string(), format!("FRIT_TEST_RANKS={ranks}"));
    run_again(&[&[&launcher, &ranks, transport, "env", &expected], variables].concat(), folder)
}

/// Runs `body` in this process alone, and then as in `in_jobs`.
pub fn alone_and_in(jobs: &[Job], body: impl Fn(&Path) -> Result<()>) -> Result<()> {
    run(true, if cfg!(feature = "mpi") { jobs } else { &[] }, body)
}

/// Runs `body` on every rank of one job after another. All are given the same folder.
#[cfg(feature = "mpi")]
pub fn in_jobs(jobs: &[Job], body: impl Fn(&Path) -> Result<()>) -> Result<()> {
    run(false, jobs, body)
}

fn run(is_also_alone: bool, jobs: &[Job], body: impl Fn(&Path) -> Result<()>) -> Result<()> {
    if let Some(folder) = folder() {
        assert_eq!(Ok(distributed::size().to_string()), env::var("FRIT_TEST_RANKS"));
        return body(&folder).map(|()| println!("this rank is done"));
    }
    let folder = tempfile::tempdir()?;
    if is_also_alone {
        assert_eq!((distributed::rank(), distributed::size(), distributed::local_rank()), (0, 1, 0));
        body(folder.path())?;
    }
    for &job in jobs {
        let (has_succeeded, output) = launch(job, &[], folder.path());
        assert!(has_succeeded && output.matches("this rank is done").count() == job.0, "{job:?}:\n{output}");
    }
    Ok(())
}

#[cfg(all(unix, not(feature = "mpi")))]
#[test]
fn without_the_feature_a_launched_process_says_that_it_is_alone() -> Result<()> {
    if folder().is_some() {
        assert_eq!((distributed::size(), distributed::all_reduce(7).item::<i64>()?), (1, 7));
        return Ok(());
    }
    let (has_succeeded, output) = run_again(&["env", "OMPI_COMM_WORLD_SIZE=4"], tempfile::tempdir()?.path());
    assert!(has_succeeded && output.matches("each of the 4 processes works alone").count() == 1, "{output}");
    Ok(())
}
