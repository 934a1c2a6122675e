//! OpenStack's credentials, in each kind of file.

use std::collections::BTreeMap;

use keelson::base::{Result, Secret};
use keelson::platform::openstack::{CredentialArgs, Credentials};

use crate::Parser;
use crate::fixture::{self, assert_round_trip, contains, pieces, texts};

const OPENRC: &str = include_str!("../../agent/tests/credentials/openrc");
const CONF: &str = include_str!("../../agent/tests/credentials/cloud.conf");
const YAML: &str = include_str!("../../agent/tests/credentials/clouds.yaml");

const SHELL: &str = r#"for k in $(set | awk '/^OS_/'); do unset $k; done
case $1 in a) B=`c` ;; esac; f() { D=(1); }
[[ -n $HOME ]] && declare -x OS_AUTH_URL="https://${H:-k}.{region_name}.test/v3" OS_REGION_NAME=$'e\t' || true
if test -z "$N"; then OS_AUTH_TYPE=v3applicationcredential; elif true; then X=~/y; else X=\ ; fi
export OS_APPLICATION_CREDENTIAL_ID=a OS_APPLICATION_CREDENTIAL_SECRET='s' OS_COMPUTE_INTERFACE=internal
"#;
const LAYERS: &str = "clouds:\n  prod:\n    profile: p\n    regions: [{name: a, values: {interface: [admin]}}, 7]\n    \
    dns_endpoint_override: https://d.test\n\0clouds: {prod: {auth: &a {token: t}, b: *a}}\
    \0public-clouds: {p: {auth: {auth_url: 'http://k.test', trust_id: t}}}";

pub const PARSERS: &[Parser] = &[
    Parser { name: "openrc", check: |input| check(input, openrc), seeds: || texts([OPENRC, SHELL]) },
    Parser { name: "cloud-conf", check: |input| check(input, cloud_conf), seeds: || texts([CONF]) },
    Parser { name: "clouds-yaml", check: |input| check(input, clouds_yaml), seeds: || texts([YAML, LAYERS]) },
    Parser { name: "password", check: password, seeds: || texts([r#" a$b`c`'d"\;#%{é} "#]) },
];

fn check(input: &[u8], read: fn(&[u8]) -> Result<Credentials>) -> bool {
    // A file may name another to be read, which must not be one of this machine's devices.
    if contains(input, "/dev") || contains(input, "/proc") {
        return false;
    }
    let outcome = read(input);
    match &outcome {
        Ok(credentials) => {
            assert_round_trip(credentials);
            let url = credentials.auth_url();
            assert!(url.path().ends_with("/v3") && url.password().is_none() && url.query().is_none(), "{url}");
        }
        Err(error) => assert!(error.fix.is_some() && !error.is_transient(), "{error:?}"),
    }
    outcome.is_ok()
}

/// Quoted as each format asks, any line of text arrives as it is.
fn password(input: &[u8]) -> bool {
    let is_line = |text: &&str| (1..8000).contains(&text.len()) && !text.contains(['\n', '\r', '\0']);
    let Some(password) = str::from_utf8(input).ok().filter(is_line) else { return false };
    let escaped = |odd: &str| -> String {
        password.chars().flat_map(|letter| odd.contains(letter).then_some('\\').into_iter().chain([letter])).collect()
    };
    let shell = |quoted: String| openrc(format!("{OPENRC}export OS_PASSWORD={quoted}\n").as_bytes());
    let in_yaml: String = password.chars().map(|letter| format!("\\U{:08x}", u32::from(letter))).collect();
    for read in [
        shell(format!("'{}'", password.replace('\'', r"'\''"))),
        shell(format!("\"{}\"", escaped("$`\"\\"))),
        shell(format!("$'{}'", escaped("'\\"))),
        shell(escaped(password)),
        cloud_conf(format!("{CONF}[Global]\npassword = \"{}\" # note\n", escaped("\"\\")).as_bytes()),
        clouds_yaml(format!("{YAML}    password: \"{in_yaml}\"\n").as_bytes()),
    ] {
        assert_eq!(Secret::all_in(&read.unwrap()).iter().map(Secret::expose).collect::<Vec<_>>(), [password]);
    }
    true
}

fn openrc(file: &[u8]) -> Result<Credentials> {
    load(CredentialArgs { openrc: Some(fixture::write("openrc", file)), ..Default::default() }, YAML.as_bytes())
}

fn cloud_conf(file: &[u8]) -> Result<Credentials> {
    load(CredentialArgs { cloud_conf: Some(fixture::write("cloud.conf", file)), ..Default::default() }, YAML.as_bytes())
}

fn clouds_yaml(files: &[u8]) -> Result<Credentials> {
    load(CredentialArgs { os_cloud: Some("prod".into()), ..Default::default() }, files)
}

/// keelson looks in the working folder first, so it finds none of this machine's own files.
fn load(args: CredentialArgs, yaml_files: &[u8]) -> Result<Credentials> {
    for (name, file) in ["clouds.yaml", "secure.yaml", "clouds-public.yaml"].into_iter().zip(pieces::<3>(yaml_files)) {
        std::fs::write(name, file).unwrap();
    }
    let variables = BTreeMap::from([("HOME".to_owned(), "home".to_owned())]);
    args.load_from(&variables, &|_, _| Some(Secret::new("typed"))).map(|found| found.expect("a file was named"))
}
