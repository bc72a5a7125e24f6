//! Reports the progress of a transfer to its caller.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A callback that is told whenever some bytes of a file have been transferred. Bytes that are
/// transferred twice are counted twice. The default does nothing.
#[derive(Clone, Default)]
pub struct Meter {
    count: Option<Arc<dyn Fn(u64) + Send + Sync>>,
    reused: Arc<AtomicU64>,
}

impl Meter {
    /// A meter that calls `count` with each number of bytes, from any thread.
    pub fn new(count: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self {
            count: Some(Arc::new(count)),
            reused: Arc::default(),
        }
    }

    /// Reports that `bytes` more bytes have been transferred.
    pub fn add(&self, bytes: u64) {
        if let Some(count) = &self.count {
            count(bytes);
        }
    }

    /// Reports `bytes` that need no transfer, because an interrupted one has moved them already.
    pub fn add_reused(&self, bytes: u64) {
        self.reused.fetch_add(bytes, Ordering::Relaxed);
        self.add(bytes);
    }

    /// A meter for an attempt that may turn out to have reused wrong bytes. They count here only after
    /// [`Self::confirm`].
    pub(crate) fn for_attempt(&self) -> Self {
        Self {
            count: self.count.clone(),
            reused: Arc::default(),
        }
    }

    pub(crate) fn confirm(&self, attempt: &Self) {
        self.reused.fetch_add(attempt.reused(), Ordering::Relaxed);
    }

    /// The sum of the reused bytes.
    pub fn reused(&self) -> u64 {
        self.reused.load(Ordering::Relaxed)
    }

    /// A callback for one request, which takes the number of bytes that the current attempt has
    /// sent. It reports only the bytes that no earlier attempt reached.
    pub(crate) fn for_retried_request(&self) -> impl Fn(u64) + Clone + Send + Sync + use<> {
        let (meter, furthest) = (self.clone(), Arc::new(AtomicU64::new(0)));
        move |reached| {
            let before = furthest.fetch_max(reached, Ordering::Relaxed);
            if reached > before {
                meter.add(reached - before);
            }
        }
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Meter")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retried_request_counts_only_beyond_its_earlier_attempts() {
        let sum = Arc::new(AtomicU64::new(0));
        let added = sum.clone();
        let reached = Meter::new(move |bytes| _ = added.fetch_add(bytes, Ordering::Relaxed));
        [3, 6, 3, 6, 9]
            .into_iter()
            .for_each(reached.for_retried_request());
        assert_eq!(sum.load(Ordering::Relaxed), 9);
    }
}
