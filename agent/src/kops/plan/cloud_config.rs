//! The cloud.config from which etcd-manager and the control plane take their OpenStack credentials.

use super::Planner;
use crate::kops::environment::Environment;
use crate::kops::field::Field;

pub const IN_TREE: &str = "/etc/kubernetes/in-tree-cloud.config";

impl Planner<'_> {
    pub(super) fn cloud_config(&mut self) {
        let openstack = self.config.get("Openstack");
        if !self.node.boot.is_control_plane && self.config.get("KubeletConfig.cloudProvider").text() == "external" {
            openstack.whole();
            return;
        }
        // These are for kOps itself and its add-ons.
        openstack.pass_over(&["router", "metadata", "insecureSkipVerify", "network.availabilityZoneHints", "monitor"]);
        let balancer = ["floatingNetwork", "floatingSubnet", "subnetID", "flavorID"];
        openstack.get("loadbalancer").pass_over(&balancer);
        let storage = openstack.get("blockStorage");
        storage.pass_over(&["override-volume-az", "metricsEnabled", "createStorageClass", "clusterName"]);
        storage.pass_over(&["csiPluginImage", "csiTopologySupport"]);

        let sections = [
            ("global", global(&self.node.record.launch.environment)),
            ("LoadBalancer", load_balancer(&openstack)),
            ("BlockStorage", block_storage(&storage)),
            ("Networking", networking(&openstack.get("network"))),
        ];
        let sections = sections.iter().filter(|(_, lines)| !lines.is_empty());
        let text: String = sections.map(|(name, lines)| format!("[{name}]\n{}\n", lines.concat())).collect();
        self.file("/etc/kubernetes/cloud.config", 0o600, &text);
        self.file(IN_TREE, 0o600, text);
    }
}

fn quoted(key: &str, value: &str) -> String {
    format!("{key}=\"{}\"\n", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn line(key: &str, value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:,".contains(c));
    if is_plain { format!("{key}={value}\n") } else { quoted(key, value) }
}

fn global(environment: &Environment) -> Vec<String> {
    let variables = [
        ("auth-url", "OS_AUTH_URL"),
        ("username", "OS_USERNAME"),
        ("password", "OS_PASSWORD"),
        ("region", "OS_REGION_NAME"),
        ("tenant-id", "OS_TENANT_ID OS_PROJECT_ID"),
        ("tenant-name", "OS_TENANT_NAME OS_PROJECT_NAME"),
        ("domain-name", "OS_DOMAIN_NAME"),
        ("domain-id", "OS_DOMAIN_ID"),
        ("application-credential-id", "OS_APPLICATION_CREDENTIAL_ID"),
        ("application-credential-secret", "OS_APPLICATION_CREDENTIAL_SECRET"),
    ];
    let first_set = |names: &str| names.split(' ').map(|name| environment.get(name)).find(|value| !value.is_empty());
    variables.map(|(key, names)| quoted(key, first_set(names).unwrap_or_default())).into()
}

/// Each row is a key, its field, and its value where that is not set.
fn lines(section: &Field<'_>, rows: &[(&str, &str, &str)]) -> Vec<String> {
    let rows = rows.iter().filter(|_| section.is_set());
    rows.map(|(key, field, default)| line(key, &section.get(field).text_or(default))).collect()
}

fn load_balancer(openstack: &Field<'_>) -> Vec<String> {
    let rows = [
        ("floating-network-id", "floatingNetworkID", ""),
        ("lb-method", "method", ""),
        ("lb-provider", "provider", ""),
        ("use-octavia", "useOctavia", "false"),
        ("manage-security-groups", "manageSecurityGroups", "false"),
        ("enable-ingress-hostname", "enableIngressHostname", "false"),
        ("ingress-hostname-suffix", "ingressHostnameSuffix", "nip.io"),
    ];
    let (mut all, monitor) = (lines(&openstack.get("loadbalancer"), &rows), openstack.get("monitor"));
    if !all.is_empty() && monitor.is_set() {
        all.push(line("create-monitor", "yes"));
        let rows = [
            ("monitor-delay", "delay", ""),
            ("monitor-timeout", "timeout", ""),
            ("monitor-max-retries", "maxRetries", "0"),
        ];
        all.extend(lines(&monitor, &rows));
    }
    all
}

fn block_storage(storage: &Field<'_>) -> Vec<String> {
    let rows = [("bs-version", ""), ("ignore-volume-az", "false"), ("ignore-volume-microversion", "false")];
    lines(storage, &rows.map(|(key, default)| (key, key, default)))
}

fn networking(network: &Field<'_>) -> Vec<String> {
    let one = |field| network.get(field).filled().into_iter().collect();
    let values = [
        ("ipv6-support-disabled", one("ipv6SupportDisabled")),
        ("public-network-name", network.get("publicNetworkNames").texts()),
        ("internal-network-name", network.get("internalNetworkNames").texts()),
        ("address-sort-order", one("addressSortOrder")),
    ];
    values.iter().flat_map(|(key, values): &(_, Vec<String>)| values.iter().map(|value| line(key, value))).collect()
}
