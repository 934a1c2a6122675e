//! Logs a loop's error when it begins or changes, rather than at every turn.

use crate::base::{Error, Result};

pub(super) struct Complaint {
    about: String,
    last: Option<Error>,
}

impl Complaint {
    pub fn about(about: impl Into<String>) -> Self {
        Self { about: about.into(), last: None }
    }

    pub fn note(&mut self, outcome: Result<()>) {
        let error = outcome.err();
        if let Some(error) = error.as_ref().filter(|error| self.last.as_ref() != Some(error)) {
            tracing::warn!("{}: {error}", self.about);
        }
        self.last = error;
    }
}
