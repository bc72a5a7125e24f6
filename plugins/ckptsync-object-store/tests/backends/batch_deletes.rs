//! One object that cannot be deleted must not keep the rest of its batch in the store.

use ckptsync_core::{ErrorKind, Key};

use crate::mock::{Mock, Response, User};
use crate::operations::{assert_error, key};

/// Returns the key `first`, followed by `count` numbered keys.
fn batch(first: &str, count: usize) -> Vec<Key> {
    let others = (0..count).map(|number| key(&number.to_string()));
    [key(first)].into_iter().chain(others).collect()
}

/// Counts the requests that deleted a single object.
fn single_deletes(server: &Mock) -> usize {
    let requests = server.requests().into_iter();
    requests
        .filter(|request| request.method == "DELETE")
        .count()
}

#[cfg(feature = "gcs")]
#[tokio::test]
async fn gcs_deletes_the_others_and_names_the_object_that_is_denied() {
    let server = Mock::start(|request, _| match request.target.ends_with("locked") {
        true => Response::error(403, "AccessDenied", ""),
        false => Response::new(204, ""),
    });
    let config = ckptsync_object_store::GcsConfig::default().with_env(User::new().variables);
    let config = config.with_endpoint(&server.url).with_anonymous(true);
    let storage = crate::mock::open(config, "gs://ml/run").await.unwrap();
    let error = storage
        .delete_many(&batch("locked", 100))
        .await
        .unwrap_err();
    assert_error(&error, ErrorKind::Denied, "gs://ml/run/locked");
    assert_eq!(single_deletes(&server), 101);
}

#[cfg(feature = "s3")]
#[tokio::test]
async fn s3_sends_every_bulk_request_and_names_the_object_that_failed() {
    let server = Mock::start(|request, _| {
        // Our message for this code does not quote the server's, so the key must be added to it.
        let failure = match request.body.contains("run/locked") {
            true => "<Error><Key>run/locked</Key><Code>InvalidObjectState</Code></Error>",
            false => "",
        };
        Response::new(200, format!("<DeleteResult>{failure}</DeleteResult>"))
    });
    let storage = User::of(&server).with_keys().s3().await;
    // This needs more bulk requests than are sent at once.
    let keys = batch("locked", 25_000);
    let error = storage.delete_many(&keys).await.unwrap_err();
    let requests = server.requests().into_iter();
    let sent = requests.map(|request| request.body.matches("<Key>").count());
    assert_eq!(sent.sum::<usize>(), keys.len());
    assert_error(&error, ErrorKind::Denied, "run/locked");
}

#[cfg(feature = "s3")]
#[tokio::test]
async fn s3_deletes_one_by_one_when_one_name_makes_the_bulk_request_invalid() {
    let server = Mock::start(|request, _| match request.method.as_str() {
        "POST" => Response::error(400, "MalformedXML", ""),
        _ if request.target.contains("rejected") => Response::error(400, "InvalidURI", ""),
        _ => Response::new(204, ""),
    });
    let storage = User::of(&server).with_keys().s3().await;
    let keys = batch("rejected\u{fffe}", 50);
    let error = storage.delete_many(&keys).await.unwrap_err();
    assert_eq!(single_deletes(&server), 51);
    assert_error(&error, ErrorKind::Invalid, "s3://ml/run/rejected");
}

#[cfg(feature = "s3")]
#[tokio::test]
async fn s3_deletes_the_others_when_one_name_is_too_long_to_send() {
    let server = Mock::always(Response::new(204, ""));
    let storage = User::of(&server).with_keys().s3().await;
    let keys = batch(&"long".repeat(300), 50);
    let error = storage.delete_many(&keys).await.unwrap_err();
    assert_eq!(single_deletes(&server), 50);
    assert_error(&error, ErrorKind::Invalid, "s3://ml/run/longlong");
}
