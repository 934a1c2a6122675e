//! What a worker shows once it has joined, in place of its token, which may have been rotated since.
//!
//! It is good for one name, instance and group, and under the cluster's CA. Unlike a certificate it does not
//! expire, so a node that was off for long still recovers alone.

use crate::base::Secret;
use crate::node::Desired;
use crate::pki::CaName;
use crate::state::Voucher;

/// Who is asking.
pub(super) enum Caller {
    /// Whoever has the group's token.
    Anyone,
    Node {
        name: String,
        instance_id: String,
    },
}

pub(super) fn issue(desired: &Desired, group: &str, name: &str, instance_id: &str) -> Secret {
    let mac = voucher(desired).sign(&format!("{group} {name} {instance_id}"));
    Secret::new(format!("{name} {instance_id} {mac}"))
}

pub(super) fn holder(desired: &Desired, group: &str, pass: &str) -> Option<Caller> {
    let [name, instance_id, mac] = Vec::from_iter(pass.split(' '))[..] else { return None };
    let is_right = voucher(desired).verify(&format!("{group} {name} {instance_id}"), mac);
    is_right.then(|| Caller::Node { name: name.into(), instance_id: instance_id.into() })
}

fn voucher(desired: &Desired) -> Voucher {
    Voucher::new(desired.authorities(CaName::Cluster), "keelson node pass 1")
}
