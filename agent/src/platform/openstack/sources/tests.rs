//! Each format, as people write it, must give the same credentials or say why not.

use std::cell::RefCell;
use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

const URL: &str = "https://keystone.test:5000/v3";

/// In the form of Horizon's download.
const HORIZON: &str = include_str!("../../../../tests/credentials/openrc");
const YAML: &str = include_str!("../../../../tests/credentials/clouds.yaml");
const CONF: &str = include_str!("../../../../tests/credentials/cloud.conf");

fn ada(password: &str) -> Value {
    json!({
        "authUrl": URL, "password": {"user": {"name": "ada", "domain": {"name": "people"}}, "secret": password},
        "scope": {"project": {"id": "0123"}}, "region": "east", "interface": "public",
    })
}

fn variables(pairs: &str) -> Variables {
    pairs.split(' ').filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
}

fn from_variables(pairs: &str) -> Result<Value> {
    CredentialArgs::default().load_from(&variables(pairs), &|_, _| None).map(|read| json!(read))
}

/// Reads the first of `files` by the option that its name calls for. Whoever is asked types `typed`.
fn from_files(files: &[(&str, &str)], ambient: &str, typed: Option<&str>) -> Result<Value> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let at = |name: &str| Some(folder.path().join(name)).filter(|_| files[0].0 == name);
    let args = CredentialArgs { os_cloud: Some("prod".into()), openrc: at("openrc"), cloud_conf: at("cloud.conf") };
    let ambient = variables(&format!("{ambient} OS_CLIENT_CONFIG_FILE={}/clouds.yaml", folder.path().display()));
    args.load_from(&ambient, &|_, _| typed.map(Secret::new)).map(|read| json!(read))
}

fn password_in(lines: &str) -> Result<String> {
    let settings = openrc::parse(lines, Path::new("openrc"), &variables("HOME=/home/ada SET=x"))?;
    Ok(settings.get("password").unwrap_or_default().into())
}

#[test]
fn every_format_reads_alike_however_it_was_saved() {
    for (name, text) in [("openrc", HORIZON), ("clouds.yaml", YAML), ("cloud.conf", CONF)] {
        for saved in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n")), text.replace('\n', " \n\n")] {
            assert_eq!(from_files(&[(name, &saved)], "", Some(" typed")), Ok(ada(" typed")), "{saved}");
        }
    }
}

#[test]
fn both_dialects_of_variables_are_read() {
    let common = format!("OS_AUTH_URL={URL}\r OS_USERNAME=ada OS_PASSWORD=p\r OS_REGION_NAME=east");
    for rest in [
        "OS_USER_DOMAIN_NAME=people OS_PROJECT_ID=0123 OS_TENANT_ID=stale OS_PROJECT_NAME=shop OS_DOMAIN_NAME=other",
        "OS_DOMAIN_NAME=people OS_TENANT_ID=0123 OS_ENDPOINT_TYPE=publicURL OS_USER_DOMAIN_ID= OS_TOKEN=stale",
    ] {
        assert_eq!(from_variables(&format!("{common} {rest}")), Ok(ada("p")));
    }
    assert_eq!(from_variables("OS_REGION_NAME=east PATH=/bin"), Ok(Value::Null));
}

#[test]
fn domains_stay_apart_and_go_by_id_or_by_name_but_not_both() {
    let read = from_variables(&format!(
        "OS_AUTH_URL={URL} OS_USERNAME=ada OS_PASSWORD=p OS_USER_DOMAIN_NAME=people OS_USER_DOMAIN_ID=77 \
         OS_PROJECT_NAME=shop OS_PROJECT_DOMAIN_NAME=teams OS_TENANT_NAME=stale"
    ));
    let read = read.unwrap();
    assert_eq!(read["password"]["user"], json!({"name": "ada", "domain": {"id": "77"}}));
    assert_eq!(read["scope"]["project"], json!({"name": "shop", "domain": {"name": "teams"}}));
}

#[test]
fn an_application_credential_asks_for_no_scope() {
    let read = from_variables(&format!(
        "OS_AUTH_URL={URL} OS_APPLICATION_CREDENTIAL_ID=a OS_APPLICATION_CREDENTIAL_SECRET=s OS_PROJECT_ID=p OS_USERID=u"
    ));
    assert_eq!(
        read,
        Ok(json!({"authUrl": URL, "applicationCredential": {"id": "a", "secret": "s"}, "interface": "public"}))
    );
}

