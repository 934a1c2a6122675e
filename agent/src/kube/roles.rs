//! The RBAC bindings that keelson's certificates rely on.

use serde_json::json;

use super::Kube;
use crate::base::Result;
use crate::plan::{ADMIN_GROUP, KUBELET_CLIENT};
use crate::state::Lineage;

const RBAC: &str = "rbac.authorization.k8s.io";

/// Makes those that are missing. One that an operator has edited, to revoke the admins, stays as it is.
pub async fn grant_roles(kube: &Kube, _lineage: &Lineage) -> Result<()> {
    let collection = format!("/apis/{RBAC}/v1/clusterrolebindings");
    for (name, role, kind, subject) in [
        ("keelson:admins", "cluster-admin", "Group", ADMIN_GROUP),
        ("keelson:kubelet-api", "system:kubelet-api-admin", "User", KUBELET_CLIENT),
    ] {
        let path = format!("{collection}/{name}");
        if kube.get(&path).await?.is_none() {
            let binding = json!({
                "metadata": {"name": name},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
                "subjects": [{"apiGroup": RBAC, "kind": kind, "name": subject}],
            });
            // Another master may have been quicker.
            if let Err(error) = kube.create(&collection, &binding).await {
                kube.get(&path).await?.ok_or(error)?;
            }
        }
    }
    Ok(())
}
