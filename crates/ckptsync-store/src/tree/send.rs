//! Uploads one tree, as blocks or as an archive, and lists what could not be uploaded.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_sync::blocking;
use ckptsync_tree::{Content, LeftOut, SMALL_FILE, Tree, TreeEntry};

use super::archive;
use super::listing::Listing;
use super::upload::{Base, TreeSource};
use crate::id::Version;
use crate::manifest::TreeRef;
use crate::packed::{BlockUpload, Recipes};
use crate::{Layout, Store, paths};

const NOT_IN_TIME: &str = "its upload had not ended";
/// This many bytes of the smallest new files are sent even when time is up. The rest may be left to a
/// later tree, so that a checkpoint never waits long.
const ALWAYS_SENT: u64 = SMALL_FILE;
/// How much goes into an archive, which is sent whole with every version.
const ARCHIVED: u64 = 8 << 20;

/// The version, the node's rank, and the tree as it was captured.
type Job<'a> = (Version, u32, &'a Arc<Tree>);

impl Store {
    /// Returns the stored tree, and whether there was time for all its large files.
    pub(super) async fn send_tree(
        &self,
        job: Job<'_>,
        base: Option<&Base>,
        source: &dyn TreeSource,
        time_is_up: impl Future<Output = ()>,
    ) -> Result<(Base, bool)> {
        match self.moves_only_folders() {
            true => self.send_archive(job, base, source, time_is_up).await,
            false => self.send_blocks(job, base, time_is_up).await,
        }
    }

    pub(super) async fn send_blocks(
        &self,
        job @ (version, rank, tree): Job<'_>,
        base: Option<&Base>,
        time_is_up: impl Future<Output = ()>,
    ) -> Result<(Base, bool)> {
        if self.packing.layout == Layout::Plain {
            self.state().sweeps.sweep_less_often();
        }
        let no_recipes = Recipes::new();
        let mut upload = BlockUpload::new(
            self,
            version,
            rank,
            base.map_or(&no_recipes, |it| &it.recipes),
        );
        let new = tree
            .files()
            .filter(|(_, content)| upload.recipe(content).is_none());
        let new = new.map(|(path, content)| (path.clone(), content.clone()));
        let (mut small, mut room): (Vec<_>, _) = (new.collect(), ALWAYS_SENT);
        small.sort_by_key(|(_, content)| content.size());
        let fits = |(_, content): &&(Key, Arc<Content>)| {
            room.checked_sub(content.size())
                .map(|left| room = left)
                .is_some()
        };
        let large = small.split_off(small.iter().take_while(fits).count());
        let is_complete = tokio::select! {
            biased;
            sent = upload.send_large(large, base.and_then(|it| it.partial.as_ref())) => sent.map(|()| true)?,
            () = time_is_up => false,
        };
        let writer = upload.send_small(small).await?;

        let earlier = |path: &Key| {
            let entry = base?.listing.tree.entry(path)?;
            upload.recipe(entry.content()?).map(|_| entry)
        };
        let is_stored = |_: &Key, content: &Content| upload.recipe(content).is_some();
        let stored = Arc::new(as_stored(tree, base, is_stored, &upload.failures, earlier));
        let listing = Listing {
            tree: stored,
            mirrored: BTreeSet::new(),
        };
        let (listing, bytes) =
            blocking(move || listing.encode().map(|bytes| (listing, bytes))).await?;
        let mut reference = reference(job, &bytes);
        let (index, recipes) = upload
            .finish(writer, bytes, listing.tree.files().map(|(_, it)| it))
            .await?;
        reference.index = Some(index.item);
        Ok((
            Base {
                reference,
                listing,
                recipes,
                partial: upload.partial,
            },
            is_complete,
        ))
    }

    async fn send_archive(
        &self,
        job @ (version, _, tree): Job<'_>,
        base: Option<&Base>,
        source: &dyn TreeSource,
        time_is_up: impl Future<Output = ()>,
    ) -> Result<(Base, bool)> {
        let captured = tree.clone();
        let (files, mut mirrored, mut failures) =
            blocking(move || Ok(read_for_archive(&captured))).await?;
        let earlier = |path: &Key| {
            base.filter(|it| it.listing.mirrored.contains(path))?
                .listing
                .tree
                .entry(path)
        };
        let is_as_before = |path: &Key, content: &Content| {
            earlier(path)
                .and_then(TreeEntry::content)
                .is_some_and(|it| it.is_same(content))
        };
        let changed = tree
            .files()
            .filter(|(path, content)| mirrored.contains(*path) && !is_as_before(path, content));
        let changed: Vec<_> = changed
            .map(|(path, content)| (path.clone(), content.clone()))
            .collect();
        let is_complete = changed.is_empty()
            || tokio::select! {
                biased;
                (unreadable, is_mirrored) = futures::future::join(blocking(move || Ok(hash_large_files(changed))), source.mirror()) => {
                    failures.extend(unreadable?);
                    is_mirrored
                }
                () = time_is_up => false,
            };

        let is_stored = |path: &Key, content: &Content| {
            !failures.contains_key(path)
                && (is_complete || !mirrored.contains(path) || is_as_before(path, content))
        };
        let stored = Arc::new(as_stored(tree, base, is_stored, &failures, |path| {
            earlier(path).filter(|_| mirrored.contains(path))
        }));
        mirrored.retain(|path| stored.entry(path).is_some());
        let listing = Listing {
            tree: stored,
            mirrored,
        };
        let (listing, bytes) =
            blocking(move || archive::encode(&listing, &files).map(|bytes| (listing, bytes)))
                .await?;
        let reference = reference(job, &bytes);
        let key = paths::data(version).join(&paths::tree_archive());
        self.remote().write_record(&key, bytes.into()).await?;
        Ok((
            Base {
                reference,
                listing,
                recipes: Recipes::new(),
                partial: None,
            },
            is_complete,
        ))
    }
}

