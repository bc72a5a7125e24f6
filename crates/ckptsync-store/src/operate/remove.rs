//! Removes one checkpoint, because the user has asked for that.

use std::collections::BTreeSet;

use ckptsync_core::{Error, ErrorKind, Result};

use crate::catalog::series_among;
use crate::{Catalog, Checkpoint, Current, Store};

impl Store {
    /// Fails as [`Self::remove`] would, and removes nothing.
    pub async fn plan_remove(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.check_removable(&self.catalog().await?, checkpoint)
    }

    /// Removes `checkpoint`, unless it is pinned, is needed by another, or is the one to resume from.
    pub async fn remove(&self, checkpoint: &Checkpoint) -> Result<()> {
        let catalog = self.catalog().await?;
        self.check_removable(&catalog, checkpoint)?;
        let (removed, dead) = ([checkpoint.id].into(), BTreeSet::new());
        let spared = self.collect(&catalog.view, &removed, &dead).await?;
        match spared.contains(&checkpoint.id) {
            true => Err(refuse(checkpoint, "it has just been pinned", UNPIN)),
            false => Ok(()),
        }
    }

    fn check_removable(&self, catalog: &Catalog, checkpoint: &Checkpoint) -> Result<()> {
        self.check_can_delete("remove a checkpoint from")?;
        self.check_may_remove(catalog)?;
        let (checkpoint, all) = (catalog.find(checkpoint)?, &catalog.checkpoints);
        if checkpoint.pinned {
            return Err(refuse(checkpoint, "it is pinned", UNPIN));
        }
        let holder = catalog.view.pin_holders(checkpoint.id).next();
        if let Some(holder) = holder {
            let reason = format!("the pinned checkpoint {holder} needs it");
            return Err(refuse(checkpoint, &reason, UNPIN));
        }
        let needs_it = |it: &&Checkpoint| it.lineage.refers_to(checkpoint.id, &checkpoint.lineage);
        if let Some(later) = all.iter().rfind(needs_it) {
            let reason = format!("{} ({}) needs its files", later.name, later.id);
            return Err(refuse(checkpoint, &reason, "remove that one first"));
        }
        let mut current = Current::among(all).into_iter().map(|it| it.checkpoint);
        let names_it = |it: &&Checkpoint| {
            catalog
                .named_by(it)
                .is_some_and(|it| it.id == checkpoint.id)
        };
        if let Some(later) =
            current.find(|it| names_it(it) && length_of_series_ending_in(all, it).is_some())
        {
            let reason = format!(
                "{} names it as its best, and needs it to resume",
                later.name
            );
            return Err(refuse(
                checkpoint,
                &reason,
                "wait until training has found a better one",
            ));
        }
        // A prune that is under way may be removing the earlier ones because this one is there.
        let is_certain = |it: &&Checkpoint| !it.damaged && catalog.view.is_certain(it.version);
        let is_newest = all
            .iter()
            .filter(is_certain)
            .all(|it| it.id <= checkpoint.id);
        let has_earlier = length_of_series_ending_in(all, checkpoint)
            .is_some_and(|count| count > 1)
            && !is_abandoned(all, checkpoint);
        let has_intact_one = all.iter().any(|it| is_certain(&it));
        if all.len() == 1 {
            let hint = "`ckptsync rm --all` removes the whole store";
            Err(refuse(checkpoint, "it is the only checkpoint", hint))
        } else if (!checkpoint.damaged || !has_intact_one) && (is_newest || has_earlier) {
            let hint = "first make an earlier one the newest with `ckptsync rollback`";
            Err(refuse(
                checkpoint,
                "it is the newest, which the next run resumes from",
                hint,
            ))
        } else {
            Ok(())
        }
    }
}

pub(super) const UNPIN: &str = "take the pin off with `ckptsync unpin`";

pub(super) fn refuse(checkpoint: &Checkpoint, reason: &str, hint: &str) -> Error {
    let Checkpoint { name, id, .. } = checkpoint;
    let message = format!("cannot remove {name} ({id}): {reason}");
    Error::new(ErrorKind::Invalid, message).with_hint(hint)
}

/// Whether a rollback has taken its trial back to before `checkpoint`.
fn is_abandoned(all: &[Checkpoint], checkpoint: &Checkpoint) -> bool {
    all.iter().any(|later| {
        later.id > checkpoint.id
            && later.lineage.trial == checkpoint.lineage.trial
            && later
                .lineage
                .rollback
                .is_some_and(|it| it.id() < checkpoint.id)
    })
}

/// The number of checkpoints in the series that `checkpoint` is the last intact one of, if there is one.
fn length_of_series_ending_in(all: &[Checkpoint], checkpoint: &Checkpoint) -> Option<usize> {
    let mut series = series_among(all.iter()).into_iter().filter(|it| it.is_main);
    series.find_map(|series| {
        let mut members = series.members.iter().map(|&index| &all[index]);
        let last = members.rfind(|it| !it.damaged)?;
        (last.id == checkpoint.id).then_some(series.members.len())
    })
}
