//! The source or the target of a mirror, and how its files are reached.

use std::path::PathBuf;

use ckptsync_core::{Backend, Key, Location};
use ckptsync_tree::resolved;

use super::client::Client;
use super::objects::Objects;
use super::side::Side;
use crate::{Engine, TransferContext};

/// The source or the target of a mirror.
#[derive(Clone, Debug)]
pub struct Endpoint {
    backend: Backend,
    pub(super) location: Location,
}

pub(super) enum Access {
    Files(Side),
    Folders(Client),
}

impl Endpoint {
    /// The folder `location`, at which `backend` was opened.
    pub fn new(backend: Backend, location: Location) -> Self {
        Self { backend, location }
    }

    /// Whether the two are one folder, or one is inside the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (one, other) = (self.normalised_path(), other.normalised_path());
        one.starts_with(&other) || other.starts_with(&one)
    }

    pub(super) fn access(self, context: TransferContext) -> Access {
        let Self { backend, location } = self;
        match (backend, location.as_local()) {
            (Backend::SyncClient(client), _) => Access::Folders(Client {
                client,
                location,
                context,
            }),
            // A `Storage` knows nothing of links, modes and times.
            (Backend::Storage(_), Some(folder)) => Access::Files(Side::Local(folder.to_owned())),
            (Backend::Storage(storage), None) => {
                let engine = Engine::new(storage, location, context);
                Access::Files(Side::Objects(Objects {
                    engine,
                    folder: Key::root(),
                }))
            }
        }
    }

    /// A normalised path for comparing endpoints. It is the same for the same folder, and a
    /// folder's is a prefix of the paths of its contents.
    pub(super) fn normalised_path(&self) -> PathBuf {
        match self.backend.local_folder(&self.location) {
            Some(folder) => resolved(folder),
            None => PathBuf::from(self.location.to_string()),
        }
    }
}
