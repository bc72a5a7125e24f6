//! Keeps the held files of the last stored checkpoints, so that the next can be deltas of them even if
//! the trainer has deleted or overwritten its own.

use std::collections::HashSet;

use ckptsync_core::Key;
use ckptsync_watch::{HeldCheckpoint, Serial, mask_numbers};

/// The store builds on no more checkpoints than this either.
const MOST_SERIES: usize = 8;

#[derive(Default)]
pub(super) struct Bases {
    /// The one that was stored last comes last.
    series: Vec<Series>,
}

/// The newest stored checkpoint of a series.
struct Series {
    /// Its trial, and its name without the numbers.
    key: (Option<Key>, String),
    serial: Serial,
    /// Its first commit and its revisions.
    held: Vec<HeldCheckpoint>,
}

impl Bases {
    /// Takes over files that are in the store, and deletes those that they supersede. This blocks.
    pub fn keep(&mut self, serial: Serial, held: HeldCheckpoint) {
        let trial = held.lineage.as_ref().and_then(|it| it.trial.clone());
        let key = (trial, mask_numbers(held.name.as_str()));
        let is_newer = |it: &Series| it.key == key && it.serial > serial;
        if self.series.iter().any(is_newer) {
            return;
        }
        let before = self.series.extract_if(.., |it| it.key == key).next();
        let revised = before.filter(|it| it.serial == serial);
        let mut kept = revised.map_or_else(Vec::new, |it| it.held);
        let paths: HashSet<&Key> = files_of(&held).collect();
        kept.retain(|earlier| !files_of(earlier).all(|path| paths.contains(path)));
        kept.push(held);
        self.series.push(Series {
            key,
            serial,
            held: kept,
        });
        if self.series.len() > MOST_SERIES {
            self.release_oldest();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    /// This blocks.
    pub fn release_oldest(&mut self) {
        self.series.drain(..self.series.len().min(1));
    }
}

fn files_of(held: &HeldCheckpoint) -> impl Iterator<Item = &Key> {
    let entries = held.entries.iter().chain(&held.companions);
    entries.filter(|it| it.is_file()).map(|it| &it.path)
}
