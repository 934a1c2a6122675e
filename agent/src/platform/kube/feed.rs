//! Follows one collection of the API: a list, then a watch that resumes where it broke off.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch::Sender;
use tokio::time::Instant;

use super::Kube;
use super::client::{Form, Position};
use crate::base::{Error, Result};

/// The fields of an object that matter to its reader. A change of any other wakes nobody.
pub trait Object: DeserializeOwned + PartialEq {
    /// Unique in its collection.
    fn key(&self) -> String;
}

pub struct Feed<T> {
    /// By key. `None` until there has been a whole list.
    pub objects: Option<BTreeMap<String, T>>,
    pub is_watched: bool,
    /// A list has been refused for lack of a right.
    pub is_forbidden: bool,
}

impl<T> Default for Feed<T> {
    fn default() -> Self {
        Self { objects: None, is_watched: false, is_forbidden: false }
    }
}

impl<T> Feed<T> {
    pub fn list(&self) -> Option<Vec<&T>> {
        Some(self.objects.as_ref()?.values().collect())
    }
}

pub struct Follower<'a, T> {
    collection: &'a str,
    feed: &'a Sender<Feed<T>>,
    /// How far the objects are known. Without it they must be listed.
    version: Option<String>,
    /// When the API last answered.
    pub heard: Instant,
}

impl<'a, T: Object> Follower<'a, T> {
    pub fn new(collection: &'a str, feed: &'a Sender<Feed<T>>) -> Self {
        Self { collection, feed, version: None, heard: Instant::now() }
    }

    /// Keeps the feed up to date until the watch ends, within ten minutes. Call it again then.
    pub async fn follow(&mut self, kube: &Kube, once_watching: impl FnOnce()) -> Result<()> {
        let outcome = self.watch(kube, once_watching).await;
        self.feed.send_if_modified(|feed| std::mem::take(&mut feed.is_watched));
        outcome
    }

    async fn watch(&mut self, kube: &Kube, once_watching: impl FnOnce()) -> Result<()> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list(kube).await?,
        };
        // Spread out, so that the nodes do not all come back in the same second.
        let (query, seconds) = (format!("{}?allowWatchBookmarks=true", self.collection), fastrand::u32(300..600));
        let Some(mut events) = kube.watch(&query, &version, seconds).await? else { return self.start_over() };
        self.heard = Instant::now();
        once_watching();
        self.feed.send_modify(|feed| feed.is_watched = true);
        while let Some(line) = events.next_line().await.map_err(|cause| Error::transient(cause.to_string()))? {
            self.heard = Instant::now();
            self.take(&line)?;
        }
        Ok(())
    }

    async fn list(&mut self, kube: &Kube) -> Result<String> {
        let mut objects = BTreeMap::new();
        let take = |page: Vec<T>| {
            self.heard = Instant::now();
            objects.extend(page.into_iter().map(|object| (object.key(), object)));
        };
        let version = kube.pages(self.collection, Form::Whole, take).await?;
        self.feed.send_replace(Feed { objects: Some(objects), ..Feed::default() });
        Ok(self.version.insert(version).clone())
    }

    fn start_over(&mut self) -> Result<()> {
        self.version = None;
        Err(Error::transient("the Kubernetes API has ended the watch"))
    }

    fn take(&mut self, line: &str) -> Result<()> {
        let Event { r#type, object: Head { metadata } } = read::<Event<Head>>(line)?;
        match r#type.as_str() {
            "ERROR" => return self.start_over(),
            "BOOKMARK" => {}
            kind => {
                let object = read::<Event<T>>(line)?.object;
                let key = object.key();
                self.feed.send_if_modified(|feed| match &mut feed.objects {
                    Some(objects) if kind == "DELETED" => objects.remove(&key).is_some(),
                    Some(objects) if objects.get(&key) != Some(&object) => {
                        objects.insert(key, object);
                        true
                    }
                    _ => false,
                });
            }
        }
        self.version = Some(metadata.resource_version);
        Ok(())
    }
}

/// The error quotes nothing, since a pod may hold secrets.
fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|cause| Error::transient(format!("the Kubernetes API's answer is wrong at column {}", cause.column())))
}

#[derive(Deserialize)]
struct Event<T> {
    r#type: String,
    object: T,
}

#[derive(Deserialize)]
struct Head {
    #[serde(default)]
    metadata: Position,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(PartialEq, Deserialize)]
    struct Thing {
        name: String,
        size: u8,
    }

    impl Object for Thing {
        fn key(&self) -> String {
            self.name.clone()
        }
    }

    #[test]
    fn only_a_change_of_a_kept_field_wakes_a_reader_and_an_error_ends_in_a_new_list() {
        let feed = Sender::new(Feed::<Thing> { objects: Some(BTreeMap::new()), ..Feed::default() });
        let (mut follower, mut reader) = (Follower::new("", &feed), feed.subscribe());
        let events = [
            ("ADDED", r#""name": "a", "size": 1"#, true),
            ("MODIFIED", r#""name": "a", "size": 1, "heartbeat": 2"#, false),
            ("MODIFIED", r#""name": "a", "size": 2"#, true),
            ("BOOKMARK", r#""spec": {}"#, false),
            ("DELETED", r#""name": "a", "size": 2"#, true),
        ];
        for (version, (kind, fields, wakes)) in events.into_iter().enumerate() {
            let object = format!(r#"{{"metadata": {{"resourceVersion": "{version}"}}, {fields}}}"#);
            follower.take(&format!(r#"{{"type": "{kind}", "object": {object}}}"#)).unwrap();
            assert_eq!(reader.borrow_and_update().has_changed(), wakes, "{kind} {fields}");
            assert_eq!(follower.version, Some(version.to_string()));
        }
        let gone =
            r#"{"type": "ERROR", "object": {"kind": "Status", "metadata": {}, "status": "Failure", "code": 410}}"#;
        assert!(follower.take(gone).is_err() && follower.version.is_none());
    }
}
