//! Telling which of a node's services have been started anew.

use std::collections::BTreeMap;

use crate::Host;

/// By service, what changes each time that it starts.
pub fn invocations(host: &Host) -> BTreeMap<String, String> {
    let units = "keelson keelson-api-proxy containerd kubelet kube-proxy etcd kube-apiserver kube-controller-manager kube-scheduler";
    let shown = host.sh(&format!("systemctl show --value --property=Id,InvocationID {units}")).ok();
    let pairs = shown.split("\n\n").filter_map(|unit| unit.trim().split_once(".service\n"));
    pairs.map(|(name, id)| (name.into(), id.into())).collect()
}

pub fn restarted_since(host: &Host, before: &BTreeMap<String, String>) -> Vec<String> {
    invocations(host).into_iter().filter(|(name, id)| before.get(name) != Some(id)).map(|(name, _)| name).collect()
}
