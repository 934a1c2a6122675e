//! The store's records. Each is tried as a store could forge it, and again with a master's MAC on it.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use keelson::base::{Digest, Document, Result};
use keelson::cluster::backup::{Backup, BackupStore};
use keelson::cluster::etcd::Founded;
use keelson::cluster::retired::List;
use keelson::machine::plan::Impact;
use keelson::model::state::{
    Entry, MacKey, POINTER_KEY, Pointer, RecoveryKey, Revision, RolloutState, Sealed, SealedFiles, Settled,
};
use keelson::node::{Access, Desired, Sessions};
use keelson::platform::host::Root;
use keelson::platform::net::Body;
use keelson::platform::store::Store;
use serde_json::{Value, json};

use crate::Parser;
use crate::fixture::{self, MASTER, assert_stored_whole, block_on, json, keys, pieces, read, read_all, taken, texts};

pub const PARSERS: &[Parser] = &[
    Parser { name: "pointer", check: pointer, seeds: || vec![read("state/current")] },
    Parser { name: "history", check: history, seeds: entries },
    Parser { name: "revision", check: revision, seeds: || read_all("state/revisions").iter().map(compact).collect() },
    Parser {
        name: "sealed",
        check: sealed,
        seeds: || vec![compact(MASTER.sealed.as_ref().unwrap().to_json().unwrap())],
    },
    Parser { name: "private-files", check: private_files, seeds: || texts([PRIVATE_FILES]) },
    Parser { name: "settled", check: settled, seeds: || vec![a_settled().to_json().unwrap()] },
    Parser { name: "founded", check: founded, seeds: || vec![read("state/etcd/founded.json")] },
    Parser { name: "retired", check: retired, seeds: || texts([RETIRED]) },
    Parser { name: "backups", check: backups, seeds: records },
    Parser { name: "recovery", check: recovery, seeds: || vec![read("recovery.txt")] },
];

const PRIVATE_FILES: &str = r#"{"format":1,"key":"k","contents":{"ab":"text"},"recipients":["age1"]}"#;
const RETIRED: &str = r#"{"machines":[{"name":"w","instanceId":"i","isServer":false,"address":"10.0.0.9",
    "at":"2026-01-01T00:00:00Z","isWiped":false,"member":"a","removesMember":true}]}"#;
const BACKUP: &str = "20261230T001256Z-a-b507";

static PUBLISHED: LazyLock<Vec<Pointer>> =
    LazyLock::new(|| read_all("state/history").iter().map(|file| Pointer::from_json(file, "it").unwrap()).collect());
static ACCESS: LazyLock<Access> = LazyLock::new(|| Access::under(&MASTER, None, &Sessions::default()).unwrap());

#[derive(Default)]
struct Memory(BTreeMap<String, Bytes>);

impl Memory {
    fn with(mut self, key: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.0.insert(key.into(), Bytes::copy_from_slice(bytes.as_ref()));
        self
    }
}

#[async_trait]
impl Store for Memory {
    fn describe(&self) -> String {
        "the store".into()
    }

    fn is_writable(&self) -> bool {
        true
    }

    async fn open(&self, key: &str, _offset: u64) -> Result<Option<Body>> {
        let body = |bytes: &Bytes| Body { offset: 0, total: None, stream: stream::iter([Ok(bytes.clone())]).boxed() };
        Ok(self.0.get(key).map(body))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(self.0.keys().filter(|key| key.starts_with(prefix)).cloned().collect())
    }
}

/// Without the spaces, in which a change shows nothing.
fn compact(document: impl AsRef<[u8]>) -> Vec<u8> {
    json(&serde_json::from_slice::<Value>(document.as_ref()).unwrap())
}

fn mac(purpose: &str, text: &str) -> String {
    MacKey::of_masters(Some(keys()), purpose).sign(text)
}

fn pointer(input: &[u8]) -> bool {
    let (store, anchor) = (Memory::default().with(POINTER_KEY, input), Desired::anchor(&MASTER.boot, Some(&MASTER), 0));
    let pointer = taken(block_on(Pointer::fetch(&store, &anchor)));
    pointer.inspect(|pointer| assert!(PUBLISHED.contains(pointer), "{pointer:?} is forged")).is_some()
}

/// The first release signed no note, so any that is believed is forged.
fn history(input: &[u8]) -> bool {
    let pointer = &MASTER.pointer;
    let store = Memory::default().with(&format!("history/{:010}-{}.json", pointer.sequence, pointer.revision), input);
    let entry = taken(block_on(Entry::of(&store, pointer)));
    assert!(entry.is_none_or(|entry| entry.pointer == *pointer && entry.note.is_none()));
    Entry::from_json(input, "it").inspect(assert_stored_whole).is_ok()
}

fn entries() -> Vec<Vec<u8>> {
    let mut entry: Value = serde_json::from_slice(&MASTER.pointer.to_json().unwrap()).unwrap();
    entry["note"] = json!({"after": "history/a", "author": Digest::of(""), "command": "rollback-to"});
    entry["noteSignature"] = MASTER.pointer.signature.as_str().into();
    vec![json(&entry)]
}

/// A later keelson may sign what this one's `check` would refuse, so any revision that parses is planned.
fn revision(input: &[u8]) -> bool {
    let Some(revision) = taken(Revision::parse(input, Digest([0; 32]))) else { return false };
    assert_stored_whole(&revision);
    taken(revision.check_whole_json(input, "it"));
    plans(&revision, MASTER.sealed.as_ref().unwrap())
}

fn sealed(input: &[u8]) -> bool {
    taken(Sealed::from_json(input, "it")).inspect(assert_stored_whole).is_some_and(|it| plans(&MASTER.revision, &it))
}

