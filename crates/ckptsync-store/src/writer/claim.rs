//! Takes the next epoch of a store, which makes this process its writer.

use std::path::PathBuf;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::{State, Writer};
use crate::Store;
use crate::catalog::CatalogCache;
use crate::paths::Record;
use crate::records::Seen;

/// How many times to try a claim when another writer claims the same epoch.
const CLAIM_ATTEMPTS: u32 = 5;

impl Store {
    /// Takes the next epoch, which also shows that the store can be written to. A writer that
    /// still runs elsewhere is replaced. `scratch` is a folder on the checkpoints' file system.
    pub async fn claim(&self, scratch: PathBuf) -> Result<Writer> {
        // Refuse an unusable store before we replace its current writer.
        let mut catalog = self.catalog().await?.unless_too_new()?;
        if catalog.checkpoints.is_empty()
            && let Some(fault) = catalog.unreadable.pop()
        {
            return Err(fault);
        }
        for attempt in 1..=CLAIM_ATTEMPTS {
            let epoch = catalog.view.last_epoch() + 1;
            let claim = Record::Claim {
                epoch,
                nonce: self.random(),
            };
            self.write_record(claim, &catalog.view.seen()).await?;
            catalog = self.catalog().await?.unless_too_new()?;
            let other_claims = catalog
                .view
                .records
                .iter()
                .filter(|&&record| record != claim);
            match other_claims
                .filter_map(|record| record.claimed_epoch())
                .max()
            {
                Some(other_epoch) if other_epoch > epoch => break,
                // A writer that sees another claim for its epoch gives that epoch up, so at most
                // one writer keeps it.
                Some(other_epoch) if other_epoch == epoch => {
                    let pause = u64::from(self.random() % (200 * attempt));
                    tokio::time::sleep(Duration::from_millis(pause)).await;
                }
                _ => {
                    let found: Seen = catalog.view.seen();
                    self.write_record(Record::Found { epoch }, &found).await?;
                    let last_sequence = catalog.view.last_sequence(epoch);
                    catalog.view.records.insert(Record::Found { epoch });
                    catalog.view.found = Some((epoch, found));
                    catalog.view.starting.clear();
                    let mut cache = CatalogCache::default();
                    let began = cache.tick();
                    cache.replace(&catalog, began);
                    return Ok(Writer {
                        store: self.clone(),
                        epoch,
                        scratch,
                        coordinator: None,
                        claim,
                        cache: Mutex::new(cache),
                        state: Mutex::new(State {
                            last_sequence,
                            ..State::default()
                        }),
                    });
                }
            }
        }
        Err(self.replaced())
    }

    pub(crate) fn replaced(&self) -> Error {
        let message = format!("another ckptsync has taken over {}", self.location());
        Error::new(ErrorKind::Replaced, message)
            .with_hint("a store has one writer, the last to start; give each job its own URI")
    }
}
