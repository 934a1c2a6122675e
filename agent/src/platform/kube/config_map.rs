//! The ConfigMaps in kube-system in which masters keep what they decide together.

use serde_json::{Value, json};

use super::Kube;
use crate::base::Result;

const MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

/// One as it was read. It need not exist.
pub struct ConfigMap {
    name: &'static str,
    found: Option<Value>,
}

impl ConfigMap {
    pub async fn read(kube: &Kube, name: &'static str) -> Result<Self> {
        Ok(Self { name, found: kube.get(&format!("{MAPS}/{name}")).await? })
    }

    pub fn exists(&self) -> bool {
        self.found.is_some()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        let data = self.found.iter().filter_map(|map| map["data"].as_object()).flatten();
        data.map(|(key, text)| (key.as_str(), text.as_str().unwrap_or_default()))
    }

    /// Empty if it has no such key.
    pub fn text(&self, key: &str) -> &str {
        self.found.as_ref().and_then(|map| map["data"][key].as_str()).unwrap_or_default()
    }

    /// Fails if somebody else has written or made the ConfigMap since it was read.
    pub async fn swap(&self, kube: &Kube, data: Value) -> Result<()> {
        let version = self.found.as_ref().and_then(|found| found["metadata"]["resourceVersion"].as_str());
        kube.swap(MAPS, self.name, version, data).await
    }

    /// Adds keys whatever has been written since. Fails if there is no such ConfigMap.
    pub async fn add(&self, kube: &Kube, data: Value) -> Result<()> {
        kube.merge(&format!("{MAPS}/{}", self.name), &json!({"data": data})).await
    }

    /// Sets `data` in place of what this last set, and makes the ConfigMap if need be.
    pub async fn apply(kube: &Kube, name: &str, data: Value) -> Result<()> {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
        kube.apply(&format!("{MAPS}/{name}"), &map).await
    }
}

impl Kube {
    /// Compare-and-swap of a ConfigMap in `collection`: sets the keys of `data` and removes those that are null.
    /// Fails unless it still has `version`, or with none is still missing.
    pub async fn swap(&self, collection: &str, name: &str, version: Option<&str>, mut data: Value) -> Result<()> {
        let Some(version) = version else {
            data.as_object_mut().into_iter().for_each(|data| data.retain(|_, text| !text.is_null()));
            return self.create(collection, &json!({"metadata": {"name": name}, "data": data})).await;
        };
        self.merge(&format!("{collection}/{name}"), &json!({"metadata": {"resourceVersion": version}, "data": data}))
            .await
    }
}