fn reference((data, rank, tree): Job<'_>, bytes: &[u8]) -> TreeRef {
    let (size, blake3, run, number) = (
        bytes.len() as u64,
        blake3::hash(bytes),
        tree.id.run,
        tree.id.number,
    );
    TreeRef {
        rank,
        data,
        index: None,
        size,
        blake3,
        run,
        number,
    }
}

/// `tree` with each file that is not stored listed as left out, and replaced by its `earlier` entry.
fn as_stored<'a>(
    tree: &Tree,
    base: Option<&Base>,
    is_stored: impl Fn(&Key, &Content) -> bool,
    failures: &HashMap<Key, String>,
    earlier: impl Fn(&Key) -> Option<&'a TreeEntry>,
) -> Tree {
    let mut stored = tree.clone();
    stored.entries.retain_mut(|entry| {
        if entry
            .content()
            .is_none_or(|content| is_stored(&entry.path, content))
        {
            return true;
        }
        let reason = failures
            .get(&entry.path)
            .map_or(NOT_IN_TIME, String::as_str);
        stored.left_out.push(LeftOut::new(&entry.path, reason));
        earlier(&entry.path)
            .map(|earlier| *entry = earlier.clone())
            .is_some()
    });
    // Until such a file is stored, an old disk must still give up the version that an earlier tree had.
    if let Some(Base { listing, .. }) = base.filter(|_| stored.entries.len() < tree.entries.len()) {
        let earlier = listing
            .tree
            .deleted
            .iter()
            .chain(listing.tree.entries.iter().map(|it| &it.path));
        let unsent =
            earlier.filter(|path| tree.entry(path).is_some() && stored.entry(path).is_none());
        let unsent: Vec<Key> = unsent.cloned().collect();
        stored.deleted.extend(unsent);
    }
    stored
}

/// Returns the bytes for the archive, the files that it has no room for, and why others failed.
fn read_for_archive(tree: &Tree) -> (Vec<u8>, BTreeSet<Key>, HashMap<Key, String>) {
    let (mut bytes, mut mirrored, mut failures) = (Vec::new(), BTreeSet::new(), HashMap::new());
    // The files that were written last are the likeliest to change again while `files/` lags.
    let mut newest_first: Vec<_> = tree
        .entries
        .iter()
        .filter_map(|it| Some((it, it.content()?.size())))
        .collect();
    newest_first.sort_by_key(|(entry, _)| Reverse(entry.mtime_ns));
    let mut room = ARCHIVED;
    for (entry, size) in newest_first {
        match room.checked_sub(size) {
            Some(left) => room = left,
            None => drop(mirrored.insert(entry.path.clone())),
        }
    }
    for (path, content) in tree.files() {
        if mirrored.contains(path) {
            continue;
        }
        match archive::read(content) {
            Ok(read) => bytes.extend(read),
            Err(cause) => drop(failures.insert(path.clone(), cause.to_string())),
        }
    }
    (bytes, mirrored, failures)
}

/// Gives each file its hash, and returns why that failed for some.
fn hash_large_files(files: Vec<(Key, Arc<Content>)>) -> HashMap<Key, String> {
    let hash = |content: &Content| {
        let file = content.open()?;
        let hash = hash_prefix(&file, content.size());
        content.check(&file)?;
        io::Result::Ok(content.confirm_hash(hash?))
    };
    let unhashed = files
        .into_iter()
        .filter(|(_, content)| content.hash().is_none());
    unhashed
        .filter_map(|(path, content)| Some((path, hash(&content).err()?.to_string())))
        .collect()
}

/// The hash of the first `size` bytes of `file`, which others may be reading too.
pub(super) fn hash_prefix(file: &File, size: u64) -> io::Result<blake3::Hash> {
    let (mut hasher, mut buffer) = (
        blake3::Hasher::new(),
        vec![0; size.min(SMALL_FILE) as usize],
    );
    while hasher.count() < size {
        let part = &mut buffer[..(size - hasher.count()).min(SMALL_FILE) as usize];
        file.read_exact_at(part, hasher.count())?;
        hasher.update(part);
    }
    Ok(hasher.finalize())
}
