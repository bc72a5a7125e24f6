//! Restores what DIR needs besides the newest checkpoint: the newest of each other series, and the
//! earlier checkpoints whose files are still in use.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::{LeftOut, Tree, WorkDir, path_and_parents};
use futures::{StreamExt, stream};

use super::placement::Placed;
use super::{Restored, Selection};
use crate::manifest::{Manifest, StoredEntry};
use crate::{Checkpoint, Current, Store};

/// How many checkpoints are fetched at a time. The transfer engine limits their files.
const AT_ONCE: usize = 8;

/// A checkpoint to restore beside the main one.
#[derive(Clone, Debug)]
pub(crate) struct Other {
    checkpoint: Checkpoint,
    /// Whether it is the newest of its trial, which brings its companions too.
    is_newest: bool,
    /// The checkpoints before it in its series, newest first, in case it is damaged.
    fallbacks: VecDeque<Checkpoint>,
}

/// The paths that newer checkpoints have put into DIR.
#[derive(Default)]
pub(super) struct TakenPaths {
    tops: HashSet<String>,
    parents: HashSet<String>,
}

impl TakenPaths {
    pub(super) fn of(tops: &[Key]) -> Self {
        let mut taken = Self::default();
        tops.iter().for_each(|top| taken.add(top));
        taken
    }

    fn add(&mut self, top: &Key) {
        self.tops.insert(top.to_string());
        let parents = path_and_parents(top.as_str()).map(str::to_owned);
        self.parents.extend(parents);
    }

    pub(super) fn overlaps(&self, path: &Key) -> bool {
        self.parents.contains(path.as_str())
            || path_and_parents(path.as_str()).any(|it| self.tops.contains(it))
    }
}

/// What the main checkpoint's tree says about the paths of older checkpoints.
pub(super) struct Recorded<'a> {
    tree: &'a Tree,
    deleted: HashSet<&'a str>,
    left_out: HashSet<&'a str>,
    /// Those of them that the tree may have from another moment.
    uncertain: HashSet<&'a str>,
}

impl<'a> Recorded<'a> {
    pub(super) fn of(tree: &'a Tree) -> Self {
        Self {
            uncertain: tree
                .unusual_omissions()
                .map(|it| it.path.as_str())
                .collect(),
            tree,
            deleted: tree.deleted.iter().map(Key::as_str).collect(),
            left_out: tree.left_out.iter().map(|it| it.path.as_str()).collect(),
        }
    }

    /// Whether `path` belongs in DIR. Trainers may delete a checkpoint before they write the next,
    /// so a trial's newest comes back for as long as its folder is there.
    fn wants(&self, path: &Key, is_newest: bool) -> bool {
        self.tree.entry(path).is_none()
            && !is_among(path, &self.deleted)
            && (is_newest || is_among(path, &self.left_out))
    }

    /// Whether `file` comes from the inferred save `name`, which is the last of its trial. The tree has
    /// the save's small files too, and knows whether they were changed or deleted since.
    pub(super) fn wants_inferred(&self, file: &StoredEntry, name: &Key) -> bool {
        // Only a file that the tree would hold can be listed as changing, and that is no model.
        let mut omissions = self.tree.unusual_omissions();
        let is_too_late = self.uncertain.contains(name.as_str())
            && omissions.any(|it| it.path == name.as_str() && it.reason != LeftOut::KEPT_CHANGING);
        match self.tree.entry(&file.path) {
            Some(other) => other.mtime_ns < file.mtime_ns && is_among(&file.path, &self.uncertain),
            None => {
                is_too_late || is_among(&file.path, &self.left_out) || self.was_rotated(file, name)
            }
        }
    }

    /// Whether the trainer has deleted `file` of the save `name` for a later save beside it, which the
    /// store lacks.
    fn was_rotated(&self, file: &StoredEntry, name: &Key) -> bool {
        let folder = name.parent().unwrap_or_default();
        let is_beside = |path: &str| path_and_parents(path).any(|it| it == folder.as_str());
        is_beside(file.path.as_str())
            && !is_among(&file.path, &self.deleted)
            && self.uncertain.iter().any(|it| is_beside(it))
    }

