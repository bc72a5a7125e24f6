//! Sorts the names in one folder into checkpoints, companions, pointers and the rest.

mod files;
mod folders;
mod listing;

use ckptsync_core::Key;

use super::names;
use super::rules::Rules;
use super::table::Table;
use super::unit::Unit;
pub(crate) use folders::may_hold_checkpoints;
pub(crate) use listing::{Kind, Listing};

/// The paths in one folder, sorted by what they are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub units: Vec<Unit>,
    pub pointers: Vec<Key>,
    /// Folders that may hold checkpoints further down.
    pub folders: Vec<Key>,
    pub staging: Vec<Key>,
    pub excluded: Vec<Key>,
    /// Everything else, such as logs. A folder in this list stands for all its contents.
    pub others: Vec<Key>,
    /// Every symbolic link that is not excluded. Each is also in one of the lists above.
    pub links: Vec<Key>,
}

/// Sorts what `folder` holds. If its contents show that the folder itself is a checkpoint, that is
/// the only unit.
pub(crate) fn layout(folder: &Key, listing: &Listing, rules: &Rules) -> Layout {
    match folders::by_contents(folder, listing, rules) {
        Some(unit) => Layout {
            units: vec![unit],
            ..Layout::default()
        },
        None => contents(folder, listing, rules),
    }
}

/// Like [`layout`], for a folder that is known not to be a checkpoint itself.
pub(crate) fn contents(folder: &Key, listing: &Listing, rules: &Rules) -> Layout {
    let mut layout = Layout::default();
    let mut files = Vec::new();
    for (path, kind) in listing {
        let name = path.name();
        let is_hidden = name.starts_with('.') && !rules.is_pattern(path);
        let is_staging = rules.table.is_temporary(name)
            && !(*kind == Kind::Folder && names::is_temporary_run(name));
        if rules.excludes.matches(path) {
            layout.excluded.push(path.clone());
            continue;
        }
        layout
            .links
            .extend((*kind == Kind::Link).then(|| path.clone()));
        if is_staging || (is_hidden && names::is_weights(name)) {
            layout.staging.push(path.clone());
        } else if is_pointer(name, *kind, rules.table) {
            layout.pointers.push(path.clone());
        } else if *kind == Kind::File {
            files.push(path);
        } else if *kind == Kind::Link || is_hidden {
            layout.others.push(path.clone());
        } else if let Some(unit) = folders::by_name(path, rules) {
            layout.units.push(unit);
        } else {
            layout.folders.push(path.clone());
        }
    }
    let unnumbered = files::take_numbered(folder, files, rules, &mut layout.units);
    let others = files::take_fixed(folder, unnumbered, rules, &mut layout.units);
    layout.others.extend(others.into_iter().cloned());
    layout
}

fn is_pointer(name: &str, kind: Kind, table: Table) -> bool {
    match kind {
        Kind::File => !names::is_weights(name) && table.lists(|row| &row.pointers, name),
        Kind::Link if names::is_weights(name) => names::fixed_word(name).is_some(),
        Kind::Link => names::is_only_fixed_word(name) || table.lists(|row| &row.pointers, name),
        Kind::Folder => false,
    }
}

#[cfg(test)]
mod tests;
