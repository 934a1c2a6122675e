//! Nodes by their metadata alone, in which masters and nodes leave notes for each other.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::registration::{CONTROL_PLANE, GROUP, NODES, ZONE};
use crate::base::{Error, Result, seconds_of};
use crate::platform::kube::{Form, Kube};

const LIST: &str = "PartialObjectMetadataList";

/// A Node that a master has made. Its kubelet can change its notes, but not its group or its role.
#[derive(Debug, Clone, Default)]
pub struct NotedNode {
    pub name: String,
    pub uid: String,
    pub group: String,
    /// Empty where there are none.
    pub zone: String,
    pub is_master: bool,
    /// In Unix seconds, by an API server's clock.
    pub created: Option<u64>,
    pub notes: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    name: String,
    uid: String,
    creation_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(from = "Item")]
struct Listed(Option<NotedNode>);

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
}

impl From<Item> for Listed {
    fn from(item: Item) -> Self {
        Self(NotedNode::of(item.metadata))
    }
}

pub(super) fn read<T: for<'a> Deserialize<'a>>(node: &Value) -> Result<T> {
    T::deserialize(node).map_err(|cause| Error::transient(format!("a Node cannot be read: {cause}")))
}

impl NotedNode {
    pub async fn all(kube: &Kube) -> Result<Vec<Self>> {
        Ok(kube.list(NODES, Form::Metadata).await?.into_iter().filter_map(|Listed(node)| node).collect())
    }

    pub async fn get(kube: &Kube, name: &str) -> Result<Option<Self>> {
        Self::in_json(kube.get(&format!("{NODES}/{name}")).await?.as_ref())
    }

    /// Also returns what resolves when it may have changed.
    pub async fn watched<'k>(kube: &'k Kube, name: &str) -> Result<(Option<Self>, impl Future<Output = ()> + use<'k>)> {
        let query = format!("{NODES}?fieldSelector=metadata.name%3D{name}");
        let list = kube.get_as(LIST, &query).await?;
        let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        Ok((Self::in_json(list["items"].get(0))?, async move { kube.until_changed(&query, &version).await }))
    }

    /// Writes a note, or removes it, unless it is so already.
    pub async fn note(&self, kube: &Kube, key: &str, text: Option<&str>) -> Result<()> {
        if self.notes.get(key).map(String::as_str) == text {
            return Ok(());
        }
        kube.merge(&self.path(), &json!({"metadata": {"annotations": {key: text}}})).await
    }

    pub(super) fn path(&self) -> String {
        format!("{NODES}/{}", self.name)
    }

    fn in_json(node: Option<&Value>) -> Result<Option<Self>> {
        Ok(node.map(read).transpose()?.and_then(|Listed(node)| node))
    }

    /// `None` unless a master has made it.
    pub(super) fn of(
        Metadata { name, uid, creation_timestamp, mut labels, mut annotations }: Metadata,
    ) -> Option<Self> {
        annotations.retain(|key, _| key.starts_with("keelson/"));
        Some(Self {
            name,
            uid,
            group: labels.remove(GROUP)?,
            zone: labels.remove(ZONE).unwrap_or_default(),
            is_master: labels.contains_key(CONTROL_PLANE),
            created: creation_timestamp.as_deref().and_then(seconds_of),
            notes: annotations,
        })
    }
}
