//! Reading an object as a stream, from its start or from where an earlier read broke off.

use std::io::{self, SeekFrom};
use std::path::Path;

use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt as _, TryStreamExt as _};
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use serde::de::DeserializeOwned;
use tokio::io::AsyncSeekExt as _;
use tokio_util::io::ReaderStream;
use url::Url;

use super::{Http, explain, redact};
use crate::base::{Error, IoContext as _, Result};

const LARGEST_ANSWER: usize = 64 << 20;

pub struct Body {
    /// Where the stream really starts: 0 if the server ignored the range asked for.
    pub offset: u64,
    /// The size of the whole object.
    pub total: Option<u64>,
    pub stream: BoxStream<'static, Result<Bytes>>,
}

impl Body {
    /// The body of a 200 or a 206.
    pub fn from_response(response: Response) -> Self {
        let url = response.url().clone();
        let (offset, total) = match response.status() {
            StatusCode::PARTIAL_CONTENT => content_range(response.headers()).unwrap_or((0, None)),
            _ => (0, response.content_length()),
        };
        Self { offset, total, stream: response.bytes_stream().map_err(move |cause| explain(&cause, &url)).boxed() }
    }

    /// `None` if there is no such file.
    pub async fn from_file(path: &Path, offset: u64) -> Result<Option<Self>> {
        let metadata = match tokio::fs::metadata(path).await {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            other => other.at("read", path)?,
        };
        if !metadata.is_file() {
            return Ok(None);
        }
        let offset = if offset > metadata.len() { 0 } else { offset };
        let mut file = tokio::fs::File::open(path).await.at("read", path)?;
        file.seek(SeekFrom::Start(offset)).await.at("read", path)?;
        let path = path.to_owned();
        let stream = ReaderStream::with_capacity(file, 256 * 1024).map(move |chunk| chunk.at("read", &path));
        Ok(Some(Self { offset, total: Some(metadata.len()), stream: stream.boxed() }))
    }

    /// All of it, unless that is more than `limit` bytes. `what` names it in the error.
    pub async fn read_all(mut self, limit: usize, what: &str) -> Result<Vec<u8>> {
        let too_large = || Error::permanent(format!("{what} is larger than the {limit} bytes that it may have"));
        if self.total.is_some_and(|total| total.saturating_sub(self.offset) > limit as u64) {
            return Err(too_large());
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = self.stream.try_next().await? {
            if chunk.len() > limit - bytes.len() {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

/// The JSON of a successful response.
pub async fn read_json<T: DeserializeOwned>(response: Response) -> Result<T> {
    let what = format!("the answer of {}", redact(response.url()));
    let bytes = Body::from_response(Http::successful(response).await?).read_all(LARGEST_ANSWER, &what).await?;
    serde_json::from_slice(&bytes).map_err(|cause| {
        Error::permanent(format!("{what} is not what that API sends: {cause}"))
            .fix("check that the address is the service's own, and that no proxy answers in its place")
    })
}

/// The start and the total of `Content-Range: bytes 5-9/10`.
fn content_range(headers: &HeaderMap) -> Option<(u64, Option<u64>)> {
    let range = headers.get(header::CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes")?.trim();
    Some((range.split_once('-')?.0.parse().ok()?, range.split_once('/')?.1.parse().ok()))
}

/// The headers that ask for all from `offset` on.
pub fn range_from(offset: u64) -> HeaderMap {
    let range = HeaderValue::try_from(format!("bytes={offset}-")).ok().filter(|_| offset > 0);
    range.map(|range| (header::RANGE, range)).into_iter().collect()
}

/// Has `get` ask, with the headers it is handed, for all from `offset` on; and for the whole
/// object if the server has no such range or sends another.
pub async fn from_offset<F>(offset: u64, get: impl Fn(HeaderMap) -> F) -> Result<Response>
where
    F: Future<Output = Result<Response>>,
{
    if offset > 0 {
        let response = get(range_from(offset)).await?;
        match response.status() {
            StatusCode::RANGE_NOT_SATISFIABLE => {}
            StatusCode::PARTIAL_CONTENT if content_range(response.headers()).is_none_or(|(at, _)| at != offset) => {}
            _ => return Ok(response),
        }
    }
    get(HeaderMap::new()).await
}

impl Http {
    /// Opens an http, https or file URL. Tries once.
    pub async fn open(&self, url: &Url, offset: u64) -> Result<Body> {
        let missing = |detail: &str| {
            Error::permanent(format!("{} is missing or forbidden ({detail})", redact(url)))
                .fix("check the address, and that it can be read without credentials")
        };
        if url.scheme() == "file" {
            let path = url.to_file_path().map_err(|()| {
                Error::invalid(format!("{} names a host", redact(url))).fix("write file:///PATH, with three slashes")
            })?;
            return Body::from_file(&path, offset).await?.ok_or_else(|| missing("no such file"));
        }
        let response =
            from_offset(offset, |range| self.send(self.request(Method::GET, url.clone()).headers(range))).await?;
        match response.status() {
            // S3 answers 403 for a key that does not exist, so the two cannot be told apart.
            status @ (StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) => Err(missing(&status.to_string())),
            _ => Ok(Body::from_response(Self::successful(response).await?)),
        }
    }
}
