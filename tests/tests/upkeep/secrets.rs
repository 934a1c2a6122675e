//! No secret in anything that a node shows.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson::base::Secret;
use keelson::state::ClusterSecrets;

use crate::site::{LEAKED_PASSWORD, PRIVATE_FILE, PRIVATE_TEXT, REGISTRY_PASSWORD, shared, wait_for_daemon};

#[test]
#[ignore = "long suite"]
fn no_log_status_diff_metric_bundle_or_command_line_holds_a_secret() {
    let site = shared();
    let all = ClusterSecrets::load_beside(&site.operator.dir().join("cluster.yaml"), "upkeep.k8s.local").unwrap();
    let mut secrets = Secret::all_in(&all);
    secrets.retain(|secret| secret.expose() != LEAKED_PASSWORD);
    secrets.extend(all.control_plane.join_tokens("workers"));
    secrets.extend([PRIVATE_TEXT.into(), BASE64_STANDARD.encode(format!("me:{REGISTRY_PASSWORD}"))].map(Secret::new));
    let keys = "find /etc/kubernetes/pki -name '*.key' -exec cat {} +";
    secrets.extend(site.hosts().map(|host| Secret::new(host.sh(keys).ok())));
    let lines = secrets.iter().flat_map(|secret| secret.expose().lines());
    let secrets: Vec<_> = lines.filter(|line| line.len() >= 12 && !line.starts_with("-----")).collect();
    let found_in = |text: &str| secrets.iter().filter(|secret| text.contains(**secret)).count();

    for host in site.hosts() {
        assert!(found_in(&host.read("/etc/keelson/boot.yaml")) > 0, "the search finds nothing at all");
        // Every file that holds a secret is changed, so that each has its diff and its repair.
        let shown = host.sh(&format!(
            "exec 2>&1; echo '# edited' | tee -a {PRIVATE_FILE} /etc/keelson/boot.yaml /etc/containerd/config.toml \
               $(find /etc/kubernetes -type f -perm 600)
             keelson repair --dry-run; keelson -v repair --dry-run -o json; keelson doctor || true
             strace -f -s 9999 -e trace=execve keelson -v repair
             keelson status; keelson status -o json; keelson members; curl -fsS http://127.0.0.1:7473/metrics
             ps axww; systemctl status keelson; cat /dev/console /var/log/cloud-init*.log; journalctl --all
             find /run/keelson -type f -exec cat {{}} +"
        ));
        let shown = shown.ok() + &site.master().kubectl("get events -A -o json").ok();
        assert!(shown.contains("execve(") && shown.contains("keelson_state") && shown.contains("contents differ"));
        assert_eq!(found_in(&shown), 0, "on {}", host.name);
        wait_for_daemon(host);

        // A secret that somebody else has let slip stays out of the bundle too.
        host.sh(&format!(
            "cp /etc/resolv.conf /tmp/resolv.conf; echo '# leaked {REGISTRY_PASSWORD}' >>/etc/resolv.conf"
        ))
        .ok();
        let bundle = host
            .sh("keelson doctor --bundle /tmp/bundle.tgz >/dev/null || true; cat /tmp/resolv.conf >/etc/resolv.conf
             stat -c %a /tmp/bundle.tgz; tar -xzOf /tmp/bundle.tgz; rm /tmp/bundle.tgz");
        let bundle = bundle.ok();
        assert!(
            bundle.starts_with("600\n") && bundle.contains("# leaked <secret>") && bundle.contains("the node is ready")
        );
        assert_eq!(found_in(&bundle), 0, "in the bundle of {}", host.name);
    }
}
