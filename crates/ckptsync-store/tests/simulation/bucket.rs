//! The simulated store's contents, and the invariants that must hold after each change to them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::pack_reader::copies;
use crate::reader::{File, Objects, Reader, id_of};
use crate::sharded;

const FOREIGN: [&str; 3] = ["notes.txt", "data/train.csv", "commits/README"];

/// A deliberately wrong order of requests, or a skipped step, which the invariants must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedBug {
    ManifestBeforeData,
    DataDeletedFirst,
    /// Uploads do not say what they build on.
    BasesUnannounced,
    /// A node that has a shard answers that it has nothing.
    PartLeftOut,
    PartOfAnotherLaunch,
    PinUnwritten,
}

#[derive(Debug, Default)]
pub struct Bucket {
    pub objects: Objects,
    pub uploads: BTreeMap<String, BTreeMap<usize, Bytes>>,
    /// The ids whose commit was reported to a user.
    pub reported: BTreeSet<String>,
    /// The ids whose pin was reported to a user, and those that a user has begun to unpin or remove.
    pinned: BTreeSet<String>,
    pub unpinned: BTreeSet<String>,
    pub removed: BTreeSet<String>,
    /// Whether a user has begun to remove the whole store.
    pub is_being_emptied: bool,
    /// How many writes and deletes there have been.
    pub changes: usize,
    /// The keys of plain files, and the names of packs.
    pub damaged: BTreeSet<String>,
    /// How many thinned copies of packs were written.
    pub thinned: usize,
    /// How many indexes with deltas were written.
    pub with_chains: usize,
    /// By launch, the id that its first node to start resumed from.
    pub resumed: BTreeMap<u64, Option<String>>,
    pub broken: Option<String>,
    pub bug: Option<InjectedBug>,
    keep: usize,
    held_back: Vec<(String, Option<Bytes>)>,
    reader: Reader,
    /// The versions that have been checked to hold files of only one save.
    unmixed: BTreeSet<String>,
}

impl Bucket {
    pub fn new(keep: usize, bug: Option<InjectedBug>) -> Self {
        Self {
            keep,
            bug,
            ..Self::default()
        }
    }

    /// Writes an object, or deletes it.
    pub fn change(&mut self, key: &str, mut bytes: Option<Bytes>) {
        if self.bug == Some(InjectedBug::BasesUnannounced) && key.starts_with("writers/") {
            bytes = bytes.map(|record| without_bases(&record));
        }
        self.with_chains +=
            usize::from(bytes.as_ref().is_some_and(|it| it.starts_with(b"ckptidx2")));
        let is_data = key.starts_with("data/") || key.starts_with("packs/");
        let unlists =
            (key.starts_with("commits/") && bytes.is_none()) || key.starts_with("writers/removal-");
        let (hold, release) = match self.bug {
            Some(InjectedBug::ManifestBeforeData) => (is_data, key.starts_with("commits/")),
            Some(InjectedBug::DataDeletedFirst) => (unlists, is_data),
            Some(InjectedBug::PinUnwritten) => (key.starts_with("writers/pin-"), false),
            _ => (false, false),
        };
        if hold {
            return self.held_back.push((key.to_owned(), bytes));
        }
        self.apply(key.to_owned(), bytes);
        for (key, bytes) in self
            .held_back
            .extract_if(.., |_| release)
            .collect::<Vec<_>>()
        {
            self.apply(key, bytes);
        }
    }

    fn apply(&mut self, key: String, bytes: Option<Bytes>) {
        self.changes += 1;
        if FOREIGN.contains(&key.as_str()) {
            self.fail(format!("{key} is not ours, and was touched"));
        }
        // Only these can change what is listed, or take bytes from it.
        let matters = [
            "commits/",
            "writers/found-",
            "writers/removal-",
            "writers/pin-",
            "data/",
            "packs/",
        ]
        .iter()
        .any(|start| key.starts_with(start));
        let is_thinned =
            key.starts_with("packs/") && key.rsplit('/').next().unwrap().matches('.').count() == 2;
        self.thinned += usize::from(is_thinned && bytes.is_some());
        let is_data = key.starts_with("data/") || (key.starts_with("packs/") && !is_thinned);
        let is_new_data = is_data && !self.objects.contains_key(&key);
        match bytes {
            Some(bytes) => self.objects.insert(key, bytes),
            None => self.objects.remove(&key),
        };
        if matters && !is_new_data {
            self.check();
        }
    }

    pub fn report_saved(&mut self, id: String) {
        self.reported.insert(id);
        // The foreign files are added only now, because a prefix that holds them and no store is
        // refused.
        self.objects
            .extend(FOREIGN.map(|key| (key.to_owned(), Bytes::from_static(b"mine"))));
        self.check();
    }

    pub fn report_pinned(&mut self, id: String) {
        self.pinned.insert(id);
        self.check();
    }

    pub fn listed_ids(&mut self) -> BTreeSet<String> {
        let versions = self.reader.list(&self.objects).into_keys();
        versions.map(|it| id_of(&it).to_owned()).collect()
    }

    pub fn damage_the_newest(&mut self) {
        if let Some((_, files)) = self.reader.list(&self.objects).pop_last() {
            // If several nodes saved it, choose a file that not every node may read.
            let shard = files.iter().rfind(|file| file.path.contains("/shard-"));
            let file = shard.unwrap_or(&files[0]);
            let pack = self.reader.packs_of(&self.objects, file).pop();
            let key = match &pack {
                Some(pack) => copies(&self.objects, pack)[0].0.clone(),
                None => file.key.clone(),
            };
            // In a pack, this is the hash of its first chunk.
            let mut bytes = self.objects[&key].to_vec();
            bytes[15] = bytes[15].wrapping_add(1);
            self.objects.insert(key.clone(), bytes.into());
            self.damaged.insert(pack.unwrap_or(key));
        }
    }

