//! Groups the files of one folder into numbered checkpoints and fixed names.

use std::collections::{BTreeMap, HashMap};

use ckptsync_core::Key;

use crate::formats;
use crate::recognise::position::{self, Position};
use crate::recognise::row::Row;
use crate::recognise::rules::Rules;
use crate::recognise::unit::{Unit, UnitId};
use crate::recognise::{names, patterns, series_of};

fn file_step(path: &Key, rules: &Rules) -> Option<u64> {
    let name = path.name();
    let stem = formats::stem(name);
    let row = rules
        .table
        .of_file(name)
        .filter(|_| names::shard_count(stem).is_none());
    let numbering = row.and_then(|row| row.numbering(name));
    if let Some(Some(step)) = numbering {
        Some(step)
    } else if numbering.is_some() || rules.is_pattern(path) {
        let without_extension = if names::is_weights(name) { stem } else { name };
        names::step(name).or_else(|| names::last_whole_number(without_extension))
    } else if names::is_weights(name) || row.is_some() {
        // A `/` in a metric's name splits `step=10-val/loss=0.5.ckpt` into a folder and a file.
        let is_split = name.contains('=') && rules.table.is_standalone(name);
        let whole_name = if is_split { path.as_str() } else { name };
        names::step(name)
            .or_else(|| names::step(whole_name))
            .or_else(|| stem.parse().ok())
    } else {
        // Small scripts save checkpoints as JSON, or with no extension.
        let is_plain = matches!(formats::extension(name), "" | "json");
        let is_called_so = patterns::matches_any(&["checkpoint*#", "ckpt*#"], stem);
        (is_plain && is_called_so).then(|| names::step(name))?
    }
}

/// Adds the numbered checkpoints among `files` to `units`, and returns the remaining files.
pub(super) fn take_numbered<'a>(
    folder: &Key,
    files: Vec<&'a Key>,
    rules: &Rules,
    units: &mut Vec<Unit>,
) -> Vec<&'a Key> {
    let mut by_step: BTreeMap<(u64, String), Vec<&Key>> = BTreeMap::new();
    let mut rest = Vec::new();
    for path in files {
        match file_step(path, rules) {
            Some(step) if rules.table.is_standalone(path.name()) => {
                units.push(Unit::single(path, Some(step), false))
            }
            Some(step) => by_step.entry((step, label(path))).or_default().push(path),
            None => rest.push(path),
        }
    }
    let by_step = by_step.into_iter();
    let mut by_step: BTreeMap<_, _> = by_step
        .map(|((step, label), files)| ((step, label), by_position(&files, step)))
        .collect();
    // `ema_40.pt` and `meta_40.json` are not checkpoints by themselves, but they belong to
    // `model_40.pt`.
    rest.retain(|path| {
        let (name, stem) = (path.name(), formats::stem(path.name()));
        let may_join = (names::is_weights(name) || formats::extension(name) == "json")
            && patterns::matches_any(&["*_#", "*-#"], stem)
            && names::shard_count(name).is_none();
        let step = may_join.then(|| names::last_number(stem)).flatten();
        let siblings = step.and_then(|step| {
            let position = Position::of(path, step);
            let mut saves = by_step.get_mut(&(step, label(path)))?.iter_mut();
            saves.find_map(|(other, members)| position.may_be(other).then_some(members))
        });
        siblings
            .map(|siblings| siblings.push((*path).clone()))
            .is_none()
    });
    for ((step, label), saves) in by_step {
        units.extend(
            join_unlike(saves)
                .into_iter()
                .filter_map(|(position, members)| {
                    Unit::of_files(
                        UnitId::Siblings(folder.clone(), label.clone(), position),
                        members,
                        Some(step),
                        rules.table,
                    )
                }),
        );
    }
    rest
}

/// Files with the same step and different labels are saved and deleted independently.
fn label(path: &Key) -> String {
    let best = names::fixed_word(path.name()).filter(|word| *word == "best");
    names::run_label(path.name()) + best.unwrap_or_default()
}

fn by_position(files: &[&Key], step: u64) -> BTreeMap<Position, Vec<Key>> {
    let are_ranks = files.len() > 1 && position::are_ranks_guessed(files.iter().copied(), step);
    let mut saves: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &path in files {
        let position = Position::among(path, step, are_ranks);
        saves.entry(position).or_default().push(path.clone());
    }
    saves
}

