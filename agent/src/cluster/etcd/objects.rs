//! Kubernetes' objects as etcd has them, for what the API does not tell.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::epoch::own_epoch;
use super::restore::rules::is_from_before;
use crate::base::Result;
use crate::model::spec::ComponentName::KubeApiserver;
use crate::node::Desired;
use crate::platform::etcd::client::{Etcd, READ_LIMIT, number};
use crate::platform::host::Root;

/// Where the API server keeps the objects of one resource, without the last slash.
pub fn folder_of(desired: &Desired, resource: &str) -> String {
    match desired.flag(KubeApiserver, "etcd-prefix").unwrap_or("/registry").trim_matches('/') {
        "" => format!("/{resource}"),
        prefix => format!("/{prefix}/{resource}"),
    }
}

/// Whether a Node has come with the backup of the last restore.
///
/// Its creation time cannot tell, since an epoch may lie hours after its restore.
pub async fn is_restored_node(root: &Root, desired: &Desired, name: &str) -> Result<bool> {
    let key = format!("{}/{name}", folder_of(desired, "minions"));
    let request = json!({"key": BASE64_STANDARD.encode(key), "keys_only": true});
    let found = Etcd::with_quorum(root, desired).await?.call("kv/range", request, READ_LIMIT).await?;
    Ok(is_from_before(own_epoch(root), number(&found["kvs"][0]["create_revision"])))
}
