//! The verdict as a pure function of what was observed.

use std::collections::HashMap;

use super::facts::{Facts, FileFacts, TrainerState};
use super::reasons::{Evidence, Verdict, WaitReason};
use crate::formats::{self, EMPTY, Integrity};
use crate::recognise::{Finish, Table, names, patterns};

/// Two saves of the same model may differ by this many bytes, because the numbers in them differ in
/// length.
const SIZE_JITTER: u64 = 64;

/// Decides whether a checkpoint has finished. The caller checks for open files afterwards, because
/// that is expensive and matters only if everything else says that it has finished.
pub(crate) fn judge(facts: &Facts) -> Verdict {
    let evidence = facts
        .check_structure()
        .and_then(|()| match facts.by_framework() {
            Some(Err(_)) if facts.is_finish_presumed && facts.is_confirmed_by_successor() => {
                Ok(Evidence::Successor)
            }
            Some(Err(WaitReason::NotNamed(_) | WaitReason::NoMarker(_)))
                if facts.is_finish_presumed && facts.trainer == TrainerState::Succeeded =>
            {
                Ok(Evidence::CleanExit)
            }
            Some(answer) => answer,
            None => facts
                .without_marker()
                .and_then(|evidence| facts.unless_first_save_waits(evidence)),
        })
        .and_then(|evidence| facts.unless_shards_may_follow(evidence))
        .and_then(|evidence| facts.unless_more_may_follow(evidence));
    evidence.map_or_else(Verdict::Waiting, Verdict::Finished)
}

/// Judges files that were added to a finished checkpoint.
pub(crate) fn judge_additions(facts: &Facts) -> Verdict {
    let is_marker = |file: &FileFacts| facts.finish.marker() == Some(file.path);
    let is_sound = facts.files.iter().all(FileFacts::is_whole) || facts.files.iter().any(is_marker);
    match facts.check_files() {
        Err(reason) => Verdict::Waiting(reason),
        Ok(()) if is_sound => Verdict::Finished(Evidence::WholeFiles),
        Ok(()) => match (facts.staging(), facts.evidence_from_trainer()) {
            (None, Some(evidence)) => Verdict::Finished(evidence),
            (reason, _) => Verdict::Waiting(reason.unwrap_or(WaitReason::NoEvidence)),
        },
    }
}

impl FileFacts<'_> {
    pub(super) fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or(self.path)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.integrity == Integrity::Whole
    }
}

