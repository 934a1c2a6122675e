//! What the daemon's duties find wrong while the node itself may be ready: for `status` and the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::base::{Document, Error};
use crate::host::{Care, Root, Saved};

static CURRENT: Mutex<Troubles> = Mutex::new(Troubles { topics: BTreeMap::new(), transient: BTreeSet::new() });

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Troubles {
    pub topics: BTreeMap<String, String>,
    /// The topics whose error time may mend.
    #[serde(default)]
    pub transient: BTreeSet<String>,
}

impl Document for Troubles {
    const FORMAT: u32 = 1;
}

impl Saved for Troubles {
    const PATH: &str = "/run/keelson/troubles.json";
    const MODE: u32 = 0o644;
    const CARE: Care = Care::Plain;
}

/// One duty's line. It goes when the duty ends.
pub struct Trouble {
    root: Root,
    topic: String,
}

impl Trouble {
    pub fn new(root: &Root, topic: impl Into<String>) -> Self {
        Self { root: root.clone(), topic: topic.into() }
    }

    /// It leaves out the panic's own words, which may quote a secret.
    pub fn of_panic() -> Error {
        Error::lasting("it met a bug in keelson, and is started again")
            .fix("report the panic that `journalctl -u keelson` shows")
    }

    /// Logs only what is news.
    pub fn set(&self, error: Option<&Error>) {
        let (topic, line) = (&self.topic, error.map(Error::on_one_line));
        match (self.replace(error), line) {
            (before, Some(line)) if before.as_ref() != Some(&line) => tracing::warn!("{topic}: {line}"),
            (Some(_), None) => tracing::info!("{topic}: in order again"),
            _ => {}
        }
    }

    fn replace(&self, error: Option<&Error>) -> Option<String> {
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        let before = match error {
            Some(error) => current.topics.insert(self.topic.clone(), error.on_one_line()),
            None => current.topics.remove(&self.topic),
        };
        current.transient.remove(&self.topic);
        current.transient.extend(error.filter(|error| error.is_passing()).map(|_| self.topic.clone()));
        // Failing to tell must not stop the duty.
        let _ = current.save(&self.root);
        before
    }
}

impl Drop for Trouble {
    fn drop(&mut self) {
        self.replace(None);
    }
}
