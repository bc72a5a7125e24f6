//! The suite for [`Storage`].

mod copying;
mod harness;
mod listing;
mod multipart;
mod naming;
mod objects;

use std::io;
use std::sync::Arc;

use ckptsync_core::{Key, Location, Storage};
use futures::FutureExt;

use self::harness::Harness;
use crate::case::{self, Failure};

/// Checks a [`Storage`] against its contract.
pub struct StorageSuite {
    harness: Harness,
}

impl StorageSuite {
    /// Creates a suite for `storage`, which must be open at an empty location.
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        let harness = Harness {
            storage,
            reader: None,
            location: None,
            long_listing: 1010,
        };
        Self { harness }
    }

    /// Also checks names with `read`, which fetches a key without going through the backend. This
    /// is the only way to catch a backend that escapes names both when it writes and when it reads.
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

    /// Also checks [`Storage::copy`] and [`Storage::copy_part`], which name their source by its
    /// location. `location` is where the storage was opened.
    #[must_use]
    pub fn with_location(mut self, location: Location) -> Self {
        self.harness.location = Some(location);
        self
    }

    /// Sets how many objects the long listing has. This should be more than the service returns in
    /// one page. The default suits pages of 1000.
    #[must_use]
    pub fn with_long_listing(mut self, objects: usize) -> Self {
        self.harness.long_listing = objects;
        self
    }

    /// Runs every case that applies. If any fail, it panics with a list of them.
    pub async fn run(self) {
        case::assert_passed(&self.check().await);
    }

    /// Runs every case that applies, and returns those that failed.
    pub async fn check(self) -> Vec<Failure> {
        let declared = self.harness.storage.capabilities();
        let groups = [
            (true, listing::CASES),
            (true, objects::CASES),
            (true, naming::CASES),
            (declared.multipart.is_some(), multipart::CASES),
            (self.harness.location.is_some(), copying::CASES),
        ];
        case::check(&self.harness, &groups).await
    }
}