/// Going from a revision to itself plans it twice, and must restart nothing.
fn plans(revision: &Revision, sealed: &Sealed) -> bool {
    let side = (revision, Some(sealed));
    let impacts = revision.spec.groups.keys().filter_map(|group| Impact::on_group(side, side, group).ok());
    impacts.inspect(|impact| assert!(impact.restarts.is_empty() && !impact.needs_drain, "{impact:?}")).count() > 0
}

fn private_files(input: &[u8]) -> bool {
    taken(SealedFiles::from_json(input, "it")).inspect(assert_stored_whole).is_some()
}

pub fn a_settled() -> Settled {
    let [before, pointer, masters] = [0, 1, 2].map(|place| PUBLISHED[place].clone());
    Settled { pointer, before: Some(before), masters: Some(masters), newest: 3, rollout: RolloutState::Rolling }
}

fn settled(input: &[u8]) -> bool {
    let (keys, text) = (keys(), String::from_utf8_lossy(input));
    let read = |bytes: &[u8]| taken(block_on(Settled::read(&Memory::default().with("settled", bytes), keys))).flatten();
    let stored = |mac: &str| json(&json!({"format": 1, "settled": text, "mac": mac}));
    assert_eq!([read(input), read(&stored(&mac("another purpose", &text)))], [None, None]);
    read(&stored(&mac("keelson settled revision 1", &text))).inspect(assert_stored_whole).is_some()
}

/// A higher epoch stops every member.
fn founded(input: &[u8]) -> bool {
    static TRUE: LazyLock<Value> = LazyLock::new(|| serde_json::from_slice(&read("state/etcd/founded.json")).unwrap());
    let epoch = taken(block_on(Founded::epoch(&Memory::default().with(Founded::KEY, input), &MASTER)));
    assert!(epoch.is_none_or(|epoch| epoch == Some(1) || epoch == TRUE["epoch"].as_u64()), "{epoch:?}");
    epoch > Some(Some(1))
}

/// An entry makes a machine wipe itself.
fn retired(input: &[u8]) -> bool {
    assert!(taken(List::verified(input, keys())).is_none_or(|list| list.machines.is_empty()));
    let Ok(list) = serde_json::from_slice::<Value>(input) else { return false };
    let signed = json!({"format": 1, "mac": mac("keelson retired machines 1", &list.to_string()), "list": list});
    let Some(list) = taken(List::verified(&json(&signed), keys())) else { return false };
    let merged = List::default().with(list.machines.clone());
    assert!(merged.machines.len() <= list.machines.len() && merged.machines.is_sorted_by_key(|machine| &machine.at));
    assert!(list.machines.iter().all(|one| merged.machines.iter().any(|kept| kept.instance_id == one.instance_id)));
    !list.machines.is_empty()
}

/// Two backups, each with its proof.
fn backups(input: &[u8]) -> bool {
    let open = |store: Memory| {
        let mut access = ACCESS.clone();
        access.store = Some(Arc::new(store));
        BackupStore::open(&Root::at(fixture::path("master")), &MASTER, &access).unwrap()
    };
    let forged = open(Memory::default().with(&format!("backups/{BACKUP}.json"), input));
    let (listed, _) = block_on(forged.list_all()).unwrap();
    assert!(listed.iter().all(|backup| *backup == serde_json::from_value(a_backup()).unwrap()), "{listed:?}");

    let mut store = Memory::default();
    for [backup, proof] in pieces::<4>(input).as_chunks().0 {
        let [backup, proof] = [backup, proof].map(|piece| serde_json::from_slice::<Value>(piece).unwrap_or_default());
        let Ok(Backup { name, sha256, .. }) = serde_json::from_value(backup.clone()) else { continue };
        let signed = |field: &str, value: &Value, text: String| {
            json(&json!({"format": 1, field: value, "mac": mac("keelson etcd backup 1", &text)}))
        };
        store = store
            .with(&format!("backups/{name}.json"), signed("backup", &backup, backup.to_string()))
            .with(&format!("backups/{name}.proof"), signed("proof", &proof, format!("proof {name} {sha256} {proof}")));
    }
    let store = open(store);
    let Ok(latest) = block_on(store.find("latest")) else { return !listed.is_empty() };
    let all = block_on(store.list()).unwrap();
    assert!(latest.is_good() && all.contains(&latest));
    assert!(all.iter().all(|backup| backup.etcd_revision <= latest.etcd_revision), "`latest` would lose data");
    true
}

fn a_backup() -> Value {
    serde_json::from_slice::<Value>(&read(&format!("state/backups/{BACKUP}.json"))).unwrap()["backup"].take()
}

fn records() -> Vec<Vec<u8>> {
    let backup = |day: u8| {
        let mut backup = a_backup();
        backup["name"] = format!("2026010{day}T000000Z-a-1").into();
        backup["taken"] = format!("2026-01-0{day}T00:00:00Z").into();
        (backup["etcdRevision"], backup["founding"], backup["quorum"]) = (day.into(), "f".into(), true.into());
        let proof = json!({"at": backup["taken"], "member": "a", "failure": (day == 1).then_some("damaged")});
        format!("{backup}\0{proof}")
    };
    vec![read(&format!("state/backups/{BACKUP}.json")), format!("{}\0{}", backup(1), backup(2)).into()]
}

fn recovery(input: &[u8]) -> bool {
    let read = |file: &[u8]| RecoveryKey::read(&fixture::write("recovery", file), &MASTER.boot.cluster)?.to_yaml();
    let Some(written) = taken(read(input)) else { return false };
    assert!(read(written.expose().as_bytes()) == Ok(written));
    true
}
