//! Asks the operator for what no file holds, such as a password.

use std::io::{self, BufRead as _, Read as _};

use nix::sys::termios::{self, LocalFlags, SetArg};

use super::{Secret, text};

/// Reads a line from standard input, which may be a pipe. `None` if there is none.
pub fn ask(question: &str, is_secret: bool) -> Option<Secret> {
    let stdin = io::stdin();
    let terminal = termios::tcgetattr(&stdin).ok().filter(|_| is_secret);
    if let Some(mut quiet) = terminal.clone() {
        quiet.local_flags.remove(LocalFlags::ECHO);
        termios::tcsetattr(&stdin, SetArg::TCSANOW, &quiet).ok()?;
    }
    eprint!("{question}: ");
    let mut line = String::new();
    let outcome = stdin.lock().take(8192).read_line(&mut line);
    if let Some(before) = terminal {
        let _ = termios::tcsetattr(&stdin, SetArg::TCSANOW, &before);
    }
    eprintln!();
    outcome.ok()?;
    text::normalize(&line).lines().next().filter(|answer| !answer.is_empty()).map(Secret::new)
}
