//! Running a program to its end.

use std::fmt;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

#[derive(Debug, Clone)]
#[must_use = "nothing has checked the exit status"]
pub struct Outcome {
    command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command` with `input` as its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: &[u8]) -> Outcome {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // A program may end without reading its input.
        scope.spawn(move || stdin.write_all(input).ok());
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Outcome { command: line, code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

impl Outcome {
    /// Its output if it succeeded, in the form that [`eventually`](crate::eventually) takes.
    pub fn result(self) -> Result<String, Self> {
        if self.code == Some(0) { Ok(self.stdout) } else { Err(self) }
    }

    /// Its output. Panics unless it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        match self.result() {
            Ok(stdout) => stdout,
            Err(outcome) => panic!("{outcome}"),
        }
    }

    /// Its error output. Panics if it succeeded.
    #[track_caller]
    pub fn refused(self) -> String {
        assert_ne!(self.code, Some(0), "this should have failed: {self}");
        self.stderr
    }

    /// Its output as JSON. Panics unless it succeeded.
    #[track_caller]
    pub fn ok_json(&self) -> Value {
        assert_eq!(self.code, Some(0), "{self}");
        self.json()
    }

    /// The cause that `--output json` gives. Panics unless it exited with `status`, and its output is one
    /// document with an error of this kind.
    #[track_caller]
    pub fn fails_as(&self, status: i32, kind: &str) -> String {
        assert_eq!(self.code, Some(status), "{self}");
        let error = self.json()["error"].take();
        let text = |field: &str| error[field].as_str().unwrap_or_default().to_owned();
        assert_eq!(text("kind"), kind, "{self}");
        assert!(!text("cause").is_empty() && !text("fix").is_empty(), "{self}");
        text("cause")
    }

    /// Its output as JSON, whatever its exit status.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self}"))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ended with {:?}\n{}{}", self.command, self.code, self.stdout, self.stderr)
    }
}
