//! The agent's API. The real server would carry the orders out on this machine, so its side is the functions that
//! read a request. The client is the real one.

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use keelson::api::agent::{Client, Masters, arguments, parties};
use keelson::cluster::health::Report;
use keelson::model::agent::{self, CALLER_HEADER, Caller, Credential, Frame, Order, Request, Role};
use keelson::platform::net::Policy;
use serde_json::{Value, json};

use crate::Parser;
use crate::fixture::{self, MASTER, assert_printable, assert_round_trip, block_on, json, keys, pieces, taken, texts};
use crate::mock::{FORBIDDEN, Mock, OK, reply};

pub const PARSERS: &[Parser] = &[
    Parser { name: "head", check: head, seeds: || texts(["/v1/report?a=b&node=w%2D1", "/v1/orders?node=m\0read ada"]) },
    Parser { name: "order", check: order, seeds: orders },
    Parser { name: "credential", check: credential, seeds: || vec![a_credential().to_text().expose().into()] },
    Parser { name: "report", check: report, seeds: reports },
    Parser { name: "health", check: health, seeds: healths },
    Parser { name: "frames", check: frames, seeds: outputs },
];

/// The start of each option that an order may give.
const OPTIONS: [&str; 9] = [
    "--timings",
    "--print-bundle",
    "--timeout=",
    "--dry-run",
    "--yes",
    "--from-volume",
    "--key=/",
    "--allow=",
    "--output=",
];

static COMMANDS: LazyLock<Mutex<clap::Command>> = LazyLock::new(|| keelson::cli::command().into());

