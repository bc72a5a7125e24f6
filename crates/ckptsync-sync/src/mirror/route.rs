//! The [`Mirror`], which chooses how files get from its source to its target.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::{Globs, resolved};

use super::cache::Cache;
use super::client::Client;
use super::endpoint::{Access, Endpoint};
use super::listing::Filter;
use super::options::{MirrorOptions, Rules};
use super::pass;
use super::progress::PassProgress;
use super::report::Report;
use super::sender::Sender;
use super::side::Side;
use crate::TransferContext;

/// Mirrors a source folder to a target folder, and remembers the hashes of both between passes.
#[derive(Debug)]
pub struct Mirror {
    route: Route,
    pub(super) local_source: Option<PathBuf>,
    pub(super) contexts: [TransferContext; 2],
    rules: Rules,
    cache: Arc<Cache>,
}

#[derive(Debug)]
enum Route {
    Files { source: Side, target: Side },
    ToClient(Box<Sender>),
    FromClient { source: Client, target: PathBuf },
}

impl Mirror {
    /// Checks that `source` can be mirrored to `target`, and reads the cache, without touching
    /// either folder. `context` is used for the target, and the source gets one with the same
    /// settings.
    pub fn new(
        source: Endpoint,
        target: Endpoint,
        context: &TransferContext,
        options: MirrorOptions,
    ) -> Result<Self> {
        let action = format!("cannot sync {} to {}", source.location, target.location);
        let invalid = |reason: &str| Error::new(ErrorKind::Invalid, reason).context(&action);
        let places = [source.normalised_path(), target.normalised_path()];
        if source.overlaps(&target) {
            return Err(
                invalid("one is inside the other").with_hint("choose a target outside the source")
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
            context: context.clone(),
            progress: PassProgress::default(),
        };
        let local_source = source.location.as_local().map(Path::to_owned);
        let contexts = [context.for_other_backend(), context.clone()];
        let route = match (
            source.access(contexts[0].clone()),
            target.access(contexts[1].clone()),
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
                    invalid("rsync and templates need a local folder on the other side").with_hint(
                        "sync to a local folder first, and then from there to the target",
                    ),
                );
            }
        };
        Ok(Self {
            route,
            local_source,
            contexts,
            rules,
            cache: Arc::new(
                cache_root.map_or_else(Cache::default, |root| Cache::open(&root, &places)),
            ),
        })
    }

    /// Reports the bytes of each pass to `progress`. Bytes that a tool such as rsync moves are not
    /// reported.
    #[must_use]
    pub fn with_progress(mut self, progress: PassProgress) -> Self {
        self.rules.progress = progress;
        self
    }

    /// Brings the target up to date once.
    ///
    /// An error means that the source or the target as a whole could not be used. A file that fails
    /// does not stop the others, and is listed in [`Report::failures`]. Nothing is deleted after a
    /// failure, or if the source is empty. Cancelling the call leaves no partly written file.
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
