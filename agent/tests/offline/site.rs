//! An operator's folder with a cluster of tiny stand-in assets, a file:// store, and trees for `--root`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use keelson::base::Digest;
use serde_json::Value;
use tempfile::TempDir;

use crate::mirror::Tar;

pub const NAME: &str = "test.k8s.local";
pub const IDENTITY: [&str; 4] = ["--node-name", "Node-1", "--address", "192.0.2.11"];

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// The `error` of a command that was given `--output json`.
    #[track_caller]
    pub fn error(self, status: i32, kind: &str) -> Value {
        let error = serde_json::from_str::<Value>(&self.stdout).expect(&self.stderr)["error"].take();
        assert_eq!((self.status, error["kind"].as_str()), (status, Some(kind)), "{}", self.stderr);
        error
    }

    #[track_caller]
    pub fn fails(self, status: i32, saying: &[&str]) {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        for words in saying {
            assert!(self.stderr.contains(words), "{words:?} is not in: {}", self.stderr);
        }
    }
}

/// This build's, unless `KEELSON_BINARY` names another, such as the last release's.
pub fn binary() -> PathBuf {
    let named =
        std::env::var_os("KEELSON_BINARY").map(|path| Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path));
    named.unwrap_or_else(|| env!("CARGO_BIN_EXE_keelson").into())
}