static CLIENT: LazyLock<(Client, Mock)> = LazyLock::new(|| {
    let mock = Mock::start(&agent::masters_server(keys()).unwrap());
    mock.answer_with(&reply(OK, r#"{"node": "m", "ready": true, "caller": {"name": "ada", "role": "read"}}"#));
    let masters = Masters::new(&a_credential(), Policy::default()).unwrap();
    (block_on(masters.connect(&[mock.address.to_string()], async { Ok(Vec::new()) })).unwrap(), mock)
});

fn a_credential() -> Credential {
    Credential::of_master(&MASTER.boot.cluster, keys(), "m").unwrap()
}

/// A path with its query, and whom the peer says that it calls for.
fn head(input: &[u8]) -> bool {
    let [target, claim] = pieces(input);
    let mut request = hyper::Request::builder().uri(target);
    if !claim.is_empty() {
        request = request.header(CALLER_HEADER, claim);
    }
    let Ok((head, ())) = request.body(()).map(hyper::Request::into_parts) else { return false };
    let is_taken = |role| {
        let peer = Caller { name: "peer".into(), role };
        let Some((caller, other)) = taken(parties(peer.clone(), &head, "m")) else { return false };
        assert!(caller == peer || (role == Role::Master && other.is_none()), "{peer} passes for {caller}");
        assert_ne!(other.as_deref(), Some("m"), "a master would call itself");
        assert_printable(&caller.name);
        true
    };
    [Role::Read, Role::Admin, Role::Master].map(is_taken) == [true; 3]
}

fn order(body: &[u8]) -> bool {
    let Ok(request) = serde_json::from_slice::<Request>(body) else { return false };
    assert_round_trip(&request);
    if taken(request.order.check()).is_none() {
        return false;
    }
    let words = arguments(&request);
    for word in &words {
        assert!(!word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic()), "{words:?}");
        assert!(!word.starts_with('-') || OPTIONS.iter().any(|option| word.starts_with(option)), "{words:?}");
        assert!(!word.contains('/') || !word.contains(".."), "{words:?}");
    }
    let line = words.join(" ");
    let only_reads = ["status", "doctor", "logs", "etcd members", "etcd backups"].iter().any(|it| line.starts_with(it));
    assert!(request.order.role() > Role::Read || (only_reads && !line.contains("--print-bundle")), "{line}");
    let is_a_command = !matches!(request.order, Order::Logs { .. } | Order::Resume { .. } | Order::Acknowledge);
    let words = ["keelson".to_owned()].into_iter().chain(words);
    !is_a_command || COMMANDS.lock().unwrap().try_get_matches_from_mut(words).is_ok()
}

fn orders() -> Vec<Vec<u8>> {
    let restore = |source: Value| {
        json!({
            "order": "restore", "id": 7, "source": source, "typed": "latest", "keys": [], "mayBeOlder": true,
            "mayBeOfOtherCluster": false, "dryRun": false, "timeout": 600,
        })
    };
    let orders = [
        json!({"order": "status", "timings": true, "json": true}),
        json!({"order": "doctor", "bundle": false}),
        json!({"order": "logs", "unit": "kubelet.service", "follow": true, "since": {"ago": 60}, "lines": 10}),
        json!({"order": "members"}),
        json!({"order": "backups"}),
        json!({"order": "backup"}),
        json!({"order": "repair", "dryRun": true, "timeout": 300}),
        json!({"order": "prove-backup", "backup": "latest"}),
        json!({"order": "delete-backup", "backups": ["20261230T001256Z-a-b507", " b "]}),
        json!({"order": "resume", "job": "repair"}),
        json!({"order": "acknowledge"}),
        restore(json!({"backup": "latest"})),
        restore(json!("volume")),
        restore(json!("upload")),
    ];
    orders.iter().map(json).collect()
}

fn credential(file: &[u8]) -> bool {
    let Ok(credential) = Credential::load(&fixture::write("credential", file)) else { return false };
    let (_, pem) = x509_parser::pem::parse_x509_pem(credential.own.certificate.as_bytes()).unwrap();
    taken(Caller::of(&pem.contents)).inspect(|caller| assert_printable(&caller.name)).is_some()
}

/// What a master reads from a worker.
fn report(body: &[u8]) -> bool {
    let Ok(report) = serde_json::from_slice::<Report>(body) else { return false };
    let written = json(&report);
    assert_eq!(json(&serde_json::from_slice::<Report>(&written).unwrap()), written);
    true
}

fn reports() -> Vec<Vec<u8>> {
    let last_backup = serde_json::from_slice(&fixture::read("master/var/lib/keelson/last-backup.json")).unwrap();
    vec![json(&Report { member: Some(Default::default()), last_backup: Some(last_backup), ..Report::default() })]
}

fn health(input: &[u8]) -> bool {
    let (client, mock) = &*CLIENT;
    mock.answer_with(input);
    let outcome = block_on(client.health());
    let is_refusal = outcome.as_ref().is_err_and(|error| error.message == "no room");
    let Some(health) = taken(outcome) else { return is_refusal };
    keelson::cli::health_text(&health).split('\n').for_each(assert_printable);
    true
}

fn healths() -> Vec<Vec<u8>> {
    let (revision, at) = (MASTER.pointer.revision, &MASTER.pointer.published);
    let problem = json!({"node": "w", "cause": "it is off", "fix": "start it"});
    let health = json!({
        "cluster": "c", "seenFrom": "m", "problems": [problem], "warnings": [problem],
        "nodes": [{"name": "m", "state": "ready", "master": true, "revision": revision, "rebootRequired": "a kernel"}],
        "etcd": [{"name": "a", "state": "healthy", "leader": true, "dbSize": 1, "quota": 2}],
        "floatingIP": {"address": "203.0.113.9", "node": "m"}, "dns": {"ready": 1, "wanted": 2},
        "addons": [{"name": "a", "state": "ready"}], "kept": [{"addon": "a", "object": "o", "reason": "r"}],
        "rollout": {"revision": revision, "state": "rolling", "reason": "r"},
        "lastBackup": {"name": "b", "at": at, "onMastersDisk": true}, "nextExpiry": {"at": at, "node": "m", "file": "f"},
        "keys": [{"name": "signer", "made": at}, {"name": "gossip", "made": "2020-01-01T00:00:00Z"}],
    });
    vec![reply(OK, json(&health)), reply(FORBIDDEN, r#"{"message": "no room", "fix": "wait"}"#)]
}

/// The output of an order: each frame before the first line that is none, or that ends it, arrives once.
fn frames(input: &[u8]) -> bool {
    let (client, mock) = &*CLIENT;
    mock.answer_with(&reply(OK, input));
    let (request, mut given) = (Request { id: 1, json: false, order: Order::Members }, Vec::new());
    let take = |frame| {
        given.push(frame);
        Ok(())
    };
    let ordering = async { tokio::time::timeout(Duration::from_secs(5), client.order("w", &request, take)).await };
    let status = taken(block_on(ordering).expect("the client waits though the answer has ended"));

    let sent = input.split(|byte| *byte == b'\n').map_while(|line| serde_json::from_slice::<Frame>(line).ok());
    let mut sent = sent.filter(|frame| *frame != Frame::Alive);
    assert!(given.iter().all(|frame| sent.next().as_ref() == Some(frame)));
    assert_eq!(sent.next(), status.map(Frame::Exit));
    status.is_some()
}

fn outputs() -> Vec<Vec<u8>> {
    let frames = [Frame::Stdout("a".into()), Frame::Alive, Frame::Stderr("b".into()), Frame::Exit(3)];
    vec![frames.iter().flat_map(Frame::to_line).collect()]
}
