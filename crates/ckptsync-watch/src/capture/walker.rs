//! Lists the paths in DIR that belong in a tree, and gives a reason for each of the others.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ckptsync_core::Key;
use ckptsync_tree::{
    Entry, EntryKind, LeftOut, Stamp, is_work_dir_name, path_and_parents, sqlite, walk,
};

use crate::recognise::Rules;
use crate::recognise::layout::{Kind, Layout, layout};

/// The most files, links and folders in one tree.
pub(super) const MAX_PATHS: usize = 200_000;

/// For each folder, its names and what the rules made of them.
type Layouts = HashMap<Key, (Vec<(Key, Kind)>, Layout)>;

/// One walk of DIR.
#[derive(Default)]
pub(super) struct Listing {
    /// Sorted by path.
    pub entries: Vec<Entry>,
    pub left_out: Vec<LeftOut>,
    /// For each SQLite database that has journals, the stamps of those that hold data.
    pub journals: HashMap<Key, Vec<Stamp>>,
    /// The paths of fixed-name weights and of pointers, which are committed with each checkpoint.
    pub companions: Vec<Key>,
    pointers: Vec<Key>,
    has_checkpoints: bool,
}

impl Listing {
    pub fn entry(&self, path: &Key) -> Option<&Entry> {
        let index = self.entries.binary_search_by(|it| it.path.cmp(path));
        index.ok().map(|index| &self.entries[index])
    }
}

pub(super) struct Walker {
    pub dir: PathBuf,
    rules: Rules,
    pub max_paths: usize,
    /// The files of the checkpoint that the run began with. `ckptsync save` takes any name, so the
    /// rules may not know them.
    committed: HashMap<Key, Stamp>,
    /// The files that are in commits although the rules do not know them.
    pub saved: Arc<HashSet<Key>>,
    /// The folders that are past the limit. They are not looked at again in this run.
    too_large: HashSet<Key>,
    /// Sorting names is slower than listing them, so it is done only when a folder's names change.
    layouts: Layouts,
}

/// What the rules say about one name in a folder.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Checkpoint,
    Pointer,
    Staging,
    Excluded,
    MayHoldCheckpoints,
    Other,
}

impl Walker {
    pub fn new(dir: &Path, rules: Rules, committed: &[Key]) -> Self {
        let stamp = |path: &Key| {
            let entry = Entry::read(dir, path).ok()??;
            entry.is_file().then_some((entry.path, entry.stamp))
        };
        Self {
            dir: dir.to_owned(),
            rules,
            max_paths: MAX_PATHS,
            committed: committed.iter().filter_map(stamp).collect(),
            saved: Arc::default(),
            too_large: HashSet::new(),
            layouts: HashMap::new(),
        }
    }

    pub fn walk(&mut self) -> Listing {
        loop {
            let (mut listing, mut old_layouts) =
                (Listing::default(), std::mem::take(&mut self.layouts));
            let mut unvisited = vec![(Key::root(), Role::MayHoldCheckpoints, None)];
            let mut overflow = None;
            while let Some((folder, role, entry)) = unvisited.pop() {
                match self.visit(&folder, role, entry, &mut old_layouts, &mut listing) {
                    Some(below) => unvisited.extend(below),
                    None => {
                        overflow = Some(folder);
                        break;
                    }
                }
            }
            let Some(last) = overflow else {
                listing.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
                self.leave_out_pointers(&mut listing);
                listing
                    .left_out
                    .sort_unstable_by(|a, b| a.path.cmp(&b.path));
                return listing;
            };
            self.give_up_on(fullest_folder(&listing.entries, &last, self.max_paths));
        }
    }

