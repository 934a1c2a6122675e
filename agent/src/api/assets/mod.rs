//! Sending the assets that this node has installed to other nodes. A request names only a hash.

mod uploads;

use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::{CONTENT_LENGTH, CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use tokio::task::spawn_blocking;

use super::http::{Answer, answer};
use crate::base::{Digest, Error};
use crate::model::Paths;
use crate::model::join::protocol::ASSETS;
use crate::node::Desired;
use crate::platform::fetch;
use crate::platform::host::Root;
pub use uploads::Uploads;

const CHUNK: u64 = 128 << 10;

/// The asset that a request's path asks for.
pub(super) fn named_by(path: &str) -> Option<Digest> {
    path.strip_prefix(ASSETS)?.parse().ok()
}

pub fn folder_of(root: &Root, desired: &Desired, sha256: Digest) -> PathBuf {
    root.locate(Paths::new(&desired.boot.install_dir).package(&sha256))
}

/// The start of a range that has no end, and else 0.
pub(super) fn offset_in(headers: &HeaderMap) -> u64 {
    let range = headers.get(RANGE).and_then(|range| range.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-'));
    range.and_then(|start| start.parse().ok()).unwrap_or(0)
}

/// A worker's answer to another worker, which has shown a master's ticket.
pub async fn for_peer(root: &Root, desired: &Desired, uploads: &Arc<Uploads>, source: IpAddr, head: Parts) -> Answer {
    let Some(sha256) = named_by(head.uri.path()).filter(|_| head.method == Method::GET) else {
        return answer(StatusCode::FORBIDDEN, Vec::new());
    };
    let Some(original) = Original::open(folder_of(root, desired, sha256), sha256).await else {
        return answer(StatusCode::NOT_FOUND, Vec::new());
    };
    let busy = || answer(StatusCode::TOO_MANY_REQUESTS, Vec::new());
    original.send(uploads, source, offset_in(&head.headers)).unwrap_or_else(busy)
}

/// An asset's pinned bytes on this node.
pub(super) struct Original {
    file: Arc<File>,
    pub size: u64,
}

impl Original {
    pub async fn open(folder: PathBuf, sha256: Digest) -> Option<Self> {
        let open = move || {
            let (path, size) = fetch::original(&folder, sha256)?;
            Some(Self { file: File::open(path).ok()?.into(), size })
        };
        spawn_blocking(open).await.ok()?
    }

    /// All of it if there is nothing at `offset`. `None` while others are being served.
    pub fn send(self, uploads: &Arc<Uploads>, receiver: IpAddr, offset: u64) -> Option<Answer> {
        if !uploads.admit(receiver, Instant::now()) {
            return None;
        }
        let (Self { file, size }, uploads) = (self, uploads.clone());
        let offset = if offset < size { offset } else { 0 };
        let next = move |position: u64| {
            let (file, uploads, length) = (file.clone(), uploads.clone(), CHUNK.min(size - position));
            async move {
                if length == 0 {
                    return Ok(None);
                }
                let pause = uploads.spend(receiver, length, Instant::now());
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                let read = move || {
                    let mut chunk = vec![0; length as usize];
                    file.read_exact_at(&mut chunk, position).ok().map(|()| Bytes::from(chunk))
                };
                let chunk = spawn_blocking(read).await.ok().flatten();
                let chunk = chunk.ok_or_else(|| Error::transient("the asset cannot be read"))?;
                Ok(Some((Frame::data(chunk), position + length)))
            }
        };
        let mut answer = Response::new(StreamBody::new(stream::try_unfold(offset, next)).boxed_unsync());
        answer.headers_mut().insert(CONTENT_LENGTH, (size - offset).into());
        if offset > 0 {
            *answer.status_mut() = StatusCode::PARTIAL_CONTENT;
            let range = HeaderValue::from_str(&format!("bytes {offset}-{}/{size}", size - 1));
            answer.headers_mut().extend(range.ok().map(|range| (CONTENT_RANGE, range)));
        }
        Some(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::fetch::{Asset, Layout};

    const BYTES: &[u8] = &[7; 300_000];

    async fn sent(folder: &std::path::Path, offset: u64) -> Option<(u16, Option<HeaderValue>, usize)> {
        let original = Original::open(folder.into(), Digest::of(BYTES)).await?;
        let (head, body) = original.send(&Arc::default(), [10, 0, 0, 1].into(), offset)?.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        assert!(BYTES.ends_with(&body));
        Some((head.status.as_u16(), head.headers.get(CONTENT_RANGE).cloned(), body.len()))
    }

    #[tokio::test]
    async fn only_the_pinned_bytes_of_an_installed_asset_are_sent() {
        let scratch = tempfile::tempdir().unwrap();
        let (source, folder) = (scratch.path().join("source"), scratch.path().join("package"));
        std::fs::write(&source, BYTES).unwrap();
        assert_eq!(sent(scratch.path(), 0).await, None, "no manifest vouches for that file");

        let asset = Asset { name: "runc".into(), sha256: Digest::of(BYTES), urls: Vec::new(), layout: Layout::Program };
        fetch::install_file(&asset, &source, &folder).unwrap();
        assert_eq!(sent(&folder, 0).await, Some((200, None, 300_000)));
        let range = HeaderValue::from_static("bytes 100000-299999/300000");
        assert_eq!(sent(&folder, 100_000).await, Some((206, Some(range), 200_000)));
        assert_eq!(sent(&folder, u64::MAX).await, Some((200, None, 300_000)));

        std::fs::write(folder.join("runc"), [8; 300_000]).unwrap();
        assert_eq!(sent(&folder, 0).await, None);
        std::fs::remove_file(folder.join("runc")).unwrap();
        std::os::unix::fs::symlink(&source, folder.join("runc")).unwrap();
        assert_eq!(sent(&folder, 0).await, None);
    }

    #[test]
    fn a_path_names_a_hash_or_nothing() {
        let hash = Digest::of(BYTES);
        assert_eq!(named_by(&format!("/v1/assets/{hash}")), Some(hash));
        for path in [format!("/v1/assets/../{hash}"), format!("/v1/assets/{hash}/runc"), "/v1/assets/".into()] {
            assert_eq!(named_by(&path), None, "{path}");
        }
    }
}
