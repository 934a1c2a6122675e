//! The roles by which masters let the nodes' daemons list and watch what the pod network depends on.

use serde_json::{Value, json};

use crate::base::Result;
use crate::platform::kube::Kube;

const RBAC: &str = "rbac.authorization.k8s.io";
/// The daemon watches with kube-proxy's certificate.
const USER: &str = "system:kube-proxy";

/// A role and its binding, which share a name.
pub(super) struct Readers {
    pub name: &'static str,
    /// `None` for the whole cluster.
    pub namespace: Option<&'static str>,
}

pub(super) fn rule(group: &str, resources: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]})
}

impl Readers {
    /// Writes only what differs. A role that has the rules `tolerated` is left as it is.
    pub async fn grant(&self, kube: &Kube, rules: Value, tolerated: Option<Value>) -> Result<()> {
        let [role, binding] = self.kinds();
        let subjects = json!([{"apiGroup": RBAC, "kind": "User", "name": USER}]);
        let to_role = json!({"apiGroup": RBAC, "kind": role, "name": self.name});
        for (kind, field, mut object) in [
            (role, "rules", json!({"rules": rules})),
            (binding, "subjects", json!({"roleRef": to_role, "subjects": subjects})),
        ] {
            let is_fit = |found: Value| found[field] == object[field] || Some(&found[field]) == tolerated.as_ref();
            if !kube.get(&self.path(kind)).await?.is_some_and(is_fit) {
                object["apiVersion"] = json!(format!("{RBAC}/v1"));
                object["kind"] = json!(kind);
                object["metadata"] = json!({"name": self.name});
                kube.apply(&self.path(kind), &object).await?;
            }
        }
        Ok(())
    }

    pub async fn revoke(&self, kube: &Kube) -> Result<()> {
        for path in self.kinds().map(|kind| self.path(kind)) {
            if let Some(found) = kube.get(&path).await? {
                kube.delete(&path, found["metadata"]["uid"].as_str().unwrap_or_default()).await?;
            }
        }
        Ok(())
    }

    fn kinds(&self) -> [&'static str; 2] {
        if self.namespace.is_some() { ["Role", "RoleBinding"] } else { ["ClusterRole", "ClusterRoleBinding"] }
    }

    fn path(&self, kind: &str) -> String {
        let scope = self.namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        format!("/apis/{RBAC}/v1{scope}/{}s/{}", kind.to_lowercase(), self.name)
    }
}
