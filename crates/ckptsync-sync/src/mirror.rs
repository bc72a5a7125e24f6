//! Makes one folder hold what another does.
//!
//! Files are compared by hash. A hash is remembered with the stamp or version that the file had, so
//! an unchanged file is not read again.

mod adapter;
mod cache;
mod client;
mod listing;
mod local;
mod objects;
mod pass;
mod plan;
mod progress;
mod repeat;
mod report;
mod scratch;
mod sender;
mod side;
mod stage;
mod transfer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ckptsync_core::{Backend, Error, ErrorKind, Key, Location, Result};
use ckptsync_tree::{Globs, resolved};

use crate::{Engine, TransferContext};
pub use adapter::StorageSyncClient;
use cache::Cache;
use client::Client;
use listing::Filter;
use objects::Objects;
pub use progress::Tally;
pub use repeat::{Schedule, is_empty_folder};
pub use report::Report;
use sender::Sender;
use side::Side;

/// The source or the target of a [`Mirror`].
#[derive(Clone, Debug)]
pub struct Endpoint {
    backend: Backend,
    location: Location,
}

enum Access {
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
        let (one, other) = (self.place(), other.place());
        one.starts_with(&other) || other.starts_with(&one)
    }

    fn access(self, link: TransferContext) -> Access {
        let Self { backend, location } = self;
        match (backend, location.as_local()) {
            (Backend::SyncClient(client), _) => Access::Folders(Client {
                client,
                location,
                link,
            }),
            // A `Storage` knows nothing of links, modes and times.
            (Backend::Storage(_), Some(folder)) => Access::Files(Side::Local(folder.to_owned())),
            (Backend::Storage(storage), None) => {
                let engine = Engine::new(storage, location, link);
                Access::Files(Side::Objects(Objects {
                    engine,
                    folder: Key::root(),
                }))
            }
        }
    }

    /// Names that are equal for one place, and of which a folder's are the start of its content's.
    fn place(&self) -> PathBuf {
        match self.backend.local_folder(&self.location) {
            Some(folder) => resolved(folder),
            None => PathBuf::from(self.location.to_string()),
        }
    }
}

/// What a [`Mirror`] does beyond copying. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct MirrorOptions {
    /// Delete from the target what the source lacks.
    pub delete: bool,
    /// Globs, as [`Globs`] reads them, for what is neither copied nor deleted.
    pub exclude: Vec<String>,
    /// Report what would be done, and change nothing.
    pub dry_run: bool,
    /// The folder where mirrors keep hashes for later processes. Losing it costs only time.
    pub cache: Option<PathBuf>,
}

/// A source and a target, and what is known of both.
#[derive(Debug)]
pub struct Mirror {
    route: Route,
    local_source: Option<PathBuf>,
    links: [TransferContext; 2],
    rules: Rules,
    cache: Arc<Cache>,
}

#[derive(Debug)]
enum Route {
    Files { source: Side, target: Side },
    ToClient(Box<Sender>),
    FromClient { source: Client, target: PathBuf },
}

/// What holds for every pass.
#[derive(Clone, Debug, Default)]
struct Rules {
    delete: bool,
    dry_run: bool,
    filter: Filter,
    /// Its limit on bytes a second applies to a copy into a local folder.
    link: TransferContext,
    tally: Tally,
}

impl Mirror {
    /// Checks that the two can be mirrored, and reads the cache. It touches neither.
    /// `link` serves the target, and the source gets one with the same settings.
    pub fn new(
        source: Endpoint,
        target: Endpoint,
        link: &TransferContext,
        options: MirrorOptions,
    ) -> Result<Self> {
        let action = format!("cannot sync {} to {}", source.location, target.location);
        let refusal = |reason: &str| Error::new(ErrorKind::Invalid, reason).context(&action);
        let places = [source.place(), target.place()];
        if source.overlaps(&target) {
            return Err(
                refusal("one is inside the other").with_hint("choose a target outside the source")
            );
        }
        let cache_root = options.cache.as_deref().map(resolved);
        let inside = |place: &PathBuf| {
            Key::new(cache_root.as_ref()?.strip_prefix(place).ok()?.to_str()?).ok()
        };
        let rules = Rules {
            delete: options.delete,
            dry_run: options.dry_run,
            filter: Filter {
                excludes: Globs::new("--exclude", &options.exclude)?,
                cache: places.iter().find_map(inside),
            },
            link: link.clone(),
            tally: Tally::default(),
        };
        let local_source = source.location.as_local().map(Path::to_owned);
        let links = [link.for_other_backend(), link.clone()];
        let route = match (
            source.access(links[0].clone()),
            target.access(links[1].clone()),
        ) {
            (Access::Files(source), Access::Files(target)) => Route::Files { source, target },
            (Access::Files(Side::Local(source)), Access::Folders(target)) => {
                let sender = Sender::new(source, target, &options);
                Route::ToClient(Box::new(sender.map_err(|error| error.context(&action))?))
            }
            (Access::Folders(source), Access::Files(Side::Local(target))) => {
                Route::FromClient { source, target }
            }
            _ => {
                return Err(
                    refusal("rsync and templates need a local folder on the other side")
                        .with_hint("sync to a local folder, and from there on"),
                );
            }
        };
        Ok(Self {
            route,
            local_source,
            links,
            rules,
            cache: Arc::new(
                cache_root.map_or_else(Cache::default, |root| Cache::open(&root, &places)),
            ),
        })
    }

    /// Counts each pass on `tally`. What a tool such as rsync moves cannot be counted.
    #[must_use]
    pub fn with_tally(mut self, tally: Tally) -> Self {
        self.rules.tally = tally;
        self
    }

    /// Brings the target up to date once.
    ///
    /// An error means that the source or the target as a whole could not be used. A file that fails
    /// does not stop the others, and is in [`Report::failures`]. Nothing is deleted from then on, nor
    /// if the source is empty. Dropping the call leaves every file whole.
    pub async fn pass(&mut self) -> Result<Report> {
        let (rules, cache) = (&self.rules, &self.cache);
        let report = match &mut self.route {
            Route::Files { source, target } => pass::mirror(source, target, rules, cache).await,
            Route::ToClient(sender) => sender.send(rules, cache).await,
            Route::FromClient { source, target } => source.fetch_into(target, rules, cache).await,
        };
        cache.save().await;
        report
    }
}
