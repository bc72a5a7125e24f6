//! What every test does with a backend.

use std::sync::Arc;

use ckptsync_core::{Backend, Error, ErrorKind, Key, Registry, Result, Storage};
use futures::TryStreamExt;

pub async fn open_in(registry: &Registry, uri: &str) -> Result<Arc<dyn Storage>> {
    match registry.open(&uri.parse()?).await? {
        Backend::Storage(storage) => Ok(storage),
        Backend::SyncClient(_) => panic!("{uri} is no Storage"),
    }
}

pub fn key(text: &str) -> Key {
    Key::new(text).unwrap()
}

pub async fn names(storage: &dyn Storage) -> Result<Vec<String>> {
    let listing = storage.list(&Key::root());
    let names = listing.map_ok(|object| object.key.to_string());
    names.try_collect().await
}

/// Every secret in these tests has this word in it.
const SECRET: &str = "hush";

/// Wants one short line of this kind, with `words` in it or in its hint, and no secret.
#[track_caller]
pub fn assert_error(error: &Error, kind: ErrorKind, words: &str) {
    let text = format!("{error}; {}", error.hint().unwrap_or(""));
    assert_eq!(error.kind(), kind, "{text}");
    assert!(text.contains(words), "{text}");
    assert!(text.len() < 500 && !text.contains(['\n', '<']), "{text}");
    assert!(!format!("{error:?}").contains(SECRET), "{error:?}");
}
