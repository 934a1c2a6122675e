//! Removes keelson's files, and leaves those of others.

use std::collections::BTreeSet;

use super::Outcome;
use crate::apply::{self, Applier, Issuer, Report};
use crate::base::{Error, Result};
use crate::host::{Root, systemd};
use crate::plan::paths::{BOOT_CONFIG, KUBERNETES, PKI, STATE, STATIC_PODS, UNITS};
use crate::plan::{Paths, Step};

/// Below /etc/kubernetes, and keelson's whatever its journal says: that may have been lost, and these hold keys.
const ALWAYS_OURS: [&str; 8] = [
    "admin.conf",
    "controller-manager.conf",
    "scheduler.conf",
    "kubelet.conf",
    "kube-proxy.conf",
    "encryption.yaml",
    "scheduler.yaml",
    "kube-proxy.yaml",
];
const OWN_FILES: [&str; 3] =
    ["/etc/profile.d/keelson.sh", "/etc/modules-load.d/keelson.conf", "/etc/sysctl.d/90-keelson.conf"];
const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
/// User-data makes it.
const SHORTCUT: &str = "/usr/local/bin/keelson";

pub(super) async fn remove_settings(root: &Root, services: &[&str], outcome: &mut Outcome) -> Result<()> {
    // Against an empty plan, every file that keelson created and nobody has changed since is stale.
    let (report, mut steps) = (Report::quiet(), Vec::new());
    let applier = Applier::new(root, false, &report)?;
    applier.add_removals(&mut steps)?;
    steps.retain(|step| !matches!(step, Step::Absent { path } if path == BOOT_CONFIG));
    applier.configure(&steps, &Issuer::Nobody).await?;

    let units = services.iter().map(|name| format!("{UNITS}/{name}.service"));
    let settings = ALWAYS_OURS.iter().map(|name| format!("{KUBERNETES}/{name}"));
    units.chain(settings).chain(OWN_FILES.map(String::from)).try_for_each(|path| root.remove(path))?;
    systemd::reload().await?;
    for folder in [PKI, "/var/lib/kubelet", "/var/log/pods", "/var/log/containers", "/run/containerd", "/run/keelson"] {
        empty(root, folder)?;
        remove_if_empty(root, folder);
    }
    keelson_gossip::hosts::remove(&root.follow("/etc/hosts")).map_err(|cause| Error::lasting(cause.to_string()))?;

    [STATIC_PODS, KUBERNETES, "/etc/containerd"].iter().for_each(|folder| remove_if_empty(root, folder));
    let is_there = |path: &&str| root.follow(path).exists();
    outcome.kept.extend(
        [KUBERNETES, CONTAINERD_CONFIG]
            .into_iter()
            .filter(is_there)
            .map(|path| format!("{path}, which others have written to")),
    );
    // Without a registry they could not be had again.
    outcome
        .kept
        .extend(["/var/lib/containerd"].into_iter().filter(is_there).map(|path| format!("the images in {path}")));
    Ok(())
}

pub(super) fn remove_programs_and_state(root: &Root, paths: &Paths) -> Result<()> {
    if std::fs::read_link(root.locate(SHORTCUT)).is_ok_and(|target| target.as_os_str() == &*paths.program("keelson")) {
        root.remove(SHORTCUT)?;
    }
    apply::prune(root, paths, &BTreeSet::new())?;
    for folder in [paths.programs(), paths.packages(), paths.cni_programs(), paths.install_dir().into()] {
        remove_if_empty(root, &folder);
    }
    ["/etc/keelson", STATE].into_iter().try_for_each(|folder| {
        empty(root, folder)?;
        remove_if_empty(root, folder);
        Ok(())
    })
}

/// The folder itself may be a mount point.
pub(super) fn empty(root: &Root, folder: &str) -> Result<()> {
    let mut names = root.names_in(folder).into_iter().filter(|name| name != "lost+found");
    names.try_for_each(|name| root.remove_tree(format!("{folder}/{name}")))
}

fn remove_if_empty(root: &Root, folder: &str) {
    let _ = std::fs::remove_dir(root.locate(folder));
}
