//! Which assets a node needs, and the links to their programs.

use super::{Node, Step};
use crate::base::{Digest, Error, Result};
use crate::model::Paths;
use crate::model::paths::PROFILE;
use crate::model::spec::{Arch, AssetName, Cluster, Cni, ComponentName, Download, PerArch, Role};
use crate::platform::fetch::{Asset, Layout};

/// Starts the name of an image archive.
const IMAGE: &str = "image-";
const CONTROL_PLANE_ONLY: [AssetName; 4] =
    [AssetName::Etcd, AssetName::KubeApiserver, AssetName::KubeControllerManager, AssetName::KubeScheduler];

pub fn own_binary(sha256: Digest) -> Asset {
    Asset { name: AssetName::Keelson.as_str().into(), sha256, urls: Vec::new(), layout: Layout::Program }
}

/// The downloads alone, which can start before the node knows anything else about itself.
pub fn asset_steps(spec: &Cluster, role: Role, paths: &Paths, own_binary: &Asset) -> Result<Vec<Step>> {
    let programs = program_assets(spec, role, own_binary)?.into_iter().map(|(_, asset)| asset);
    Ok(programs.chain(image_assets(spec)?).map(|asset| download(paths, asset)).collect())
}

/// The services whose process is that asset's program.
pub fn services_run_from(asset: &Asset) -> impl Iterator<Item = &'static str> {
    let components = ComponentName::ALL.map(|name| (name.as_str(), name.as_str()));
    let all = components.into_iter().chain([("keelson", "keelson"), ("keelson", "keelson-api-proxy")]);
    all.filter(|(program, _)| *program == asset.name).map(|(_, service)| service)
}

/// Whether a new machine must have the asset before it starts the service. Any unit may call keelson.
pub fn waits_for(service: &str, asset: &str) -> bool {
    let besides = match service {
        "containerd" => asset == AssetName::Runc.as_str() || asset.starts_with(IMAGE),
        // A Node that is Ready gets pods, and they need a network and Services.
        "kubelet" => [AssetName::CniPlugins, AssetName::KubeProxy].iter().any(|name| name.as_str() == asset),
        _ => false,
    };
    besides || asset == service || asset == AssetName::Keelson.as_str()
}

/// The order of a new machine's downloads: first what begins the longest chain of starts, and last what no service needs.
pub fn wave_of(asset: &str, role: Role) -> u8 {
    let is_first = match role {
        Role::ControlPlane => waits_for("etcd", asset) || waits_for("kube-apiserver", asset),
        Role::Worker => waits_for("containerd", asset) || asset == AssetName::Kubelet.as_str(),
    };
    u8::from(!is_first) + u8::from(asset == AssetName::Kubectl.as_str())
}

pub(super) fn steps(node: &Node<'_>) -> Result<Vec<Step>> {
    let mut steps = asset_steps(node.spec(), node.group.role, &node.paths, &node.own_binary)?;
    for (name, asset) in program_assets(node.spec(), node.group.role, &node.own_binary)? {
        steps.push(match name {
            AssetName::CniPlugins => Step::Plugins {
                from: node.paths.package(&asset.sha256),
                into: node.paths.cni_programs(),
                replaceable: node.spec().network.cni == Cni::External,
                asset,
            },
            _ => links(&node.paths, name, &asset),
        });
    }
    steps.push(Step::public(PROFILE, format!("PATH=$PATH:{}\n", node.paths.programs())));
    Ok(steps)
}

pub(super) fn download(paths: &Paths, asset: Asset) -> Step {
    Step::Asset { folder: paths.package(&asset.sha256), asset }
}

pub(super) fn links(paths: &Paths, name: AssetName, asset: &Asset) -> Step {
    let package = paths.package(&asset.sha256);
    let from = match name {
        AssetName::Containerd => format!("{package}/bin"),
        AssetName::Etcd => package,
        _ => format!("{package}/{}", asset.name),
    };
    Step::Programs { name: asset.name.clone(), from, into: paths.programs() }
}

pub(super) fn image_assets(spec: &Cluster) -> Result<Vec<Asset>> {
    let asset = |(index, image): (usize, &PerArch)| {
        let Download { urls, sha256 } = for_this_machine(image, &format!("images[{index}]"))?;
        Ok(Asset { name: format!("{IMAGE}{}.tar", sha256.short()), sha256, urls, layout: Layout::Data })
    };
    spec.images.iter().enumerate().map(asset).collect()
}

fn program_assets(spec: &Cluster, role: Role, own_binary: &Asset) -> Result<Vec<(AssetName, Asset)>> {
    let mut assets = Vec::new();
    for (&name, pinned) in &spec.assets {
        if role == Role::ControlPlane || !CONTROL_PLANE_ONLY.contains(&name) {
            let Download { urls, sha256 } = for_this_machine(pinned, &format!("assets.{}", name.as_str()))?;
            assets.push((name, Asset { name: name.as_str().into(), sha256, urls, layout: layout(name) }));
        }
    }
    if !spec.assets.contains_key(&AssetName::Keelson) {
        assets.push((AssetName::Keelson, own_binary.clone()));
    }
    Ok(assets)
}

fn layout(name: AssetName) -> Layout {
    let archive = |strip, program: &[&str]| Layout::Archive {
        strip,
        must_hold: program.iter().map(|&path| path.into()).collect(),
    };
    match name {
        AssetName::Etcd => archive(1, &["etcd"]),
        AssetName::Containerd => archive(0, &["bin/containerd"]),
        AssetName::CniPlugins => archive(0, &[]),
        _ => Layout::Program,
    }
}

fn for_this_machine(pinned: &PerArch, field: &str) -> Result<Download> {
    let arch = Arch::OWN.as_str();
    pinned.for_arch(Arch::OWN).cloned().ok_or_else(|| {
        Error::invalid(format!("{field} has no entry for {arch}, which this machine is"))
            .fix(format!("add {field}.{arch} to cluster.yaml, and publish"))
    })
}
