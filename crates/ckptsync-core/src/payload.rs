use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};

/// Small enough to show progress on a slow link, large enough to cost little on a fast one.
const CHUNK_SIZE: usize = 256 * 1024;

type Observer = dyn Fn(usize) -> Duration + Send + Sync;

/// The body of an upload. Clones share the bytes.
///
/// If possible, a backend should send [`chunks`](Self::chunks). ckptsync can then see the upload's
/// progress, time it out soon after it stalls, and keep it smoothly under `--bwlimit`. If a backend
/// uses [`bytes`](Self::bytes) instead, its time-out grows with the size of the body, and the limit
/// holds only on average.
#[derive(Clone)]
pub struct Payload {
    bytes: Bytes,
    observer: Option<Arc<Observer>>,
}

impl Payload {
    /// Creates a body that calls `observer` with the length of each chunk as it is taken. The
    /// observer returns how long to delay that chunk.
    #[doc(hidden)]
    pub fn observed(
        bytes: Bytes,
        observer: impl Fn(usize) -> Duration + Send + Sync + 'static,
    ) -> Self {
        Self {
            bytes,
            observer: Some(Arc::new(observer)),
        }
    }

    /// The whole body.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The body in chunks, without copying. Take each chunk only after the previous one has been
    /// sent.
    pub fn chunks(&self) -> BoxStream<'static, Bytes> {
        stream::unfold(self.clone(), |mut rest| async move {
            if rest.bytes.is_empty() {
                return None;
            }
            let chunk = rest.bytes.split_to(rest.bytes.len().min(CHUNK_SIZE));
            let delay = rest.observer.as_ref().map(|observe| observe(chunk.len()));
            if let Some(delay) = delay.filter(|delay| !delay.is_zero()) {
                tokio::time::sleep(delay).await;
            }
            Some((chunk, rest))
        })
        .boxed()
    }
}

impl<T: Into<Bytes>> From<T> for Payload {
    fn from(bytes: T) -> Self {
        Self {
            bytes: bytes.into(),
            observer: None,
        }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Payload({} bytes)", self.bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn chunks_add_up_to_the_body_and_wait_as_the_observer_says() {
        let body = Bytes::from(vec![7; 2 * CHUNK_SIZE + 1]);
        let payload = Payload::observed(body.clone(), |_| Duration::from_secs(1));
        let start = tokio::time::Instant::now();
        let chunks: Vec<Bytes> = payload.chunks().collect().await;
        assert_eq!(chunks.concat(), body);
        assert_eq!(start.elapsed(), Duration::from_secs(3));
    }
}
