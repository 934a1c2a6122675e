//! Results go to standard output, as text or JSON; progress and logs go to standard error.

use std::io::{self, Write};

use serde::Serialize;

use crate::base::{Error, IoContext, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    /// Prints `result` as JSON, or else the text, which should end in a newline.
    pub fn print(self, result: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let rendered = match self {
            Self::Text => text(),
            Self::Json => {
                let json = serde_json::to_string_pretty(result);
                json.map_err(|cause| Error::lasting(format!("cannot encode the result: {cause}")))? + "\n"
            }
        };
        let mut stdout = io::stdout().lock();
        match stdout.write_all(rendered.as_bytes()).and_then(|()| stdout.flush()) {
            // The reader, such as `head`, has all it wants.
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.at("write to", "standard output"),
        }
    }
}
