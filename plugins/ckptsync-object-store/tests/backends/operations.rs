//! Backend operations and assertions that all the tests use.

use std::sync::Arc;

use ckptsync_core::{Backend, Error, ErrorKind, Key, Registry, Result, Storage};
use futures::TryStreamExt;

pub async fn open_in(registry: &Registry, uri: &str) -> Result<Arc<dyn Storage>> {
    match registry.open(&uri.parse()?).await? {
        Backend::Storage(storage) => Ok(storage),
        Backend::SyncClient(_) => panic!("{uri} is not a Storage"),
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

/// Every secret in these tests contains this word.
const SECRET: &str = "hush";

/// Asserts that the error has this kind, is one short line, contains `words` in its message or
/// hint, and does not contain a secret.
#[track_caller]
pub fn assert_error(error: &Error, kind: ErrorKind, words: &str) {
    let text = format!("{error}; {}", error.hint().unwrap_or(""));
    assert_eq!(error.kind(), kind, "{text}");
    assert!(text.contains(words), "{text}");
    assert!(text.len() < 500 && !text.contains(['\n', '<']), "{text}");
    assert!(!format!("{error:?}").contains(SECRET), "{error:?}");
}
