//! Captures what the library logs.

use std::fs;

/// The lines that `work` logs on this thread.
pub fn logged_by(work: impl FnOnce()) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(file.reopen().unwrap());
    // With only one subscriber, tracing caches per call site whether an event is enabled, so a test
    // on another thread could disable an event for this one.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    tracing::subscriber::with_default(subscriber.finish(), work);
    let text = fs::read_to_string(&file).unwrap();
    text.lines().map(str::to_owned).collect()
}
