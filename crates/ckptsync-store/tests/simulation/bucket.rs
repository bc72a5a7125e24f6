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
}

#[derive(Debug, Default)]
pub struct Bucket {
    pub objects: Objects,
    pub uploads: BTreeMap<String, BTreeMap<usize, Bytes>>,
    /// The ids whose commit was reported to a user.
    pub reported: BTreeSet<String>,
    /// The keys of plain files, and the names of packs.
    pub damaged: BTreeSet<String>,
    /// How many thinned copies of packs were written.
    pub thinned: usize,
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
        let is_data = key.starts_with("data/") || key.starts_with("packs/");
        let unlists =
            (key.starts_with("commits/") && bytes.is_none()) || key.starts_with("writers/removal-");
        let (hold, release) = match self.bug {
            Some(InjectedBug::ManifestBeforeData) => (is_data, key.starts_with("commits/")),
            Some(InjectedBug::DataDeletedFirst) => (unlists, is_data),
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
        if FOREIGN.contains(&key.as_str()) {
            self.fail(format!("{key} is not ours, and was touched"));
        }
        // Only these can change what is listed, or take bytes from it.
        let matters = [
            "commits/",
            "writers/found-",
            "writers/removal-",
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
        // A reported checkpoint may go only when `keep` newer ones are there.
        let ids: BTreeSet<&str> = listed.keys().map(|version| id_of(version)).collect();
        let replaced = |id: &str| ids.iter().filter(|&&other| other > id).count() >= self.keep;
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
                "writers/nodes/call.json",
            ]
            .iter()
            .any(|start| key.starts_with(start))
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
