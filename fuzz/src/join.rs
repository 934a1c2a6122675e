//! Both sides of a join: hints, requests to the real service, and a master's answers to the real client.

use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use keelson::base::{Digest, Document, Secret};
use keelson::cluster::admission::{Admission, check_request};
use keelson::machine::plan::NodeProfiles;
use keelson::model::boot::Privilege;
use keelson::model::join::{JoinRequest, hint, server_name};
use keelson::model::state::{Logins, MacKey, Object};
use keelson::node::join::ControlPlane;
use keelson::node::{Known, Sessions};
use keelson::platform::host::Root;
use keelson::platform::pki::{self, CaName, Issued, Profile, tls};
use keelson_gossip::{NodeKey, PublicKey};
use reqwest::{Client, Method, StatusCode, Url};
use serde_json::json;
use x509_parser::pem::parse_x509_pem;

use crate::Parser;
use crate::fixture::{self, MASTER, assert_round_trip, block_on, contains, json, keys, pieces, taken, texts};
use crate::mock::{FORBIDDEN, Mock, OK, reply};

pub const PARSERS: &[Parser] = &[
    Parser { name: "hint", check: hint, seeds: || texts(["KLSH1 c 10.0.0.7", "KLSH1 c fd00::7 more", "KLSH1 c ?"]) },
    Parser { name: "request", check: request, seeds: requests },
    Parser { name: "application", check: application, seeds: || vec![json(&an_application())] },
    Parser { name: "greeting", check: greeting, seeds: greetings },
    Parser { name: "grant", check: grant, seeds: grants },
];

/// Not the one that names a machine: with it, a request for an asset would make the service download that asset.
const HEADERS: [&str; 5] = ["authorization", "range", "keelson-group", "keelson-pass", "keelson-bound-pass"];
const HOUR: Duration = Duration::from_secs(3600);

static WORKER: LazyLock<Known> = LazyLock::new(|| fixture::known("worker"));
static TOKEN: LazyLock<Secret> = LazyLock::new(|| keys().join_tokens("workers").next().unwrap());

/// A master's service, and a client of it. Its API server is a mock, which has no Nodes.
static SERVICE: LazyLock<(Client, Url)> = LazyLock::new(|| {
    let (mut desired, cluster) = (MASTER.clone(), &MASTER.boot.cluster);
    desired.revision.spec.ports.api = Mock::start(&masters_certificate()).address.port();
    let address = block_on(async {
        let admission = Admission::new(&Root::at(fixture::path("master")), desired, &Sessions::default()).unwrap();
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(keelson::api::join::serve(listener, cluster, keys(), Arc::new(admission)));
        address
    });
    let client = tls::client_builder(&MASTER.revision.cas.cluster, None).unwrap();
    let url = format!("https://{}:{}", server_name(cluster), address.port());
    (client.resolve(&server_name(cluster), address).build().unwrap(), url.parse().unwrap())
});

/// A worker's client, which knows no other master than the mock.
static CLIENT: LazyLock<(ControlPlane, Mock)> = LazyLock::new(|| {
    let (mock, mut boot) = (Mock::start(&masters_certificate()), WORKER.desired.boot.clone());
    boot.join_port = mock.address.port();
    let (cas, seeds) = (MASTER.revision.cas.cluster.clone(), vec![mock.address.ip()]);
    boot.privilege = Privilege::Worker { cas, join_token: TOKEN.clone(), seeds };
    (ControlPlane::new(&Root::at(fixture::scratch("new-worker")), &boot).unwrap(), mock)
});

fn masters_certificate() -> Issued {
    let names = [server_name(&MASTER.boot.cluster), "127.0.0.1".into()];
    keys().cas.issue_in_memory(&Profile::server(CaName::Cluster, "keelson", names)).unwrap()
}

fn hint(datagram: &[u8]) -> bool {
    let (master, is_call) = (hint::decode(datagram, "c"), hint::is_call(datagram, "c"));
    if let Some(master) = master {
        assert!(!is_call && hint::decode(datagram, "other").is_none());
        assert_eq!(hint::decode(&hint::encode("c", master), "c"), Some(master));
    }
    master.is_some() || is_call
}

/// A method, a path, a body and the values of `HEADERS`.
fn request(input: &[u8]) -> bool {
    let ((client, url), [method, path, body, values @ ..]) = (&*SERVICE, pieces::<8>(input));
    let Some(method) = Method::from_bytes(method).ok().filter(|method| method != Method::CONNECT) else { return false };
    let mut url = url.clone();
    url.set_path(&String::from_utf8_lossy(path));
    let request = client.request(method.clone(), url.clone()).body(body.to_vec());
    let request = HEADERS.into_iter().zip(values).fold(request, |request, (name, value)| request.header(name, value));
    let answering = async {
        let response = request.send().await.ok()?;
        Some((response.status(), response.bytes().await.ok()?))
    };
    let Some((status, answer)) = block_on(answering) else { return false };

    for secret in ["age-encryption.org", "PRIVATE KEY", "AGE-SECRET-KEY"] {
        assert!(!contains(&answer, secret) || contains(input, secret), "{url} gives a secret away");
    }
    let shown = String::from_utf8_lossy(input).to_lowercase();
    let is_known = shown.contains(TOKEN.expose()) || shown.contains(pass().rsplit(' ').next().unwrap());
    let is_open = ["/v1/hello", "/v1/retired"].contains(&url.path()) || url.path().starts_with("/v1/etcd/");
    assert!(is_known || is_open || !status.is_success(), "a stranger is served {url}");
    if let Some(name) = url.path().strip_prefix("/v1/store/revisions/").filter(|_| status == StatusCode::OK) {
        assert_eq!(format!("{}.json", Digest::of(&answer)), name);
    }
    status != StatusCode::FORBIDDEN
}

