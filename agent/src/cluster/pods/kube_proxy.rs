//! Readies kube-proxy's tables in nftables for its start.
//!
//! kube-proxy empties the chain of an endpoint that goes, and deletes it only at its next change. From 1.33 on, it also
//! trusts the endpoints' chains that it finds when it starts. So an endpoint that comes back meanwhile, as a restarted
//! API server does, would keep an empty chain and get no traffic.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::{Error, Result};
use crate::platform::host::command;

const TABLE: &str = "kube-proxy";

#[derive(Deserialize)]
struct Listing {
    nftables: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    chain: Option<Chain>,
    rule: Option<Rule>,
}

#[derive(Deserialize)]
struct Chain {
    name: String,
    handle: u64,
}

#[derive(Deserialize)]
struct Rule {
    chain: String,
}

/// A chain that is in use cannot be deleted, so it gets another name. kube-proxy then makes it anew, and deletes this one.
pub async fn set_empty_chains_aside() -> Result<()> {
    let tables = command::run("nft", &["list", "tables"]).await?;
    for family in ["ip", "ip6"] {
        if !tables.lines().any(|line| line == format!("table {family} {TABLE}")) {
            continue;
        }
        let listing = command::run("nft", &["--json", "--terse", "list", "table", family, TABLE]).await?;
        let listing = serde_json::from_str(&listing).map_err(|cause| {
            Error::permanent(format!("nft's listing of {family} {TABLE} is not understood: {cause}"))
        })?;
        let renames = renames(family, &listing);
        if !renames.is_empty() {
            command::feed("nft", &["--json", "--file", "-"], &json!({"nftables": renames}).to_string()).await?;
        }
    }
    Ok(())
}

fn renames(family: &str, listing: &Listing) -> Vec<Value> {
    let filled: HashSet<_> = listing.nftables.iter().filter_map(|object| Some(&object.rule.as_ref()?.chain)).collect();
    let chains = listing.nftables.iter().filter_map(|object| object.chain.as_ref());
    let empty = chains.filter(|chain| chain.name.starts_with("endpoint-") && !filled.contains(&chain.name));
    // kube-proxy deletes an unused chain only if its name has a slash.
    let rename = |Chain { name, handle }: &Chain| {
        let chain = json!({"family": family, "table": TABLE, "name": name, "newname": format!("emptied/{handle}")});
        json!({"rename": {"chain": chain}})
    };
    empty.map(rename).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_empty_chain_of_an_endpoint_is_renamed() {
        let names = ["endpoint-A/x", "endpoint-B/x", "emptied/9", "firewall-check"];
        let chains = (1..).zip(names).map(|(handle, name)| json!({"chain": {"name": name, "handle": handle}}));
        let others = [json!({"metainfo": {}}), json!({"rule": {"chain": "endpoint-A/x", "expr": []}})];
        let listing = serde_json::from_value(json!({"nftables": Vec::from_iter(chains.chain(others))})).unwrap();
        let chain = json!({"family": "ip6", "table": "kube-proxy", "name": "endpoint-B/x", "newname": "emptied/2"});
        assert_eq!(renames("ip6", &listing), [json!({"rename": {"chain": chain}})]);
    }
}
