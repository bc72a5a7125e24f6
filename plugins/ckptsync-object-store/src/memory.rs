use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{Backend, BackendConfig, Location, Result};
use object_store::memory::InMemory;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::storage::ObjectStorage;

/// Stores that live in this process, for tests: `memory://NAME/path`, or `type = "memory"`.
///
/// A config and its clones share their stores, so opening the same name twice gives the same
/// objects.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MemoryConfig {
    #[serde(skip)]
    stores: Arc<Mutex<HashMap<String, Arc<InMemory>>>>,
}

#[typetag::serde(name = "memory")]
#[async_trait]
impl BackendConfig for MemoryConfig {
    fn description(&self) -> String {
        "this process's memory, lost when it ends".to_owned()
    }

    async fn open(&self, location: &Location) -> Result<Backend> {
        let mut stores = self.stores.lock();
        let store = stores.entry(location.authority().to_owned()).or_default();
        let storage = ObjectStorage::in_memory(store.clone(), location)?;
        Ok(Backend::Storage(Arc::new(storage)))
    }
}

/// Leaves the objects out.
impl std::fmt::Debug for MemoryConfig {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("MemoryConfig")
    }
}
