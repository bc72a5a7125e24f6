//! How a plugin's errors reach the caller.

use std::error::Error as StdError;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

use anyhow::Context;
use async_trait::async_trait;
use ckptsync_core::{
    ByteStream, Error, ErrorKind, Key, ObjectInfo, ObjectStream, Payload, Result, Storage,
};

fn error_caused_by_anyhow() -> Error {
    let cause = Err::<(), _>(io::Error::from(io::ErrorKind::TimedOut))
        .context("the token server did not respond")
        .context("cannot log in")
        .unwrap_err();
    Error::new(ErrorKind::Unavailable, "cannot list vault://run").with_cause(cause)
}

#[test]
fn the_message_has_every_context_of_an_anyhow_cause() {
    assert_eq!(
        error_caused_by_anyhow().to_string(),
        "cannot list vault://run: cannot log in: the token server did not respond: timed out"
    );
}

#[test]
fn source_leads_through_every_context_of_an_anyhow_cause() {
    let error = error_caused_by_anyhow().context("cannot restore");
    let chain: Vec<_> = std::iter::successors(error.source(), |&cause| cause.source()).collect();
    let texts: Vec<_> = chain.iter().map(ToString::to_string).collect();
    let expected = [
        "cannot log in",
        "the token server did not respond",
        "timed out",
    ];
    assert_eq!(texts, expected);
    assert!(chain[2].is::<io::Error>());
}

#[test]
fn wrapping_one_of_our_errors_in_another_does_not_repeat_its_causes() {
    let inner = error_caused_by_anyhow();
    let expected = format!("cannot restore: {inner}");
    let outer = Error::new(ErrorKind::Other, "cannot restore").with_cause(inner);
    assert_eq!(outer.to_string(), expected);
}

/// A storage that can only delete. It fails on two keys, with errors that do not name them.
#[derive(Debug, Default)]
struct DeleteOnly {
    deleted: Mutex<Vec<Key>>,
}

#[async_trait]
impl Storage for DeleteOnly {
    async fn delete(&self, key: &Key) -> Result<()> {
        match key.as_str() {
            "locked" => Err(Error::new(ErrorKind::Denied, "not allowed")),
            "busy" => Err(Error::new(ErrorKind::Unavailable, "try later")),
            _ => {
                self.deleted.lock().unwrap().push(key.clone());
                Ok(())
            }
        }
    }

    async fn put(&self, _: &Key, _: Payload) -> Result<()> {
        unreachable!()
    }

    async fn read(&self, _: &Key, _: Range<u64>) -> Result<ByteStream> {
        unreachable!()
    }

    async fn stat(&self, _: &Key) -> Result<ObjectInfo> {
        unreachable!()
    }

    fn list(&self, _: &Key) -> ObjectStream<'_> {
        unreachable!()
    }
}

#[tokio::test]
async fn the_default_delete_many_continues_after_a_failure_and_names_the_object() {
    let names = (0..100).map(|number| number.to_string());
    let names = ["locked".to_owned()].into_iter().chain(names);
    let keys: Vec<Key> = names.map(|name| Key::new(name).unwrap()).collect();
    let storage = DeleteOnly::default();
    let error = storage.delete_many(&keys).await.unwrap_err();
    assert_eq!(storage.deleted.lock().unwrap().len(), 100);
    assert_eq!(error.kind(), ErrorKind::Denied);
    assert_eq!(error.to_string(), "cannot delete locked: not allowed");
}

#[tokio::test]
async fn a_permanent_failure_does_not_hide_one_that_is_worth_retrying() {
    let keys = ["locked", "busy"].map(|name| Key::new(name).unwrap());
    let error = DeleteOnly::default().delete_many(&keys).await.unwrap_err();
    assert!(error.is_retryable(), "{error}");
    assert_eq!(error.to_string(), "cannot delete busy: try later");
}
