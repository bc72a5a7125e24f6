//! Brings a checkpoint back, or the one before it if it is damaged.

mod placement;
mod selection;

use std::collections::BTreeSet;
use std::path::PathBuf;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::blocking;
use ckptsync_tree::{WorkDir, remove_tree};

use crate::catalog::Standing;
use crate::{Catalog, Checkpoint, Store};
use placement::{Placed, Placement};
pub use selection::Selection;

/// How often to start over because the checkpoint was pruned during its download.
const MAX_RESTARTS: usize = 10;
/// The folder in the work folder where downloads wait. It outlives a kill, so they are not repeated.
const STAGE: &str = "restore";

/// What a restore has put into DIR.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Restored {
    /// The checkpoint, as of the version that was restored.
    pub checkpoint: Checkpoint,
    /// Its absolute path.
    pub path: PathBuf,
    /// The checkpoint that it names as its best, if that was restored too.
    pub best: Option<Checkpoint>,
    /// The outermost paths in DIR that now are as the store has them, companions included.
    pub paths: Vec<Key>,
    /// The bytes that were downloaded. Files that were already right are not.
    pub fetched: u64,
}

impl Store {
    /// Restores a checkpoint as `DIR/<its name>`, with every byte checked. Whatever differs under
    /// the restored names is set aside. `None` means that the store is certainly empty.
    pub async fn restore(&self, selection: &Selection, work: &WorkDir) -> Result<Option<Restored>> {
        let mut damaged = BTreeSet::new();
        let mut last_fault: Option<Error> = None;
        let mut restarts = 0;
        while restarts < MAX_RESTARTS {
            let mut catalog = self.catalog().await?;
            if selection.needs_every_manifest() {
                catalog = catalog.unless_too_new()?;
            }
            self.warn_of_torn(&catalog);
            let mut choices = selection.choices(self.location(), &catalog)?.into_iter();
            let Some(checkpoint) = choices.find(|choice| !damaged.contains(&choice.version)) else {
                return self
                    .nothing_to_restore(selection, catalog, last_fault)
                    .map(|()| None);
            };
            for fault in catalog.unreadable.iter().chain(&last_fault.take()) {
                self.warn_of_skipped(fault, &checkpoint);
            }
            let placed = self.place(&checkpoint, work, None).await;
            match self.judge(&checkpoint, placed).await {
                Ok(placed) => {
                    let mut restored = Restored {
                        path: work.dir().join(&checkpoint.name),
                        checkpoint,
                        best: None,
                        paths: placed.tops.clone(),
                        fetched: placed.fetched,
                    };
                    if *selection == Selection::Resume {
                        self.add_best(&mut restored, &placed, &catalog, work)
                            .await?;
                    }
                    return Ok(Some(restored));
                }
                Err(fault) if fault.kind() == ErrorKind::Damaged => {
                    damaged.insert(checkpoint.version);
                    last_fault = Some(fault);
                }
                Err(pruned) if pruned.kind() == ErrorKind::NotFound => restarts += 1,
                Err(error) => return Err(error),
            }
        }
        let message = format!(
            "cannot restore from {}: each checkpoint is pruned before it arrives",
            self.location()
        );
        Err(Error::new(ErrorKind::Unavailable, message).with_hint("raise the writer's --keep"))
    }

    /// Restores the checkpoint that the restored one names as its best. Training can go on without.
    async fn add_best(
        &self,
        restored: &mut Restored,
        main: &Placed,
        catalog: &Catalog,
        work: &WorkDir,
    ) -> Result<()> {
        let Checkpoint {
            id,
            name,
            best: Some(wanted),
            ..
        } = &restored.checkpoint
        else {
            return Ok(());
        };
        if wanted == name {
            return Ok(());
        }
        let mut fault = "it is not in the store".to_owned();
        if let Some(best) = catalog
            .checkpoints
            .iter()
            .rfind(|best| best.id < *id && best.name == *wanted)
        {
            match self
                .judge(best, self.place(best, work, Some(main)).await)
                .await
            {
                Ok(placed) => {
                    restored.best = Some(best.clone());
                    restored.paths.extend(placed.tops);
                    restored.fetched += placed.fetched;
                    return Ok(());
                }
                Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound) => {
                    fault = error.to_string();
                }
                Err(error) => return Err(error),
            }
        }
        tracing::warn!("{name} names {wanted} as its best, which cannot be restored: {fault}");
        Ok(())
    }

    /// Downloads aside, checks, and only then renames into DIR.
    async fn place(
        &self,
        checkpoint: &Checkpoint,
        work: &WorkDir,
        beside: Option<&Placed>,
    ) -> Result<Placed> {
        let manifest = self.read_manifest(checkpoint.version).await?;
        let (dir, stage) = (work.dir().to_owned(), work.path().join(STAGE));
        let placed = async {
            let (stage, beside, now) = (stage.clone(), beside.cloned(), self.now());
            let placement =
                blocking(move || Placement::prepare(manifest, dir, stage, beside, now)).await?;
            self.fetch(&checkpoint.name, placement.fetches(), &work.scratch()?)
                .await?;
            let placement = blocking(move || placement.finish_stage()).await?;
            placement.install(work)
        };
        let placed = placed.await;
        // After a passing fault, the next restore can use the files that have arrived.
        if !placed.as_ref().is_err_and(Error::is_retryable) {
            blocking(move || remove_tree(&stage)).await?;
        }
        placed.map_err(|error| match error.kind() {
            ErrorKind::Damaged | ErrorKind::NotFound => error,
            _ => error.context(format!("cannot restore {}", checkpoint.name)),
        })
    }

    /// `Ok` only if the store is empty.
    fn nothing_to_restore(
        &self,
        selection: &Selection,
        mut catalog: Catalog,
        fault: Option<Error>,
    ) -> Result<()> {
        let action = format!(
            "{} has no whole checkpoint{}",
            self.location(),
            selection.qualifier()
        );
        if let Some(fault) = fault {
            let hint = "`ckptsync verify` names the damage; repair those files, or start again under another URI";
            return Err(fault.context(action).with_hint(hint));
        }
        if let Some(fault) = catalog.unreadable.pop() {
            return Err(fault.context(action));
        }
        if catalog.checkpoints.is_empty() {
            return Ok(());
        }
        let message = format!(
            "{} has no checkpoint{}",
            self.location(),
            selection.qualifier()
        );
        Err(Error::new(ErrorKind::NotFound, message)
            .with_hint("`ckptsync ls` lists those that it has"))
    }

    fn warn_of_skipped(&self, fault: &Error, instead: &Checkpoint) {
        if self.first_mention(fault.to_string()) {
            let hint = fault
                .hint()
                .map(|hint| format!(" ({hint})"))
                .unwrap_or_default();
            tracing::warn!("{fault}{hint}; using {} ({})", instead.name, instead.id);
        }
    }

    fn warn_of_torn(&self, catalog: &Catalog) {
        for (version, standing) in &catalog.view.manifests {
            if matches!(standing, Standing::Torn) && self.first_mention(format!("torn {version}")) {
                tracing::warn!("the commit of {version} was not completed, so it is no checkpoint");
            }
        }
    }
}
