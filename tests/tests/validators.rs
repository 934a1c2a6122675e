//! User-data in both forms, put to cloud-init's own validator and to Ignition's.

use keelson_tests::{Lab, Operator, PASSWORD, run};

#[test]
fn both_forms_of_user_data_pass_their_own_validators() {
    let lab = Lab::start();
    let mut operator = Operator::new(&lab);
    operator.set_env([
        ("KEELSON_STATE", "swift://state/a"),
        ("OS_AUTH_URL", "https://keystone.test/v3"),
        ("OS_APPLICATION_CREDENTIAL_ID", "id"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", PASSWORD),
    ]);
    operator.keelson(&["init", "a.k8s.local", "--assets", Lab::assets().to_str().unwrap()]).ok();
    operator.write("cluster.yaml", &(operator.read("cluster.yaml") + "proxy: {url: 'http://proxy.test:3128'}\n"));
    let host = lab.host("validator");
    host.boot().wait_for_cloud_init();
    let cloud_init =
        |text: &str| host.sh_with_input("cat >/tmp/user-data; cloud-init schema --config-file /tmp/user-data", text);
    let ignition = |text: &str| run(lab.command("ignition-validate").arg("-"), text.as_bytes());

    for group in ["masters", "workers"] {
        let user_data = |format| {
            operator
                .keelson(&["user-data", "--group", group, "--agent-url", "https://a.test/k", "--format", format])
                .ok()
        };
        assert!(cloud_init(&user_data("cloud-init")).ok().contains("Valid"));
        assert_eq!(ignition(&user_data("ignition")).ok(), "", "not even a warning");

        cloud_init(&user_data("cloud-init").replace("permissions:", "permission:")).refused();
        ignition(&user_data("ignition").replace("\"/etc/", "\"etc/")).refused();
    }
}
