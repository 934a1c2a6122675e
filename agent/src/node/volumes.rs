//! Which volumes this node needs.

use super::{Access, Desired, Run};
use crate::apply::Change;
use crate::base::Result;
use crate::identity::Identity;
use crate::openstack::ETCD_MEMBER_TAG;
use crate::plan::paths::ETCD_DATA;
use crate::volume::{self, Purpose, Want};

/// Mounts them all, and returns the etcd member that a master's volume stands for.
pub(super) async fn provide(
    run: &Run,
    desired: &Desired,
    identity: &Identity,
    access: &Access,
) -> Result<Option<String>> {
    let spec = &desired.revision.spec;
    let mut wants = Vec::new();
    if desired.keys().is_some() && spec.has_etcd_volume() {
        let pinned = desired.boot.etcd_member.as_ref().or(identity.tags.get(ETCD_MEMBER_TAG));
        let members = pinned.map_or_else(|| spec.etcd.members.clone(), |member| vec![member.clone()]);
        wants.push(Want {
            purpose: Purpose::Etcd { members },
            mount_point: ETCD_DATA.into(),
            device: spec.etcd.device.clone(),
        });
    }
    for extra in &desired.group()?.volumes {
        let purpose = Purpose::Extra { name: extra.name.clone(), group: desired.boot.group.clone() };
        wants.push(Want { purpose, mount_point: extra.path.clone(), device: extra.device.clone() });
    }

    let mut member = None;
    for want in wants {
        let change = if run.dry_run {
            (!volume::is_mounted(&run.root, &want.mount_point)).then(|| "not mounted".to_owned())
        } else {
            let mounted = volume::provide(&run.root, spec, identity, &want, access.cloud.as_ref()).await?;
            member = member.or(mounted.member);
            (!mounted.changes.is_empty()).then(|| mounted.changes.join(", "))
        };
        run.report.note("mount", &want.mount_point, change.map(Change::because));
    }
    Ok(member)
}
