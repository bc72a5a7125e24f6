//! Sorts the names in one folder into checkpoints, companions, pointers and the rest.

use std::collections::BTreeMap;

use ckptsync_core::Key;

use crate::frameworks::{self, FRAMEWORKS, Finish};
use crate::names::Position;
use crate::{Rules, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    File,
    Folder,
    Link,
}

/// The paths in one folder, sorted.
pub(crate) type Listing = [(Key, Kind)];

/// Stays the same while a unit's files come and go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum UnitId {
    Path(Key),
    /// The files of one folder that have these numbers.
    Siblings(Key, Position),
    /// The fixed-name files of one folder that have this word, such as `best`, or none.
    Fixed(Key, Option<&'static str>),
}

/// A folder or a set of files that is written, judged and stored together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unit {
    pub id: UnitId,
    /// The path to resume from.
    pub name: Key,
    pub members: Vec<Key>,
    pub step: Option<u64>,
    pub is_folder: bool,
    /// Whether it goes along with checkpoints. Where there are none, it is the checkpoint.
    pub is_companion: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub units: Vec<Unit>,
    pub pointers: Vec<Key>,
    /// Folders that may hold checkpoints further down.
    pub folders: Vec<Key>,
    pub staging: Vec<Key>,
    pub excluded: Vec<Key>,
    /// Logs and the like, with all below them.
    pub others: Vec<Key>,
}

impl Unit {
    pub fn single(path: &Key, step: Option<u64>, is_folder: bool) -> Self {
        Self {
            id: UnitId::Path(path.clone()),
            name: path.clone(),
            members: vec![path.clone()],
            step,
            is_folder,
            is_companion: step.is_none() && names::fixed_word(path.name()).is_some(),
        }
    }

    fn of_files(id: UnitId, mut members: Vec<Key>, step: Option<u64>) -> Option<Self> {
        members.sort_unstable();
        let main = members.iter().min_by_key(|path| {
            let name = path.name();
            let is_best = step.is_some() && names::fixed_word(name) == Some("best");
            (!names::is_weights(name), names::is_secondary(name), is_best)
        })?;
        let name = match is_prefixed(main) {
            true => Key::new(names::stem(main.as_str())).ok()?,
            false => main.clone(),
        };
        Some(Self {
            id,
            name,
            members,
            step,
            is_folder: false,
            is_companion: step.is_none(),
        })
    }

    pub fn position(&self) -> Option<Position> {
        match &self.id {
            UnitId::Siblings(_, position) => Some(position.clone()),
            _ => Some(Position::of(self.name.name(), self.step?)),
        }
    }

    /// Whether it is a copy of an earlier checkpoint, such as `best-checkpoint-10`.
    pub fn is_numbered_companion(&self) -> bool {
        self.is_companion && self.step.is_some()
    }

    /// What it shares with the checkpoints before and after it.
    pub fn series(&self) -> String {
        match &self.id {
            UnitId::Path(path) if self.step.is_some() => {
                let folder = path.parent().unwrap_or_default();
                format!("{folder}/{}", names::shape(path.name()))
            }
            UnitId::Path(path) => path.to_string(),
            UnitId::Siblings(folder, _) => format!("{folder}//"),
            UnitId::Fixed(folder, word) => format!("{folder}//{word:?}"),
        }
    }
}

/// What `folder` holds. If that shows it to be a checkpoint itself, that is its only unit.
pub(crate) fn layout(folder: &Key, listing: &Listing, rules: &Rules) -> Layout {
    let mut layout = Layout::default();
    if !folder.is_root() && is_checkpoint_by_contents(folder, listing, rules) {
        // The 2 of `gpt2_export` is no step.
        let is_counted =
            rules.marker.is_some() || names::matches_any(&["#", "*_#", "*-#"], folder.name());
        let count = names::last_number(folder.name()).filter(|_| is_counted);
        let step = names::folder_step(folder.name()).or(count);
        layout.units.push(Unit::single(folder, step, true));
        return layout;
    }
    let mut files = Vec::new();
    for (path, kind) in listing {
        let name = path.name();
        let is_hidden = name.starts_with('.');
        let is_wanted = rules.is_pattern(path);
        if rules.excludes.matches(path) {
            layout.excluded.push(path.clone());
        } else if names::is_staging(name) || (is_hidden && !is_wanted && names::is_weights(name)) {
            layout.staging.push(path.clone());
        } else if is_pointer(name, *kind) {
            layout.pointers.push(path.clone());
        } else if *kind == Kind::File {
            files.push(path);
        } else if *kind == Kind::Link || (is_hidden && !is_wanted) {
            layout.others.push(path.clone());
        } else if let Some(step) = names::folder_step(name)
            .filter(|_| is_wanted || !(may_be_results(path) || may_be_a_run(path)))
        {
            layout.units.push(Unit::single(path, Some(step), true));
        } else if is_wanted {
            layout
                .units
                .push(Unit::single(path, names::last_number(name), true));
        } else {
            layout.folders.push(path.clone());
        }
    }
    let unnumbered = take_numbered(folder, files, rules, &mut layout.units);
    let others = take_fixed(folder, unnumbered, rules, &mut layout.units);
    layout.others.extend(others.into_iter().cloned());
    layout
}

