//! The suite for [`SyncClient`].

mod harness;
mod optional;
mod transfers;
mod tree;

use std::io;
use std::sync::Arc;

use ckptsync_core::{Key, SyncClient};
use futures::FutureExt;

use self::harness::Harness;
use crate::case::{self, Failure};

/// Checks a [`SyncClient`] against its contract.
pub struct SyncClientSuite {
    harness: Harness,
}

impl SyncClientSuite {
    /// Creates a suite for `client`, which must be open at an empty location.
    pub fn new(client: Arc<dyn SyncClient>) -> Self {
        let harness = Harness {
            client,
            reader: None,
        };
        Self { harness }
    }

    /// Also checks names and paths with `read`, which fetches a key without going through the
    /// backend. This is the only way to catch a backend that makes the same mistake in both
    /// directions.
    #[must_use]
    pub fn with_independent_reader<F>(
        mut self,
        read: impl Fn(Key) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<Vec<u8>>> + Send + 'static,
    {
        self.harness.reader = Some(Box::new(move |key| read(key).boxed()));
        self
    }

    /// Runs every case that applies. If any fail, it panics with a list of them.
    pub async fn run(self) {
        case::assert_passed(&self.check().await);
    }

    /// Runs every case that applies, and returns those that failed.
    pub async fn check(self) -> Vec<Failure> {
        let declared = self.harness.client.capabilities();
        let groups = [
            (true, transfers::CASES),
            (declared.delete, optional::DELETE),
            (declared.delete_extra, optional::DELETE_EXTRA),
            (declared.incremental, optional::INCREMENTAL),
            (declared.bwlimit, optional::BWLIMIT),
        ];
        case::check(&self.harness, &groups).await
    }
}
