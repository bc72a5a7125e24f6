//! Keeps credentials fresh for as long as a job runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Result};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Clouds hand out the next credentials about this long before the last expire.
const RENEWAL_MARGIN: Duration = Duration::from_secs(225);
/// How long credentials with no known end are used before their source is read again.
const REREAD_INTERVAL: Duration = Duration::from_secs(300);
/// The pause after a renewal that failed, while the old credentials still work.
const RENEWAL_PAUSE: Duration = Duration::from_secs(15);

/// A secret, for a time.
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

/// Where a service's users keep credentials.
#[async_trait]
pub(crate) trait Source: Send + Sync {
    type Secret: PartialEq + Send + Sync;

    /// Reads or fetches them anew.
    async fn lease(&self) -> Result<Lease<Self::Secret>>;
}

pub(crate) struct Credentials<S: Source> {
    source: S,
    /// Locked during a renewal, so that many requests cause one.
    cached: Mutex<Option<Cached<S::Secret>>>,
}

struct Cached<T> {
    lease: Arc<Lease<T>>,
    renew_at: Instant,
}

impl<S: Source> Credentials<S> {
    /// Signs in now, so that a slow source does not count against the first request's time-out.
    /// A passing fault is left to that request, which is retried.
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
        // The clock of `Instant` stands still while a machine is suspended.
        let expired = cached.lease.time_left().is_some_and(|left| left.is_zero());
        if expired || Instant::now() >= cached.renew_at {
            match self.renew(cached).await {
                Ok(()) => {}
                Err(error) if expired => return Err(error),
                Err(error) => {
                    tracing::warn!("{error}; going on with the earlier credentials");
                    cached.renew_at = Instant::now() + RENEWAL_PAUSE;
                }
            }
        }
        Ok(cached.lease.clone())
    }

    /// Asks the source again after the server refused `used`, and tells whether it gave others.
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

    /// A source that has worked may work again, so its failure is a passing one.
    async fn renew(&self, cached: &mut Cached<S::Secret>) -> Result<()> {
        let error = match self.source.lease().await {
            Ok(lease) if lease.origin == cached.lease.origin => {
                *cached = Cached::new(lease);
                return Ok(());
            }
            // A key file that is being rewritten must not turn the job into someone else.
            Ok(_) => Error::new(
                ErrorKind::Denied,
                format!("{} is gone", cached.lease.origin),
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
