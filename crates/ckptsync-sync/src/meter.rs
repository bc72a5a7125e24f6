//! Tells a caller how its transfer is getting on.

use std::fmt;
use std::sync::Arc;

/// Is told each time that some bytes of a file have arrived. Bytes that are moved again count
/// again. The default tells nobody.
#[derive(Clone, Default)]
pub struct Meter(Option<Arc<dyn Fn(u64) + Send + Sync>>);

impl Meter {
    /// A meter that calls `count` with each number of bytes, from any thread.
    pub fn new(count: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(count)))
    }

    /// So many more bytes have arrived.
    pub fn add(&self, bytes: u64) {
        if let Some(count) = &self.0 {
            count(bytes);
        }
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Meter")
    }
}
