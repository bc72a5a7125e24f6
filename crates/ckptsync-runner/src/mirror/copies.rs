//! What `files/` holds, and so what a pass has to send and to delete.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ckptsync_core::Key;
use ckptsync_sync::Hash;
use ckptsync_tree::{Content, Tree, sqlite};
use tokio::time::Instant;

/// A copy is always sent whole. So a file is copied again only as often as keeps it below this many
/// bytes a second.
const BYTES_A_SECOND: u64 = 64 << 10;
/// A file up to this size gets its first copy at once.
const FIRST_COPY_AT_ONCE: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Copies {
    stored: HashMap<Key, Copy>,
    /// When each large file that has no copy yet was first seen.
    first_seen: HashMap<Key, Instant>,
}

/// One file in `files/`.
struct Copy {
    /// A strong reference would keep an old version of the file on the disk.
    content: Weak<Content>,
    hash: Option<Hash>,
    at: Instant,
}

impl Copies {
    /// Notes that `files/` has `path`, with this `content` if that is known.
    pub fn insert(&mut self, path: Key, content: Option<&Arc<Content>>) {
        self.first_seen.remove(&path);
        let (hash, content) = (
            content.and_then(|it| it.hash()),
            content.map_or_else(Weak::new, Arc::downgrade),
        );
        self.stored.insert(
            path,
            Copy {
                content,
                hash,
                at: Instant::now(),
            },
        );
    }

    pub fn remove(&mut self, paths: &[Key]) {
        for path in paths {
            self.stored.remove(path);
        }
    }

    /// The files of `tree` whose copies are out of date. With `may_lag`, large ones wait their time.
    pub fn outdated<'a>(
        &mut self,
        tree: &'a Tree,
        may_lag: bool,
    ) -> Vec<(&'a Key, &'a Arc<Content>)> {
        self.first_seen.retain(|path, _| tree.entry(path).is_some());
        let is_due = |(path, content): &(&Key, &Arc<Content>)| {
            let since = match self.stored.get(*path) {
                Some(copy) if copy.holds(content) => return false,
                Some(copy) => copy.at,
                None if content.size() <= FIRST_COPY_AT_ONCE => return true,
                None => *self
                    .first_seen
                    .entry((*path).clone())
                    .or_insert_with(Instant::now),
            };
            !may_lag || since.elapsed() >= Duration::from_secs(content.size() / BYTES_A_SECOND)
        };
        tree.files()
            .filter(|(_, content)| content.is_local())
            .filter(is_due)
            .collect()
    }

    /// The copies of what `tree` shows to be gone. Anything else stays, since another machine or another
    /// program may have put it there.
    pub fn obsolete(&self, tree: &Tree) -> Vec<Key> {
        let deleted: HashSet<&Key> = tree.deleted.iter().collect();
        let is_journal = |path: &Key| {
            let database = sqlite::database_of(path.as_str()).and_then(|it| Key::new(it).ok());
            database.is_some_and(|it| tree.entry(&it).is_some())
        };
        let is_below_a_file = |path: &Key| {
            let mut parents = std::iter::successors(path.parent(), Key::parent);
            parents.any(|it| tree.entry(&it).is_some_and(|it| !it.is_folder()))
        };
        let is_obsolete = |path: &&Key| match tree.entry(path) {
            Some(entry) => entry.content().is_none(),
            None => deleted.contains(path) || is_journal(path) || is_below_a_file(path),
        };
        self.stored.keys().filter(is_obsolete).cloned().collect()
    }
}

impl Copy {
    fn holds(&self, content: &Arc<Content>) -> bool {
        std::ptr::eq(self.content.as_ptr(), Arc::as_ptr(content))
            || (self.hash.is_some() && self.hash == content.hash())
    }
}
