//! Matches the checkpoints of a target with their originals.

use crate::catalog::{Summary, View};
use crate::id::Version;
use crate::manifest::Original;
use crate::{Catalog, Checkpoint, CheckpointId};

pub(super) fn original_of(view: &View, id: CheckpointId) -> Option<&Original> {
    view.summary(Version::first(id))?.copy_of()
}

/// A checkpoint that is no copy, or that a run has revised.
pub(super) fn own_checkpoint(target: &Catalog) -> Option<&Checkpoint> {
    let is_copy = |it: &Checkpoint| {
        target
            .view
            .summary(it.version)
            .and_then(Summary::copy_of)
            .is_some()
    };
    target.checkpoints.iter().rfind(|it| !is_copy(it))
}

pub(super) fn copy_in<'a>(target: &'a Catalog, original: &Checkpoint) -> Option<&'a Checkpoint> {
    copy_of_id(target, original.id)
}

pub(super) fn copy_of_id(target: &Catalog, id: CheckpointId) -> Option<&Checkpoint> {
    let is_copy = |it: &&Checkpoint| {
        !it.damaged && original_of(&target.view, it.id).is_some_and(|it| it.version.id == id)
    };
    target.checkpoints.iter().rfind(is_copy)
}

pub(super) fn is_up_to_date(target: &Catalog, original: &Checkpoint) -> bool {
    let summary = copy_in(target, original).and_then(|it| target.view.summary(it.version));
    summary.is_some_and(|summary| {
        let bits = |(name, value): (&String, &f64)| {
            (name.clone(), (!value.is_nan()).then(|| value.to_bits()))
        };
        // A revision without an original was made by a run on the target.
        summary.copy_of().is_none_or(|it| {
            it.version >= original.version
                && summary
                    .metrics()
                    .iter()
                    .map(bits)
                    .eq(original.metrics.iter().map(bits))
        })
    })
}
