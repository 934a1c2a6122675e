//! Other nodes as a source of assets. They are believed in nothing, and none of their faults is an error.

use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, StreamExt as _, TryStreamExt as _};
use tokio::time::{Instant, timeout};

use crate::base::{Digest, Error, Result};
use crate::platform::net::Body;

/// A peer is left once it takes longer than `STRIDE_LIMIT` for a stride. The time that the disk takes does not count.
const STRIDE: usize = 2 << 20;
const STRIDE_LIMIT: Duration = Duration::from_secs(5);

#[async_trait]
pub trait Peers: Send + Sync {
    /// Some node's copy from `offset` on, or `None` to go on to the stores and mirrors. `failed` has a node once for
    /// each time that it did not deliver. An error means that the asset is to be tried later, from no other source.
    async fn open(&self, sha256: Digest, offset: u64, failed: &[IpAddr]) -> Result<Option<(IpAddr, Body)>>;
}

/// The body, made to break off when it trickles or outgrows its stated size. `None` if it is of no use from the start.
pub(super) fn guarded(body: Body, asked_offset: u64, most_bytes: u64) -> Option<Body> {
    let Body { offset, total, stream } = body;
    let left =
        total.filter(|total| *total <= most_bytes && [0, asked_offset].contains(&offset))?.checked_sub(offset)?;
    let step = |(mut stream, left, owed, waited): (stream::BoxStream<'static, Result<bytes::Bytes>>, u64, usize, _)| async move {
        let (began, slow) = (Instant::now(), |_| Error::transient("it is too slow"));
        let next = timeout(STRIDE_LIMIT.saturating_sub(waited), stream.try_next()).await.map_err(slow)?;
        let Some(chunk) = next? else { return Ok(None) };
        let left = left.checked_sub(chunk.len() as u64).ok_or_else(|| Error::transient("it sends too much"))?;
        let (owed, waited) = match owed.saturating_sub(chunk.len()) {
            0 => (STRIDE, Duration::ZERO),
            owed => (owed, waited + began.elapsed()),
        };
        Ok(Some((chunk, (stream, left, owed, waited))))
    };
    Some(Body { offset, total, stream: stream::try_unfold((stream, left, STRIDE, Duration::ZERO), step).boxed() })
}
