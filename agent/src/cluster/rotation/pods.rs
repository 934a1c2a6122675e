//! What pods have been given: their tokens, and the cluster's CAs.

use serde::Deserialize;

use super::{Metadata, Wait, some_of, trust};
use crate::base::Result;
use crate::cluster::addons;
use crate::model::state::Lineage;
use crate::platform::kube::{Form, Kube};

const RUNNING: &str = "pods?fieldSelector=status.phase%3DRunning";
/// The ConfigMap from which each pod gets its ca.crt.
const PODS_CAS: &str = "kube-root-ca.crt";
const SYSTEM: &str = "/api/v1/namespaces/kube-system";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Pod {
    pub metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    name: String,
    projected: Projected,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Projected {
    sources: Option<Vec<Source>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    service_account_token: Option<Projection>,
    config_map: Option<Projection>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Projection {
    name: String,
    path: String,
}

impl Pod {
    /// Those that have not ended.
    pub async fn all_on(kube: &Kube, node: &str) -> Result<Vec<Self>> {
        let selector = format!("spec.nodeName%3D{node},status.phase!%3DSucceeded,status.phase!%3DFailed");
        kube.list(&format!("/api/v1/pods?fieldSelector={selector}"), Form::Whole).await
    }

    /// Below kubelet's folder.
    pub fn token_files(&self) -> impl Iterator<Item = String> {
        self.sources().filter_map(|(volume, source)| {
            let path = &source.service_account_token.as_ref()?.path;
            Some(format!("pods/{}/volumes/kubernetes.io~projected/{volume}/{path}", self.metadata.uid))
        })
    }

    fn has_cas(&self) -> bool {
        self.sources().any(|(_, source)| source.config_map.as_ref().is_some_and(|map| map.name == PODS_CAS))
    }

    fn sources(&self) -> impl Iterator<Item = (&String, &Source)> {
        let volumes = self.spec.volumes.iter();
        volumes.flat_map(|volume| volume.projected.sources.iter().flatten().map(move |source| (&volume.name, source)))
    }
}

/// The add-ons replace their own pods when the CAs change. This only tells whether that has ended.
pub(super) async fn await_addons(kube: &Kube, lineage: &Lineage) -> Result<Option<Wait>> {
    let map = kube.get(&format!("{SYSTEM}/configmaps/{PODS_CAS}")).await?.unwrap_or_default();
    let bundle = map["data"]["ca.crt"].as_str().unwrap_or_default();
    if trust::has_retired_ca(bundle, lineage) {
        let fix = "if this lasts, see the log of kube-controller-manager";
        return Ok(Some(Wait::new("pods are still given a retired CA", fix)));
    }
    let (pods, cas) =
        (kube.list::<Pod>(&format!("{SYSTEM}/{RUNNING}"), Form::Whole).await?, addons::fingerprint(bundle));
    let is_old = |pod: &&Metadata| pod.annotations.cas.as_ref().is_some_and(|its| *its != cas);
    let staying = pods.iter().map(|pod| &pod.metadata).filter(|pod| pod.deletion_timestamp.is_none());
    let old = Vec::from_iter(staying.filter(is_old).map(Metadata::full_name));
    Ok((!old.is_empty()).then(|| {
        let cause = format!("these pods of keelson's add-ons still have the old CAs: {}", some_of(&old));
        Wait::new(
            cause,
            "if this lasts, see why their successors are not ready: `kubectl -n kube-system describe pods`",
        )
    }))
}

/// The users' pods that began before the CAs last changed, and so may have read other CAs.
pub async fn with_older_cas(kube: &Kube) -> Result<Vec<String>> {
    let map = kube.metadata(&format!("{SYSTEM}/configmaps/{PODS_CAS}")).await?.unwrap_or_default();
    let managers = map["metadata"]["managedFields"].as_array().into_iter().flatten();
    let changed = managers.filter_map(|manager| manager["time"].as_str()).max();
    let is_older = |pod: &Metadata| changed.is_none_or(|changed| *pod.creation_timestamp <= *changed);
    let mut pods: Vec<Pod> = kube.list(&format!("/api/v1/{RUNNING}"), Form::Whole).await?;
    pods.retain(|pod| pod.has_cas() && pod.metadata.annotations.cas.is_none() && is_older(&pod.metadata));
    Ok(pods.iter().map(|pod| pod.metadata.full_name()).collect())
}
