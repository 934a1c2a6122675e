//! A peer that is slow, or lies, costs time and nothing else.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use keelson::base::{Digest, Error, Result};
use keelson::platform::fetch::{self, Asset, Condition, Depth, Fetcher, Layout, Peers, Progress};
use keelson::platform::net::{Body, Http, Policy};
use tempfile::TempDir;

use crate::mirror::{Mirror, Reply, Tar, noise};

const SIZE: usize = 300_000;

/// What a peer makes of the right bytes and the offset that it is asked for.
type Conduct = fn(&[u8], u64) -> Body;

fn body(offset: u64, total: usize, bytes: &[u8]) -> Body {
    let chunks = Vec::from_iter(bytes.chunks(50_000).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
    Body { offset, total: Some(total as u64), stream: stream::iter(chunks).boxed() }
}

fn honest(right: &[u8], offset: u64) -> Body {
    let offset = if offset < right.len() as u64 { offset } else { 0 };
    body(offset, right.len(), &right[offset as usize..])
}

fn endless() -> stream::BoxStream<'static, Result<Bytes>> {
    stream::repeat(Ok(Bytes::from_static(&[0; 50_000]))).boxed()
}

const LIES: [(&str, Conduct); 9] = [
    ("wrong bytes", |right, offset| honest(&noise(9, right.len()), offset)),
    ("a wrong beginning, and no end", |right, _| body(0, right.len(), &noise(9, 1000))),
    ("another archive", |_, _| honest(&Tar::default().file("v1/planted", 0o755, b"planted").gzip(), 0)),
    ("an endless body", |right, _| Body { stream: endless(), ..honest(right, 0) }),
    ("an endless body of no size", |_, _| Body { offset: 0, total: None, stream: endless() }),
    ("a vast size", |_, _| Body { offset: 0, total: Some(u64::MAX), stream: endless() }),
    ("too small a size", |right, _| body(0, 1000, right)),
    ("another range", |right, offset| honest(right, offset + 1)),
    ("a range beyond its end", |right, _| body(u64::MAX, right.len(), right)),
];

/// Offers each peer in turn, until it has failed.
struct Neighbours {
    right: Vec<u8>,
    peers: Vec<Conduct>,
    /// Each request's peer and offset.
    asked: Mutex<Vec<(u8, u64)>>,
    /// What it says once no peer is left.
    last_word: Result<()>,
}

#[async_trait]
impl Peers for Neighbours {
    async fn open(&self, _: Digest, offset: u64, failed: &[IpAddr]) -> Result<Option<(IpAddr, Body)>> {
        let address = |number| IpAddr::from([127, 0, 0, number]);
        let Some((number, conduct)) = (0..).zip(&self.peers).find(|(number, _)| !failed.contains(&address(*number)))
        else {
            return self.last_word.clone().map(|()| None);
        };
        self.asked.lock().unwrap().push((number, offset));
        Ok(Some((address(number), conduct(&self.right, offset))))
    }
}

struct Scene {
    asset: Asset,
    mirror: Mirror,
    neighbours: Arc<Neighbours>,
    packages: TempDir,
}

impl Scene {
    /// A program and an archive, which both end as the same file.
    fn both(peers: &[Conduct]) -> [Self; 2] {
        let archive = Tar::default().file("v1/tool", 0o755, &noise(1, SIZE)).gzip();
        let layout = Layout::Archive { strip: 1, must_hold: vec!["tool".into()] };
        [(noise(1, SIZE), Layout::Program), (archive, layout)].map(|(right, layout)| {
            let mirror = Mirror::serving(&right);
            let asset =
                Asset { name: "tool".into(), sha256: Digest::of(&right), urls: vec![mirror.url("tool")], layout };
            let neighbours = Neighbours { right, peers: peers.into(), asked: Mutex::default(), last_word: Ok(()) };
            Self { asset, mirror, neighbours: neighbours.into(), packages: TempDir::new().unwrap() }
        })
    }

    fn folder(&self) -> PathBuf {
        self.packages.path().join(self.asset.sha256.to_string())
    }

    async fn install(&self) -> Result<()> {
        let fetcher = Fetcher::new(Http::new(&Policy::default()).unwrap(), Vec::new(), Progress::hidden());
        fetcher.sharing(Some(self.neighbours.clone()), |_| true).install(&self.asset, &self.folder()).await
    }

