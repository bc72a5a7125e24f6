//! What the library logs.

use std::fs;

/// The lines that `work` logs on this thread.
pub fn logged_by(work: impl FnOnce()) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(file.reopen().unwrap());
    // With one subscriber alone, tracing would let a test on another thread switch an event off.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    tracing::subscriber::with_default(subscriber.finish(), work);
    let text = fs::read_to_string(&file).unwrap();
    text.lines().map(str::to_owned).collect()
}
