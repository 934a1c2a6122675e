//! The limits that a growing cluster meets under the default settings.

use ipnet::IpNet;

use super::Facts;
use crate::base::Error;
use crate::cluster::health::census::Machine;
use crate::model::spec::ComponentName::KubeControllerManager;
use crate::model::spec::{Cni, Role};

/// If its Node has no pod range because the others have them all. Its kubelet says only that it has no network.
pub(super) fn lack_of_range(facts: &Facts<'_>, machine: &Machine) -> Option<Error> {
    let spec = facts.spec;
    machine.node.as_ref().filter(|node| node.pod_range.is_none() && spec.network.cni == Cni::Vxlan)?;
    let taken = facts.kubernetes.as_ref().ok()?.nodes.iter().filter(|node| node.pod_range.is_some()).count();
    let masters = spec.groups.values().find(|group| group.role == Role::ControlPlane);
    let is_full = |range: &&IpNet| {
        let (flag, default) =
            if range.addr().is_ipv4() { ("node-cidr-mask-size-ipv4", 24) } else { ("node-cidr-mask-size-ipv6", 64) };
        let size =
            [flag, "node-cidr-mask-size"].into_iter().find_map(|it| spec.flag(masters, KubeControllerManager, it));
        let size: u8 = size.and_then(|size| size.parse().ok()).unwrap_or(default);
        taken >= 2_usize.saturating_pow(size.saturating_sub(range.prefix_len()).into())
    };
    let full = spec.network.pods.iter().find(is_full)?;
    let error =
        Error::permanent(format!("it gets no pod range, since {taken} Nodes have all of network.pods ({full})"));
    Some(error.fix("delete the Nodes that are no longer needed, or widen network.pods, which takes an outage"))
}

/// If a master's neighbour table, which `setting` limits to `room` entries, is nearly too small for all machines.
pub fn lack_of_neighbours(machines: usize, setting: &str, room: usize) -> Option<Error> {
    // Its pods and its routers take entries too.
    (machines >= room - room / 10).then(|| {
        let cause = format!("a master talks to {machines} machines, and loses packets beyond {room} in its subnet");
        Error::permanent(cause).fix(format!("set {setting} to {} under host.sysctls", 4 * machines))
    })
}
