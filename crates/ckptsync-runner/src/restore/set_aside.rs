//! Moves what the trainer must not resume from into the work folder. Nothing is deleted.

use std::collections::HashSet;

use ckptsync_core::{Key, Result};
use ckptsync_tree::WorkDir;
use ckptsync_watch::LocalCheckpoint;

use super::plan::is_inferred;

/// Sets aside `local`, and the `pointers` that name it unless they were just `restored`.
pub(super) fn set_aside_with_pointers(
    work: &WorkDir,
    local: &LocalCheckpoint,
    reason: &str,
    pointers: &[(Key, Option<Key>)],
    restored: &HashSet<Key>,
) -> Result<()> {
    set_aside(work, &local.members, &local.name, reason)?;
    remove_emptied_folders(work, local);
    for (pointer, target) in pointers {
        if target.as_ref() == Some(&local.name) && !restored.contains(pointer) {
            let reason = format!("names {}", local.name);
            set_aside(work, std::slice::from_ref(pointer), pointer, &reason)?;
        }
    }
    Ok(())
}

/// The members of an inferred save are files. A trainer that resumes from its highest number would fail
/// on the folder that they have left empty.
fn remove_emptied_folders(work: &WorkDir, local: &LocalCheckpoint) {
    let is_numbered = |it: &Key| it.name().contains(|it: char| it.is_ascii_digit());
    for member in local
        .members
        .iter()
        .filter(|_| is_inferred(local) && local.step.is_some())
    {
        let folders = std::iter::successors(member.parent(), Key::parent);
        let folders = Vec::from_iter(folders.take_while(|it| *it != local.trial));
        let count = folders.iter().rposition(is_numbered).map_or(0, |it| it + 1);
        for folder in &folders[..count] {
            // This fails if anything is left in it.
            let _ = std::fs::remove_dir(work.dir().join(folder));
        }
    }
}

/// Sets aside the `paths` of `name`. The warning begins with `name` and `reason`, as in
/// "checkpoint-5 is not finished".
pub(crate) fn set_aside(work: &WorkDir, paths: &[Key], name: &Key, reason: &str) -> Result<()> {
    let mut places = Vec::new();
    for path in paths {
        if work.dir().join(path).symlink_metadata().is_ok() {
            places.push(work.set_aside(path)?.display().to_string());
        }
    }
    if !places.is_empty() {
        tracing::warn!("{name} {reason}: set aside as {}", places.join(", "));
    }
    Ok(())
}
