//! What may not follow the published revision.

use super::signing::Signer;
use super::{ClusterSecrets, Revision, Rotatable};
use crate::base::{Error, Result, Version};
use crate::spec::{AssetName, Cluster};

const OVERRIDE: &str = "if no node runs the published version, add --skip-version-check";

pub(super) fn check_secrets(published: &Revision, secrets: &ClusterSecrets) -> Result<()> {
    let newest = "use the cluster.secrets that the last `keelson rotate` wrote";
    let is_retired = |of: &Rotatable| !secrets.fingerprints(*of).is_disjoint(&published.lineage.retired);
    if let Some(of) = Rotatable::ALL.into_iter().find(is_retired) {
        let message = format!("cluster.secrets holds a secret that `keelson rotate {}` has retired", of.as_str());
        return Err(Error::invalid(message).fix(newest));
    }
    if secrets.lineage.generation < published.lineage.generation {
        return Err(
            Error::invalid("this cluster.secrets is from before a rotation that has been published").fix(newest)
        );
    }
    Ok(())
}

pub(super) fn check_signer(published: &Revision, secrets: &ClusterSecrets) -> Result<()> {
    match published.signers.contains(&Signer::sign(&secrets.signers, &[])?.0) {
        true => Ok(()),
        false => {
            Err(Error::invalid("nodes would refuse this signature: the published revision does not name its signer")
                .fix("bring a signer in with `keelson rotate signer`, and with --recovery if the old one is lost"))
        }
    }
}

pub(super) fn check_versions(published: &Cluster, next: &Cluster) -> Result<()> {
    let kubernetes = |spec: &Cluster| Version::find(&spec.kubernetes.version);
    for (what, old, new) in
        [("Kubernetes", kubernetes(published), kubernetes(next)), ("etcd", etcd(published), etcd(next))]
    {
        let Some((old, new)) = old.zip(new) else { continue };
        if new.minors_above(old).abs() > 1 {
            return Err(Error::invalid(format!("{what} {new} would skip a minor version from the published {old}"))
                .fix(format!("go one minor version at a time, and let each rollout finish; {OVERRIDE}")));
        }
        if what == "etcd" && new < old {
            return Err(Error::invalid(format!("etcd {new} would be a downgrade from the published {old}"))
                .fix(format!("keep assets.etcd as it is published; {OVERRIDE}")));
        }
    }
    Ok(())
}

/// By the name of its archive. A master asks the program itself.
fn etcd(spec: &Cluster) -> Option<Version> {
    let mut urls = spec.assets.get(&AssetName::Etcd)?.all().into_iter().flat_map(|download| &download.urls);
    urls.find_map(|url| Version::find(url.path_segments()?.next_back()?))
}
