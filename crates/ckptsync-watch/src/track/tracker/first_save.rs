//! Reasons to wait with a first save, which has no predecessor that would show what is missing.

use super::Tracker;
use crate::track::tracked::Tracked;
use crate::verdict::WaitReason;

impl Tracker {
    /// With `--marker`, a fixed name may be half of a save, or an exported model that never gets
    /// the marker. It counts as an export once the marker appears in another save.
    pub(super) fn awaited_marker(&self, tracked: &Tracked) -> Option<WaitReason> {
        let marker = self.rules.marker.as_ref()?.as_str();
        let has_moved_on = |other: &Tracked| {
            (!tracked.unit.is_folder || other.mtime_ns() > tracked.mtime_ns())
                && other.has_file(marker)
        };
        let is_awaited = !self.rules.is_part
            && tracked.unit.step.is_none()
            && tracked.finished.is_none()
            && !self.units.values().any(has_moved_on);
        is_awaited.then(|| WaitReason::NoMarker(marker.to_owned()))
    }

    /// Files in a folder such as `tmp_dir/` may be half of a save that is about to be renamed. We
    /// assume that they are staying there if nothing has finished anywhere else and the trainer
    /// `has_moved_on`.
    pub(super) fn awaited_rename(
        &self,
        tracked: &Tracked,
        has_moved_on: bool,
    ) -> Option<WaitReason> {
        let unit = &tracked.unit;
        let is_awaited = tracked.finished.is_none()
            && !(unit.is_folder && unit.step.is_some())
            && unit.is_in_temporary_run()
            && (self.has_permanent_save || !has_moved_on);
        is_awaited.then_some(WaitReason::Temporary)
    }
}
