//! The trees that go with a rollback. They are those of the old checkpoint, except that they record
//! what came later as deleted, and leave the other trials as they are.

use std::collections::{BTreeSet, HashSet};
use std::future::pending;
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_tree::{Tree, TreeId, path_and_parents};

use super::inspect::temporary_folder;
use super::upload::Base;
use crate::id::Version;
use crate::manifest::{Manifest, TreeRef};
use crate::packed::{Name, Recipes};
use crate::{Catalog, Current, Store};

pub(crate) struct TreeRollback<'a> {
    store: &'a Store,
    old: Vec<TreeRef>,
    newest: Vec<TreeRef>,
    /// The trial that is rolled back, which is the root if it is in none.
    trial: Key,
    other_trials: Vec<Key>,
    /// What the trial has saved since that has no step to compare: a final model, a later series, or an
    /// inferred save.
    later_paths: Vec<Key>,
}

impl<'a> TreeRollback<'a> {
    pub(crate) async fn new(store: &'a Store, catalog: &Catalog, old: &Manifest) -> Result<Self> {
        let all = &catalog.checkpoints;
        let trials = Vec::from_iter(all.iter().zip(Current::trials(all)));
        let own = trials.iter().find(|(it, _)| it.id == old.version.id);
        let trial = own.map_or("", |(_, trial)| *trial);
        let others = trials
            .iter()
            .map(|it| it.1)
            .filter(|it| ![trial, ""].contains(it));
        let later = trials
            .iter()
            .filter(|(it, its_trial)| it.id > old.version.id && *its_trial == trial);
        let (later, mut later_paths) = (Vec::from_iter(later.map(|it| it.0)), Vec::new());
        for (index, checkpoint) in later.iter().enumerate() {
            let lineage = &checkpoint.lineage;
            let is_apart =
                lineage.is_inferred() || lineage.series.first() != old.lineage.series.first();
            if is_apart || index + 1 == later.len() {
                let mut entries = store.read_manifest(checkpoint.version).await?.entries;
                entries.retain(|it| {
                    (is_apart || it.companion) && old.entry(it.path.as_str()).is_none()
                });
                later_paths.extend(entries.into_iter().map(|it| it.path));
            }
        }
        let summaries = all.iter().filter_map(|it| catalog.view.summary(it.version));
        let newest = summaries
            .filter_map(|it| it.trees())
            .rfind(|it| !it.is_empty());
        Ok(Self {
            store,
            old: old.trees.clone().unwrap_or_default(),
            newest: newest.unwrap_or_default().to_vec(),
            trial: Some(trial)
                .filter(|it| !it.is_empty())
                .map_or(Ok(Key::root()), Key::new)?,
            other_trials: BTreeSet::from_iter(others)
                .into_iter()
                .map(Key::new)
                .collect::<Result<_>>()?,
            later_paths,
        })
    }

    /// The indexes that the version's record must name before [`Self::send`] is awaited.
    pub(crate) fn bases(&self) -> Vec<Name> {
        let trees = self.old.iter().chain(&self.newest);
        trees.filter_map(TreeRef::index_name).collect()
    }

    pub(crate) async fn send(self, version: Version) -> Result<Vec<TreeRef>> {
        let (store, scratch, mut sent) = (self.store, temporary_folder()?, Vec::new());
        for old in &self.old {
            let newest = self.newest.iter().find(|it| it.rank == old.rank);
            let newest = newest.unwrap_or(old);
            let mut recipes = Recipes::new();
            for tree in [old, newest] {
                // Whoever removes it from now on sees our record, and keeps its index.
                store.check_committed(tree.data).await?;
                if let Some(index) = tree.index_name() {
                    recipes.extend(store.intact_recipes(index).await?);
                }
            }
            let listing = store.read_listing(old, scratch.path()).await?;
            let later = store.read_listing(newest, scratch.path()).await?.tree;
            let tree = Arc::new(self.compose(listing.tree.clone(), later));
            let base = Base {
                reference: *old,
                listing,
                recipes,
                partial: None,
            };
            let job = (version, old.rank, &tree);
            sent.push(
                store
                    .send_blocks(job, Some(&base), pending())
                    .await?
                    .0
                    .reference,
            );
        }
        Ok(sent)
    }

    fn compose(&self, old: Arc<Tree>, newest: Arc<Tree>) -> Tree {
        let tree = match self.trial.is_root() {
            true => old.reverting(&self.other_trials, &newest),
            false => newest
                .clone()
                .reverting(std::slice::from_ref(&self.trial), &old),
        };
        let mut tree = Arc::unwrap_or_clone(tree);
        let left_out: HashSet<&str> = tree.left_out.iter().map(|it| it.path.as_str()).collect();
        let mut deleted: HashSet<&Key> = tree.deleted.iter().collect();
        let later = newest
            .entries
            .iter()
            .map(|it| &it.path)
            .chain(&newest.deleted);
        let absent = later.chain(&self.later_paths).filter(|path| {
            tree.entry(path).is_none()
                && !path_and_parents(path.as_str()).any(|it| left_out.contains(it))
                && deleted.insert(path)
        });
        let absent = Vec::from_iter(absent.cloned());
        tree.deleted.extend(absent);
        // No disk has held it, so every disk is made to.
        tree.id = TreeId {
            run: self.store.random().into(),
            number: 1,
        };
        tree
    }
}
