//! What every node runs: kubelet and kube-proxy.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::{Value, json};

use super::kubeconfig::Client;
use super::node::https;
use super::unit::{escaped, unit};
use super::{Machine, Node, Step, agent, hardening};
use crate::base::{Result, to_yaml};
use crate::model::paths::{self, KUBELET_CONFIG, PROXY_CONFIG, SWAP_MASK};
use crate::model::spec::{Cni, ComponentName, Firewall, Swap, join_ranges};
use crate::platform::pki::{CaName, Profile};

/// The certificates of any node. A worker gets exactly these by joining.
pub struct NodeProfiles {
    pub kubelet_client: Profile,
    pub kubelet_server: Profile,
    pub kube_proxy: Profile,
}

impl NodeProfiles {
    pub fn new(name: &str, addresses: &[IpAddr]) -> Self {
        let user = format!("system:node:{name}");
        let names = addresses.iter().map(ToString::to_string).chain([name.to_owned()]);
        Self {
            kubelet_client: Profile::client(CaName::Cluster, &user, Some("system:nodes")),
            kubelet_server: Profile::server(CaName::Cluster, &user, names),
            kube_proxy: Profile::client(CaName::Cluster, "system:kube-proxy", None),
        }
    }

    pub fn into_array(self) -> [Profile; 3] {
        [self.kubelet_client, self.kubelet_server, self.kube_proxy]
    }
}

