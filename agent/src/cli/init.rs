//! `keelson init`: writes a new cluster's spec and secrets into the current folder.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use url::Url;

use super::Output;
use crate::assets;
use crate::base::{Error, IoContext, Result};
use crate::net::{Http, Policy};
use crate::spec::{self, Cloud};
use crate::state::ClusterSecrets;

const SPEC: &str = "cluster.yaml";
const SECRETS: &str = "cluster.secrets";
const RECOVERY: &str = "cluster.recovery";

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name, a DNS name such as prod.k8s.local
    name: String,
    /// Where the nodes run
    #[arg(long, value_enum, ignore_case = true, default_value = "openstack")]
    cloud: Cloud,
    /// The Kubernetes release
    #[arg(long, value_name = "VERSION", default_value = "1.34.3")]
    kubernetes: String,
    /// A folder or mirror that holds the assets and their checksum files [default: the upstream releases]
    #[arg(long, value_name = "DIR|URL")]
    assets: Option<String>,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let name = spec::cluster_name(&args.name)?;
    let kubernetes = spec::kubernetes_version(&args.kubernetes)?;
    let mirror = args.assets.as_deref().map(mirror_url).transpose().map_err(|error| error.context("--assets"))?;
    if let Some(existing) = [SPEC, SECRETS, RECOVERY].into_iter().find(|file| fs::symlink_metadata(file).is_ok()) {
        return Err(Error::invalid(format!("{existing} exists already, and init overwrites nothing"))
            .fix("run it in an empty folder; a cluster cannot be changed without its own cluster.secrets"));
    }

    let pins = assets::pin(&Http::new(&Policy::from_environment())?, mirror.as_ref(), &kubernetes).await?;
    let starter = spec::starter(&name, args.cloud, &kubernetes, &pins);
    let (secrets, recovery) = ClusterSecrets::generate(&name)?;
    create_all(&[
        (RECOVERY, recovery.to_yaml()?.expose(), 0o600),
        (SECRETS, secrets.to_yaml()?.expose(), 0o600),
        (SPEC, &starter, 0o644),
    ])?;

    let result = json!({ "name": name, "spec": SPEC, "secrets": SECRETS, "recovery": RECOVERY });
    output.print(&result, || advice(args.cloud))
}

fn advice(cloud: Cloud) -> String {
    let seeds = match cloud {
        Cloud::None => "add your masters' addresses as `gossip: {seeds: [ADDRESS]}`, then ",
        Cloud::OpenStack => "",
    };
    format!(
        "\
Wrote
  {SPEC}      the spec; keep it in git
  {SECRETS}   the cluster's keys; keep it out of git
  {RECOVERY}  the key that outlives a lost {SECRETS}; move it offline now
Next: {seeds}run `keelson check` and `keelson publish --state URL`.
"
    )
}

fn mirror_url(text: &str) -> Result<Url> {
    if !text.contains("://") {
        let unreadable =
            |cause| Error::invalid(format!("cannot read the folder {text}: {cause}")).fix("check its name");
        let folder = fs::canonicalize(text).map_err(unreadable)?;
        return Url::from_directory_path(folder).map_err(|()| unreadable(io::ErrorKind::InvalidFilename.into()));
    }
    let url = spec::asset_url(text)?;
    match url.query() {
        Some(_) => Err(Error::invalid("a folder's URL has no `?` part").fix("remove it")),
        None => Ok(url),
    }
}

/// Creates every file or none, each whole and never over another, even against a second `init`.
fn create_all(files: &[(&str, &str, u32)]) -> Result<()> {
    let mut created = Vec::new();
    let outcome = files.iter().try_for_each(|(name, text, mode)| {
        create(Path::new(name), text, *mode).at("create", name).map(|()| created.push(name))
    });
    let outcome = outcome.and_then(|()| File::open(".").and_then(|folder| folder.sync_all()).at("write", "."));
    if outcome.is_err() {
        for name in created {
            let _ = fs::remove_file(name);
        }
    }
    outcome
}

fn create(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let mut draft = tempfile::Builder::new().prefix(".keelson-init").tempfile_in(".")?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
}
