//! The founding: a random id that tells one etcd of a cluster from another that was founded empty.
//!
//! It is a key in etcd itself, so joins, snapshots and restores carry it along.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::base::{Error, Result, random_bytes};
use crate::etcd::CLIENT_PORT;
use crate::host::Root;
use crate::join::Masters;
use crate::node::Desired;
use crate::pki::{CaName, Profile, tls};

/// Outside /registry, which is Kubernetes'.
const KEY: &str = "/keelson/founding";
const OWN: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const LIMIT: Duration = Duration::from_secs(3);

/// By this member's own data, so it needs no quorum. `None` until a master has named it.
pub(super) async fn own(desired: &Desired) -> Result<Option<String>> {
    let request = json!({"key": BASE64_STANDARD.encode(KEY), "serializable": true});
    Ok(value(&call(desired, OWN, "range", &request).await?))
}

/// Asks a quorum, and names it unless it has a name. Of two masters that do so at once, both get the winner's.
pub(super) async fn name(root: &Root, desired: &Desired) -> Result<Option<String>> {
    let (key, id) = (BASE64_STANDARD.encode(KEY), BASE64_STANDARD.encode(hex::encode(random_bytes::<6>()?)));
    let (read, write) = (
        json!({"key": key}),
        json!({
            "compare": [{"key": key, "target": "CREATE", "result": "EQUAL", "create_revision": "0"}],
            "success": [{"request_put": {"key": key, "value": id}}],
        }),
    );
    for member in [OWN].into_iter().chain(Masters::known(root)) {
        // A full etcd refuses the transaction even where it would write nothing.
        let Ok(found) = call(desired, member, "range", &read).await else { continue };
        if let Some(founding) = value(&found) {
            return Ok(Some(founding));
        }
        call(desired, member, "txn", &write).await?;
        return Ok(value(&call(desired, member, "range", &read).await?));
    }
    Ok(None)
}

async fn call(desired: &Desired, member: IpAddr, method: &str, request: &Value) -> Result<Value> {
    let keys = desired.keys().ok_or_else(|| Error::invalid("only a master can reach etcd"))?;
    let own = keys.cas.issue_in_memory(&Profile::client(CaName::Etcd, "keelson", None))?;
    let client = tls::finish(tls::client_builder(&desired.revision.cas.etcd, Some(&own))?)?;
    let url = format!("https://{}/v3/kv/{method}", SocketAddr::new(member, CLIENT_PORT));
    let asking = async { client.post(url).json(request).timeout(LIMIT).send().await?.error_for_status()?.json().await };
    asking.await.map_err(|cause: reqwest::Error| Error::passing(format!("etcd does not tell its founding: {cause}")))
}

fn value(range: &Value) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(range["kvs"][0]["value"].as_str()?).ok()?).ok()
}
