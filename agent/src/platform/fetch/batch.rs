//! Gathers a body's chunks into large writes. TLS delivers 16 KiB at a time, and each write costs a change of thread.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, TryStreamExt as _};
use tokio::time::{Instant, timeout_at};

use crate::base::Result;

const ENOUGH: usize = 192 << 10;
/// What has arrived reaches the disk within this time, so a killed download loses next to nothing.
const LINGER: Duration = Duration::from_millis(10);

/// The next bytes, and how the stream has ended after them if it has.
pub(super) async fn next(stream: &mut (impl Stream<Item = Result<Bytes>> + Unpin)) -> (Bytes, Option<Result<()>>) {
    let mut next = stream.try_next().await;
    let (deadline, mut bytes) = (Instant::now() + LINGER, BytesMut::new());
    let end = loop {
        match next {
            Ok(Some(chunk)) if bytes.is_empty() && chunk.len() >= ENOUGH / 3 => return (chunk, None),
            Ok(Some(chunk)) => {
                bytes.reserve((ENOUGH + ENOUGH / 3).saturating_sub(bytes.len()));
                bytes.extend_from_slice(&chunk);
            }
            end => break Some(end.map(drop)),
        }
        if bytes.len() >= ENOUGH {
            break None;
        }
        let Ok(more) = timeout_at(deadline, stream.try_next()).await else { break None };
        next = more;
    };
    (bytes.freeze(), end)
}

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt as _, stream};

    use super::*;
    use crate::base::Error;

    #[tokio::test]
    async fn no_byte_is_lost_before_a_stall_or_an_error() {
        let chunks = |count| stream::iter((0..count).map(|index| Ok(Bytes::from(vec![index; 16 << 10]))));
        let mut stalling = chunks(2).chain(stream::pending());
        assert!(matches!(next(&mut stalling).await, (bytes, None) if bytes.len() == 32 << 10));

        let mut breaking = chunks(30).chain(stream::iter([Err(Error::transient("cut"))]));
        let mut all = Vec::new();
        let end = loop {
            let (bytes, end) = next(&mut breaking).await;
            assert!(bytes.len() <= ENOUGH);
            all.extend(bytes.chunks(16 << 10).map(|chunk| chunk[0]));
            if let Some(end) = end {
                break end;
            }
        };
        assert_eq!((all, end.unwrap_err().message.as_str()), (Vec::from_iter(0..30), "cut"));
    }
}
