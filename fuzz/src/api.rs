//! The agent's API. The real server would carry the orders out on this machine, so its side is the functions that
//! read a request. The client is the real one.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Method;
use hyper::http::request::Parts;
use keelson::api::agent::{Client, Masters, Route, arguments, parties};
use keelson::api::assets;
use keelson::base::Digest;
use keelson::cluster::health::Report;
use keelson::model::agent::{self, CALLER_HEADER, Caller, Credential, Frame, Order, Request, Role};
use keelson::platform::fetch::{self, Asset, Layout};
use keelson::platform::host::Root;
use keelson::platform::net::Policy;
use serde_json::{Value, json};

use crate::Parser;
use crate::fixture::{self, MASTER, assert_printable, assert_round_trip, block_on, json, keys, pieces, taken};
use crate::mock::{FORBIDDEN, Mock, OK, reply};

pub const PARSERS: &[Parser] = &[
    Parser { name: "head", check: head, seeds: heads },
    Parser { name: "asset", check: asset, seeds: requests_for_an_asset },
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

const ASSET: &[u8] = b"the bytes of a program";

/// A node that has installed `ASSET`.
static SERVING: LazyLock<Root> = LazyLock::new(|| {
    let (root, sha256) = (Root::at(fixture::scratch("serving")), Digest::of(ASSET));
    let asset = Asset { name: "runc".into(), sha256, urls: Vec::new(), layout: Layout::Program };
    fetch::install_file(&asset, &fixture::write("runc", ASSET), &assets::folder_of(&root, &MASTER, sha256)).unwrap();
    root
});

fn a_credential() -> Credential {
    Credential::of_master(&MASTER.boot.cluster, keys(), "m").unwrap()
}

/// A method, a path with its query, and the value of `header`.
fn head_of(input: &[u8], header: &str) -> Option<Parts> {
    let [method, target, value] = pieces(input);
    let mut request = hyper::Request::builder().method(method).uri(target);
    if !value.is_empty() {
        request = request.header(header, value);
    }
    Some(request.body(()).ok()?.into_parts().0)
}

/// With whom the peer says that it calls for.
fn head(input: &[u8]) -> bool {
    let Some(head) = head_of(input, CALLER_HEADER) else { return false };
    let is_taken = |role| {
        let peer = Caller { name: "peer".into(), role };
        let Some((caller, other)) = taken(parties(peer.clone(), &head, "m")) else { return false };
        assert!(caller == peer || (role == Role::Master && other.is_none()), "{peer} passes for {caller}");
        assert_ne!(other.as_deref(), Some("m"), "a master would call itself");
        assert_printable(&caller.name);
        let Some(route) = Route::of(&head, other.is_some()) else { return false };
        let only_asks = head.method == Method::GET || head.uri.path() == agent::ORDERS;
        assert!(route.role() > Role::Read || only_asks, "a reader may {route:?}");
        assert!(route.role() < Role::Master || other.is_none(), "{route:?} is passed on");
        true
    };
    [Role::Read, Role::Admin, Role::Master].map(is_taken) == [true; 3]
}

fn heads() -> Vec<Vec<u8>> {
    let snapshot = format!("{}7?node=n", agent::SNAPSHOTS);
    let heads = [
        ["GET", "/v1/report?a=b&node=w%2D1", ""],
        ["POST", "/v1/orders?node=m", "read ada"],
        ["POST", agent::OWN_KEY, ""],
        ["POST", agent::RETIRE, ""],
        ["PUT", &snapshot, ""],
        ["PUT", agent::STANDSTILL, ""],
        ["DELETE", agent::STANDSTILL, ""],
    ];
    heads.map(|head| head.join("\0").into_bytes()).into()
}

/// Another worker's request, with its range. It gets the end of the one installed asset, or no byte.
fn asset(input: &[u8]) -> bool {
    let Some(head) = head_of(input, "range") else { return false };
    let names_it = head.uri.path().to_lowercase().ends_with(&Digest::of(ASSET).to_string());
    let (root, desired) = (&*SERVING, &*MASTER);
    let (answer, body) = block_on(async {
        let answer = assets::for_peer(root, desired, &Arc::default(), [10, 0, 0, 1].into(), head).await;
        let (answer, body) = answer.into_parts();
        (answer, body.collect().await.unwrap().to_bytes())
    });
    if !answer.status.is_success() {
        assert!(body.is_empty());
        return false;
    }
    assert!(names_it && !body.is_empty() && ASSET.ends_with(&body));
    let (start, size) = (ASSET.len() - body.len(), ASSET.len());
    let range = answer.headers.get("content-range").map(|range| range.to_str().unwrap().to_owned());
    assert_eq!(range, (start > 0).then(|| format!("bytes {start}-{}/{size}", size - 1)));
    true
}

fn requests_for_an_asset() -> Vec<Vec<u8>> {
    ["", "bytes=7-", "bytes=99-"].map(|range| format!("GET\0/v1/assets/{}\0{range}", Digest::of(ASSET)).into()).into()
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