pub(super) fn steps(node: &Node<'_>, machine: &Machine<'_>) -> Result<Vec<Step>> {
    let (spec, identity) = (node.spec(), machine.identity);
    let profiles = NodeProfiles::new(&identity.name, &identity.addresses);
    let api = https(Ipv4Addr::LOCALHOST.into(), spec.ports.api_proxy);
    // On a master, starting before the API server would only put them into their back-off.
    let after_api = ["keelson-api-proxy"].into_iter().chain(node.keys.map(|_| "kube-apiserver"));

    let mut steps = vec![
        Step::directory(paths::STATIC_PODS, 0o755),
        Step::certificate("kubelet", profiles.kubelet_server),
        Step::public(KUBELET_CONFIG, to_yaml(&node.config(ComponentName::Kubelet, kubelet_defaults(node, machine)))?),
    ];
    let proxy_config = node.config(ComponentName::KubeProxy, proxy_defaults(node, machine));
    if spec.network.has_kube_proxy() {
        steps.push(Step::public(PROXY_CONFIG, to_yaml(&proxy_config)?));
    }
    steps.extend(Client { name: "kubelet", profile: profiles.kubelet_client }.steps(&spec.name, &api)?);
    steps.extend(Client { name: "kube-proxy", profile: profiles.kube_proxy }.steps(&spec.name, &api)?);

    let flags = [
        ("config", KUBELET_CONFIG.into()),
        ("kubeconfig", paths::kubeconfig("kubelet")),
        ("hostname-override", identity.name.clone()),
        ("node-ip", identity.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")),
    ];
    // With no controller to answer it, this flag would leave the Node tainted for good.
    let external = spec.openstack.cloud_controller.enabled.then(|| ("cloud-provider", "external".into()));
    let mut kubelet = unit!("kubelet", node.command(ComponentName::Kubelet, flags.into_iter().chain(external)));
    kubelet.template = kubelet.template.replace("@BEFORE@", &before_kubelet(node));
    if spec.host.swap == Swap::Off {
        // An empty unit is a masked one. Else systemd switches swap on again whenever it starts anything.
        steps.push(Step::public(SWAP_MASK, String::new()));
        kubelet.reads.push(SWAP_MASK.into());
    }
    kubelet.reads.extend(Client::inputs("kubelet").into_iter().chain(agent::network_inputs()));
    kubelet.reads.extend([paths::certificate("kubelet"), paths::key("kubelet")]);
    kubelet.only_on_mounts(&node.extra_mounts());
    kubelet.needs.push("containerd");
    kubelet.after.extend(after_api.clone());
    steps.extend(kubelet.steps());

    if spec.network.has_kube_proxy() {
        let mut proxy = unit!("kube-proxy", node.command(ComponentName::KubeProxy, [("config", PROXY_CONFIG.into())]));
        proxy.template = proxy.template.replace("@BEFORE@", &before_proxy(node, &proxy_config));
        proxy.reads.extend(Client::inputs("kube-proxy"));
        proxy.after.extend(after_api);
        steps.extend(proxy.steps());
    } else {
        steps.push(Step::NoKubeProxy { program: node.paths.program("kube-proxy") });
    }
    steps.extend(user_data_steps(node));
    if spec.network.cni == Cni::Vxlan {
        let rules = include_str!("../../../../systemd/network-manager.rules");
        steps.push(Step::public(paths::NETWORK_UDEV_RULES, rules.into()));
    }
    Ok(steps)
}

/// In kubelet's own unit, so that it holds at every boot, whether or not the daemon is up yet.
fn before_kubelet(node: &Node<'_>) -> String {
    let spec = node.spec();
    let mut lines = String::from(if spec.host.swap == Swap::Off { "ExecStartPre=-swapoff --all\n" } else { "" });
    if let Some(words) = block_command(node) {
        lines += &format!("ExecStartPre={}\n", Vec::from_iter(words.iter().map(|word| escaped(word))).join(" "));
    }
    lines
}

/// If this fails, kube-proxy still starts: most Services work without it.
fn before_proxy(node: &Node<'_>, config: &Value) -> String {
    match config["mode"] == "nftables" {
        true => format!("ExecStartPre=-{} prepare-kube-proxy\n", escaped(&node.paths.program("keelson"))),
        false => String::new(),
    }
}

fn block_command(node: &Node<'_>) -> Option<Vec<String>> {
    let (spec, words) = (node.spec(), [node.paths.program("keelson"), "block-metadata".into()]);
    let firewall = (spec.firewall() == Firewall::Nftables).then(|| "--firewall=nftables".into());
    let words = words.into_iter().chain(firewall).chain(spec.metadata_service());
    (!spec.openstack.pods_reach_metadata).then(|| words.collect())
}

/// What keeps user-data from the host's users from the start of each boot. On a running node the daemon does that.
fn user_data_steps(node: &Node<'_>) -> Vec<Step> {
    let mut steps =
        vec![Step::public(paths::UDEV_RULES, include_str!("../../../../systemd/config-drive.rules").into())];
    if let Some(command) = block_command(node) {
        let [file, enabling, _service] = unit!("keelson-metadata", command).steps();
        steps.extend([file, enabling]);
    }
    steps
}

fn kubelet_defaults(node: &Node<'_>, machine: &Machine<'_>) -> Value {
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": paths::CA},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": "systemd",
        "clusterDNS": Vec::from_iter(node.spec().dns_address()),
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": format!("unix://{}", paths::CONTAINERD_SOCKET),
        "failCgroupV1": false,
        "failSwapOn": node.spec().host.swap == Swap::Off,
        "readOnlyPort": 0,
        "resolvConf": machine.resolv_conf,
        "staticPodPath": paths::STATIC_PODS,
        "tlsCertFile": paths::certificate("kubelet"),
        "tlsPrivateKeyFile": paths::key("kubelet"),
        "volumePluginDir": "/var/lib/kubelet/volumeplugins",
    });
    if let Some(provider_id) = &machine.identity.provider_id {
        config["providerID"] = provider_id.as_str().into();
    }
    hardening::add_to_kubelet(node, machine.capacity, &mut config);
    if !node.group.taints.is_empty() {
        config["registerWithTaints"] = json!(node.group.taints);
    }
    config
}

fn proxy_defaults(node: &Node<'_>, machine: &Machine<'_>) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "bindAddress": machine.identity.address(),
        "clientConnection": {"kubeconfig": paths::kubeconfig("kube-proxy")},
        "clusterCIDR": join_ranges(&node.spec().network.pods),
        "hostnameOverride": machine.identity.name,
        "mode": node.spec().firewall(),
    })
}
