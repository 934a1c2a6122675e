//! How far the chores of one stage have got.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::base::{Digest, Document, Error, Result, text};
use crate::model::state::unless_damaged;
use crate::platform::kube::{ConfigMap, Kube};

pub(super) const NAME: &str = "keelson-rotation";
const KEY: &str = "chores.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// That of the stage's lineage.
    pub generation: u64,
    /// The one that the masters were on.
    pub revision: Digest,
    /// `None` once all is done.
    pub waits_for: Option<Wait>,
}

impl Document for Progress {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub cause: String,
    pub fix: String,
}

impl Wait {
    pub(super) fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }

    pub fn error(&self) -> Error {
        Error::transient(text::printable(&self.cause)).fix(text::printable(&self.fix))
    }
}

impl Progress {
    pub async fn read(kube: &Kube) -> Result<Option<Self>> {
        unless_damaged(Self::from_json(ConfigMap::read(kube, NAME).await?.text(KEY).as_bytes(), NAME))
    }

    /// What keeps the stage of `generation` from being finished.
    pub fn wait_at(progress: Option<&Self>, generation: u64) -> Option<Wait> {
        match progress.filter(|progress| progress.generation == generation) {
            Some(progress) => progress.waits_for.clone(),
            None => Some(Wait::new(
                "the masters begin this stage's chores once all of them are ready on it",
                "if this lasts, see `keelson rollout`; if a master is gone for good, `kubectl delete node` it",
            )),
        }
    }

    pub(super) async fn post(&self, kube: &Kube) -> Result<()> {
        ConfigMap::apply(kube, NAME, json!({KEY: String::from_utf8_lossy(&self.to_json()?)})).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_finished_chores_of_the_very_stage_count() {
        let done = Progress { generation: 2, revision: Digest::of(""), waits_for: None };
        assert_eq!(Progress::wait_at(Some(&done), 2), None);
        assert!([1, 3].iter().all(|other| Progress::wait_at(Some(&done), *other).is_some()));
        assert!(Progress::wait_at(None, 2).is_some());
    }
}
