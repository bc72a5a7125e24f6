//! The test cases' type, their runner, and the assertions that both suites use.

use std::fmt;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use futures::future::BoxFuture;

const TIME_LIMIT: Duration = Duration::from_secs(300);

/// A case that a backend did not pass.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The name of the case, such as `a_put_replaces_the_whole_object`.
    pub case: &'static str,
    /// What happened instead.
    pub reason: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.case, self.reason)
    }
}

/// Fetches a stored file without the backend under test.
pub(crate) type Reader = dyn Fn(Key) -> BoxFuture<'static, io::Result<Vec<u8>>> + Send + Sync;

pub(crate) struct Case<S> {
    pub(crate) name: &'static str,
    pub(crate) run: for<'a> fn(&'a S, Key) -> BoxFuture<'a, Result<()>>,
}

/// Builds a list of cases, each named after its function.
macro_rules! cases {
    ($($function:ident),+ $(,)?) => {
        &[$($crate::case::Case {
            name: stringify!($function),
            run: |harness, folder| Box::pin($function(harness, folder)),
        }),+]
    };
}

/// Fails the case with a message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::case::violation(format!($($message)+)));
        }
    };
}

pub(crate) use {cases, ensure};

pub(crate) fn violation(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Other, message)
}

/// Runs the cases of each group that applies, one by one, each with a folder of its own.
pub(crate) async fn check<S>(harness: &S, groups: &[(bool, &[Case<S>])]) -> Vec<Failure> {
    let chosen = groups.iter().filter(|(applies, _)| *applies);
    let chosen: Vec<&Case<S>> = chosen.flat_map(|(_, cases)| *cases).collect();
    let mut failures = Vec::new();
    for case in chosen {
        let running = (case.run)(harness, at(&Key::root(), case.name));
        let reason = match tokio::time::timeout(TIME_LIMIT, running).await {
            Ok(Ok(())) => continue,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it did not end within {TIME_LIMIT:?}"),
        };
        let case = case.name;
        failures.push(Failure { case, reason });
    }
    failures
}

pub(crate) fn assert_passed(failures: &[Failure]) {
    let lines: Vec<String> = failures.iter().map(Failure::to_string).collect();
    assert!(
        lines.is_empty(),
        "the backend breaks its contract:\n  {}",
        lines.join("\n  ")
    );
}

pub(crate) fn at(folder: &Key, path: &str) -> Key {
    folder.join(&Key::new(path).expect("the suite's own names are valid"))
}

/// Returns bytes that do not compress, and that differ for each seed.
pub(crate) fn random_bytes(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

pub(crate) fn same_bytes(what: impl fmt::Display, found: &[u8], expected: &[u8]) -> Result<()> {
    let (length, wanted) = (found.len(), expected.len());
    ensure!(length == wanted, "{what} has {length} bytes, not {wanted}");
    ensure!(
        found == expected,
        "{what} differs from the bytes that were sent"
    );
    Ok(())
}

/// Compares two lists in any order. The error shows only the first difference, since a listing can
/// be long.
pub(crate) fn same_items<T: Ord + fmt::Debug>(
    what: impl fmt::Display,
    mut found: Vec<T>,
    expected: Vec<T>,
) -> Result<()> {
    found.sort();
    for item in expected {
        match found.binary_search(&item) {
            Ok(place) => drop(found.remove(place)),
            Err(_) => {
                let some = &found[..found.len().min(3)];
                return Err(violation(format!(
                    "{what} lacks {item:?}, and has {some:?}"
                )));
            }
        }
    }
    ensure!(found.is_empty(), "{what} also has {:?}", found[0]);
    Ok(())
}

pub(crate) fn fails_with<T>(kind: ErrorKind, what: &str, outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == kind => Ok(()),
        Err(error) => Err(violation(format!(
            "{what} failed with {:?}, not {kind:?}: {error}",
            error.kind()
        ))),
        Ok(_) => Err(violation(format!("{what} did not fail with {kind:?}"))),
    }
}

/// Retries temporary failures as ckptsync would, since a backend may report one when calls race.
pub(crate) async fn retrying<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    for _ in 0..20 {
        match call().await {
            Err(error) if error.is_retryable() => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    call().await
}

pub(crate) async fn check_independently(
    reader: Option<&Reader>,
    key: &Key,
    expected: &[u8],
) -> Result<()> {
    let Some(reader) = reader else {
        return Ok(());
    };
    let found = reader(key.clone()).await.map_err(|cause| {
        violation(format!("another client cannot read \"{key}\"")).with_cause(cause)
    })?;
    same_bytes(
        format!("\"{key}\", as read by another client,"),
        &found,
        expected,
    )
}
