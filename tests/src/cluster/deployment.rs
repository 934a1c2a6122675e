//! An operator's steps on OpenStack: `init`, `publish`, and servers that boot from `user-data`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::{Cloud, Credentials, Host, Lab, Operator, Server, keelson_binary, repository};

pub const CLUSTER: &str = "test.k8s.local";
/// As `dns.image`, it is loaded too. Other clusters are spared its size, and their CoreDNS never starts.
pub const COREDNS: &str = "localhost/lab/coredns:1";
const CONTAINER: &str = "keelson-state";

/// Where nodes get keelson, the assets and the images.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// An HTTP server on the bridge.
    Mirror,
    /// The state store alone: cluster.yaml names files that only the operator has.
    Store,
}

pub struct Node {
    pub host: Host,
    pub server: Server,
}

/// A cluster's published state, in Swift.
pub struct Deployment {
    pub operator: Operator,
    pub cloud: Cloud,
    agent_url: Option<String>,
}

impl Deployment {
    /// `settings` is merged over what `init` writes and the lab needs; a null removes a field.
    pub fn publish(cloud: Cloud, credentials: &Credentials, source: Source, settings: Value) -> Self {
        Self::publish_by(&keelson_binary(), cloud, credentials, source, settings)
    }

    /// Like [`Self::publish`], with this keelson for the operator and the nodes.
    pub fn publish_by(binary: &Path, cloud: Cloud, credentials: &Credentials, source: Source, settings: Value) -> Self {
        let lab = cloud.lab();
        cloud.create_container(CONTAINER);
        let mut operator = Operator::new(lab);
        operator.binary = binary.into();
        operator.set_env(credentials.env());
        operator.set_env([("KEELSON_STATE", format!("swift://{CONTAINER}/test"))]);

        let (assets, agent_url) = match source {
            Source::Store => (format!("file://{}", Lab::assets().display()), None),
            Source::Mirror => {
                let folder = operator.dir().join("mirror");
                fs::create_dir(&folder).unwrap();
                fs::copy(binary, folder.join("keelson")).unwrap();
                (lab.serve(&Lab::assets()), Some(lab.serve(&folder) + "/keelson"))
            }
        };
        let location = assets.trim_start_matches("file://");
        operator
            .keelson(&["init", CLUSTER, "--cloud", "openstack", "--kubernetes", "1.34.3", "--assets", location])
            .ok();

        let mut spec = yaml(&operator.read("cluster.yaml"));
        merge(&mut spec, lab_settings(&assets));
        // The lab's Cinder has one zone, which is not its servers'.
        merge(&mut spec, json!({"openstack": {"metadata": cloud.metadata_url(), "ignoreVolumeZones": true}}));
        // Most tests choose for themselves when a node moves.
        merge(&mut spec, json!({"updates": {"start": "manual"}}));
        merge(&mut spec, settings);
        if spec["dns"]["image"] == COREDNS {
            let image = json!({"urls": [format!("{assets}/coredns.tar")], "sha256": hash("coredns")});
            spec["images"].as_array_mut().unwrap().push(image);
        }
        operator.write("cluster.yaml", &serde_saphyr::to_string(&spec).unwrap());
        operator.keelson(if source == Source::Store { &["publish", "--with-assets"] } else { &["publish"] }).ok();
        Self { operator, cloud, agent_url }
    }

    pub fn user_data(&self, group: &str) -> String {
        self.user_data_with(group, &[])
    }

    pub fn user_data_with(&self, group: &str, options: &[&str]) -> String {
        let mut arguments = [&["user-data", "--group", group], options].concat();
        arguments.extend(self.agent_url.iter().flat_map(|url| ["--agent-url", url]));
        self.operator.keelson(&arguments).ok()
    }

    /// The bare boot config, parsed.
    pub fn boot_config(&self, group: &str) -> Value {
        yaml(&self.operator.keelson(&["user-data", "--group", group, "--format", "boot-config"]).ok())
    }

    /// cluster.secrets, parsed.
    pub fn secrets(&self) -> Value {
        yaml(&self.operator.read("cluster.secrets"))
    }

    /// Every object in the store's container, by name.
    pub fn stored_objects(&self) -> Vec<(String, String)> {
        let get = |path: &str| self.cloud.call(crate::Service::Swift, "GET", &format!("/{CONTAINER}{path}"), None);
        let listing = get("?format=json").ok();
        let names = listing.as_array().unwrap().iter().map(|object| object["name"].as_str().unwrap());
        names.map(|name| (name.into(), get(&format!("/{name}")).body)).collect()
    }

    /// One of the state store's JSON objects.
    pub fn get(&self, key: &str) -> Value {
        self.cloud.call(crate::Service::Swift, "GET", &format!("/{CONTAINER}/test/{key}"), None).ok()
    }

    pub fn put(&self, key: &str, object: &Value) {
        self.cloud.call(crate::Service::Swift, "PUT", &format!("/{CONTAINER}/test/{key}"), Some(object.clone())).ok();
    }

    /// From the state store to a file in the operator's folder.
    pub fn download(&self, key: &str, file: &str) {
        self.transfer(key, "--output", file);
    }

    pub fn upload(&self, file: &str, key: &str) {
        self.transfer(key, "--upload-file", file);
    }

    fn transfer(&self, key: &str, direction: &str, file: &str) {
        let url = format!("{}/{CONTAINER}/test/{key}", self.cloud.endpoint(crate::Service::Swift));
        let token = format!("X-Auth-Token: {}", self.cloud.token().get("token"));
        crate::run(self.operator.command("curl".as_ref()).args(["-fsS", "-H", &token, &url, direction, file]), b"")
            .ok();
    }

    /// A blank volume for the first etcd member.
    pub fn etcd_volume(&self) -> String {
        self.cloud.create_volume(&[("keelson-cluster", CLUSTER), ("keelson-etcd-member", "a")])
    }

    /// A server of `group` with its user-data, still off.
    pub fn node(&self, name: &str, group: &str) -> Node {
        let server = self.cloud.create_server(name, &[("keelson-cluster", CLUSTER), ("keelson-group", group)]);
        let host = self.cloud.host_of(&server);
        host.user_data(&self.user_data(group));
        Node { host, server }
    }
}

fn hash(image: &str) -> String {
    fs::read_to_string(Lab::assets().join(format!("{image}.tar.sha256"))).unwrap()[..64].into()
}

/// What cluster.yaml needs for test hosts, with the images at `assets`.
pub fn lab_settings(assets: &str) -> Value {
    let template = fs::read_to_string(repository("tests/lab/settings.yaml")).unwrap().replace("@ASSETS@", assets);
    yaml(&template.replace("@PAUSE@", &hash("pause")).replace("@BUSYBOX@", &hash("busybox")))
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

pub fn merge(base: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(name, value)| merge(&mut base[name], value));
            base.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        other => *base = other,
    }
}
