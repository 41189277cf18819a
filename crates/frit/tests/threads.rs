//! How many threads work. A pool starts only those that it has tasks for, so counting them counts the tasks.

#![cfg(target_os = "linux")]

use std::collections::HashSet;
use std::process::Command;
use std::{env, fs, thread};

use frit::nn;
use frit::prelude::*;

fn ones(shape: &[usize]) -> Tensor {
    Tensor::from_vec(vec![1f32; shape.iter().product()], shape)
}

/// The caller's, and those that a new pool starts.
fn threads_used(result: &Tensor) -> usize {
    let running = || fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path()).collect::<HashSet<_>>();
    let before = running();
    frit::eval([result]).unwrap();
    1 + running().difference(&before).count()
}

#[test]
fn the_main_kernels_have_tasks_for_64_threads() {
    let (square, heads, images) = (ones(&[2048, 2048]), ones(&[1, 12, 1024, 64]), ones(&[8, 64, 56, 56]));
    let (points, bodies, matrix) = (ones(&[8192, 1, 32]), ones(&[2048, 3]), ones(&[1024, 1024]));
    let (offsets, padded) = (bodies.unsqueeze(0) - bodies.unsqueeze(1), nn::Convolution::new().padding(1));
    let (doubles, places) =
        (Tensor::from_vec(vec![1f64; 1 << 18], [512, 512]), Tensor::from_vec(vec![0i64; 1024], [1024]));
    let work = [
        ("gelu", (ones(&[1024, 3072]) + ones(&[3072])).gelu()),
        ("chain", (square.flatten() * square.flatten()).relu()),
        ("softmax", ones(&[4096, 1024]).softmax(1)),
        ("sum of columns", ones(&[4096, 4096]).sum(0)),
        ("sum of all", ones(&[1 << 24]).sum(0)),
        ("transpose", square.t() + &square),
        ("kmeans", (points - ones(&[64, 32])).square().sum(-1).argmin(1)),
        ("nbody", (&offsets * (offsets.square().sum(keep(-1)) + 0.01).pow(-1.5)).sum(1)),
        ("matmul", matrix.matmul(&matrix)),
        ("matmul of f64", doubles.matmul(&doubles)),
        ("linear", ones(&[128, 384]).matmul(ones(&[1536, 384]).t())),
        ("gemv", ones(&[1, 2048]).matmul(ones(&[8192, 2048]).t())),
        ("attention", nn::Attention::new().causal().apply(&heads, &heads, &heads)),
        ("convolution", padded.apply(&images, ones(&[64, 64, 3, 3]))),
        ("depthwise", padded.groups(64).apply(&images, ones(&[64, 1, 3, 3]))),
        ("sort", matrix.sort(1).0),
        ("scan", square.cumsum(1)),
        ("gather", square.index_select(0, &places)),
    ];
    drop(offsets);
    let count = |(name, result): &(&'static str, Tensor)| {
        // A change in the number makes a new pool.
        [1, 64].into_iter().try_for_each(frit::set_threads).unwrap();
        (*name, threads_used(result))
    };
    // One round of 56 tasks, as the convolution has, ends sooner than two rounds of smaller ones.
    let short: Vec<_> = work.iter().map(count).filter(|found| !(56..=64).contains(&found.1)).collect();
    assert_eq!(short, []);
}

/// Hides the real control groups from one process, and shows it a quota of `$1` in both of their layouts.
const WITH_QUOTA: &str = r#"set -e; mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup
for group in $(cut -d: -f3 /proc/self/cgroup); do mkdir -p ".$group" "cpu$group"; touch ".$group/cgroup.controllers"; done
echo "$1 100000" > cpu.max; echo "$1" > cpu/cpu.cfs_quota_us; echo 100000 > cpu/cpu.cfs_period_us; shift; exec "$@""#;

#[test]
#[ignore = "needs two cores, `taskset`, and a mount namespace from `unshare`"]
fn the_default_follows_affinity_and_quota() {
    if env::var_os("FRIT_TEST_CHILD").is_some() {
        std::process::exit(100 + threads_used(&ones(&[1024, 1024]).exp()) as i32);
    }
    let threads_under = |wrapper: &[&str]| {
        let mut child = Command::new(wrapper[0]);
        child
            .args(&wrapper[1..])
            .arg(env::current_exe().unwrap())
            .env("FRIT_TEST_CHILD", "1")
            .env_remove("FRIT_THREADS");
        let output = child.args([thread::current().name().unwrap(), "--exact", "--ignored"]).output().unwrap();
        assert!(output.status.code() > Some(100), "{output:?}");
        output.status.code().unwrap() - 100
    };
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim();
    assert_eq!(threads_under(&["taskset", "--cpu-list", cores.split([',', '-']).next().unwrap()]), 1);
    for (quota, threads) in [("20000", 1), ("150000", 1), ("200000", 2)] {
        assert_eq!(
            threads_under(&["unshare", "--map-root-user", "--mount", "sh", "-c", WITH_QUOTA, "sh", quota]),
            threads
        );
    }
}
