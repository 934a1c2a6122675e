//! A component's flags, and what cluster.yaml gives the components of a group.

use std::ops::Deref;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cluster, Component, ComponentName, Group, is_dns_name};

const DEFAULT_DOMAIN: &str = "cluster.local";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Flag {
    Once(String),
    /// The flag is passed once for each.
    Repeated(Vec<String>),
}

impl Flag {
    pub fn values(&self) -> &[String] {
        match self {
            Self::Once(value) => std::slice::from_ref(value),
            Self::Repeated(values) => values,
        }
    }
}

/// The last value, which is what a program takes for a flag that has only one.
impl Deref for Flag {
    type Target = str;

    fn deref(&self) -> &str {
        self.values().last().map_or("", String::as_str)
    }
}

/// A component's settings on the nodes of one group.
#[derive(Clone, Copy)]
pub(super) struct Layers<'a>([Option<&'a Component>; 2]);

impl<'a> Layers<'a> {
    pub fn of(spec: &'a Cluster, group: &'a Group, name: ComponentName) -> Self {
        Self([group.components.get(&name), spec.components.get(&name)])
    }

    /// The group's, and then the cluster's.
    pub fn each(self) -> impl Iterator<Item = &'a Component> {
        self.0.into_iter().flatten()
    }

    /// In either spelling. The inner `None` is a flag that is removed.
    pub fn entry(self, name: &str) -> Option<Option<&'a Flag>> {
        let mut flags = self.each().flat_map(|layer| &layer.flags);
        flags.find(|(flag, _)| flag.replace('_', "-") == name).map(|(_, value)| value.as_ref())
    }

    pub fn flag(self, name: &str) -> Option<&'a str> {
        self.entry(name)?.map(Deref::deref)
    }

    /// `path` has dots between its keys.
    pub fn config(self, path: &str) -> Option<&'a Value> {
        let find = |layer: &'a Component| {
            let mut keys = path.split('.');
            let top = layer.config.get(keys.next()?)?;
            keys.try_fold(top, |value, key| value.get(key))
        };
        self.each().find_map(find).filter(|value| !value.is_null())
    }

    pub fn cluster_domain(self) -> Option<&'a str> {
        self.flag("cluster-domain").or_else(|| self.config("clusterDomain")?.as_str())
    }
}

/// In lower case, with no final dot. `None` if it is no DNS name.
pub(super) fn domain(text: &str) -> Option<String> {
    Some(text.trim_end_matches('.').to_ascii_lowercase()).filter(|name| is_dns_name(name))
}

impl Cluster {
    /// The value that a program's flag has on the nodes of `group`, or else in the cluster's own settings.
    pub fn flag<'a>(&'a self, group: Option<&'a Group>, component: ComponentName, name: &str) -> Option<&'a str> {
        Layers([group.and_then(|group| group.components.get(&component)), self.components.get(&component)]).flag(name)
    }

    pub fn repeats_a_flag(&self) -> bool {
        let layers = self.groups.values().map(|group| &group.components).chain([&self.components]);
        let mut flags = layers.flat_map(|layer| layer.values()).flat_map(|component| component.flags.values());
        flags.any(|flag| matches!(flag, Some(Flag::Repeated(_))))
    }

    /// The domains of Services: those that kubelets give their pods, and last `cluster.local`, which the issuer of
    /// tokens and many manifests name.
    pub fn cluster_domains(&self) -> Vec<String> {
        let of_group = |group| domain(Layers::of(self, group, ComponentName::Kubelet).cluster_domain()?);
        let mut domains: Vec<_> = self.groups.values().filter_map(of_group).filter(|it| it != DEFAULT_DOMAIN).collect();
        domains.sort();
        domains.dedup();
        domains.push(DEFAULT_DOMAIN.into());
        domains
    }
}