    /// Installs, and finds the right file, the right bytes for the next node, and nothing else.
    async fn succeeds(&self, case: &str) {
        assert_eq!(self.install().await, Ok(()), "{case}");
        assert!(fs::read(self.folder().join("tool")).unwrap() == noise(1, SIZE), "{case}");
        assert_eq!(fetch::inspect(&self.asset, &self.folder(), Depth::EveryByte), Condition::Intact, "{case}");
        let (original, _) = fetch::original(&self.folder(), self.asset.sha256).unwrap();
        assert!(fs::read(original).unwrap() == self.neighbours.right, "{case}");
        assert!(!self.folder().join("planted").exists(), "{case}");
        assert_eq!(fs::read_dir(self.packages.path()).unwrap().count(), 1, "{case}");
    }
}

#[tokio::test]
async fn after_a_liar_the_next_peer_delivers_and_the_mirror_is_not_asked() {
    for (lie, liar) in LIES {
        for scene in Scene::both(&[liar, honest]) {
            scene.succeeds(lie).await;
            assert_eq!(scene.mirror.offsets(), [0; 0], "{lie}");
        }
    }
}

#[tokio::test]
async fn after_only_liars_the_mirror_sends_each_byte_once() {
    for (lie, liar) in LIES {
        for scene in Scene::both(&[liar, liar]) {
            scene.succeeds(lie).await;
            assert_eq!(scene.mirror.offsets(), [0], "{lie}");
        }
    }
}

#[tokio::test]
async fn a_peer_that_trickles_or_stalls_is_left_and_the_next_carries_on() {
    let trickling: Conduct = |right, _| {
        let drops = stream::iter(right.to_vec()).then(|byte| async move {
            tokio::time::sleep(Duration::from_millis(20)).await;
            Ok(Bytes::from(vec![byte]))
        });
        Body { stream: drops.boxed(), ..honest(right, 0) }
    };
    let stalling: Conduct = |right, _| {
        let begun = body(0, right.len(), &right[..1000]);
        Body { stream: begun.stream.chain(stream::pending()).boxed(), ..begun }
    };
    let scenes = [trickling, stalling].into_iter().flat_map(|slow| Scene::both(&[slow, honest]));
    futures_util::future::join_all(scenes.map(|scene| async move {
        scene.succeeds("slow").await;
        let asked = scene.neighbours.asked.lock().unwrap().clone();
        assert!(matches!(asked[..], [(0, 0), (1, 1..)]), "{asked:?}");
        assert_eq!(scene.mirror.offsets(), [0; 0]);
    }))
    .await;
}

#[tokio::test]
async fn an_error_tells_only_of_the_real_sources_and_leaves_no_byte_of_a_liar() {
    for mut scene in Scene::both(&[LIES[1].1]) {
        scene.asset.urls = vec![Mirror::start(|_| Reply::status(404)).url("tool")];
        let error = scene.install().await.unwrap_err();
        assert!(!error.is_transient() && error.message.contains("404") && !error.message.contains("node"), "{error}");
        assert_eq!(fs::read_dir(scene.packages.path()).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn a_worker_that_is_told_to_wait_leaves_the_mirror_alone() {
    let ([mut scene, _], wait) = (Scene::both(&[]), Error::transient("no master is known yet"));
    Arc::get_mut(&mut scene.neighbours).unwrap().last_word = Err(wait.clone());
    assert_eq!(scene.install().await, Err(wait));
    assert_eq!(scene.mirror.offsets(), [0; 0]);
}

#[tokio::test]
async fn a_kept_archive_that_a_power_cut_has_shortened_is_not_offered() {
    let [_, scene] = Scene::both(&[]);
    scene.succeeds("from the mirror").await;
    let (kept, size) = fetch::original(&scene.folder(), scene.asset.sha256).unwrap();
    fs::File::options().write(true).open(kept).unwrap().set_len(size / 2).unwrap();
    assert_eq!(fetch::original(&scene.folder(), scene.asset.sha256), None);
    assert_eq!(fetch::inspect(&scene.asset, &scene.folder(), Depth::EveryByte), Condition::Intact);
}