    /// Whether the tree has `file` just as its commit does.
    fn has_same(&self, file: &StoredEntry) -> bool {
        let entry = self
            .tree
            .entry(&file.path)
            .filter(|it| it.mode == file.mode);
        let hash = entry.and_then(|it| it.content()?.hash());
        hash.is_some() && hash == file.file().map(|it| it.hash)
    }
}

fn is_among(path: &Key, paths: &HashSet<&str>) -> bool {
    paths.contains("") || path_and_parents(path.as_str()).any(|it| paths.contains(it))
}

impl Store {
    /// Puts back the inferred `saves` together with their small files, on a disk where the trainer was
    /// stopped in a later save. A restore leaves such files alone if the disk is up to date, and a
    /// cursor would then be ahead of the weights. `newest` is the store's newest checkpoint.
    pub async fn roll_back(
        &self,
        saves: &[&Checkpoint],
        newest: &Checkpoint,
        work: &WorkDir,
    ) -> Result<()> {
        let Some(tree) = self.intact_tree(newest, work).await? else {
            return Ok(());
        };
        let recorded = Recorded::of(&tree);
        for save in saves {
            let selected = self.read_manifest(save.version).await.map(|mut manifest| {
                manifest.retain_tops(|it| {
                    recorded.has_same(it) || recorded.wants_inferred(it, &save.name)
                });
                (manifest, 0)
            });
            let stage = work.path().join(format!("restore-{}", save.id));
            // The restore that follows reports damage, and falls back.
            match self.install(save, selected, stage, work).await {
                Err(error) if !is_lost(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// What to restore with `main`, newest first. `checkpoints` are all that the store has.
    pub(super) fn others_for(
        &self,
        main: &Checkpoint,
        selection: &Selection,
        checkpoints: &[Checkpoint],
    ) -> Vec<Other> {
        let is_needed = |it: &&Checkpoint| main.lineage.refers_to(it.id, &it.lineage);
        let needed: Vec<_> = checkpoints.iter().filter(is_needed).collect();
        let lost = main.lineage.needed_count().saturating_sub(needed.len());
        if lost > 0 && self.is_first_warning(format!("needs of {}", main.id)) {
            tracing::warn!(
                event = "failure",
                "{} needs files of {lost} earlier checkpoints that are no longer in the store",
                main.name
            );
        }
        let other = |checkpoint: &Checkpoint, is_newest| {
            let is_earlier = |it: &&Checkpoint| {
                it.id < checkpoint.id
                    && it.lineage.series.first() == checkpoint.lineage.series.first()
                    && it.lineage.trial == checkpoint.lineage.trial
            };
            let earlier = checkpoints.iter().rev().filter(is_earlier);
            Other {
                checkpoint: checkpoint.clone(),
                is_newest,
                fallbacks: earlier.take(2 * usize::from(is_newest)).cloned().collect(),
            }
        };
        if *selection != Selection::Resume {
            let are_wanted = main.lineage.is_inferred() && self.include.is_none();
            let needed = needed.into_iter().rev().filter(|_| are_wanted);
            let is_newest = *selection == Selection::Newest && self.include.is_none();
            let resumed = resumed_in_trial(main, checkpoints).filter(|_| is_newest);
            let resumed = resumed.map(|it| other(it, true));
            return needed.map(|it| other(it, false)).chain(resumed).collect();
        }
        // Any later checkpoint has just turned out to be damaged.
        let mut checkpoints = checkpoints.to_vec();
        for checkpoint in checkpoints.iter_mut().filter(|it| it.id >= main.id) {
            checkpoint.damaged = checkpoint.id != main.id;
        }
        let current = Current::among(&checkpoints).into_iter().rev();
        current
            .filter(|it| it.checkpoint.id != main.id)
            .filter(|it| Some(&it.checkpoint.name) != main.best.as_ref())
            .map(|it| other(it.checkpoint, it.is_newest))
            .collect()
    }

    /// One that is damaged or gone costs only its own files, with a warning.
    pub(super) async fn add_others(
        &self,
        restored: &mut Restored,
        mut others: Vec<Other>,
        main: &Placed,
        tree: Option<&Tree>,
        work: &WorkDir,
    ) -> Result<()> {
        let recorded = tree.map(Recorded::of);
        while !others.is_empty() {
            let selected = self.select_paths(others, &restored.paths, recorded.as_ref());
            let install = |(other, manifest): (Other, Result<Manifest>)| async move {
                let stage = work.path().join(format!("restore-{}", other.checkpoint.id));
                let selected = manifest.map(|it| (it, main.mtime_shift));
                let placed = self.install(&other.checkpoint, selected, stage, work).await;
                (other, placed)
            };
            let installed = stream::iter(selected.await).map(install).buffered(AT_ONCE);
            others = Vec::new();
            for (mut other, placed) in installed.collect::<Vec<_>>().await {
                match placed {
                    Ok(placed) => {
                        restored.others.push(other.checkpoint);
                        restored.paths.extend(placed.tops);
                        restored.fetched += placed.fetched;
                    }
                    Err(fault) if is_lost(&fault) => {
                        let recorded = self.record_health::<()>(&other.checkpoint, Err(fault));
                        let fault = recorded.await.err().map(|it| it.to_string());
                        let (name, fault) = (&other.checkpoint.name, fault.unwrap_or_default());
                        let Some(earlier) = other.fallbacks.pop_front() else {
                            tracing::warn!(event = "failure", "{name} is not restored: {fault}");
                            continue;
                        };
                        let (name, id) = (&earlier.name, earlier.id);
                        tracing::warn!(event = "failure", "{fault}; using {name} ({id})");
                        other.checkpoint = earlier;
                        others.push(other);
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Narrows each manifest to the paths that DIR wants from it, and drops those that have none.
    async fn select_paths(
        &self,
        others: Vec<Other>,
        restored: &[Key],
        recorded: Option<&Recorded<'_>>,
    ) -> Vec<(Other, Result<Manifest>)> {
        let read = |other: Other| async move {
            let manifest = self.read_manifest(other.checkpoint.version).await;
            (other, manifest.map(|it| self.without_spared(it)))
        };
        let mut all: Vec<_> = stream::iter(others)
            .map(read)
            .buffered(AT_ONCE)
            .collect()
            .await;
        let mut taken = TakenPaths::of(restored);
        all.retain_mut(
            |(
                Other {
                    checkpoint,
                    is_newest,
                    ..
                },
                manifest,
            )| {
                let Ok(manifest) = manifest else {
                    return true;
                };
                manifest.retain_tops(|top: &StoredEntry| {
                    (*is_newest || !top.companion)
                        && !taken.overlaps(&top.path)
                        && recorded.is_none_or(|it| {
                            match *is_newest && checkpoint.lineage.is_inferred() && !top.companion {
                                true => it.wants_inferred(top, &checkpoint.name),
                                false => it.wants(&top.path, *is_newest),
                            }
                        })
                });
                for entry in &manifest.entries {
                    taken.add(&manifest.top_of(entry).path);
                }
                !manifest.entries.is_empty()
            },
        );
        all
    }

    /// Without a tree, everything is restored, which at worst brings back a deleted file.
    pub(super) async fn intact_tree(
        &self,
        of: &Checkpoint,
        work: &WorkDir,
    ) -> Result<Option<Arc<Tree>>> {
        match self.read_own_tree(of, &work.scratch()?).await {
            Err(fault) if is_lost(&fault) => Ok(None),
            tree => tree,
        }
    }
}

/// The checkpoint of a trial that `main` says to resume from, as an export above that trial does.
fn resumed_in_trial<'a>(
    main: &Checkpoint,
    checkpoints: &'a [Checkpoint],
) -> Option<&'a Checkpoint> {
    let path = main.lineage.resume.as_ref()?;
    checkpoints.iter().rfind(|it| {
        it.id < main.id
            && it.lineage.trial != main.lineage.trial
            && (it.name == *path || it.lineage.resume.as_ref() == Some(path))
    })
}

fn is_lost(fault: &Error) -> bool {
    matches!(fault.kind(), ErrorKind::Damaged | ErrorKind::NotFound)
}
