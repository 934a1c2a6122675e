//! Golden plans. A case is a folder in tests/plans: cluster.yaml without its assets, node.yaml, and the expected plan.txt.
//!
//! `UPDATE_PLANS=1 cargo test --workspace --test offline plans` writes the expected files anew; read the diff.

use std::fs;
use std::path::Path;

use keelson::base::Digest;
use keelson::identity::Identity;
use keelson::node::network_policy;
use keelson::pki::{Cas, public_key_of};
use keelson::plan::{self, Contents, Machine, Node, Paths, Step};
use keelson::state::{ClusterSecrets, Logins, Revision};
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    group: String,
    identity: Option<Identity>,
    member: Option<String>,
    #[serde(default)]
    logins: Logins,
}

const ASSETS: &str =
    "kubelet kubectl kube-proxy kube-apiserver kube-controller-manager kube-scheduler etcd containerd runc cni-plugins";

fn render(folder: &Path) -> String {
    let asset =
        |name| format!("  {name}: {{urls: ['https://mirror.example/{name}'], sha256: '{}'}}\n", Digest::of(name));
    let assets: String = ASSETS.split(' ').map(asset).collect();
    let text = format!("{}assets:\n{assets}", fs::read_to_string(folder.join("cluster.yaml")).unwrap());
    let spec = keelson::spec::parse(&text, folder).unwrap();
    let case: Case = serde_saphyr::from_str(&fs::read_to_string(folder.join("node.yaml")).unwrap()).unwrap();

    let keys = ClusterSecrets::generate(&spec.name).unwrap().0.control_plane;
    let [cluster, etcd, front_proxy] =
        ["cluster", "etcd", "front proxy"].map(|name| vec![format!("<the {name} CA>\n")]);
    let mut network = network_policy(&spec, case.logins.proxy.as_ref());
    network.no_proxy = plan::no_proxy_list(&spec);
    let revision = Revision {
        cluster_id: "id".into(),
        spec,
        signers: vec![],
        cas: Cas { cluster, etcd, front_proxy },
        gossip_authorities: vec![],
        sealed: Digest::of(""),
        recipients: vec![],
        assets_in_store: false,
        lineage: Default::default(),
    };
    let group = &revision.spec.groups[&case.group];
    let machine =
        |identity| Machine { identity, resolv_conf: "/etc/resolv.conf".into(), etcd_member: case.member.as_deref() };
    let steps = plan::plan(&Node {
        revision: &revision,
        group_name: &case.group,
        group,
        paths: Paths::new(&revision.spec.host.install_dir),
        own_binary: plan::own_binary(Digest::of("keelson")),
        network: &network,
        logins: &case.logins,
        keys: (group.role == keelson::spec::Role::ControlPlane).then_some(&keys),
        machine: case.identity.as_ref().map(machine),
    });

    let is_random = |path: &str| path.ends_with(".key") || path.ends_with("encryption.yaml");
    let describe = |step: &Step| match step {
        Step::File { path, mode, .. } if is_random(path) => format!("==== secret file {path} {mode}\n"),
        Step::File { path, mode, contents: Contents::Secret(secret) } => {
            format!("==== secret file {path} {mode}\n{}", secret.expose())
        }
        Step::File { path, mode, contents } => format!("==== file {path} {mode}\n{}", contents.expose()),
        other => format!("==== {}\n", serde_json::to_string(other).unwrap()),
    };
    let text: String = steps.unwrap().iter().map(describe).collect();
    let text = text.replace(&keys.cas.cluster[0].certificate, "<the signing CA>\n");
    let text = text.replace(&public_key_of(&keys.service_account_keys[0]).unwrap(), "<the public keys>\n");
    ASSETS
        .split(' ')
        .chain(["keelson"])
        .fold(text, |text, name| text.replace(&Digest::of(name).to_string(), &format!("<{name}>")))
}

#[test]
fn plans_are_as_reviewed() {
    let cases: Vec<_> = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/plans")).unwrap().collect();
    assert!(!cases.is_empty());
    for folder in cases.into_iter().map(|entry| entry.unwrap().path()) {
        let (actual, file) = (render(&folder), folder.join("plan.txt"));
        if std::env::var_os("UPDATE_PLANS").is_some() {
            fs::write(&file, &actual).unwrap();
        }
        let expected = fs::read_to_string(&file).unwrap();
        assert!(actual == expected, "{file:?}:\n{}", similar::TextDiff::from_lines(&expected, &actual).unified_diff());
    }
}
