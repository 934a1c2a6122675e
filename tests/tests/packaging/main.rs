//! What packaging/build leaves in dist/, the other ways to install keelson, and the Terraform module.

mod by_rpm;
mod contents;
mod installing;
mod rebuilding;
mod terraform;

use std::path::{Path, PathBuf};
use std::process::Command;

use keelson_tests::{Host, Outcome, repository, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn dist(name: &str) -> PathBuf {
    let path = repository("dist").join(name);
    assert!(path.exists(), "{} is missing: run packaging/build", path.display());
    path
}

fn deb() -> PathBuf {
    dist(&format!("keelson_{}_amd64.deb", VERSION.replace('-', "~")))
}

fn rpm() -> PathBuf {
    dist(&format!("keelson-{}-1.x86_64.rpm", VERSION.replace('-', "~")))
}

fn property(host: &Host, unit: &str, name: &str) -> String {
    host.sh(&format!("systemctl show --value --property {name} {unit}")).ok().trim().to_owned()
}

/// Runs a bash script on this machine, in `folder`, with `paths` as its arguments.
fn sh(folder: &Path, script: &str, paths: &[&Path]) -> Outcome {
    run(Command::new("bash").args(["-euo", "pipefail", "-c", script, "sh"]).args(paths).current_dir(folder), b"")
}
