//! What a file means to the program that reads it, whatever its order, quotes, blank lines and comments.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use keelson_tests::run;
use serde_json::{Value, json};
use x509_parser::extensions::GeneralName;
use x509_parser::pem::Pem;
use x509_parser::x509::X509Name;

use crate::site::{put, yaml};

pub fn of_text(path: &str, text: &str) -> Value {
    let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let settings = || lines().map(|line| line.split_once('=').unwrap()).map(|(key, value)| (key.trim(), value.trim()));
    match path.rsplit(['.', '/']).next().unwrap() {
        "toml" => toml::from_str(text).unwrap(),
        "manifest" | "yaml" | "cfg" => yaml(text),
        "service" | "timer" | "mount" => sections(lines()),
        "csv" => json!(lines().collect::<BTreeSet<_>>()),
        "20auto-upgrades" => json!(lines().collect::<Vec<_>>()),
        "iptables-setup" => json!(["DROP", "ACCEPT"].map(|policy| iptables_calls(text, policy))),
        _ if path.ends_with("/kubelet.conf") => yaml(text),
        _ if path.contains("networkd.conf.d") => sections(lines()),
        _ if path.starts_with("/etc/sysctl.d") => json!(settings().collect::<BTreeMap<_, _>>()),
        _ => text.trim_end().into(),
    }
}

/// A unit: by section and key, the values in order.
fn sections<'a>(lines: impl Iterator<Item = &'a str>) -> Value {
    let (mut found, mut section) = (BTreeMap::<_, Vec<_>>::new(), "");
    for line in lines {
        match line.split_once('=') {
            Some((key, value)) => found.entry(format!("{section}{key}")).or_default().push(value),
            None => section = line,
        }
    }
    json!(found)
}

/// The rules that a script adds where each chain has `policy`.
fn iptables_calls(script: &str, policy: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let stub = folder.path().join("iptables");
    put(
        &stub,
        format!("#!/bin/sh\nif [ \"$2\" = -L ]; then echo \"Chain $3 (policy {policy})\"; else echo \"$*\" >&2; fi\n"),
    );
    std::fs::set_permissions(&stub, PermissionsExt::from_mode(0o755)).unwrap();
    // The machine's own iptables is in neither folder.
    let path = format!("{}:/usr/bin", folder.path().display());
    let outcome = run(Command::new("/bin/bash").args(["-c", script]).env("PATH", path), b"");
    assert_eq!(outcome.stderr.is_empty(), policy == "ACCEPT", "{outcome}");
    outcome.stderr.lines().map(String::from).collect()
}

/// As a manifest describes a certificate, but with each list sorted.
pub fn of_certificate(chain: &str) -> Value {
    let pems: Vec<_> = Pem::iter_from_buffer(chain.as_bytes()).map(Result::unwrap).collect();
    let all: Vec<_> = pems.iter().map(|pem| pem.parse_x509().unwrap()).collect();
    let spelled = |name: &X509Name<'_>| {
        let common = name.iter_common_name().map(|part| format!("CN={}", part.as_str().unwrap()));
        let groups = name.iter_organization().map(|part| format!("O={}", part.as_str().unwrap()));
        common.chain(groups).collect::<Vec<_>>().join(",")
    };
    let (mut names, mut addresses) = (BTreeSet::new(), BTreeSet::new());
    for name in all[0].subject_alternative_name().unwrap().iter().flat_map(|found| &found.value.general_names) {
        match name {
            GeneralName::DNSName(name) => names.insert(*name),
            GeneralName::IPAddress(bytes) => {
                addresses.insert(IpAddr::from(<[u8; 4]>::try_from(*bytes).unwrap()).to_string())
            }
            other => panic!("{other}"),
        };
    }
    let (usage, extended) =
        (all[0].key_usage().unwrap().unwrap().value, all[0].extended_key_usage().unwrap().unwrap().value);
    let allowed = [(extended.client_auth, "clientAuth"), (extended.server_auth, "serverAuth")];
    let mut description = json!({
        "subject": spelled(all[0].subject()),
        "issuer": spelled(all[0].issuer()),
        "keyUsage": usage.to_string().to_lowercase().split(", ").map(|name| name.replace(' ', "_")).collect::<Value>(),
        "extendedKeyUsage": allowed.iter().filter(|(is_on, _)| *is_on).map(|(_, name)| *name).collect::<Value>(),
        "dnsNames": names,
        "ipAddresses": addresses,
        "followedBy": all[1..].iter().map(|next| spelled(next.subject())).collect::<Value>(),
    });
    description.as_object_mut().unwrap().retain(|_, value| *value != json!([]));
    description
}

/// A manifest's description in the same form.
pub fn of_description(description: &Value) -> Value {
    let mut description = description.clone();
    description.as_object_mut().unwrap().remove("key");
    for list in description.as_object_mut().unwrap().values_mut().filter_map(Value::as_array_mut) {
        list.sort_by_key(|item| item.as_str().map(String::from));
        list.dedup();
    }
    description
}
