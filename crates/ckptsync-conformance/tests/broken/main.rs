//! The suites pass a sound backend, and name the right case for each planted flaw.

mod storage;
mod sync_client;

use ckptsync_conformance::Failure;

fn assert_caught(bug: impl std::fmt::Debug, case: &str, failures: &[Failure]) {
    let caught = failures.iter().any(|failure| failure.case == case);
    assert!(caught, "{bug:?} passed {case}; failures: {failures:#?}");
}