/// The real binary, with nothing in its environment but `variables`: no HOME either.
pub fn keelson_with(folder: &Path, variables: &[(&str, &str)], arguments: &[&str]) -> Ran {
    let mut command = Command::new(binary());
    let output =
        command.args(arguments).current_dir(folder).env_clear().envs(variables.iter().copied()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn keelson(folder: &Path, arguments: &[&str]) -> Ran {
    keelson_with(folder, &[], arguments)
}

pub struct Site {
    folder: TempDir,
    /// The store's URL.
    pub state: String,
}

impl Site {
    /// After `init`, with a stand-in for keelson too, so that no test copies the real binary.
    pub fn new(cloud: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let site = Self { state: format!("file://{}/state", folder.path().display()), folder };
        fs::create_dir(site.path("assets")).unwrap();
        for name in
            ["kubelet", "kubectl", "kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "runc"]
        {
            site.add_asset(name, format!("the program {name}").as_bytes());
        }
        let archive = |paths: &[&str]| {
            paths.iter().fold(Tar::default(), |tar, path| tar.file(path, 0o755, path.as_bytes())).gzip()
        };
        site.add_asset("etcd-v3.5.16-linux-amd64.tar.gz", &archive(&["etcd-v3.5.16/etcd", "etcd-v3.5.16/etcdctl"]));
        site.add_asset("containerd-1.7.24-linux-amd64.tar.gz", &archive(&["bin/containerd", "bin/ctr"]));
        site.add_asset("cni-plugins-linux-amd64-v1.1.1.tar.gz", &archive(&["./bridge", "./loopback"]));
        site.run(&["init", NAME, "--cloud", cloud, "--kubernetes", "1.34.3", "--assets", "assets"]).ok();

        let agent = site.add_asset("keelson", b"the program keelson");
        let url = format!("file://{}", site.path("assets/keelson").display());
        site.edit(
            "cluster.yaml",
            "\nassets:\n",
            &format!("\nassets:\n  keelson: {{urls: [{url}], sha256: \"{agent}\"}}\n"),
        );
        site
    }

    /// A cloudless cluster with `settings` added, published, and the boot configs masters.yaml and workers.yaml.
    pub fn published(settings: &str) -> Self {
        let site = Self::new("none");
        site.append("cluster.yaml", settings);
        site.publish();
        site.write_boot_configs(&site.state);
        site
    }

    /// Pins other programs, under another version of Kubernetes.
    pub fn pin_kubernetes(&self, version: &str) {
        let mut spec: Value = serde_saphyr::from_str(&self.read("cluster.yaml")).unwrap();
        spec["kubernetes"]["version"] = version.into();
        for (name, pin) in
            spec["assets"].as_object_mut().unwrap().iter_mut().filter(|(name, _)| name.starts_with("kube"))
        {
            pin["sha256"] = self.add_asset(name, format!("the program {name} {version}").as_bytes()).to_string().into();
        }
        fs::write(self.path("cluster.yaml"), serde_saphyr::to_string(&spec).unwrap()).unwrap();
    }

    /// A colleague's copy of the files as they are now, for the same store.
    pub fn checkout(&self) -> Self {
        let other = Self { folder: TempDir::new().unwrap(), state: self.state.clone() };
        for name in ["cluster.yaml", "cluster.secrets"] {
            fs::copy(self.path(name), other.path(name)).unwrap();
        }
        other
    }

    pub fn add_asset(&self, name: &str, bytes: &[u8]) -> Digest {
        fs::write(self.path(&format!("assets/{name}")), bytes).unwrap();
        fs::write(self.path(&format!("assets/{name}.sha256")), format!("{}  {name}\n", Digest::of(bytes))).unwrap();
        Digest::of(bytes)
    }

    pub fn write_boot_configs(&self, state: &str) {
        for group in ["masters", "workers"] {
            let config = self.run(&["user-data", "--state", state, "--group", group, "--format", "boot-config"]).ok();
            fs::write(self.path(&format!("{group}.yaml")), config).unwrap();
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_else(|cause| panic!("{relative}: {cause}"))
    }

    pub fn append(&self, relative: &str, text: &str) {
        fs::write(self.path(relative), format!("{}{text}\n", self.read(relative))).unwrap();
    }

    pub fn edit(&self, relative: &str, old: &str, new: &str) {
        let text = self.read(relative);
        assert!(text.contains(old), "{old:?} is not in {relative}");
        fs::write(self.path(relative), text.replace(old, new)).unwrap();
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        keelson(self.folder.path(), arguments)
    }

    /// A command that takes `--state`.
    pub fn on_state(&self, arguments: &[&str]) -> Ran {
        self.run(&[arguments, &["--state", &self.state]].concat())
    }

    pub fn publish(&self) -> Value {
        self.run(&["publish", "--state", &self.state, "--output", "json"]).json()
    }

    /// `up` for `group` as node-1, into the folder `root`.
    pub fn up(&self, group: &str, further: &[&str]) -> Ran {
        let conf = format!("{group}.yaml");
        self.run(&[&["up", "--conf", &conf, "--root", "root", "--output", "json"], &IDENTITY[..], further].concat())
    }

    /// Every file and link below a folder, with all that a write would change.
    pub fn tree(&self, relative: &str) -> BTreeMap<PathBuf, Entry> {
        fn walk(top: &Path, folder: &Path, found: &mut BTreeMap<PathBuf, Entry>) {
            for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
                let about = fs::symlink_metadata(&path).unwrap();
                if about.is_dir() {
                    walk(top, &path, found);
                    continue;
                }
                let target = fs::read_link(&path).map(|target| target.into_os_string().into_encoded_bytes());
                let bytes = target.or_else(|_| fs::read(&path)).unwrap();
                let entry = Entry {
                    bytes,
                    mode: about.mode() & 0o7777,
                    stamp: (about.ino(), about.mtime(), about.mtime_nsec()),
                };
                found.insert(path.strip_prefix(top).unwrap().to_owned(), entry);
            }
        }
        let mut found = BTreeMap::new();
        walk(&self.path(relative), &self.path(relative), &mut found);
        found
    }

    pub fn repair(&self) -> Value {
        self.run(&["repair", "--root", "root", "--output", "json"]).json()
    }

    /// The tree under `root`, with the bytes left out that differ between two clean runs: keys, and times.
    pub fn comparable_tree(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let comparable = |(path, entry): (PathBuf, Entry)| {
            let is_issued =
                ["crt", "key"].iter().all(|ending| self.path("root").join(path.with_extension(ending)).exists())
                    && !path.ends_with("ca.crt")
                    && !path.ends_with("ca.key");
            let name = path.file_name().unwrap().to_str().unwrap();
            let has_times = name == "status.json" || name.starts_with(".keelson-");
            (path, (entry.mode, if is_issued || has_times { Vec::new() } else { entry.bytes }))
        };
        // An archive that is kept for other nodes is a cache, which no run restores.
        let is_cache = |path: &PathBuf| path.to_str().unwrap().contains("/.keelson-original-");
        self.tree("root").into_iter().filter(|(path, _)| !is_cache(path)).map(comparable).collect()
    }

    #[track_caller]
    pub fn assert_tree_is(&self, expected: &BTreeMap<PathBuf, (u32, Vec<u8>)>, after: &str) {
        let found = self.comparable_tree();
        let differing: Vec<_> =
            found.keys().chain(expected.keys()).filter(|path| found.get(*path) != expected.get(*path)).collect();
        assert!(differing.is_empty(), "after {after}: {differing:?}");
    }

    /// Each key of cluster.secrets, by a line that would give it away.
    pub fn secrets(&self) -> Vec<String> {
        let secrets = keelson::model::state::ClusterSecrets::load_beside(&self.path("cluster.yaml"), NAME).unwrap();
        let keys = &secrets.control_plane;
        let cas = [&keys.cas.cluster, &keys.cas.etcd, &keys.cas.front_proxy].into_iter().flatten().map(|ca| &ca.key);
        // The first line of a PEM key's body is mostly its type, which all keys share.
        let pem = cas.chain(&keys.service_account_keys).map(|key| key.expose().lines().nth(2).unwrap());
        let lists = [
            &secrets.sealing_keys,
            &keys.encryption_keys,
            &keys.join_seeds,
            &keys.gossip_keys,
            &keys.gossip_authorities,
        ];
        let signing = secrets.signers.iter().filter_map(|signer| signer.private.as_ref());
        pem.chain(lists.into_iter().flatten().chain(signing).map(|key| key.expose())).map(str::to_owned).collect()
    }
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub bytes: Vec<u8>,
    pub mode: u32,
    stamp: (u64, i64, i64),
}

impl Entry {
    pub fn holds_any(&self, secrets: &[String]) -> bool {
        let text = String::from_utf8_lossy(&self.bytes);
        secrets.iter().any(|secret| text.contains(secret))
    }
}

/// The names of the steps that a run changed.
pub fn changed(result: &Value) -> Vec<&str> {
    let steps = result["steps"].as_array().unwrap().iter().filter(|step| step["changed"] == true);
    let names: Vec<_> = steps.map(|step| step["name"].as_str().unwrap()).collect();
    assert_eq!(result["changed"], names.len());
    names
}