fn pass() -> &'static str {
    WORKER.grant.as_ref().and_then(|grant| grant.pass.as_ref()).unwrap().expose()
}

fn requests() -> Vec<Vec<u8>> {
    let (token, pass) = (TOKEN.expose(), pass());
    let request = |start: &str, body: &str, range: &str, pass: &str| {
        format!("{}\0{body}\0Bearer {token}\0{range}\0workers\0{pass}\0{pass}", start.replace(' ', "\0")).into_bytes()
    };
    let question = MacKey::of_masters(Some(keys()), "keelson etcd testimony 1").sign("question n");
    let [own, older] = [&MASTER.pointer, &WORKER.desired.pointer].map(|it| Object::Revision(it.revision).key());
    let machine = json!({"name": "w", "instanceId": "i", "addresses": ["10.77.0.9"]}).to_string();
    vec![
        request("GET /v1/hello", "", "", ""),
        request("POST /v1/retired", &machine, "", ""),
        request("POST /v1/leave", &machine, "", ""),
        request("GET /v1/store/current", "", "", ""),
        request("GET /v1/store/current", "", "", pass),
        request("GET /v1/store/current", "", "", "w i 00 700-beef 00"),
        request(&format!("GET /v1/store/{own}"), "", "", ""),
        request(&format!("GET /v1/store/{older}"), "", "bytes=100-", ""),
        request(&format!("GET /v1/store/{}", Object::Sealed(MASTER.revision.sealed).key()), "", "", ""),
        request(&format!("GET /v1/etcd/n.{question}"), "", "", ""),
    ]
}

/// The body of a join. The service takes none from loopback, so this takes its steps.
fn application(body: &[u8]) -> bool {
    let Ok(request) = serde_json::from_slice::<JoinRequest>(body) else { return false };
    let (spec, source) = (&MASTER.revision.spec, Ipv4Addr::new(10, 77, 0, 9).into());
    if taken(check_request(spec, source, &request)).is_none() {
        return false;
    }
    assert!(request.addresses.contains(&source));
    if let Ok(key) = PublicKey::from_base64(&request.gossip_key) {
        assert_eq!(PublicKey::from_base64(&key.to_base64()).unwrap(), key);
    }
    let [_, server, _] = NodeProfiles::new(&request.name, &request.addresses).into_array();
    let Ok(certificate) = keys().cas.certify(&server, &request.public_keys[1], HOUR) else { return false };

    // A worker's certificate must pass for no other machine.
    let (_, pem) = parse_x509_pem(certificate.as_bytes()).unwrap();
    let certificate = pem.parse_x509().unwrap();
    let own_name = certificate.subject().iter_common_name().next().unwrap().as_str().unwrap();
    assert_eq!(own_name, format!("system:node:{}", request.name));
    assert!(!certificate.is_ca() && !request.name.contains(['.', '*', ':']));
    let names = certificate.subject_alternative_name().unwrap().unwrap();
    assert!(names.value.general_names.len() <= 1 + request.addresses.len());
    true
}

fn an_application() -> serde_json::Value {
    let key = pki::public_key_of(&pki::new_key().unwrap()).unwrap();
    json!({
        "name": "worker-9", "instanceId": "0a1b-2c", "addresses": ["10.77.0.9", "fd00::9"], "sequence": 6,
        "pointer": MASTER.pointer, "isFirst": true, "publicKeys": ["", key, ""], "machineKey": "k",
        "gossipKey": NodeKey::generate().public().to_base64(),
    })
}

fn greeting(input: &[u8]) -> bool {
    let (client, mock) = &*CLIENT;
    mock.answer_with(input);
    let settled = taken(block_on(client.greeter.settled(mock.address.ip()))).flatten();
    settled.inspect(fixture::assert_stored_whole).is_some()
}

fn greetings() -> Vec<Vec<u8>> {
    vec![reply(OK, crate::store::a_settled().to_json().unwrap())]
}

fn grant(input: &[u8]) -> bool {
    let ((client, mock), mut identity) = (&*CLIENT, WORKER.identity.clone());
    identity.addresses = vec![mock.address.ip()];
    mock.answer_with(input);
    let outcome = block_on(client.join(&WORKER.desired, &identity, true));
    let is_refusal = outcome.as_ref().is_err_and(|error| error.message.contains("no room"));
    let Some(grant) = taken(outcome) else { return is_refusal };

    assert_round_trip(&grant);
    assert!(grant.is_for(&identity) && grant.pass_of(&identity).name == identity.name);
    // The worker made its keys after this answer was written.
    assert!(keelson::node::join::reason_to_join(Some(&grant), &WORKER.desired, &identity).is_some());
    true
}

fn grants() -> Vec<Vec<u8>> {
    let (certificate, old) = (masters_certificate().certificate, WORKER.grant.as_ref().unwrap());
    let answer = json!({
        "certificates": [certificate, "", ""], "gossipCertificate": old.gossip.certificate,
        "gossipKeys": old.gossip.keys, "logins": Logins::default(), "pass": "w i 00 700-beef 00", "epoch": 1,
    });
    vec![reply(OK, json(&answer)), reply(FORBIDDEN, r#"{"message": "no room", "fix": "wait"}"#)]
}