    /// Adds one folder to `listing`, and returns the folders in it. `None` means that the limit was
    /// reached.
    fn visit(
        &mut self,
        folder: &Key,
        role: Role,
        own_entry: Option<Entry>,
        old_layouts: &mut Layouts,
        listing: &mut Listing,
    ) -> Option<Vec<(Key, Role, Option<Entry>)>> {
        if self.too_large.contains(folder) {
            let reason = format!("DIR holds more than {} files and folders", self.max_paths);
            listing.left_out.push(LeftOut::new(folder, reason));
            return Some(Vec::new());
        }
        let room = self.max_paths.saturating_sub(listing.entries.len());
        let items = match self.read_folder(folder, room, &mut listing.left_out) {
            Ok(items) => items?,
            Err(cause) if is_gone(&cause) => return Some(Vec::new()),
            Err(cause) => {
                listing.left_out.push(LeftOut::new(
                    folder,
                    format!("it cannot be listed: {cause}"),
                ));
                return Some(Vec::new());
            }
        };
        let roles = match role {
            Role::MayHoldCheckpoints => self.roles_in(folder, &items, old_layouts),
            _ => HashMap::new(),
        };
        let units = self
            .layouts
            .get(folder)
            .into_iter()
            .flat_map(|(_, sorted)| &sorted.units);
        for member in units
            .filter(|it| it.is_companion)
            .flat_map(|it| &it.members)
        {
            listing.companions.extend(
                walk(&self.dir, member, |_| false)
                    .entries
                    .into_iter()
                    .map(|it| it.path),
            );
        }
        if roles.contains_key(folder) {
            listing.has_checkpoints = true;
            listing
                .left_out
                .push(LeftOut::routine(folder, LeftOut::CHECKPOINT));
            return Some(Vec::new());
        }
        listing.entries.extend(own_entry);
        let mut below = Vec::new();
        for (path, (_, item)) in items {
            let role = roles.get(&path).copied().unwrap_or_else(|| match role {
                Role::MayHoldCheckpoints => Role::Other,
                _ if self.rules.excludes.matches(&path) => Role::Excluded,
                _ if self.rules.table.is_temporary(path.name()) => Role::Staging,
                _ => Role::Other,
            });
            listing.has_checkpoints |= role == Role::Checkpoint;
            match self.examine(&path, role, &item, listing) {
                Ok(Some(entry)) if entry.kind == EntryKind::Folder => {
                    below.push((path, role, Some(entry)))
                }
                Ok(entry) => listing.entries.extend(entry),
                Err(left_out) => listing.left_out.push(left_out),
            }
        }
        Some(below)
    }

    /// The files, links and folders in `folder`, or `None` if there are more than `room`.
    fn read_folder(
        &self,
        folder: &Key,
        room: usize,
        left_out: &mut Vec<LeftOut>,
    ) -> io::Result<Option<BTreeMap<Key, (Kind, DirEntry)>>> {
        let mut items = BTreeMap::new();
        for item in fs::read_dir(self.dir.join(folder))? {
            let item = item?;
            let name = item.file_name();
            let shown = || {
                Path::new(folder.as_str())
                    .join(&name)
                    .to_string_lossy()
                    .escape_debug()
                    .to_string()
            };
            let kind = match item.file_type() {
                Ok(kind) if kind.is_file() => Kind::File,
                Ok(kind) if kind.is_dir() => Kind::Folder,
                Ok(kind) if kind.is_symlink() => Kind::Link,
                Ok(_) => {
                    left_out.push(LeftOut::routine(
                        shown(),
                        "it is a socket, a pipe or a device",
                    ));
                    continue;
                }
                Err(_) => continue,
            };
            match name.to_str().and_then(|name| Key::new(name).ok()) {
                Some(name) if is_work_dir_name(name.as_str()) => {}
                Some(name) => drop(items.insert(folder.join(&name), (kind, item))),
                None => left_out.push(LeftOut::new(
                    shown(),
                    "its name is not UTF-8, or has a control character",
                )),
            }
            if items.len() > room {
                return Ok(None);
            }
        }
        Ok(Some(items))
    }

    /// The role of each name that is not [`Role::Other`]. A folder that is itself a checkpoint has one.
    fn roles_in(
        &mut self,
        folder: &Key,
        items: &BTreeMap<Key, (Kind, DirEntry)>,
        old_layouts: &mut Layouts,
    ) -> HashMap<Key, Role> {
        let names: Vec<_> = items
            .iter()
            .map(|(path, (kind, _))| (path.clone(), *kind))
            .collect();
        let known = old_layouts.remove(folder).filter(|(old, _)| *old == names);
        let (names, sorted) = known.unwrap_or_else(|| {
            let sorted = layout(folder, &names, &self.rules);
            (names, sorted)
        });
        let lists = [
            (&sorted.pointers, Role::Pointer),
            (&sorted.staging, Role::Staging),
            (&sorted.excluded, Role::Excluded),
            (&sorted.folders, Role::MayHoldCheckpoints),
        ];
        let members = sorted
            .units
            .iter()
            .map(|unit| (&unit.members, Role::Checkpoint));
        let roles = lists.into_iter().chain(members);
        let roles =
            roles.flat_map(|(paths, role)| paths.iter().map(move |path| (path.clone(), role)));
        let roles = roles.collect();
        self.layouts.insert(folder.clone(), (names, sorted));
        roles
    }

