//! A file that cannot be mirrored does not stop the others.

use std::fs;
use std::time::Duration;

use ckptsync_core::ErrorKind;
use ckptsync_sync::TransferContext;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::fixture::{Fixture, outgoing};
use crate::memory_backend::{Fault, Kind, MemoryBackend, Request};

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_written_fails_only_its_own_file() {
    for fault in [Fault::Fails, Fault::IsRefused, Fault::Hangs] {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let context = TransferContext::default();
        let writer = fixture
            .claim(backend.store_in(Kind::Plain, context.clone()))
            .await;
        context.retry_forever();
        backend.break_requests(Request::Write, "files/b", fault);
        let entries = ["a", "b", "c"].map(|name| fixture.entry(name, name));
        let failed = writer
            .send_files(&outgoing(&fixture.path("src"), &entries))
            .await
            .unwrap();
        assert_eq!((failed.len(), failed[0].0.as_str()), (1, "b"), "{fault:?}");
        assert_eq!(backend.keys("files/"), ["files/a", "files/c"]);
        assert!(context.outage().is_none());
    }
}

#[tokio::test]
async fn a_file_that_has_vanished_or_cannot_be_read_does_not_fail_the_others() {
    for kind in [Kind::Plain, Kind::Folders] {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let writer = fixture.claim(backend.store(kind)).await;
        let entries = ["a", "b", "c"].map(|name| fixture.entry(name, name));
        for name in ["src/a", "src/b"] {
            fs::remove_file(fixture.path(name)).unwrap();
        }
        fs::create_dir(fixture.path("src/b")).unwrap();
        let failed = writer
            .send_files(&outgoing(&fixture.path("src"), &entries))
            .await
            .unwrap();
        let failed: Vec<_> = failed
            .iter()
            .map(|(path, error)| (path.as_str(), error.kind()))
            .collect();
        assert_eq!(
            failed,
            [("a", ErrorKind::SourceChanged), ("b", ErrorKind::Io)]
        );
        assert_eq!(backend.keys("files/"), ["files/c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_goes_down_fails_the_whole_call_in_twice_the_time_out() {
    for (kind, fault) in [
        (Kind::Plain, Fault::Fails),
        (Kind::Plain, Fault::Hangs),
        (Kind::Folders, Fault::Fails),
    ] {
        let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
        let writer = fixture.claim(backend.store(kind)).await;
        let is_down = Mutex::new(false);
        backend.set_rule(move |request, _| {
            let mut is_down = is_down.lock();
            *is_down |= request == Request::Write;
            is_down.then_some(fault)
        });
        let entries: Vec<_> = (0..300)
            .map(|it| fixture.entry(&it.to_string(), "log"))
            .collect();
        let start = Instant::now();
        let error = writer
            .send_files(&outgoing(&fixture.path("src"), &entries))
            .await
            .unwrap_err();
        assert!(error.is_retryable(), "{error}");
        assert!(
            start.elapsed() <= Duration::from_secs(61),
            "{kind:?}, {fault:?}"
        );
    }
}
