//! Who holds which secret, and who may join.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_tests::{Deployment, Host};
use serde_json::Value;

use crate::cluster;

/// A part of the cloud password that no quoting changes.
const PASSWORD_PART: &str = "rd;#%";

/// One telling line of each secret in cluster.secrets at these paths.
fn secrets(deployment: &Deployment, paths: &[&str]) -> Vec<String> {
    fn collect(value: &Value, found: &mut Vec<String>) {
        match value {
            Value::String(text) if text.contains("BEGIN CERTIFICATE") => {}
            Value::String(text) => found.extend(text.lines().find(|line| !line.starts_with("-----")).map(String::from)),
            Value::Array(items) => items.iter().for_each(|item| collect(item, found)),
            Value::Object(fields) => fields.values().for_each(|field| collect(field, found)),
            _ => {}
        }
    }
    let (all, mut found) = (deployment.secrets(), Vec::new());
    for path in paths {
        collect(all.pointer(path).unwrap_or_else(|| panic!("cluster.secrets has no {path}")), &mut found);
    }
    found
}

fn masters_secrets(deployment: &Deployment) -> Vec<String> {
    let paths = [
        "/sealingKeys",
        "/controlPlane/cas",
        "/controlPlane/serviceAccountKeys",
        "/controlPlane/encryptionKeys",
        "/controlPlane/joinSeeds",
        "/controlPlane/gossipAuthorities",
    ];
    let mut secrets = secrets(deployment, &paths);
    secrets.extend([PASSWORD_PART.into(), deployment.cloud.account.user_domain.clone()]);
    secrets
}

fn signing_key(deployment: &Deployment) -> Vec<String> {
    secrets(deployment, &["/signers/0/private"])
}

/// The files that hold any of `secrets`, of all that the host wrote or was booted with.
fn files_with(host: &Host, secrets: &[String]) -> String {
    let search = "grep -rlFf - -D skip /etc /opt /root /run /tmp /var --exclude-dir={io.containerd.*,netns}";
    let outcome = host.sh_with_input(search, secrets.join("\n"));
    assert!(matches!(outcome.code, Some(0 | 1)), "{outcome}");
    outcome.stdout
}

/// `text`, and whatever it holds in base64.
fn with_base64_decoded(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    let decoded = words.filter_map(|word| BASE64_STANDARD.decode(word).ok());
    decoded.fold(text.into(), |all: String, bytes| all + &String::from_utf8_lossy(&bytes))
}

#[test]
fn the_worker_holds_no_cloud_credential_and_no_key_of_the_control_plane() {
    let cluster = cluster();
    let secrets = masters_secrets(&cluster.deployment);
    assert_eq!(files_with(&cluster.worker.host, &secrets), "");
    let user_data = with_base64_decoded(&cluster.deployment.user_data("workers"));
    assert!(!secrets.iter().any(|secret| user_data.contains(secret)));

    // The same search does find them where they belong.
    let on_master = files_with(&cluster.master.host, &secrets);
    assert!(
        on_master.contains("/etc/keelson/boot.yaml") && on_master.contains("/etc/kubernetes/pki/ca.key"),
        "{on_master}"
    );
    assert!(with_base64_decoded(&cluster.deployment.user_data("masters")).contains(PASSWORD_PART));
}

#[test]
fn the_master_has_no_signing_key_and_shows_no_secret() {
    let cluster = cluster();
    let master = &cluster.master.host;
    assert_eq!(files_with(master, &signing_key(&cluster.deployment)), "");

    let mut secrets = masters_secrets(&cluster.deployment);
    secrets.pop(); // the user's domain may be named
    let shown = master.sh(
        "journalctl -a; cat /var/log/cloud-init*.log; ps axww; keelson status; curl -fsS http://127.0.0.1:7473/metrics
         keelson doctor --bundle /tmp/bundle.tgz || true; tar -xzOf /tmp/bundle.tgz; rm /tmp/bundle.tgz",
    );
    let shown = shown.ok();
    assert!(shown.contains("keelson_state{") && shown.contains(":5000 answers"), "metrics, and doctor at Keystone");
    assert!(!secrets.iter().any(|secret| shown.contains(secret)));
    for file in files_with(master, &secrets).lines().filter(|file| !file.contains("/cloud")) {
        assert_eq!(master.sh(&format!("stat -c %a '{file}'")).ok(), "600\n", "{file}");
    }
}

#[test]
fn the_store_holds_no_key_in_the_clear() {
    let cluster = cluster();
    let deployment = &cluster.deployment;
    let gossip_keys = secrets(deployment, &["/controlPlane/gossipKeys"]);
    let secrets =
        [masters_secrets(deployment), signing_key(deployment), gossip_keys, vec!["PRIVATE KEY".into()]].concat();
    let objects = deployment.stored_objects();
    assert!(objects.iter().any(|(_, content)| with_base64_decoded(content).contains("kube-apiserver")));
    for (name, content) in objects {
        let content = with_base64_decoded(&content);
        assert!(!secrets.iter().any(|secret| content.contains(secret)), "{name} holds a secret");
    }
}

#[test]
fn a_wrong_join_token_is_refused() {
    let cluster = cluster();
    let deployment = &cluster.deployment;
    let config = deployment.boot_config("workers");
    let token = config["privilege"]["worker"]["joinToken"].as_str().unwrap();
    let (start, end) = token.split_at(token.len() - 8);
    let wrong = format!("{start}{}{}", if end.starts_with('a') { 'b' } else { 'a' }, &end[1..]);

    let stranger = deployment.node("stranger", "workers");
    stranger.host.user_data(&deployment.user_data("workers").replace(token, &wrong)).boot();
    let status = stranger.host.wait_for_reason("token");
    assert_eq!(status["state"], "failed", "{status}");
    assert!(!status.to_string().contains(&wrong));
    stranger.host.sh("ls /etc/kubernetes/kubelet.conf").refused();
    cluster.kubectl("get node stranger").refused();
    assert!(!cluster.master.host.read("/etc/hosts").contains("stranger"));

    drop(stranger.host);
    deployment.cloud.delete_server(&stranger.server);
}
