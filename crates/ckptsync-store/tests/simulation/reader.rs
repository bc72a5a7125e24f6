//! A second reader of the store, written from `docs/store-format.md` and sharing no code with the
//! first. It checks the bucket after every write and delete.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use crate::pack_reader::PackReader;

pub type Objects = BTreeMap<String, Bytes>;

#[derive(Debug, Default)]
pub struct Reader {
    /// Keyed by the checksum line and the length, so that a torn copy gets its own entry.
    parsed: HashMap<(Bytes, usize), Option<Arc<Value>>>,
    packs: PackReader,
}

/// A version that counts, and its files.
pub type Listed = BTreeMap<String, Vec<File>>;

#[derive(Debug)]
pub struct File {
    /// The key of its bytes in `data/`, or of its index in `packs/`.
    pub key: String,
    pub path: String,
    pub hash: String,
}

impl Reader {
    /// The names of the packs that `file` needs.
    pub fn packs_of(&mut self, objects: &Objects, file: &File) -> Vec<String> {
        let is_packed = file.key.starts_with("packs/");
        let places = is_packed.then(|| self.packs.places(objects, &file.key, &file.hash));
        let places = places.flatten().unwrap_or_default();
        places.into_iter().flatten().map(|(pack, _)| pack).collect()
    }

    pub fn is_whole(&mut self, objects: &Objects, file: &File) -> bool {
        let mut read = || {
            if file.key.starts_with("data/") {
                return Some(blake3::hash(objects.get(&file.key)?));
            }
            let mut hasher = blake3::Hasher::new();
            for place in self.packs.places(objects, &file.key, &file.hash)? {
                hasher.update(&self.packs.chunk(objects, &place)?);
            }
            Some(hasher.finalize())
        };
        read().is_some_and(|hash| hash.to_hex().as_str() == file.hash)
    }

    pub fn name_and_origin(
        &mut self,
        objects: &Objects,
        version: &str,
    ) -> Option<(String, String)> {
        let manifest = self.open(objects.get(&format!("commits/{version}/manifest.json"))?)?;
        let text = |field: &str| manifest[field].as_str().map(str::to_owned);
        text("name").zip(text("origin"))
    }

    fn open(&mut self, bytes: &Bytes) -> Option<Arc<Value>> {
        let line = bytes.iter().position(|&byte| byte == b'\n')? + 1;
        let parse = || {
            let json: Value = serde_json::from_slice(bytes).ok()?;
            (json["checksum"] == blake3::hash(&bytes[line..]).to_string()).then(|| Arc::new(json))
        };
        self.parsed
            .entry((bytes.slice(..line), bytes.len()))
            .or_insert_with(parse)
            .clone()
    }

    pub fn list(&mut self, objects: &Objects) -> Listed {
        let named = |start: &'static str, end: &'static str| {
            let below = objects
                .range(start.to_owned()..)
                .take_while(move |(key, _)| key.starts_with(start));
            let pairs = below.filter_map(move |(key, bytes)| {
                Some((key[start.len()..].strip_suffix(end)?, bytes))
            });
            pairs.collect::<BTreeMap<_, _>>()
        };
        let mut found_records = named("writers/found-", "/record.json").into_iter().rev();
        let found = found_records.find_map(|(epoch, bytes)| Some((epoch, self.open(bytes)?)));
        let pins = named("writers/pin-", "/record.json").into_keys();
        let pinned = BTreeSet::from_iter(pins.filter_map(|it| it.split("-for-").next()));
        let removals = named("writers/removal-", "/record.json").into_keys();
        let removals = BTreeSet::from_iter(removals.filter(|it| !pinned.contains(it)));

        let mut listed = Listed::new();
        for (version, bytes) in named("commits/", "/manifest.json") {
            let Some(manifest) = self.open(bytes) else {
                continue;
            };
            let epoch = &version.rsplit('.').next().unwrap()[..6];
            let too_late = found.as_ref().is_some_and(|(found_epoch, found)| {
                epoch < *found_epoch
                    && !found["versions"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .any(|one| one == version)
            });
            let entries = manifest["entries"].as_array().unwrap().iter();
            let files = entries.filter(|entry| entry["kind"] == "file");
            let text = |entry: &Value, field: &str| entry[field].as_str().unwrap().to_owned();
            let mut needed = files
                .clone()
                .map(|file| text(file, "data"))
                .chain([id_of(version).to_owned()]);
            let is_void = removals.contains(version) || (too_late && manifest["by"] == "writer");
            if !is_void && needed.all(|other| other == version || listed.contains_key(&other)) {
                let file = |entry: &Value| File {
                    key: match entry["index"].as_str() {
                        Some(index) => format!("packs/{}/{index}.index", text(entry, "data")),
                        None => format!("data/{}/{}", text(entry, "data"), text(entry, "path")),
                    },
                    path: text(entry, "path"),
                    hash: text(entry, "blake3"),
                };
                listed.insert(version.to_owned(), files.map(file).collect());
            }
        }
        listed
    }
}

pub fn id_of(version: &str) -> &str {
    version.split('.').next().unwrap()
}