/// Files with the same step belong to different saves only if their names have the same words, as
/// `checkpoint_2_500.pt` and `checkpoint2.pt` do. This joins the groups whose names differ in more.
fn join_unlike(groups: BTreeMap<Position, Vec<Key>>) -> Vec<(Position, Vec<Key>)> {
    let mut saves: Vec<(Position, Vec<Key>)> = Vec::new();
    for (position, members) in groups {
        let is_alike = |path: &Key| members.iter().any(|it| series_of(it) == series_of(path));
        match saves.last_mut() {
            Some((_, earlier)) if !earlier.iter().any(is_alike) => earlier.extend(members),
            _ => saves.push((position, members)),
        }
    }
    saves
}

/// Adds the fixed-name weights, and the files that belong to them, to `units`. Returns the
/// remaining files.
pub(super) fn take_fixed<'a>(
    folder: &Key,
    files: Vec<&'a Key>,
    rules: &Rules,
    units: &mut Vec<Unit>,
) -> Vec<&'a Key> {
    let table = rules.table;
    let is_one_save = files
        .iter()
        .any(|it| table.identifies_its_folder(it.name()));
    let has_numbered = units.iter().any(|unit| unit.step.is_some());
    let weights = || {
        files
            .iter()
            .map(|it| it.name())
            .filter(|it| names::is_weights(it))
    };
    let mut alike: HashMap<String, usize> = HashMap::new();
    weights().for_each(|name| *alike.entry(names::mask_numbers(name)).or_default() += 1);
    // As fixed names, `G_1000.pth` and `G_2000.pth` would both be in every later commit. No row says
    // that one supersedes the other, so they are left to be found by what changes.
    let is_counted = |name: &str| {
        let has_alike = alike.get(&names::mask_numbers(name)) > Some(&1);
        rules.is_alone()
            && !is_one_save
            && names::fixed_word(name).is_none()
            && !names::names_a_part(name)
            && (has_alike || (!has_numbered && names::counter(name).is_some()))
    };
    let mut by_id: BTreeMap<UnitId, Vec<Key>> = BTreeMap::new();
    let mut rest = Vec::new();
    for &path in &files {
        let name = path.name();
        let id = if is_counted(name) && !rules.is_pattern(path) {
            rest.push(path);
            continue;
        } else if table.is_standalone(name) || table.lists(|row| &row.pointers, name) {
            UnitId::Path(path.clone())
        } else if names::is_weights(name)
            || table.of_file(name).is_some()
            || table.identifies_its_folder(name)
            || rules.is_pattern(path)
        {
            UnitId::Fixed(
                folder.clone(),
                names::fixed_word(name).filter(|_| !is_one_save),
            )
        } else {
            rest.push(path);
            continue;
        };
        by_id.entry(id).or_default().push(path.clone());
    }
    if let Some(model) = by_id.get_mut(&UnitId::Fixed(folder.clone(), None)) {
        let is_pretrained = model.iter().any(|path| names::is_pretrained(path.name()));
        let belongs = |path: &mut &Key| {
            let is_marker =
                |row: &Row| row.folders.is_empty() && row.finish().marker() == Some(path.name());
            (is_pretrained && names::is_model_file(path.name())) || table.rows().any(is_marker)
        };
        model.extend(rest.extract_if(.., belongs).cloned());
    }
    rest.retain(|path| {
        let is_marker = rules.marker.as_ref().map(Key::as_str) == Some(path.name());
        if !is_marker && (has_numbered || !names::is_state_file(path.name())) {
            return true;
        }
        let words = match names::fixed_word(path.name()) {
            None => vec![None, Some("last"), Some("latest")],
            word => vec![word],
        };
        let mut ids = words
            .into_iter()
            .map(|word| UnitId::Fixed(folder.clone(), word));
        let lone = by_id
            .keys()
            .filter(|id| is_marker && matches!(id, UnitId::Path(_)));
        let lone = lone
            .min_by_key(|id| !matches!(id, UnitId::Path(path) if names::says_latest(path.name())));
        let owner = ids.find(|id| by_id.contains_key(id)).or(lone.cloned());
        let members = owner.and_then(|id| by_id.get_mut(&id));
        members
            .map(|members| members.push((*path).clone()))
            .is_none()
    });
    let fixed = by_id.into_iter();
    units.extend(fixed.filter_map(|(id, members)| Unit::of_files(id, members, None, table)));
    rest
}
