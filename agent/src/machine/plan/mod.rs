//! From what a node should be to the steps that make it so.
//!
//! Planning does no I/O and reads no clock: equal nodes give equal plans, which golden tests hold.

mod accept_ra;
mod agent;
mod authorization;
mod containerd;
mod control_plane;
mod etcd;
mod hardening;
mod host_settings;
mod impact;
mod kernel;
mod kubeconfig;
mod kubelet;
mod node;
mod oidc;
mod programs;
mod restarts;
mod settings;
mod step;
mod unit;

pub use agent::{agent_steps, agent_unit};
pub use host_settings::HostSetting;
pub use impact::Impact;
pub use kubeconfig::embedded_kubeconfig;
pub use kubelet::NodeProfiles;
pub use node::{Machine, Node, network_policy, no_proxy_list};
pub use programs::{asset_steps, own_binary, services_run_from, waits_for, wave_of};
pub use restarts::restarts;
pub use step::{Contents, Service, Step};
pub use unit::{environment_line, escaped};

use crate::base::Result;
use crate::model::paths;
use crate::platform::pki::CaName;

/// A step comes after those that it depends on.
pub fn plan(node: &Node<'_>) -> Result<Vec<Step>> {
    let mut steps = programs::steps(node)?;
    steps.push(Step::directory(paths::STATE, 0o700));
    steps.extend(accept_ra::steps(node));
    steps.extend(kernel::steps(node));
    steps.extend(agent::network_steps(node));
    steps.push(node.ca_bundle(CaName::Cluster, paths::CA));
    steps.extend(containerd::steps(node)?);
    steps.extend(agent::service(&node.paths).steps());

    if let Some(machine) = &node.machine {
        steps.extend(agent::api_proxy(node).steps());
        if let Some(keys) = node.keys {
            steps.extend(etcd::steps(node, machine));
            steps.extend(control_plane::steps(node, machine, keys)?);
        }
        steps.extend(kubelet::steps(node, machine)?);
    }
    hardening::restrict_files(node.spec(), &mut steps);
    add_operators_files(node, &mut steps);
    host_settings::add(node, &mut steps);

    if node.machine.is_none() {
        // An image must start nothing before it knows which node it is.
        steps.retain(|step| !matches!(step, Step::Service(_) | Step::Link { .. } | Step::Image { .. }));
    }
    Ok(steps)
}

/// `check` refuses keelson's own paths, but a published revision may have one. There the operator's file wins.
fn add_operators_files(node: &Node<'_>, steps: &mut Vec<Step>) {
    let is_ours = |groups: &[String]| groups.is_empty() || groups.iter().any(|group| group == node.group_name);
    let files = Vec::from_iter(node.spec().files.iter().filter(|file| is_ours(&file.groups)));
    let known = files.iter().map(|file| (&file.path, Step::file(&file.path, file.mode.0, file.content.clone())));
    let private = node.spec().private_files_of(node.group_name).map(|file| &file.path);
    let missing = private.filter(|path| !files.iter().any(|file| file.path == **path));
    for (place, file) in known.chain(missing.map(|path| (path, Step::Kept { path: path.clone() }))) {
        steps.retain(|step| !matches!(step, Step::File { path, .. } | Step::Link { path, .. } if path == place));
        steps.push(file);
        for step in steps.iter_mut() {
            if let Step::Service(service) = step
                && paths::is_drop_in_of(place, service.name)
            {
                service.inputs.push(place.clone());
            }
        }
    }
}