/// Such a folder is a checkpoint only once it holds weights. As the newest, a folder of sample
/// images would be resumed from, and push real checkpoints out of the store.
fn may_be_results(folder: &Key) -> bool {
    let is_in_results = folder
        .parent()
        .is_some_and(|parent| names::says_results(parent.name()));
    (is_in_results || names::says_results(folder.name()))
        && !names::matches_any(&["checkpoint*", "ckpt*"], folder.name())
        && frameworks::of_folder(folder.name(), &[]).is_none()
}

/// `model_1/` may be a checkpoint, or hold those of the first model.
fn may_be_a_run(folder: &Key) -> bool {
    let name = folder.name();
    names::folder_step(name).is_some() && names::is_weakly_numbered(name) && !may_be_results(folder)
}

fn is_checkpoint_by_contents(folder: &Key, listing: &Listing, rules: &Rules) -> bool {
    let holds = |kind: Kind, test: &dyn Fn(&str) -> bool| {
        let mut listing = listing.iter();
        listing.any(|(path, found)| *found == kind && test(path.name()))
    };
    let name = folder.name();
    if may_be_a_run(folder) {
        let is_another = |child: &str| {
            !names::is_weakly_numbered(child)
                && names::step(child).is_some_and(|step| Some(step) != names::step(name))
        };
        return !holds(Kind::Folder, &is_another)
            && !holds(Kind::File, &|child| {
                names::is_weights(child) && is_another(child)
            });
    }
    if holds(Kind::Folder, &|name| names::folder_step(name).is_some()) {
        return false;
    }
    let marker = rules.marker.as_ref().map(Key::as_str);
    if holds(Kind::File, &|name| {
        frameworks::is_telltale(name) || Some(name) == marker
    }) {
        return true;
    }
    // `best/` may be one checkpoint, or the folder where the best ones are kept.
    if names::is_only_fixed_word(name) {
        let is_part = |name: &str| !names::is_staging(name) && !names::matches("#", name);
        return (holds(Kind::File, &names::is_weights) || holds(Kind::Folder, &|_| true))
            && !holds(Kind::File, &|name| {
                names::is_weights(name) && names::step(name).is_some()
            })
            && !holds(Kind::Folder, &|name| !is_part(name));
    }
    let is_expected =
        marker.is_some() || names::matches("#", name) || names::folder_step(name).is_some();
    is_expected
        && holds(Kind::File, &|name| {
            names::is_weights(name) && names::step(name).is_none() && !names::says_latest(name)
        })
}

fn is_pointer(name: &str, kind: Kind) -> bool {
    match kind {
        Kind::File => !names::is_weights(name) && frameworks::lists(|row| row.pointers, name),
        Kind::Link if names::is_weights(name) => names::fixed_word(name).is_some(),
        Kind::Link => names::is_only_fixed_word(name),
        Kind::Folder => false,
    }
}

fn file_step(path: &Key, rules: &Rules) -> Option<u64> {
    let name = path.name();
    let stem = names::stem(name);
    if is_prefixed(path) {
        names::last_number(stem)
    } else if rules.is_pattern(path) {
        let without_extension = if names::is_weights(name) { stem } else { name };
        names::step(name).or_else(|| names::last_number(without_extension))
    } else if names::is_weights(name) {
        // A `/` in a metric's name splits `step=10-val/loss=0.5.ckpt` into a folder and a file.
        let is_split = name.contains('=') && is_self_contained(path);
        let whole_name = if is_split { path.as_str() } else { name };
        names::step(name)
            .or_else(|| names::step(whole_name))
            .or_else(|| stem.parse().ok())
    } else {
        // Small trainers save JSON, and some give no extension.
        let is_plain = matches!(names::extension(name), "" | "json");
        let is_called_so = names::matches_any(&["checkpoint*#", "ckpt*#"], stem);
        (is_plain && is_called_so).then(|| names::step(name))?
    }
}

