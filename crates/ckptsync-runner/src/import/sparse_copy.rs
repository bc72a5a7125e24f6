//! A local copy of a prefix that is cheap to make and good enough to judge. Small files are whole. A
//! large one has its size and its two ends, which is all that the structural checks read.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ckptsync_core::{Error, ErrorKind, Key, ObjectInfo, Result};
use ckptsync_store::Store;
use ckptsync_sync::{Engine, blocking};
use ckptsync_tree::{create_parents, is_work_dir_name, nanos, set_mtime};
use futures::{StreamExt, TryStreamExt, stream};

const MOST_OBJECTS: usize = 200_000;
const OBJECTS_AT_ONCE: usize = 32;
const SMALL: u64 = 4 << 20;
/// Metrics are read from JSON and CSV files of up to this size.
const LARGEST_TEXT: u64 = 64 << 20;
const HEAD: u64 = 64 << 10;
/// This holds the directory of a `torch.save` file with about 25,000 tensors.
const TAIL: u64 = 2 << 20;
/// The limit of safetensors, whose first eight bytes give the length of its header.
const LONGEST_HEADER: u64 = 100_000_000;

pub(super) struct SparseCopy {
    pub dir: PathBuf,
    pub objects: HashMap<Key, ObjectInfo>,
}

impl SparseCopy {
    pub async fn fetch(from: &Store, dir: PathBuf) -> Result<Self> {
        let (engine, location) = (from.engine_to("import from")?, from.location());
        let mut objects = engine.list(&Key::root(), Some(MOST_OBJECTS + 1)).await?;
        let refuse = |fault: &str, hint: &str| {
            let message = format!("cannot import {location}: {fault}");
            Err(Error::new(ErrorKind::Invalid, message).with_hint(hint))
        };
        let is_manifest = |it: &ObjectInfo| {
            it.key.as_str().starts_with("commits/") && it.key.name() == "manifest.json"
        };
        if objects.iter().any(is_manifest) {
            return refuse("it is a ckptsync store already", "use `ckptsync copy`");
        }
        if objects.len() > MOST_OBJECTS {
            return refuse(
                &format!("it has more than {MOST_OBJECTS} objects"),
                "give the prefix of one run",
            );
        }
        objects.retain(|it| !it.key.as_str().split('/').any(is_work_dir_name));
        std::fs::create_dir(&dir).map_err(|cause| Error::io("create", &dir, cause))?;
        // With one mtime for all, only their steps order the checkpoints.
        let (root, mtime_ns) = (&dir, nanos(SystemTime::now()));
        let fetch = |object: ObjectInfo| async move {
            create_parents(root, &object.key)?;
            let path = root.join(&object.key);
            match is_fetched_whole(&object) {
                true => drop(
                    engine
                        .download(&object.key, object.size, Some(&path))
                        .await?,
                ),
                false => fetch_ends(engine, &object, &path).await?,
            }
            set_mtime(&path, mtime_ns).map(|()| (object.key.clone(), object))
        };
        let fetched = stream::iter(objects)
            .map(fetch)
            .buffer_unordered(OBJECTS_AT_ONCE);
        let objects = fetched
            .boxed()
            .try_collect()
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::Damaged | ErrorKind::NotFound => error.with_hint(STOP_THE_LOOP),
                _ => error,
            })?;
        Ok(Self { dir, objects })
    }
}

const STOP_THE_LOOP: &str = "stop whatever writes to the prefix, and import it again";

pub(super) fn is_fetched_whole(object: &ObjectInfo) -> bool {
    let is_text = [".json", ".jsonl", ".csv"]
        .iter()
        .any(|it| object.key.name().ends_with(it));
    object.size <= if is_text { LARGEST_TEXT } else { SMALL }
}

/// Fails if `object` has been replaced since it was listed, because its ranges may then be a mixture.
pub(super) async fn check_unchanged(engine: &Engine, object: &ObjectInfo) -> Result<()> {
    if engine.stat(&object.key).await? == *object {
        return Ok(());
    }
    let message = format!(
        "{} changed while it was being read",
        engine.location().join(&object.key)
    );
    Err(Error::new(ErrorKind::SourceChanged, message).with_hint(STOP_THE_LOOP))
}

async fn fetch_ends(engine: &Engine, object: &ObjectInfo, path: &Path) -> Result<()> {
    let size = object.size;
    let created = File::create(path).and_then(|file| file.set_len(size));
    created.map_err(|cause| Error::io("create", path, cause))?;
    let fetch = |range: Range<u64>| {
        let (path, start) = (path.to_owned(), range.start);
        engine.read_range(&object.key, range, move |bytes| {
            blocking(move || {
                let file = File::options().write(true).open(&path);
                let written = file.and_then(|file| file.write_all_at(&bytes, start));
                written.map_err(|cause| Error::io("write", &path, cause))?;
                Ok(bytes.first_chunk().copied().map_or(0, u64::from_le_bytes))
            })
        })
    };
    let (header, _) = futures::try_join!(fetch(0..HEAD), fetch(size - TAIL..size))?;
    if object.key.name().ends_with(".safetensors") && (HEAD - 7..=LONGEST_HEADER).contains(&header)
    {
        fetch(HEAD..(8 + header).min(size)).await?;
    }
    Ok(())
}
