//! Reads ckptsync's output, and works out from it what the store must hold.

use std::fmt::Write as _;

use serde_json::Value;

use super::{Job, Standing};
use crate::history::History;
use crate::layout;
use crate::tally::Count;
use crate::trainer::STEPS_PER_SAVE;

impl Job {
    /// Takes ckptsync at its word about what is safe. The run has started from the `first_steps`.
    pub(super) fn note_reports(&mut self, stderr: &str, first_steps: &[Option<u64>]) {
        // Fixed names have no step, but each commit of them is of a later save than the one before.
        // The first may be of the save that the run has found in DIR, unless that was reported.
        let next_step = |(first, history): (&Option<u64>, &History)| match *first {
            Some(first) if Some(first) > history.saved_step() => first,
            first => first.unwrap_or(0) + STEPS_PER_SAVE,
        };
        let mut next_steps = Vec::from_iter(first_steps.iter().zip(&self.histories).map(next_step));
        for event in events(stderr) {
            let message = event["message"].as_str().unwrap_or_default();
            if event["event"] == "commit" {
                let (part, name) = self.plan.locate(event["name"].as_str().unwrap_or_default());
                let is_save = self.is_in_a_save(part, name);
                let counted = next_steps
                    .get_mut(part)
                    .filter(|_| is_save && self.plan.saves.is_fixed());
                let counted = counted.map(|next| std::mem::replace(next, *next + STEPS_PER_SAVE));
                if let Some(step) = self.plan.saves.step_of(name).or(counted) {
                    self.histories[part].checkpoint_was_saved(step);
                    self.tally.add(Count::Checkpoints);
                    self.tally
                        .add_if(Count::UnknownSaves, !self.plan.saves.is_known());
                    self.tally.add_if(Count::TrialSaves, part > 0);
                }
                self.other_disks_become(Standing::Behind);
            } else if message.contains("recorded the tree") {
                self.tally.add(Count::Trees);
                self.other_disks_fall_behind_a_tree();
            }
        }
    }

    /// A checkpoint that the store lacks is worth more than a tree, so a disk with one may stay as it is.
    fn other_disks_fall_behind_a_tree(&mut self) {
        for (index, disk) in self.disks.iter_mut().enumerate() {
            let may_be_ahead = disk
                .left
                .iter()
                .zip(&self.histories)
                .any(|(left, history)| {
                    history.saves.newest_finished(left) > history.saved_step()
                        || left.get(layout::LAST).is_some()
                });
            if index != self.disk && !may_be_ahead {
                disk.standing = Standing::Behind;
            }
        }
    }

    pub(super) fn other_disks_become(&mut self, standing: Standing) {
        for (index, disk) in self.disks.iter_mut().enumerate() {
            if index != self.disk && disk.standing != Standing::Behind {
                disk.standing = standing;
            }
        }
    }
}

pub(super) fn events(stderr: &str) -> impl Iterator<Item = Value> {
    stderr
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
}

/// The time of day and the text of each event. Any other line, such as a panic's, is kept whole.
pub(super) fn messages(stderr: &str) -> String {
    let mut text = String::new();
    for line in stderr.lines() {
        let event: Value = serde_json::from_str(line).unwrap_or_default();
        let time = event["time"].as_str().and_then(|time| time.get(11..23));
        let message = event["message"].as_str().unwrap_or(line);
        let _ = write!(text, "\n  {} {message}", time.unwrap_or_default());
    }
    text
}
