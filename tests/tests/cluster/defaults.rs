//! Production's defaults hold, judged by what the running components do.

use crate::cluster;

const PKI: &str = "/etc/kubernetes/pki";

#[test]
fn secrets_are_encrypted_in_etcd() {
    let cluster = cluster();
    cluster.kubectl("create secret generic at-rest --from-literal=text=secret-at-rest-marker").ok();
    cluster.kubectl("create configmap at-rest --from-literal=text=plain-at-rest-marker").ok();
    let stored = cluster.master.host.sh("grep -rahoE '(secret|plain)-at-rest-marker' /var/lib/etcd | sort -u").ok();
    assert_eq!(stored, "plain-at-rest-marker\n");
}

#[test]
fn etcd_admits_only_certificates_of_its_own_ca() {
    let cluster = cluster();
    let master = &cluster.master.host;
    let curl = |port: u16, name: Option<&str>| {
        let identity = name.map(|name| format!("--cert {PKI}/{name}.crt --key {PKI}/{name}.key")).unwrap_or_default();
        master.sh(&format!(
            "curl -fsS --http1.1 --cacert {PKI}/etcd/ca.crt {identity} https://{}:{port}/version",
            master.address
        ))
    };
    for (port, admitted) in [(2379, "apiserver-etcd-client"), (2380, "etcd/peer")] {
        assert!(curl(port, Some(admitted)).ok().contains("etcdserver"));
        curl(port, None).refused();
        curl(port, Some("apiserver-kubelet-client")).refused();
    }
}

#[test]
fn a_kubelet_may_touch_only_what_is_its_own() {
    let cluster = cluster();
    let as_worker =
        |command: &str| cluster.kubectl(&format!("--as system:node:worker --as-group system:nodes {command}"));
    as_worker("label node worker harmless=yes").ok();
    assert!(as_worker("label node worker node-restriction.kubernetes.io/trusted=yes").refused().contains("forbidden"));
    assert!(
        as_worker(&format!("label node {} harmless=yes", cluster.master.host.name)).refused().contains("forbidden")
    );
    assert!(as_worker("get secrets").refused().contains("forbidden"));
}

#[test]
fn kubelets_are_verified_and_refuse_strangers() {
    let cluster = cluster();
    let (master, worker) = (&cluster.master.host, cluster.worker.host.address);
    let status = format!("curl -sS -o /dev/null -w '%{{http_code}}' --cacert {PKI}/ca.crt https://{worker}:10250/pods");
    assert_eq!(master.sh(&status).ok(), "401");
    master.sh(&format!("curl -sS http://{worker}:10255/pods")).refused();
    let flags = master.sh("tr '\\0' '\\n' </proc/$(systemctl show -P MainPID kube-apiserver)/cmdline").ok();
    assert!(flags.contains(&format!("--kubelet-certificate-authority={PKI}/ca.crt")), "{flags}");
}

#[test]
fn the_aggregation_layer_has_a_ca_of_its_own() {
    let cluster = cluster();
    let master = &cluster.master.host;
    let published = cluster.kubectl("-n kube-system get configmap extension-apiserver-authentication -o json").json();
    let ca = published["data"]["requestheader-client-ca-file"].as_str().unwrap();
    assert_eq!(ca.trim(), master.read(&format!("{PKI}/front-proxy-ca.crt")).trim());
    assert_ne!(ca.trim(), master.read(&format!("{PKI}/ca.crt")).trim());

    // Only the front proxy's certificate may speak for another user.
    let whoami = |name: &str| {
        master.sh(&format!(
            r#"curl -fsS --cacert {PKI}/ca.crt --cert {PKI}/{name}.crt --key {PKI}/{name}.key \
               -H 'X-Remote-User: someone-else' --json '{{"kind": "SelfSubjectReview"}}' \
               https://{}:6443/apis/authentication.k8s.io/v1/selfsubjectreviews"#,
            master.address
        ))
    };
    assert!(whoami("front-proxy-client").ok().contains("someone-else"));
    assert!(!whoami("apiserver-kubelet-client").ok().contains("someone-else"));
}

#[test]
fn pods_run_in_systemds_cgroups() {
    let cluster = cluster();
    let cgroups = cluster.worker.host.sh("cat /proc/$(pgrep -xf 'sleep 1000000')/cgroup").ok();
    assert!(cgroups.contains("/kubepods.slice/") && cgroups.contains(".scope"), "{cgroups}");
}
