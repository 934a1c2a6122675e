//! rpm itself installs, verifies, upgrades and erases the .rpm, on a host with systemd.

use keelson_tests::{Lab, repository};
use tempfile::TempDir;

use crate::{VERSION, dist, property, rpm, sh};

/// Hosts run Debian, so they borrow this machine's rpm, with its libraries and its settings.
const BORROW_RPM: &str = r#"
    mkdir libraries
    cp "$(command -v rpm)" .
    ldd ./rpm | grep -o '/[^ ]*' | xargs cp -t libraries
    cp -rL "$(rpm --eval %_rpmconfigdir)" settings
"#;
const RPM: &str =
    "RPM_CONFIGDIR=/lent/settings /lent/libraries/ld-* --library-path /lent/libraries /lent/rpm --dbpath /var/lib/rpm";

/// Release 0.0.1, with a man page that today's lacks.
const PACK_AN_OLDER: &str = r#"
    for file in man/man1/keelson-gone.1 bash-completion/completions/keelson fish/vendor_completions.d/keelson.fish \
        zsh/site-functions/_keelson; do
        install -Dm 644 /dev/null "share/$file"
    done
    "$1" 0.0.1 amd64 "$2" "$PWD/share" "$PWD"
    cp "$3" current.rpm
"#;

#[test]
#[ignore = "long suite"]
fn rpm_installs_verifies_upgrades_and_erases_the_package() {
    let lent = TempDir::new().unwrap();
    sh(lent.path(), BORROW_RPM, &[]).ok();
    sh(lent.path(), PACK_AN_OLDER, &[&repository("packaging/linux/pack"), &dist("keelson"), &rpm()]).ok();
    let lab = Lab::start();
    let host = lab.host("one");
    host.bind(lent.path(), "/lent").boot().wait_for_cloud_init();
    let rpm = |arguments: &str| host.sh(&format!("{RPM} {arguments}"));
    let leftovers = || host.sh("find /etc/systemd /usr -name '*keelson*'").ok();

    // rpm does not know of the host's shell, which is all that the package needs.
    let needs = rpm("--query --requires --package /lent/current.rpm").ok();
    assert_eq!(Vec::from_iter(needs.lines().filter(|need| !need.starts_with("rpmlib("))), ["/bin/sh"]);
    rpm("--install --nodeps /lent/current.rpm").ok();
    assert!(host.sh("/usr/bin/keelson --version").ok().starts_with(&format!("keelson {VERSION} (")));
    assert_eq!(property(&host, "keelson", "UnitFileState"), "disabled");
    assert_eq!(rpm("--verify --nodeps keelson").ok(), "");
    host.sh("echo >>/usr/bin/keelson").ok();
    let damaged = rpm("--verify --nodeps keelson");
    assert!(damaged.code == Some(1) && damaged.stdout.contains("/usr/bin/keelson"), "{damaged:?}");
    rpm("--erase keelson").ok();
    assert_eq!(leftovers(), "");

    // rpm runs the old package's script at an upgrade too, and then it must stop nothing.
    rpm("--install --nodeps /lent/keelson-0.0.1-1.x86_64.rpm").ok();
    host.sh("mkdir /etc/keelson; echo unfinished >/etc/keelson/boot.yaml; systemctl enable --now keelson").ok();
    let daemon = || ["ActiveState", "UnitFileState", "MainPID"].map(|name| property(&host, "keelson", name));
    let before = daemon();
    assert_eq!(before[..2], ["active", "enabled"]);
    rpm("--upgrade --nodeps /lent/current.rpm").ok();
    assert_eq!(rpm("--query keelson").ok(), format!("keelson-{}-1.x86_64\n", VERSION.replace('-', "~")));
    assert_eq!(rpm("--verify --nodeps keelson").ok(), "");
    assert!(!leftovers().contains("keelson-gone"));
    assert_eq!(daemon(), before);

    rpm("--erase keelson").ok();
    assert_eq!(property(&host, "keelson", "ActiveState"), "inactive");
    assert_eq!(leftovers(), "");
    assert_eq!(host.read("/etc/keelson/boot.yaml"), "unfinished\n");
}