    /// The entry for `path`, or `None` if it has vanished.
    fn examine(
        &self,
        path: &Key,
        role: Role,
        item: &DirEntry,
        listing: &mut Listing,
    ) -> Result<Option<Entry>, LeftOut> {
        match role {
            Role::Checkpoint => return Err(LeftOut::routine(path, LeftOut::CHECKPOINT)),
            Role::Staging => return Err(LeftOut::routine(path, "it has a temporary name")),
            Role::Excluded => return Err(LeftOut::routine(path, "it matches --exclude")),
            Role::Pointer => listing.pointers.push(path.clone()),
            Role::MayHoldCheckpoints | Role::Other => {}
        }
        if self.saved.contains(path) {
            listing.companions.push(path.clone());
            return Err(LeftOut::routine(path, LeftOut::CHECKPOINT));
        }
        let entry = match item.metadata() {
            Ok(found) if found.is_file() => Entry::new(path.clone(), EntryKind::File, &found),
            _ => return Entry::read(&self.dir, path).map_err(|error| LeftOut::new(path, error)),
        };
        if self
            .committed
            .get(path)
            .is_some_and(|it| it.same_write(&entry.stamp))
        {
            return Err(LeftOut::routine(path, LeftOut::CHECKPOINT));
        }
        if let Some(database) = self.database_of(path) {
            // SQLite writes to the shared memory file even when it only reads.
            if !path.as_str().ends_with("-shm") {
                listing
                    .journals
                    .entry(database)
                    .or_default()
                    .push(entry.stamp);
            }
            return Err(LeftOut::routine(
                path,
                "it is a SQLite journal, whose contents are stored in the database",
            ));
        }
        Ok(Some(entry))
    }

    /// A database is still empty during its first transaction.
    fn database_of(&self, journal: &Key) -> Option<Key> {
        let database = Key::new(sqlite::database_of(journal.as_str())?).ok()?;
        let path = self.dir.join(&database);
        let is_empty = path
            .symlink_metadata()
            .is_ok_and(|it| it.is_file() && it.len() == 0);
        (is_empty || sqlite::is_database(&path)).then_some(database)
    }

    /// A pointer to a checkpoint is committed with the checkpoint, and is made to name that one. But
    /// a link called `latest` may just as well lead to a folder of logs.
    fn leave_out_pointers(&self, listing: &mut Listing) {
        let checkpoints = listing
            .left_out
            .iter()
            .filter(|it| it.reason == LeftOut::CHECKPOINT);
        let checkpoints: HashSet<&str> = checkpoints.map(|it| it.path.as_str()).collect();
        let names_a_checkpoint = |pointer: &&Key| {
            let path = self.dir.join(pointer);
            let target = path.canonicalize().ok().filter(|_| path.is_symlink());
            target.map_or(listing.has_checkpoints, |target| {
                let inside = target.strip_prefix(&self.dir).ok().and_then(Path::to_str);
                inside.is_some_and(|it| path_and_parents(it).any(|it| checkpoints.contains(it)))
            })
        };
        let pointers: HashSet<Key> = listing
            .pointers
            .iter()
            .filter(names_a_checkpoint)
            .cloned()
            .collect();
        if !pointers.is_empty() {
            listing.companions.extend(pointers.iter().cloned());
            listing
                .entries
                .retain(|entry| !pointers.contains(&entry.path));
            listing.left_out.extend(
                pointers
                    .iter()
                    .map(|path| LeftOut::routine(path, LeftOut::CHECKPOINT)),
            );
        }
    }

    fn give_up_on(&mut self, folder: Key) {
        let (path, limit) = (self.dir.join(&folder), self.max_paths);
        match folder.is_root() {
            true => tracing::warn!(
                "{} holds more than {limit} files and folders, so only its checkpoints are stored; \
                 move the others away, or name them with --exclude",
                self.dir.display()
            ),
            false => tracing::warn!(
                "{} is not stored, because with it DIR holds more than {limit} files and folders; \
                 checkpoints are still stored, and --exclude '/{folder}' silences this warning",
                path.display()
            ),
        }
        self.too_large.insert(folder);
    }
}

fn is_gone(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

/// The folder to leave out, when `last` did not fit after `entries`. It is the fullest folder at the
/// top of DIR, or one further down that holds nearly all of that.
fn fullest_folder(entries: &[Entry], last: &Key, limit: usize) -> Key {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for entry in entries {
        path_and_parents(entry.path.as_str())
            .skip(1)
            .for_each(|it| *counts.entry(it).or_default() += 1);
    }
    let unlisted = (limit + 1).saturating_sub(entries.len());
    path_and_parents(last.as_str()).for_each(|it| *counts.entry(it).or_default() += unlisted);
    let most = counts.values().copied().max().unwrap_or(0);
    let nearly_all = counts
        .into_iter()
        .filter(|(_, count)| *count >= most - most / 10);
    let deepest = nearly_all.max_by_key(|(path, count)| (path.matches('/').count(), *count, *path));
    deepest
        .and_then(|(path, _)| Key::new(path).ok())
        .unwrap_or_default()
}
