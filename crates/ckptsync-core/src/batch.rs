//! Runs a batch of deletions so that one failure does not stop the others. The built-in backends
//! share this module, and it is not part of the stable API.

use futures::stream::{self, StreamExt};

use crate::Result;

const CONCURRENCY: usize = 16;

/// Runs every deletion to its end, several at a time, and [combines](combine) their results.
pub async fn run_all(deletions: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
    let results = stream::iter(deletions).buffer_unordered(CONCURRENCY);
    combine(results.collect::<Vec<_>>().await)
}

/// Returns one of the errors in `results`, if there are any.
///
/// A retryable error is preferred, because the caller would otherwise give up on objects that a
/// second attempt could delete. Ties are broken by the message, so that the same failures always
/// give the same error.
pub fn combine(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = results.into_iter().filter_map(Result::err);
    let chosen = errors.min_by_key(|error| (!error.is_retryable(), error.to_string()));
    chosen.map_or(Ok(()), Err)
}
