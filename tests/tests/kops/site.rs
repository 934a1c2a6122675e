//! What `kops update cluster` would have made of the fixtures in agent/tests/kops: keys, a store and boot configs.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson::base::Digest;
use keelson_tests::{Cloud, Service, merge, repository, run};
use serde_json::{Value, json};

pub const CLUSTER: &str = "lab.k8s.local";
pub const KEYPAIR_ID: &str = "7000000000000000000000000001";

/// A certificate and its RSA key, in PKCS #1 as kOps keeps them. It stands for every keyset.
pub static CA: LazyLock<[String; 2]> = LazyLock::new(|| {
    let key = openssl(&["genrsa", "-traditional", "2048"], "");
    [openssl(&["req", "-x509", "-key", "/dev/stdin", "-subj", "/CN=kubernetes-ca", "-days", "3650"], &key), key]
});

pub fn openssl(arguments: &[&str], input: &str) -> String {
    run(Command::new("openssl").args(arguments), input.as_bytes()).ok().trim_end().to_owned() + "\n"
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|cause| panic!("{}: {cause}", path.as_ref().display()))
}

pub fn put(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

/// Everything below `folder`, by its path from there with a leading slash.
pub fn walk(folder: &Path) -> BTreeMap<String, PathBuf> {
    let found = run(Command::new("find").arg(folder).args(["-mindepth", "1", "-printf", "%P\\n"]), b"").ok();
    found.lines().map(|name| (format!("/{name}"), folder.join(name))).collect()
}

/// Shows any change of what is in `folder`.
pub fn snapshot(folder: &Path) -> BTreeMap<String, (u32, u32, Vec<u8>)> {
    let entry = |path: PathBuf| {
        let found = path.symlink_metadata().unwrap();
        (found.mode(), found.uid(), if found.is_file() { fs::read(&path).unwrap() } else { Vec::new() })
    };
    walk(folder).into_iter().map(|(name, path)| (name, entry(path))).collect()
}

/// Copies a folder into the container kops-state.
pub fn upload(cloud: &Cloud, folder: &Path) {
    cloud.create_container("kops-state");
    let mut curl = cloud.lab().command("curl");
    curl.args(["-sSf", "--fail-early", "-H", &format!("X-Auth-Token: {}", cloud.token().get("token"))]);
    for (name, path) in walk(folder).into_iter().filter(|(_, path)| path.is_file()) {
        curl.arg("-T").arg(path).arg(format!("{}/kops-state{name}", cloud.endpoint(Service::Swift)));
    }
    run(&mut curl, b"").ok();
}

pub fn secret(text: &str) -> String {
    json!({"Data": BASE64_STANDARD.encode(text)}).to_string()
}

/// An entry of `Assets` for a file that is served below `base`.
pub fn asset(base: &str, file: &Path) -> String {
    let hash = Digest::of_reader(fs::File::open(file).unwrap()).unwrap();
    format!("{hash}@{base}/{}", file.file_name().unwrap().display())
}

pub fn worker_config(assets: &[String]) -> Value {
    let mut config = yaml(&read(repository("agent/tests/kops/node.yaml")));
    config["Assets"] = json!({"amd64": assets, "arm64": assets});
    config
}

/// Also writes its keysets, secrets and manifests below `store`, which nodes know as `base`.
pub fn control_plane_config(mut config: Value, store: &Path, base: &str) -> Value {
    let own = read(repository("agent/tests/kops/control-plane.yaml")).replace("swift://kops-state/lab", base);
    merge(&mut config, yaml(&own));
    config["CAs"].as_object_mut().unwrap().values_mut().for_each(|bundle| *bundle = CA[0].clone().into());
    config["APIServerConfig"]["ServiceAccountPublicKeys"] = openssl(&["pkey", "-pubout"], &CA[1]).into();
    let [public, private] = CA.each_ref().map(|pem| BASE64_STANDARD.encode(pem));
    let keys = json!([{"id": "1"}, {"id": KEYPAIR_ID, "publicMaterial": public, "privateMaterial": private}]);
    for keyset in config["KeypairIDs"].as_object().unwrap().keys() {
        // As an old cluster has it.
        let name = if keyset == "service-account" { "master" } else { keyset };
        let keyset = json!({"kind": "Keyset", "spec": {"keys": keys, "primaryId": "1"}});
        put(store.join(format!("pki/private/{name}/keyset.yaml")), keyset.to_string());
    }
    let pod = |name: &str| {
        let spec = json!({"hostNetwork": true, "containers": [{"name": name, "image": "localhost/lab/absent:1"}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}).to_string()
    };
    put(store.join("manifests/etcd/main-a.yaml"), pod("etcd-manager"));
    put(store.join("manifests/static/kube-apiserver-healthcheck.yaml"), pod("healthcheck"));
    config
}

/// `source` has `ConfigBase` or `ConfigServer`, and what else there is to add.
pub fn boot_config(role: &str, config: &str, source: Value) -> Value {
    let mut boot = json!({
        "CloudProvider": "openstack",
        "ClusterName": CLUSTER,
        "InstanceGroupName": "a",
        "InstanceGroupRole": role,
        "NodeupConfigHash": BASE64_STANDARD.encode(Digest::of(config).0),
    });
    merge(&mut boot, source);
    boot
}

pub fn config_server(address: &str) -> Value {
    let server = json!({"servers": [format!("https://{address}:3988/")], "CACertificates": CA[0]});
    json!({"APIServerIPs": [address], "ConfigServer": server})
}
