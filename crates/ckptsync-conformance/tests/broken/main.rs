//! Checks that the suites pass a correct backend, and fail the right case for each deliberate bug.

mod storage;
mod sync_client;

use ckptsync_conformance::Failure;

fn assert_caught(bug: impl std::fmt::Debug, case: &str, failures: &[Failure]) {
    let caught = failures.iter().any(|failure| failure.case == case);
    assert!(caught, "{bug:?} passed {case}; failures: {failures:#?}");
}
