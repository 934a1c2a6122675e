//! The secrets in an operator's folder reach neither git nor the machine's other users.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::site::{Site, binary};

fn git(site: &Site, arguments: &[&str]) -> String {
    let mut command = Command::new("git");
    command.args(arguments).current_dir(site.path("")).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// What `git add .` takes, but for the stand-in assets and the store.
pub fn taken_by_git(site: &Site) -> Vec<String> {
    git(site, &["init", "--quiet"]);
    let listed = git(site, &["ls-files", "--others", "--exclude-standard", ":!assets", ":!state"]);
    listed.lines().map(String::from).collect()
}

#[test]
fn git_takes_no_key_from_a_new_folder() {
    let site = Site::new("none");
    fs::copy(site.path("cluster.secrets"), site.path("cluster.secrets.bak")).unwrap();
    assert_eq!(taken_by_git(&site), [".gitignore", "cluster.yaml"]);
}

#[test]
fn an_older_folder_is_protected_by_the_next_command_and_keeps_its_own_lines() {
    let site = Site::published("");
    for name in ["masters.yaml", "workers.yaml"] {
        fs::remove_file(site.path(name)).unwrap();
    }
    fs::write(site.path("notes"), "").unwrap();
    let user_data = ["user-data", "--group", "masters", "--format", "boot-config", "--state", &site.state];
    for command in [&["check"][..], &["publish", "--state", &site.state], &["kubeconfig"], &user_data] {
        fs::write(site.path(".gitignore"), "# ours\r\nnotes").unwrap();
        site.run(command).ok();
        assert_eq!(taken_by_git(&site), [".gitignore", "cluster.yaml"], "{command:?}");
        let once = site.read(".gitignore");
        site.run(command).ok();
        assert_eq!(site.read(".gitignore"), once);
    }

    assert!(!site.run(&["check"]).stderr.contains("git"));
    git(&site, &["add", "--force", "cluster.secrets"]);
    site.run(&["check"]).fails(0, &["git tracks cluster.secrets in the clear", "git rm --cached"]);
}

#[test]
fn user_data_and_a_kubeconfig_make_their_file_private_and_git_ignores_it() {
    let site = Site::new("none");
    site.publish();
    let user_data = ["user-data", "--group", "masters", "--state", &site.state];
    for (command, name) in [
        (&user_data[..], "first [master].txt"),
        (&["kubeconfig", "--server", "127.0.0.1"], "admin.conf"),
        (&["kubeconfig", "--server", "127.0.0.1", "--output", "json"], "admin.json"),
    ] {
        let file = File::create(site.path(name)).unwrap();
        file.set_permissions(Permissions::from_mode(0o644)).unwrap();
        let ran = Command::new(binary()).args(command).current_dir(site.path("")).env_clear().stdout(file).output();
        assert!(ran.as_ref().unwrap().status.success(), "{ran:?}");
        assert_eq!(fs::metadata(site.path(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
        assert!(site.read(name).contains("test.k8s.local"));
    }
    assert_eq!(taken_by_git(&site), [".gitignore", "cluster.yaml"]);
}
