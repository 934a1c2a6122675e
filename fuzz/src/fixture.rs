//! The cluster that the first release stored in agent/tests/formats, whose keys sign what must be signed.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use keelson::base::{Document, Error};
use keelson::model::boot::Privilege;
use keelson::model::state::ControlPlaneKeys;
use keelson::node::{Desired, Known};
use keelson::platform::host::Root;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

/// One thread, so that the servers' work counts for the input that caused it.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// A copy, since the code under test may write.
static COPY: LazyLock<PathBuf> = LazyLock::new(|| {
    let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("../agent/tests/formats/first-release");
    run(Command::new("cp").arg("-r").arg(original).arg("cluster"));
    scratch("cluster")
});

/// With the store as a folder, and with no cloud to call.
pub static MASTER: LazyLock<Desired> = LazyLock::new(|| {
    let mut desired = known("master").desired;
    desired.boot.state = Some(format!("file://{}", path("state").display()).parse().unwrap());
    desired.revision.spec.backups.store = None;
    desired.sealed.as_mut().unwrap().openstack = None;
    if let Privilege::ControlPlane { openstack, .. } = &mut desired.boot.privilege {
        *openstack = None;
    }
    desired
});

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

pub fn keys() -> &'static ControlPlaneKeys {
    MASTER.keys().unwrap()
}

pub fn known(node: &str) -> Known {
    block_on(Known::own(&Root::at(path(node)))).unwrap()
}

pub fn path(name: &str) -> PathBuf {
    COPY.join(name)
}

pub fn read(name: &str) -> Vec<u8> {
    std::fs::read(path(name)).unwrap()
}

pub fn read_all(folder: &str) -> Vec<Vec<u8>> {
    let mut files = Vec::from_iter(path(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()));
    files.sort();
    files.into_iter().map(|file| std::fs::read(file).unwrap()).collect()
}

pub fn scratch(name: &str) -> PathBuf {
    std::path::absolute(name).unwrap()
}

pub fn write(name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}

pub fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}; run tests/install"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The files that one input holds, with zero bytes between them.
pub fn pieces<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut pieces = input.splitn(N, |byte| *byte == 0);
    std::array::from_fn(|_| pieces.next().unwrap_or_default())
}

pub fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap()
}

pub fn texts<const N: usize>(texts: [&str; N]) -> Vec<Vec<u8>> {
    texts.map(Vec::from).into()
}

pub fn contains(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

#[track_caller]
pub fn assert_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    assert_eq!(&serde_json::from_slice::<T>(&json(value)).unwrap(), value);
}

/// What keelson writes of a document must hold all that it has read, and nothing that it would refuse.
#[track_caller]
pub fn assert_stored_whole<T: Document + PartialEq + Debug>(document: &T) {
    let written = document.to_json().unwrap();
    let read = T::from_json(&written, "it").unwrap();
    assert_eq!(&read, document);
    read.check_whole_json(&written, "it").unwrap();
}

/// Another machine's text must not steer a terminal, nor forge a line of a log.
#[track_caller]
pub fn assert_printable(text: &str) {
    assert!(!text.contains(|letter: char| letter.is_control() && letter != '\t'), "{text:?}");
}

/// `None` for an error, which must be printable.
#[track_caller]
pub fn taken<T>(outcome: Result<T, Error>) -> Option<T> {
    let failure = outcome.as_ref().err();
    failure.iter().flat_map(|error| error.fix.iter().chain([&error.message])).for_each(|text| assert_printable(text));
    outcome.ok()
}