impl Facts<'_> {
    fn check_files(&self) -> Result<(), WaitReason> {
        for file in &self.files {
            if patterns::matches_any(self.in_progress, file.path) {
                return Err(WaitReason::InProgress(file.path.to_owned()));
            }
            // A marker's contents do not matter, unless it is JSON or describes the shards.
            let is_bare_marker =
                self.finish == Finish::Marker(file.path) && !file.path.ends_with(".json");
            // Some scripts always leave an empty file in a checkpoint. That is harmless if a marker
            // shows that the rest is complete.
            let is_harmless_empty_file = file.integrity == EMPTY
                && self
                    .finish
                    .marker()
                    .is_some_and(|marker| marker != file.path)
                && !names::is_weights(file.name())
                && self.evidence_from_trainer().is_some();
            if let (Integrity::Torn(fault), false) =
                (file.integrity, is_bare_marker || is_harmless_empty_file)
            {
                return Err(WaitReason::Torn(file.path.to_owned(), fault));
            }
        }
        Ok(())
    }

    fn check_structure(&self) -> Result<(), WaitReason> {
        if self.files.is_empty() {
            return Err(WaitReason::Empty);
        }
        self.check_files()?;
        match self.lacking_shard() {
            Some(reason) if !self.is_among_nodes => Err(reason),
            _ => Ok(()),
        }
    }

    /// Reports a missing shard, going by names such as `model-00001-of-00004`.
    fn lacking_shard(&self) -> Option<WaitReason> {
        let counts = self.masked_name_counts();
        let mut files = self.files.iter().filter(|_| !self.is_part);
        files.find_map(|file| {
            let (count, masked) = (
                names::shard_count(file.name())?,
                names::mask_numbers(file.path),
            );
            (counts[&masked] < count).then_some(WaitReason::Lacks(masked))
        })
    }

    /// Shards that node 0 lacks are either on other nodes or not written yet, and waiting cannot
    /// tell which. So weak evidence counts only if there is an index file, which is written after
    /// all shards, or if the previous save had the same shards here.
    fn unless_shards_may_follow(&self, evidence: Evidence) -> Result<Evidence, WaitReason> {
        let is_weak = matches!(
            evidence,
            Evidence::Quiet
                | Evidence::WholeFiles
                | Evidence::WholeExport
                | Evidence::Renamed
                | Evidence::LastSave
        );
        let has_index = || self.files.iter().any(|it| it.path.ends_with(".index.json"));
        let is_as_before = || self.expected.is_some() && self.lacking().is_none();
        if !self.is_among_nodes || !is_weak || has_index() || is_as_before() {
            return Ok(evidence);
        }
        match (self.lacking_shard(), self.trainer) {
            (None, _) | (_, TrainerState::Succeeded) => Ok(evidence),
            (Some(reason), _) => Err(reason),
        }
    }

    /// A trainer that is killed between the files of its first save leaves a part that looks whole, and
    /// from which every restart would crash.
    fn unless_more_may_follow(&self, evidence: Evidence) -> Result<Evidence, WaitReason> {
        let is_early = self.evidence_from_trainer().is_none() && !self.has_successor;
        match self.may_get_more && is_early {
            true => Err(WaitReason::NoEvidence),
            false => Ok(evidence),
        }
    }

    /// Judges by the framework's marker, pointer or rename. Returns `None` if it uses none of them.
    fn by_framework(&self) -> Option<Result<Evidence, WaitReason>> {
        let evidence = match self.finish {
            Finish::Unmarked => return None,
            Finish::Rename => return Some(Ok(Evidence::Renamed)),
            Finish::Pointer if self.pointer.1 => Ok(Evidence::Pointer),
            Finish::Pointer => Err(WaitReason::NotNamed(self.pointer.0.to_owned())),
            Finish::Marker(marker) => self.marked(marker, None),
            Finish::MarkerAfterShards { marker, shards } => self.marked(marker, Some(shards)),
        };
        // The marker may be written before a slow rank's file, and it may be the last file left
        // while the checkpoint is being deleted.
        Some(
            evidence.and_then(|evidence| match self.lacking().or_else(|| self.mixed()) {
                Some(reason) if !self.marker_overrides(&reason) => Err(reason),
                _ => Ok(evidence),
            }),
        )
    }

    fn marked(&self, marker: &str, shards: Option<&str>) -> Result<Evidence, WaitReason> {
        let found = self.files.iter().find(|file| file.path == marker);
        let found = found.ok_or_else(|| WaitReason::NoMarker(marker.to_owned()))?;
        let is_later_shard = |file: &FileFacts| {
            shards.is_some_and(|shards| patterns::matches(shards, file.path))
                && file.mtime_ns > found.mtime_ns
        };
        let is_stale = found.is_stale && self.trainer != TrainerState::Succeeded;
        if is_stale || self.files.iter().any(is_later_shard) {
            return Err(WaitReason::Stale(marker.to_owned()));
        }
        Ok(Evidence::Marker(marker.to_owned()))
    }

    /// Judges a checkpoint whose framework gives no sign that it has finished.
    fn without_marker(&self) -> Result<Evidence, WaitReason> {
        let (lacking, mixed) = (self.lacking(), self.mixed());
        if lacking.is_none() && mixed.is_none() {
            let is_whole_or_not_weights =
                |file: &FileFacts| file.is_whole() || !names::is_weights(file.name());
            let has_whole_weights = self.files.iter().all(is_whole_or_not_weights)
                && self.files.iter().any(FileFacts::is_whole);
            if !self.is_folder && has_whole_weights {
                return Ok(Evidence::WholeFiles);
            }
            if self.pointer.1 {
                return Ok(Evidence::Pointer);
            }
            if self.was_marked_unfinished {
                return Ok(Evidence::MarkerRemoved);
            }
            if self.expected.is_some() && self.files.iter().all(FileFacts::is_whole) {
                return Ok(Evidence::SameFiles);
            }
            let is_sound = |file: &FileFacts| file.is_whole() || file.is_replaced;
            if !self.is_folder && self.files.iter().all(is_sound) && self.is_full_size() {
                return Ok(Evidence::Renamed);
            }
            if self.is_last_save() {
                return Ok(Evidence::LastSave);
            }
            if self.is_whole_export() {
                return Ok(Evidence::WholeExport);
            }
        }
        if self.is_confirmed_by_successor() {
            return Ok(Evidence::Successor);
        }
        if self.is_confirmed_by_node_0(lacking.as_ref().or(mixed.as_ref())) {
            return Ok(Evidence::MarkedOnNode0);
        }
        match (self.evidence_from_trainer(), lacking) {
            (Some(Evidence::CleanExit), _) => Ok(Evidence::CleanExit),
            (Some(Evidence::Quiet), None) if !self.is_half_rewritten() => Ok(Evidence::Quiet),
            (_, lacking) => Err(lacking.or(mixed).unwrap_or(WaitReason::NoEvidence)),
        }
    }

    /// Whether node 0's marker shows that this node's part has finished. It counts like a local
    /// marker, once nothing more is being written here.
    fn is_confirmed_by_node_0(&self, reason: Option<&WaitReason>) -> bool {
        let is_sound =
            |file: &FileFacts| file.is_whole() || formats::extension(file.name()) == "distcp";
        self.is_marked_on_node_0
            && (self.is_quiet || self.trainer != TrainerState::Running)
            && self.files.iter().all(is_sound)
            && reason.is_none_or(|reason| self.marker_overrides(reason))
    }

    fn unless_first_save_waits(&self, evidence: Evidence) -> Result<Evidence, WaitReason> {
        match (&self.first_save_wait, self.trainer) {
            (None, _) | (_, TrainerState::Succeeded) => Ok(evidence),
            (_, TrainerState::Unwatched) => Ok(Evidence::Quiet),
            (Some(reason), _) => Err(reason.clone()),
        }
    }

    /// Whether a later save shows that this one has finished. A trainer that is killed in the
    /// middle of a save and restarted goes on to later saves too. So if weights are missing, the
    /// next save must lack them as well.
    fn is_confirmed_by_successor(&self) -> bool {
        match self.lacking() {
            _ if self.is_repeated => true,
            Some(WaitReason::Lacks(masked)) if names::is_weights(&masked) => {
                let own = self.masked_name_counts().get(&masked).copied().unwrap_or(0);
                let next = self
                    .quiet_successor
                    .as_ref()
                    .filter(|next| !next.is_empty());
                self.evidence_from_trainer().is_some()
                    && next
                        .is_some_and(|next| next.iter().filter(|it| **it == masked).count() <= own)
            }
            _ => self.has_successor,
        }
    }

    /// Whether the way the trainer exited shows that this save has finished. A signal may have
    /// interrupted the save, and only its size would show that.
    fn is_last_save(&self) -> bool {
        match (self.trainer, self.bytes) {
            (TrainerState::Terminated { is_clean: true }, (own, before)) => {
                before.is_none_or(|before| own >= before - before / 10)
            }
            (TrainerState::Terminated { is_clean: false }, (_, Some(_))) => self.is_full_size(),
            (TrainerState::Stopped, (_, Some(_))) => self.is_part && self.is_full_size(),
            _ => false,
        }
    }

    fn is_full_size(&self) -> bool {
        let (own, before) = self.bytes;
        before.is_none_or(|before| own.saturating_add(SIZE_JITTER) >= before)
    }

    /// Whether some of the files that a resume needs are from this save, and some from the previous
    /// one.
    fn is_half_rewritten(&self) -> bool {
        let is_needed = |file: &&FileFacts| {
            names::is_weights(file.name()) || (!self.is_folder && names::is_state_file(file.name()))
        };
        let needed = || self.files.iter().filter(is_needed);
        needed().any(|file| file.is_stale) && needed().any(|file| !file.is_stale)
    }

    /// The evidence that comes from the trainer's state. Being quiet counts only while the trainer
    /// runs, because the files of a killed trainer are closed and stop changing too.
    fn evidence_from_trainer(&self) -> Option<Evidence> {
        match self.trainer {
            TrainerState::Succeeded => Some(Evidence::CleanExit),
            TrainerState::Running if self.is_quiet => Some(Evidence::Quiet),
            TrainerState::Unwatched => Some(Evidence::Quiet),
            TrainerState::Terminated { is_clean: true } => Some(Evidence::LastSave),
            TrainerState::Running | TrainerState::Stopped | TrainerState::Terminated { .. } => None,
        }
    }

    /// Whether a marker counts despite `reason`. Frameworks resume without a warning when some
    /// weights are missing, so weights may be missing only if the trainer has had time to write
    /// them.
    fn marker_overrides(&self, reason: &WaitReason) -> bool {
        match self.trainer {
            TrainerState::Running | TrainerState::Succeeded => {
                self.evidence_from_trainer().is_some()
            }
            TrainerState::Stopped | TrainerState::Terminated { .. } | TrainerState::Unwatched => {
                matches!(reason, WaitReason::Lacks(masked) if !names::is_weights(masked))
            }
        }
    }

    pub(super) fn masked_name_counts(&self) -> HashMap<String, usize> {
        let mut counts = HashMap::new();
        for file in &self.files {
            *counts.entry(names::mask_numbers(file.path)).or_default() += 1;
        }
        counts
    }

    /// Reports a file with a temporary name, unless the previous checkpoint had it too.
    fn staging(&self) -> Option<WaitReason> {
        let staging = self.files.iter().find(|file| {
            file.path
                .split('/')
                .any(|it| Table::default().is_temporary(it))
        })?;
        let was_there_before = self
            .expected
            .unwrap_or_default()
            .contains(&names::mask_numbers(staging.path));
        (!was_there_before).then(|| WaitReason::InProgress(staging.path.to_owned()))
    }

    /// Reports a file that the previous checkpoint had and this one lacks, preferring weights.
    fn lacking(&self) -> Option<WaitReason> {
        // A single file is not compared with the previous one, because its name may hold anything,
        // such as `loss=nan`.
        if !self.is_folder && self.expected.is_some_and(|expected| expected.len() == 1) {
            return None;
        }
        let mut counts = self.masked_name_counts();
        let lacking = self.expected.unwrap_or_default().iter().filter(|masked| {
            let left = counts.get_mut(*masked).filter(|count| **count > 0);
            left.map(|count| *count -= 1).is_none()
        });
        let lacking = lacking.min_by_key(|masked| !names::is_weights(masked));
        lacking
            .map(|masked| WaitReason::Lacks(masked.clone()))
            .or_else(|| self.staging())
    }

    /// Reports a stale file if the files may come from two different saves under the same name.
    fn mixed(&self) -> Option<WaitReason> {
        let newest = self.files.iter().map(|file| file.mtime_ns).max()?;
        // If every file has been rewritten, but the one that is usually written last is not the
        // newest, then the next save has already begun.
        let is_out_of_order =
            |file: &FileFacts| self.last_written == Some(file.path) && file.mtime_ns < newest;
        let stale = self
            .files
            .iter()
            .find(|file| file.is_stale || is_out_of_order(file))?;
        Some(WaitReason::Stale(stale.path.to_owned()))
    }
}