/// Makes units of the numbered files, and returns the others.
fn take_numbered<'a>(
    folder: &Key,
    files: Vec<&'a Key>,
    rules: &Rules,
    units: &mut Vec<Unit>,
) -> Vec<&'a Key> {
    let mut by_step: BTreeMap<u64, BTreeMap<Position, Vec<Key>>> = BTreeMap::new();
    let mut rest = Vec::new();
    for path in files {
        match file_step(path, rules) {
            Some(step) if is_self_contained(path) => {
                units.push(Unit::single(path, Some(step), false))
            }
            Some(step) => {
                let saves = by_step.entry(step).or_default();
                let position = Position::of(path.name(), step);
                saves.entry(position).or_default().push(path.clone());
            }
            None => rest.push(path),
        }
    }
    // `ema_40.pt` and `meta_40.json` are no checkpoint alone, but belong to `model_40.pt`.
    rest.retain(|path| {
        let (name, stem) = (path.name(), names::stem(path.name()));
        let may_join = (names::is_weights(name) || names::extension(name) == "json")
            && names::matches_any(&["*_#", "*-#"], stem)
            && names::shard_count(name).is_none();
        let step = may_join.then(|| names::last_number(stem)).flatten();
        let siblings = step.and_then(|step| {
            let position = Position::of(name, step);
            let mut saves = by_step.get_mut(&step)?.iter_mut();
            saves.find_map(|(other, members)| position.may_be(other).then_some(members))
        });
        siblings
            .map(|siblings| siblings.push((*path).clone()))
            .is_none()
    });
    for (step, saves) in by_step {
        units.extend(
            join_unlike(saves)
                .into_iter()
                .filter_map(|(position, members)| {
                    Unit::of_files(
                        UnitId::Siblings(folder.clone(), position),
                        members,
                        Some(step),
                    )
                }),
        );
    }
    rest
}

/// Files with one step are of different saves only if their names are alike but for a counter.
fn join_unlike(groups: BTreeMap<Position, Vec<Key>>) -> Vec<(Position, Vec<Key>)> {
    let mut saves: Vec<(Position, Vec<Key>)> = Vec::new();
    for (position, members) in groups {
        let shape = |path: &Key| names::shape(path.name());
        let is_alike = |path: &Key| members.iter().any(|member| shape(member) == shape(path));
        match saves.last_mut() {
            Some((_, earlier)) if !earlier.iter().any(is_alike) => earlier.extend(members),
            _ => saves.push((position, members)),
        }
    }
    saves
}

/// Makes units of the fixed-name weights and what belongs to them, and returns the others.
fn take_fixed<'a>(
    folder: &Key,
    files: Vec<&'a Key>,
    rules: &Rules,
    units: &mut Vec<Unit>,
) -> Vec<&'a Key> {
    let is_one_save = files
        .iter()
        .any(|path| frameworks::is_telltale(path.name()));
    let mut by_id: BTreeMap<UnitId, Vec<Key>> = BTreeMap::new();
    let mut rest = Vec::new();
    for path in files {
        let name = path.name();
        let id = if is_self_contained(path) || frameworks::lists(|row| row.pointers, name) {
            UnitId::Path(path.clone())
        } else if names::is_weights(name) || frameworks::is_telltale(name) || rules.is_pattern(path)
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
        let is_pretrained = model
            .iter()
            .any(|path| names::matches_any(&["*.safetensors", "*_model*.bin"], path.name()));
        let belongs = |path: &mut &Key| {
            let mut finishes = FRAMEWORKS.iter().map(|row| row.finish);
            (is_pretrained && frameworks::lists(|row| row.model_files, path.name()))
                || finishes.any(|finish| {
                    matches!(finish, Finish::MarkerAfterShards { marker, .. } if marker == path.name())
                })
        };
        model.extend(rest.extract_if(.., belongs).cloned());
    }
    let has_numbered = units.iter().any(|unit| unit.step.is_some());
    rest.retain(|path| {
        let is_marker = rules.marker.as_ref().map(Key::as_str) == Some(path.name());
        if !is_marker && (has_numbered || !names::is_state_note(path.name())) {
            return true;
        }
        let words = match names::fixed_word(path.name()) {
            None => vec![None, Some("last"), Some("latest")],
            word => vec![word],
        };
        let mut ids = words
            .into_iter()
            .map(|word| UnitId::Fixed(folder.clone(), word));
        let owner = ids.find(|id| by_id.contains_key(id));
        let members = owner.and_then(|id| by_id.get_mut(&id));
        members
            .map(|members| members.push((*path).clone()))
            .is_none()
    });
    let fixed = by_id.into_iter();
    units.extend(fixed.filter_map(|(id, members)| Unit::of_files(id, members, None)));
    rest
}

/// Whether its framework names a checkpoint by what the files' names have in common, as TensorFlow does.
fn is_prefixed(path: &Key) -> bool {
    frameworks::of_file(path.name()).is_some_and(|row| row.finish == Finish::Pointer)
}

fn is_self_contained(path: &Key) -> bool {
    frameworks::of_file(path.name()).is_some_and(|row| row.self_contained)
}