    /// Whether a start may be refused: after bit rot, or where the only commit ever came too late.
    pub fn may_refuse(&self, error: &ckptsync_core::Error) -> bool {
        !self.damaged.is_empty()
            || self.is_being_emptied
            || (self.reported.is_empty() && error.to_string().contains("are void"))
    }

    pub fn fail(&mut self, violation: String) {
        self.broken.get_or_insert(violation);
    }

    fn check(&mut self) {
        let listed = self.reader.list(&self.objects);
        for (version, files) in &listed {
            self.check_unmixed(version, files);
            for file in files {
                if self.reader.is_whole(&self.objects, file) || self.damaged.contains(&file.key) {
                    continue;
                }
                let packs = self.reader.packs_of(&self.objects, file);
                if !packs.iter().any(|pack| self.damaged.contains(pack)) {
                    self.fail(format!("{version} is listed, but lacks {}", file.key));
                }
            }
        }
        if self.is_being_emptied {
            return;
        }
        let ids: BTreeSet<&str> = listed.keys().map(|version| id_of(version)).collect();
        let mut pinned = self.pinned.difference(&self.unpinned);
        if let Some(lost) = pinned.find(|id| !ids.contains(id.as_str())) {
            return self.fail(format!("{lost} was reported pinned, and is not listed"));
        }
        // A reported checkpoint may go only when a user removes it, or when `keep` newer ones are
        // there. A user may remove those too, but never the last.
        let removed = BTreeSet::from_iter(self.removed.iter().map(String::as_str));
        let replaced = |id: &str| {
            let newer = ids.union(&removed).filter(|&&other| other > id);
            ids.last() > Some(&id) && (removed.contains(id) || newer.count() >= self.keep)
        };
        if let Some(lost) = self
            .reported
            .iter()
            .find(|id| !ids.contains(id.as_str()) && !replaced(id))
        {
            self.fail(format!(
                "{lost} was reported saved, and only {ids:?} are listed"
            ));
        }
    }

    fn check_unmixed(&mut self, version: &str, files: &[File]) {
        if self.unmixed.insert(version.to_owned())
            && let Some((name, origin)) = self.reader.name_and_origin(&self.objects, version)
            && let Some((launch, save)) = sharded::identify(&origin, &name)
        {
            let found = files.iter().map(|it| (it.path.clone(), it.hash.clone()));
            if let Some(fault) = sharded::fault(launch, save, &found.collect()) {
                self.fail(format!("{version} is listed, but {fault}"));
            }
        }
    }

    /// The keys that are neither part of a listed checkpoint, nor foreign, nor a record that is
    /// meant to stay.
    pub fn leftovers(&mut self) -> Vec<String> {
        let listed = self.reader.list(&self.objects);
        let mut expected: BTreeSet<String> = FOREIGN.map(String::from).into();
        for (version, files) in listed {
            expected.insert(format!("commits/{version}/manifest.json"));
            expected.insert(format!("writers/damaged-{version}/record.json"));
            let (pin, scores) = (
                format!("writers/pin-{version}/"),
                format!("scores/{version}."),
            );
            let is_its_own = |key: &&String| key.starts_with(&pin) || key.starts_with(&scores);
            expected.extend(self.objects.keys().filter(is_its_own).cloned());
            // A pin that came just in time overrules this record, which is never withdrawn.
            if expected.contains(&format!("{pin}record.json")) {
                expected.insert(format!("writers/removal-{version}/record.json"));
            }
            for file in files {
                for pack in self.reader.packs_of(&self.objects, &file) {
                    let one_copy = copies(&self.objects, &pack).pop();
                    expected.extend(one_copy.map(|(key, _)| key.clone()));
                    expected.insert(format!("packs/{pack}.damaged"));
                }
                expected.insert(file.key);
            }
        }
        // The last attempt's board stays, and so does a leave note or a heartbeat that was written
        // while node 0 cleaned up. The next attempt collects them.
        let mut keys = self.objects.keys();
        if let Some(board) = keys.rfind(|it| it.ends_with("/board.json")) {
            expected.extend(["board", "notes/1", "pulses/1"].map(|it| board.replace("board", it)));
        }
        let stays = |key: &str| {
            [
                "writers/claim-",
                "writers/found-",
                "writers/guard-",
                "writers/nodes/call.json",
                "heartbeats/",
            ]
            .iter()
            .any(|start| key.starts_with(start) && !self.is_being_emptied)
                || key.ends_with("sentinel.txt")
        };
        let objects = self
            .objects
            .keys()
            .filter(|key| !expected.contains(*key) && !stays(key));
        let uploads = self
            .uploads
            .iter()
            .filter(|(_, parts)| !parts.is_empty())
            .map(|(id, _)| id);
        objects.chain(uploads).cloned().collect()
    }
}

fn without_bases(record: &[u8]) -> Bytes {
    let mut json: serde_json::Map<_, _> = serde_json::from_slice(record).unwrap();
    json.retain(|field, _| field != "checksum" && field != "bases");
    let rest = serde_json::to_string(&json).unwrap().split_off(1);
    let checksum = blake3::hash(rest.as_bytes());
    format!("{{\"checksum\":\"{checksum}\",\n{rest}").into()
}
