//! Keeps credentials fresh for as long as a job runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Result};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Cloud providers issue new credentials about this long before the current ones expire.
const RENEWAL_MARGIN: Duration = Duration::from_secs(225);
/// How long credentials with no known expiry are used before their source is read again.
const REREAD_INTERVAL: Duration = Duration::from_secs(300);
/// The pause after a renewal that failed, while the old credentials still work.
const RENEWAL_PAUSE: Duration = Duration::from_secs(15);

/// A secret and the time at which it expires.
pub(crate) struct Lease<T> {
    pub secret: T,
    /// Where it came from, such as `AWS_ACCESS_KEY_ID`.
    pub origin: String,
    pub expires: Option<SystemTime>,
}

impl<T> Lease<T> {
    fn time_left(&self) -> Option<Duration> {
        let left = self.expires?.duration_since(SystemTime::now());
        Some(left.unwrap_or_default())
    }
}

/// A place where users keep their credentials for a service.
#[async_trait]
pub(crate) trait Source: Send + Sync {
    type Secret: PartialEq + Send + Sync;

    /// Reads or fetches the credentials again.
    async fn lease(&self) -> Result<Lease<Self::Secret>>;
}

pub(crate) struct Credentials<S: Source> {
    source: S,
    /// Locked during a renewal, so that concurrent requests share one renewal.
    cached: Mutex<Option<Cached<S::Secret>>>,
}

struct Cached<T> {
    lease: Arc<Lease<T>>,
    renew_at: Instant,
}

impl<S: Source> Credentials<S> {
    /// Fetches credentials right away, so that a slow source does not count against the first
    /// request's time-out. After a temporary failure, the first request fetches them instead, and
    /// can be retried.
    pub(crate) async fn new(source: S) -> Result<Self> {
        let cached = match source.lease().await {
            Ok(lease) => Some(Cached::new(lease)),
            Err(error) if error.is_retryable() => None,
            Err(error) => return Err(error),
        };
        let cached = Mutex::new(cached);
        Ok(Self { source, cached })
    }

    pub(crate) async fn current(&self) -> Result<Arc<Lease<S::Secret>>> {
        let mut cached = self.cached.lock().await;
        let Some(cached) = cached.as_mut() else {
            let first = Cached::new(self.source.lease().await?);
            return Ok(cached.insert(first).lease.clone());
        };
        // `Instant` does not advance while a machine is suspended, so check the wall clock too.
        let expired = cached.lease.time_left().is_some_and(|left| left.is_zero());
        if expired || Instant::now() >= cached.renew_at {
            match self.renew(cached).await {
                Ok(()) => {}
                Err(error) if expired => return Err(error),
                Err(error) => {
                    tracing::warn!("{error}; continuing with the previous credentials");
                    cached.renew_at = Instant::now() + RENEWAL_PAUSE;
                }
            }
        }
        Ok(cached.lease.clone())
    }

    /// Reads the source again after the server rejected `used`. Returns whether the credentials
    /// have changed.
    pub(crate) async fn replace(&self, used: &Arc<Lease<S::Secret>>) -> Result<bool> {
        let mut cached = self.cached.lock().await;
        let Some(cached) = cached.as_mut() else {
            return Ok(true);
        };
        if Arc::ptr_eq(&cached.lease, used) {
            self.renew(cached).await?;
        }
        Ok(cached.lease.secret != used.secret)
    }

    /// Every failure here is retryable, because a source that has worked before may work again.
    async fn renew(&self, cached: &mut Cached<S::Secret>) -> Result<()> {
        let error = match self.source.lease().await {
            Ok(lease) if lease.origin == cached.lease.origin => {
                *cached = Cached::new(lease);
                return Ok(());
            }
            // While a key file is being rewritten, another source may be chosen. The job must not
            // switch to that identity.
            Ok(_) => Error::new(
                ErrorKind::Denied,
                format!("{} no longer provides credentials", cached.lease.origin),
            ),
            Err(error) => error,
        };
        let error = error.context("cannot renew the credentials");
        Err(error.with_kind(ErrorKind::Unavailable))
    }
}

impl<T> Cached<T> {
    fn new(lease: Lease<T>) -> Self {
        Self {
            renew_at: Instant::now() + time_to_renewal(lease.time_left()),
            lease: Arc::new(lease),
        }
    }
}

fn time_to_renewal(time_left: Option<Duration>) -> Duration {
    time_left.map_or(REREAD_INTERVAL, |left| left - RENEWAL_MARGIN.min(left / 2))
}

impl<S: Source> std::fmt::Debug for Credentials<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Credentials")
    }
}
