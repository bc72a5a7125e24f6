//! Reads the metrics of checkpoints, and reads them again when a shared file of metrics changes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use ckptsync_core::{Key, Result};

use super::Watcher;
use super::event::Event;
use crate::formats;
use crate::metrics::{self, Reading, Source};
use crate::recognise::{Unit, names};
use crate::track::{Phase, Tracked};
use crate::verdict::TrainerState;

/// How many of a trial's checkpoints may still get a score from a file that is written later.
const RESCORED: usize = 8;
/// A script may write its metrics just before a save, so we wait to see whether one begins.
const RESCORE_AFTER: Duration = Duration::from_millis(300);

/// The step of a checkpoint that is saved under this file name.
pub fn step_in_name(name: &str) -> Option<u64> {
    names::step(name).or_else(|| formats::stem(name).parse().ok())
}

/// Reads the step and the metrics of the checkpoint at `path`, from its name and its files. `wanted`
/// is the metric that checkpoints are ranked by.
pub fn describe(path: &Path, wanted: Option<&str>) -> (Option<u64>, BTreeMap<String, f64>) {
    let name = path
        .file_name()
        .and_then(|name| Key::new(name.to_str()?).ok());
    let Some((root, name)) = path.parent().zip(name) else {
        return Default::default();
    };
    let step = step_in_name(name.as_str());
    let reading = metrics::read(&Source {
        root,
        dir: root,
        trial: &Key::root(),
        name: &name,
        members: &[],
        step,
        is_newest: false,
        wanted,
        extra_files: &[],
    });
    reading
        .warnings
        .iter()
        .for_each(|it| tracing::warn!("{it}"));
    (step, reading.scores.metrics)
}

impl Watcher {
    /// The scores of `unit`, whose own files are below `root`.
    pub(super) fn read_scores(&mut self, unit: &Unit, root: &Path, is_newest: bool) -> Reading {
        let row = self.tracker.units.get(&unit.id).and_then(Tracked::row);
        let mut reading = metrics::read(&Source {
            root,
            dir: &self.tracker.dir,
            trial: &unit.trial,
            name: &unit.name,
            members: if unit.is_companion {
                &[]
            } else {
                &unit.members
            },
            step: unit.step,
            is_newest,
            wanted: self.tracker.rules.metric.as_deref(),
            extra_files: row.map_or(&[], |row| &row.metrics),
        });
        for warning in reading.warnings.drain(..) {
            if self.warned.insert(names::mask_numbers(&warning)) {
                tracing::warn!("{warning}");
            }
        }
        reading
    }

    /// Revises the recent checkpoints that get the metric of `--best` from a file that has changed.
    pub(super) fn rescore(&mut self, trainer: TrainerState, now: Instant) -> Result<()> {
        let Some(metric) = self.tracker.rules.metric.clone() else {
            return Ok(());
        };
        let is_due = |_: &Key, since: &mut Instant| {
            trainer != TrainerState::Running || now - *since >= RESCORE_AFTER
        };
        let due: Vec<_> = self.trials_to_rescore.extract_if(.., is_due).collect();
        for (trial, _) in due {
            let is_saving = self.unfinished().iter().any(|it| it.trial == trial);
            let recent = self
                .reported
                .of_trial(&trial)
                .rev()
                .take(RESCORED)
                .enumerate();
            let unscored = recent.filter(|(_, it)| !it.scores.metrics.contains_key(&metric));
            let unscored: Vec<_> = unscored
                .map(|(age, it)| (age == 0 && !is_saving, it.serial, it.unit.clone()))
                .collect();
            for (is_newest, serial, unit) in unscored {
                // A fixed name that has been rewritten would get the score of its next version.
                let tracked = self.tracker.units.get(&unit.id);
                if tracked
                    .is_some_and(|it| it.serial() != Some(serial) || it.phase() != Phase::Settled)
                {
                    continue;
                }
                let found = self
                    .read_scores(&unit, &self.tracker.dir.clone(), is_newest)
                    .scores
                    .metrics;
                if let Some(index) = self
                    .reported
                    .index_of(serial)
                    .filter(|_| found.contains_key(&metric))
                {
                    self.reported.0[index].scores.metrics.extend(found);
                    self.events
                        .push(Event::Revised(serial, self.empty_revision(index)?));
                }
            }
        }
        Ok(())
    }
}
