//! Starting the program and judging what it printed.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

/// The program, offline and with none of the user's own settings.
pub fn frit(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_frit"));
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("HF_") || upper.starts_with("HUGGINGFACE_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env_remove("FRIT_DEBUG").env("HF_HUB_OFFLINE", "1").env("HF_HOME", env!("CARGO_TARGET_TMPDIR"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What a write meets once a file has 512 bytes.
#[cfg(unix)]
#[derive(Clone, Copy)]
pub enum Mishap {
    FullDisk,
    Kill,
}

#[cfg(unix)]
impl Mishap {
    /// Runs `command` under a limit on the size of files, whose signal is ignored or kills.
    #[track_caller]
    pub fn strikes(self, command: &Command) {
        let trap = if matches!(self, Self::FullDisk) { "trap '' XFSZ;" } else { "" };
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!(r#"{trap} ulimit -c 0; ulimit -f 1; exec "$0" "$@""#));
        shell.arg(command.get_program()).args(command.get_args());
        shell.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        match self {
            Self::FullDisk => shell.fails(1, "File too large"),
            Self::Kill => assert_eq!(shell.with_input("").status.code(), None),
        }
    }
}

pub trait Run {
    fn with_input(&mut self, input: impl AsRef<[u8]>) -> Output;

    /// Standard output, after a run that succeeded.
    #[track_caller]
    fn text(&mut self) -> String {
        success(self.with_input(""))
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Expects no result, and one message that says `expected`. Only a wrong call may add lines of usage.
    #[track_caller]
    fn fails(&mut self, status: i32, expected: &str) {
        let output = self.with_input("");
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{message}");
        assert!(message.starts_with("error: ") && message.contains(expected), "{message:?} does not say {expected:?}");
        assert!(status == 2 || message.lines().count() == 1, "{message}");
        assert!(!message.contains(".rs:"), "{message}");
        assert!(output.stdout.is_empty());
    }
}

impl Run for Command {
    fn with_input(&mut self, input: impl AsRef<[u8]>) -> Output {
        let mut child = self.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        child.wait_with_output().unwrap()
    }
}

#[track_caller]
pub fn success(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
