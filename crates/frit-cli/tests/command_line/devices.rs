//! `frit doctor`, and `--device`.

use crate::program::{Run, frit};
use crate::support::TinyModel;

#[test]
fn doctor_lists_each_kind_of_device_or_says_how_to_get_it() {
    let text = frit(&["doctor"]).text();
    assert!(text.starts_with(&format!("cpu     {}, using ", std::env::consts::ARCH)), "{text}");
    for (kind, is_built) in [("cuda", cfg!(feature = "cuda")), ("wgpu", cfg!(feature = "wgpu"))] {
        let is_helpful = |line: &str| {
            line.starts_with(&format!("{kind}:0  "))
                || (line.starts_with(&format!("{kind}    none: "))
                    && (line.contains("install") || line.contains("nvidia-smi")))
        };
        assert_eq!(text.lines().any(is_helpful), is_built, "{text}");
    }
}

#[test]
#[ignore = "slow"]
fn doctor_checks_and_times_a_device() {
    let text = frit(&["doctor", "--check", "--device=cpu"]).text();
    let words = |start: &str| -> Vec<&str> {
        text.lines().find_map(|line| line.trim().strip_prefix(start)).unwrap().split_whitespace().collect()
    };
    for group in ["operations", "random graphs", "large shapes"] {
        let [right, "of", count, "agree"] = words(group)[..] else { panic!("{text}") };
        assert!(right == count && count.parse::<u32>().unwrap() > 100, "{text}");
    }
    assert_eq!((words("copy")[2], words("matmul")[2]), ("GB/s", "GFLOP/s"), "{text}");
}

#[test]
#[cfg(all(feature = "cuda", feature = "wgpu"))]
fn a_missing_device_is_an_error_and_never_the_cpu() {
    let folder = TinyModel::new().write();
    for device in ["cuda:200", "wgpu:200"] {
        let mut command = frit(&["generate", "x", "--device", device, "--model", folder.path().to_str().unwrap()]);
        let output = command.with_input("");
        let message = String::from_utf8(output.stderr).unwrap();
        let is_helpful = ["install", "choose from", "nvidia-smi"].iter().any(|word| message.contains(word));
        assert!(output.status.code() == Some(1) && output.stdout.is_empty() && is_helpful, "{message}");
    }
}

#[test]
#[ignore = "needs a GPU in FRIT_DEVICE"]
fn a_gpu_gives_the_greedy_tokens_of_the_cpu() {
    let (folder, gpu) = (TinyModel::new().write(), std::env::var("FRIT_DEVICE").unwrap());
    let model = folder.path().to_str().unwrap();
    let [found, expected] = [&gpu, "cpu"].map(|device| {
        let options = ["--temperature=0", "--max-tokens=24", "--json"];
        frit(&["generate", "hello", "--model", model, "--device", device]).args(options).json()["tokens"].take()
    });
    assert!(gpu != "cpu" && found == expected && found.as_array().unwrap().len() == 24, "{found} is not {expected}");
}
