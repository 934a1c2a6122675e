//! Writes every Secret again under the key that is in use.
//!
//! The API hides which key a Secret is under, so both the search and the final check read etcd's own bytes.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::some_of;
use crate::base::{Digest, Error, Result, Secret};
use crate::cluster::etcd::folder_of;
use crate::model::paths::ENCRYPTION_CONFIG;
use crate::model::spec::ComponentName::KubeApiserver;
use crate::node::Desired;
use crate::platform::etcd::Etcd;
use crate::platform::kube::Kube;

/// A Secret may hold a megabyte.
const PAGE: u32 = 16;
const PAGE_LIMIT: Duration = Duration::from_secs(30);
const REFUSED: &str = "if an admission webhook or policy refuses the write, exempt the user `keelson` from it";

/// Succeeds only once a whole reading of etcd has found none under another key.
pub(super) async fn rewrite(kube: &Kube, desired: &Desired, key: &Secret) -> Result<()> {
    // The operator's own configuration does not use keelson's keys.
    if desired.flag(KubeApiserver, "encryption-provider-config").is_some_and(|path| path != ENCRYPTION_CONFIG) {
        return Ok(());
    }
    let stored = Stored { etcd: Etcd::local(desired)?, folder: folder_of(desired, "secrets"), header: header(key) };
    let (old, kube, mut refusal) = (stored.under_other_keys().await?, kube.discreet(), None);
    if old.is_empty() {
        return Ok(());
    }
    for secret in &old {
        let (namespace, name) = secret.split_once('/').unwrap_or_default();
        // The API server stores an object that has not changed if it had to open it with an older key.
        let written = kube.merge(&format!("/api/v1/namespaces/{namespace}/secrets/{name}"), &json!({})).await;
        if let Err(error) = written {
            kube.is_ready().await?;
            refusal.get_or_insert(error.message);
        }
    }
    let left = stored.under_other_keys().await?;
    if left.is_empty() {
        tracing::info!("wrote {} Secrets again under the new key", old.len());
        return Ok(());
    }
    let cause = refusal.map(|cause| format!(": {cause}")).unwrap_or_default();
    Err(Error::transient(format!("these Secrets are still under an old key: {}{cause}", some_of(&left))).fix(REFUSED))
}

struct Stored {
    etcd: Etcd,
    /// Without its last slash.
    folder: String,
    header: String,
}

impl Stored {
    /// Each as NAMESPACE/NAME. The pages need no common revision, since all that is written meanwhile is new.
    async fn under_other_keys(&self) -> Result<Vec<String>> {
        // The character after the slash is 0.
        let (mut from, end) = (format!("{}/", self.folder), BASE64_STANDARD.encode(format!("{}0", self.folder)));
        let mut names = Vec::new();
        loop {
            let request = json!({"key": BASE64_STANDARD.encode(&from), "range_end": end, "limit": PAGE});
            let page = self.etcd.call("kv/range", request, PAGE_LIMIT).await?;
            for pair in page["kvs"].as_array().into_iter().flatten() {
                let key = BASE64_STANDARD.decode(pair["key"].as_str().unwrap_or_default()).unwrap_or_default();
                let key = String::from_utf8_lossy(&key);
                if !begins_with(&pair["value"], &self.header) {
                    names.push(key.get(self.folder.len() + 1..).unwrap_or_default().to_owned());
                }
                from = format!("{key}\0");
            }
            if page["more"] != true {
                return Ok(names);
            }
        }
    }
}

/// What the API server puts before each value that it has encrypted with this key.
fn header(key: &Secret) -> String {
    format!("k8s:enc:secretbox:v1:{}:", Digest::of(key.expose()).short())
}

fn begins_with(base64: &Value, header: &str) -> bool {
    let start = base64.as_str().and_then(|text| text.get(..header.len().div_ceil(3) * 4));
    start.and_then(|start| BASE64_STANDARD.decode(start).ok()).is_some_and(|start| start.starts_with(header.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_new_only_under_the_key_in_use() {
        let [new, old] = ["new", "old"].map(|key| header(&Secret::new(key)));
        let is_new = |start: &str| begins_with(&json!(BASE64_STANDARD.encode(format!("{start}{:40}", ""))), &new);
        assert!(is_new(&new) && !is_new(&old) && !is_new("k8s\0 in the clear"));
        assert!(!begins_with(&json!("azhz"), &new) && !begins_with(&Value::Null, &new));
    }
}