#[test]
fn a_password_left_beside_an_application_credential_is_not_taken_on_a_guess() {
    let both = format!(
        "OS_AUTH_URL={URL} OS_USERNAME=ada OS_PASSWORD=p OS_APPLICATION_CREDENTIAL_ID=a OS_APPLICATION_CREDENTIAL_SECRET=s"
    );
    assert!(from_variables(&both).unwrap_err().message.contains("OS_AUTH_TYPE does not say which"));
    for (kind, method) in [("password", "password"), ("v3applicationcredential", "applicationCredential")] {
        assert!(from_variables(&format!("{both} OS_AUTH_TYPE={kind}")).unwrap().get(method).is_some());
    }
}

#[test]
fn what_is_missing_or_unusable_is_named_as_the_source_spells_it() {
    for (pairs, cause) in [
        ("OS_PASSWORD=p", "OS_AUTH_URL is not set"),
        ("OS_AUTH_URL=keystone.test:5000", "OS_AUTH_URL is not Keystone's address"),
        ("OS_AUTH_URL=http://k OS_USERNAME=ada", "OS_PASSWORD is not set"),
        ("OS_AUTH_URL=http://k OS_APPLICATION_CREDENTIAL_NAME=n OS_APPLICATION_CREDENTIAL_SECRET=s", "OS_USERNAME is"),
        ("OS_AUTH_URL=http://k OS_AUTH_TYPE=v3oidcpassword", "\"v3oidcpassword\", which a machine cannot"),
        ("OS_AUTH_URL=http://k OS_TOKEN=t OS_INTERFACE=private", "OS_INTERFACE is \"private\""),
        ("OS_AUTH_URL=http://k OS_TOKEN=t OS_CACERT=/dev/null", "OS_CACERT /dev/null: it holds no certificate"),
        ("OS_AUTH_URL=http://k OS_TOKEN=t OS_CACERT=/dev/zero", "larger than the limit of 4 MiB"),
        ("OS_AUTH_URL=http://k OS_TOKEN=t OS_SYSTEM_SCOPE=all", "OS_SYSTEM_SCOPE is set, and no project"),
        ("OS_AUTH_URL=http://k OS_TOKEN=t OS_DNS_ENDPOINT_OVERRIDE=dns:9001", "OS_DNS_ENDPOINT_OVERRIDE is not a"),
        ("OS_AUTH_URL=http://{region_name}.k OS_TOKEN=t", "OS_REGION_NAME is not set"),
    ] {
        let error = from_variables(pairs).unwrap_err();
        assert!(error.message.contains(cause) && error.fix.is_some(), "{error}");
    }
    let error = from_files(&[("cloud.conf", "[Global]\nusername=ada")], "", None).unwrap_err();
    assert!(error.message.ends_with("cloud.conf: auth-url is not set"));
    let error = from_files(&[("clouds.yaml", "clouds: {dev: {}, test: }")], "", None).unwrap_err();
    assert!(error.message.ends_with(r#"has no cloud "prod"; it has "dev", "test""#), "{error}");
}

#[test]
fn a_password_is_asked_for_once_and_borrowed_only_from_the_same_cloud_and_user() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rc"), HORIZON).unwrap();
    let questions = RefCell::new(Vec::new());
    let args = CredentialArgs { openrc: Some(folder.path().join("rc")), ..CredentialArgs::default() };
    let ask = |question: &str, is_secret| {
        questions.borrow_mut().push((question.to_owned(), is_secret));
        None
    };
    assert!(args.load_from(&Variables::new(), &ask).unwrap_err().message.ends_with("none was given"));
    assert_eq!(questions.into_inner(), [("OpenStack password of \"ada\"".to_owned(), true)]);

    for (ambient, used) in [("", "set"), ("OS_AUTH_URL=https://other.test", "typed"), ("OS_USERNAME=bob", "typed")] {
        let ambient = format!("OS_PASSWORD=set {ambient}");
        assert_eq!(from_files(&[("openrc", HORIZON)], &ambient, Some("typed")), Ok(ada(used)));
    }
}

#[test]
fn secure_yaml_lies_over_clouds_yaml_and_a_profile_under_it() {
    let clouds = "base: &base {region_name: east, profile: site}\nclouds:\n  prod:\n    <<: *base\n    auth: \
                  {username: ada, password: ~, project_id: 0123}";
    let files = [
        ("clouds.yaml", clouds),
        ("secure.yaml", "clouds: {prod: {auth: {password: 1e3}}}"),
        (
            "clouds-public.yaml",
            "public-clouds: {site: {auth: {auth_url: 'https://keystone.test:5000', domain_name: people}}}",
        ),
    ];
    assert_eq!(from_files(&files, "", None), Ok(ada("1e3")));
    assert_eq!(from_files(&files, "OS_REGION_NAME=west", None).unwrap()["region"], "west");
    for pointer in [("cloud.conf", "[Global]\nuse-clouds = true\ncloud = prod"), ("openrc", "export OS_CLOUD=prod")] {
        assert_eq!(from_files(&[&[pointer], &files[..]].concat(), "", None), Ok(ada("1e3")));
    }
}

#[test]
fn a_services_own_settings_are_kept_where_they_differ() {
    let further = "    object-store-region-name: AAA\n    volume_region_name: east\n    has_dns: no\n    \
                   network_endpoint_override: https://{region_name}.test/\n    image_interface: [odd]\n";
    let read = from_files(&[("clouds.yaml", &format!("{YAML}{further}"))], "", Some("p")).unwrap();
    let expected = json!({"object-store": {"region": "AAA"}, "dns": {"isDisabled": true}, "network": {"url": "https://east.test/"}});
    assert_eq!(read["services"], expected);

    let read = from_variables(&format!("OS_AUTH_URL={URL} OS_TOKEN=t OS_REGION_NAME=AAA OS_COMPUTE_REGION_NAME=AAA7"));
    let credentials: Credentials = serde_json::from_value(read.unwrap()).unwrap();
    assert!(credentials.global_section().contains(&("region".into(), "AAA7")));
}

#[test]
fn other_entries_and_empty_companions_stop_nothing() {
    let clouds = format!("{YAML}  other: {{auth: [odd], regions: 7, password: {{a: b}}}}\ncache: {{max_age: 1}}\n");
    let json = "{\n\t\"clouds\": {\n\t\t\"prod\": {\"auth\": {\"password\": \"\\u00f6\\/\"}}\n\t}\n}";
    for (secure, password) in
        [("", "p"), ("# none\n", "p"), ("clouds:\n", "p"), ("clouds: {prod: }", "p"), (json, "ö/")]
    {
        let files = [("clouds.yaml", clouds.as_str()), ("secure.yaml", secure)];
        assert_eq!(from_files(&files, "", Some("p")), Ok(ada(password)), "{secure}");
    }
}

#[test]
fn a_broken_file_is_refused_by_line_without_its_password() {
    for (name, text, cause) in [
        ("clouds.yaml", "clouds:\n  prod:\n    auth:\n      password: *hunter2\n", "line 4: it is not YAML"),
        ("clouds.yaml", "clouds:\n  prod:\n    auth:\n      password: {hunter2}\n", "line 4: it is not YAML"),
        ("clouds.yaml", "clouds:\n  prod:\n\tauth: {password: hunter2}\n", "line 3: it is indented with a tab"),
        (
            "clouds.yaml",
            "clouds:\n  prod:\n    password: hunter2\n    password: hunter2\n",
            "line 4: a key is there twice",
        ),
        ("clouds.yaml", "clouds:\n  prod:\n    password:\u{a0}hunter2\n    a: b\n", "line 3: it has a no-break space"),
        ("clouds.yaml", "```yaml\nclouds: {prod: {password: hunter2}}\n```\n", "line 1: it is a Markdown fence"),
        ("cloud.conf", "[Global]\npassword = hunter2#1\n", "line 2: a # or ; outside double quotes"),
        ("cloud.conf", "[Global]\npassword = #hunter2\n", "line 2: a # or ; outside double quotes"),
        ("cloud.conf", "[Global]\npassword = \"hunter2\n", "line 2: a double quote is not closed"),
        ("cloud.conf", "[Global]\npassword = hunter2\\x\n", "line 2: it has a backslash"),
        ("cloud.conf", "[Global]\npassword: hunter2\n", "line 2: it has no `=`"),
        ("cloud.conf", "[Global]\npassword: hunter2==\n", "line 2: it has no `=`"),
        ("openrc", "\nexport OS_PASSWORD='hunter2\n", "line 2: a quote or bracket is not closed"),
    ] {
        let error = from_files(&[(name, text)], "", None).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
    }
}

#[test]
fn an_openrc_gives_what_a_shell_would() {
    for (lines, password) in [
        (r#"export OS_PASSWORD="a\$b\"c\\d\e'f""#, r#"a$b"c\d\e'f"#),
        ("OS_PASSWORD=a#b\\ c # note\nexport OS_PASSWORD", "a#b c"),
        ("declare -x OS_PASSWORD=$'a\\'b'", "a'b"),
        ("export OS_USERNAME=u \\\n  OS_PASSWORD=\"cost$\";export A=b", "cost$"),
        ("P=one; export OS_PASSWORD=${P}-$SET-${NONE:-two}", "one-x-two"),
        ("export OS_USERNAME=u OS_PASSWORD=~/p", "/home/ada/p"),
        ("for k in $( set | awk '{FS=\"=\"} /^OS_)/ {print $1}' ); do unset $k ; done\nOS_PASSWORD=p", "p"),
        ("if [ -n \"$NONE\" ]\nthen OS_PASSWORD=a\nelif test -n $SET; then OS_PASSWORD=b\nelse OS_PASSWORD=c\nfi", "b"),
        ("[[ -z $NONE ]] && export OS_PASSWORD=a\n[ -z \"$NONE\" ] || OS_PASSWORD=b", "a"),
        ("OS_PASSWORD=p\nif [ \"$A\" = b ]; then export PS1=\"$(whoami) `date`\"; fi", "p"),
        ("OS_PASSWORD=p\nunset OS_PASSWORD", ""),
    ] {
        assert_eq!(password_in(lines).as_deref(), Ok(password), "{lines}");
    }
}

#[test]
fn an_openrc_is_never_run_and_never_guessed_at() {
    let folder = tempfile::tempdir().unwrap();
    let ran = folder.path().join("ran");
    for (lines, cause) in [
        (format!("touch {0}\nexport OS_PASSWORD=$(touch {0})", ran.display()).as_str(), "comes from a command"),
        ("export OS_PASSWORD=\"pa$hunter2\"", "names a variable which is not set"),
        ("export OS_PASSWORD=pa$$hunter2", "a $ that the shell would replace"),
        ("export OS_PASSWORD=pa;hunter2", "a character outside quotes"),
        ("export OS_PASSWORD=pa&hunter2", "a character outside quotes"),
        ("export OS_PASSWORD=pa hunter2", "a space outside quotes"),
        ("export OS_PASSWORD = hunter2", "a space before its ="),
        ("export OS_PASSWORD=“hunter2”", "typographic quotes"),
        ("OS_PASSWORD=\"hunter2\nOS_USERNAME=ada\"", "runs on into the next line"),
        ("if [ $(id -u) = 0 ]; then OS_PASSWORD=hunter2; fi", "depends on a condition"),
        ("case $1 in\n a) export OS_PASSWORD=hunter2 ;;\nesac", "depends on a condition"),
        ("prod() {\n export OS_PASSWORD=hunter2\n}", "depends on a condition"),
        (&format!("A=12345678\n{}OS_PASSWORD=$A", "A=$A$A\n".repeat(60)), "longer than 8 KiB"),
    ] {
        let error = password_in(lines).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{lines}: {error}");
    }
    assert!(!ran.exists());
}

#[test]
fn an_openrc_cannot_fill_the_memory_with_copies_of_a_long_value() {
    let long = format!("A={}\n", "a".repeat(8000));
    for copies in [(0..5000).map(|number| format!("B{number}=$A\n")).collect(), "B=$A ".repeat(5000)] {
        let error = password_in(&format!("{long}{copies}")).unwrap_err();
        assert!(error.message.contains("uses variables more than 4096 times"), "{error}");
    }
}

/// To look back over the name at each `=` would take hours.
#[test]
fn an_openrc_of_one_long_word_is_read_to_its_end() {
    let word = format!("{}{}", "a".repeat(500_000), "=".repeat(500_000));
    assert_eq!(password_in(&format!("{word}\nOS_PASSWORD=p")).as_deref(), Ok("p"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_password_survives_each_formats_quoting(password in r#"[a-z0-9$;#%\\`'" =&|(){}~!*:ö]{1,12}"#) {
        let escaped = |odd: &str| password.chars().flat_map(|c| odd.contains(c).then_some('\\').into_iter().chain([c])).collect::<String>();
        for quoted in [format!("'{}'", password.replace('\'', r"'\''")), format!("\"{}\"", escaped("$`\"\\")), escaped("$;#\\`'\" &|()~")] {
            prop_assert_eq!(password_in(&format!("export OS_PASSWORD={quoted}")), Ok(password.clone()));
        }
        let conf = CONF.replace("[Load", &format!("password = \"{}\" # note\n[Load", escaped("\"\\")));
        let yaml = YAML.replace("    regions", &format!("      password: '{}'\n    regions", password.replace('\'', "''")));
        for file in [("cloud.conf", conf.as_str()), ("clouds.yaml", &yaml)] {
            prop_assert_eq!(from_files(&[file], "", None), Ok(ada(&password)));
        }
    }

    #[test]
    fn any_text_is_read_or_refused_with_a_fix(text in r#"(export |OS_PASSWORD=|password=|\[Global\]|if |then |fi|else|read |[\n;&|$(){}\\`'"\[\] =é#]){0,24}"#) {
        let path = Path::new("file");
        for outcome in [openrc::parse(&text, path, &Variables::new()), cloud_conf::parse(&text, path)] {
            prop_assert!(outcome.err().is_none_or(|error| error.fix.is_some()));
        }
    }
}
