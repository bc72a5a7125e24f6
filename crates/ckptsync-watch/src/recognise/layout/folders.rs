//! Whether a folder is a checkpoint, or may hold some.

use ckptsync_core::Key;

use super::listing::{Kind, Listing};
use crate::recognise::row::{Finish, Row};
use crate::recognise::rules::Rules;
use crate::recognise::unit::Unit;
use crate::recognise::{names, patterns, position};

/// The unit for `folder`, if its name alone shows that it is a checkpoint.
pub(super) fn by_name(folder: &Key, rules: &Rules) -> Option<Unit> {
    let name = folder.name();
    let step = names::folder_step(name);
    if rules.is_pattern(folder) {
        return Some(Unit::single(
            folder,
            step.or_else(|| names::last_whole_number(name)),
            true,
        ));
    }
    if rules.is_trial(folder) {
        return None;
    }
    if let Some(row) = rules.table.of_folder(name, &[]) {
        return Some(of_row(folder, row));
    }
    let is_certain = step.is_some() && !may_be_results(folder) && !may_hold_checkpoints(folder);
    is_certain.then(|| Unit::single(folder, step, true))
}

/// The unit for `folder`, if its contents show that it is a checkpoint.
pub(super) fn by_contents(folder: &Key, listing: &Listing, rules: &Rules) -> Option<Unit> {
    if folder.is_root() || rules.is_trial(folder) {
        return None;
    }
    let children: Vec<_> = listing.iter().map(|(path, _)| path.name()).collect();
    let row = rules.table.of_folder(folder.name(), &children);
    if let Some(row) = row.filter(|row| !row.folders.is_empty()) {
        return Some(of_row(folder, row));
    }
    if !is_checkpoint_by_contents(folder, listing, rules) {
        return None;
    }
    // The 2 in `gpt2_export` is not a step.
    let is_counted =
        rules.marker.is_some() || patterns::matches_any(&["#", "*_#", "*-#"], folder.name());
    let count = names::last_number(folder.name()).filter(|_| is_counted);
    Some(Unit::single(
        folder,
        names::folder_step(folder.name()).or(count),
        true,
    ))
}

fn of_row(folder: &Key, row: &Row) -> Unit {
    let name = folder.name();
    let step = match row.numbering(name) {
        Some(step) => step.or_else(|| names::step(name).or_else(|| names::last_whole_number(name))),
        None => names::step(name),
    };
    Unit::single(folder, step, true)
}

/// Whether `folder` may hold results, in which case it is a checkpoint only once it holds weights.
/// Otherwise a folder of sample images could become the newest checkpoint: the run would resume
/// from it, and it would push real checkpoints out of the store.
fn may_be_results(folder: &Key) -> bool {
    let is_in_results = folder
        .parent()
        .is_some_and(|parent| names::suggests_results(parent.name()));
    (is_in_results || names::suggests_results(folder.name()))
        && !patterns::matches_any(&["checkpoint*", "ckpt*"], folder.name())
}

/// Whether `folder` has a name such as `model_1` or `epoch_1`. Such a folder may be one checkpoint,
/// or it may hold all the checkpoints of that model or epoch.
pub(crate) fn may_hold_checkpoints(folder: &Key) -> bool {
    let name = folder.name();
    let is_model = names::folder_step(name).is_some() && names::is_weakly_numbered(name);
    (is_model || position::epoch_of_folder(name).is_some()) && !may_be_results(folder)
}

fn is_checkpoint_by_contents(folder: &Key, listing: &Listing, rules: &Rules) -> bool {
    let holds = |kind: Kind, test: &dyn Fn(&str) -> bool| {
        let mut listing = listing.iter();
        listing.any(|(path, found)| *found == kind && test(path.name()))
    };
    let name = folder.name();
    let marker = rules.marker.as_ref().map(Key::as_str);
    if may_hold_checkpoints(folder) {
        let is_epoch = position::epoch_of_folder(name).is_some();
        let is_another = |child: &str| match names::step(child) {
            _ if names::is_weakly_numbered(child) => false,
            // DeepSpeed puts its `global_step100/` into the folder that it is given.
            Some(_) if is_epoch => {
                position::epoch_of_folder(child).is_none()
                    && (rules.table.of_folder(child, &[]))
                        .is_none_or(|row| row.finish() != Finish::Pointer)
            }
            step => step.is_some() && step != names::step(name),
        };
        let is_own = |child: &str| {
            names::is_weights(child) && !is_another(child) && names::fixed_word(child).is_none()
        };
        let holds_files = holds(Kind::File, &|child| {
            names::is_weights(child) && is_another(child)
        }) && !(is_epoch && holds(Kind::File, &is_own));
        return holds(Kind::File, &|child| Some(child) == marker)
            || !(holds_files || holds(Kind::Folder, &is_another));
    }
    if holds(Kind::Folder, &|name| names::folder_step(name).is_some()) {
        return false;
    }
    if holds(Kind::File, &|name| {
        rules.table.identifies_its_folder(name) || Some(name) == marker
    }) {
        return true;
    }
    // `best/` may be one checkpoint, or the folder where the best ones are kept.
    if names::is_only_fixed_word(name) {
        let is_part = |name: &str| !rules.table.is_temporary(name) && !patterns::matches("#", name);
        return (holds(Kind::File, &names::is_weights) || holds(Kind::Folder, &|_| true))
            && !holds(Kind::File, &|name| {
                names::is_weights(name) && names::step(name).is_some()
            })
            && !holds(Kind::Folder, &|name| !is_part(name));
    }
    // A number alone may just as well count runs, as in Hydra's `multirun/DATE/TIME/0/.hydra/`.
    let is_counted = patterns::matches("#", name)
        && !holds(Kind::Folder, &|name| {
            rules.table.lists(|row| &row.others, name)
        });
    let is_expected = marker.is_some() || is_counted || names::folder_step(name).is_some();
    is_expected
        && holds(Kind::File, &|name| {
            names::is_weights(name) && names::step(name).is_none() && !names::says_latest(name)
        })
}
