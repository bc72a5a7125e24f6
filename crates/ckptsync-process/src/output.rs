//! Collects what a tool prints.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

const TAIL_BYTES: usize = 2048;

/// What a tool has printed: how much, and the end of its stderr.
#[derive(Debug, Default)]
pub(crate) struct Output {
    bytes: AtomicU64,
    tail: Mutex<VecDeque<u8>>,
    log: Option<File>,
}

impl Output {
    pub(crate) fn new(log: Option<File>) -> Self {
        Self {
            log,
            ..Self::default()
        }
    }

    /// Reads both pipes to their ends, so that the tool never blocks on a full one.
    pub(crate) async fn drain(
        &self,
        stdout: Option<impl AsyncRead + Unpin>,
        stderr: Option<impl AsyncRead + Unpin>,
    ) {
        let keep_tail = |chunk: &[u8]| {
            let mut tail = self.tail.lock();
            tail.extend(chunk);
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        };
        tokio::join!(self.read(stdout, |_| {}), self.read(stderr, keep_tail));
    }

    async fn read(&self, pipe: Option<impl AsyncRead + Unpin>, keep: impl Fn(&[u8])) {
        let Some(mut pipe) = pipe else { return };
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
            self.bytes.fetch_add(length as u64, Ordering::Relaxed);
            keep(&buffer[..length]);
            if let Some(mut log) = self.log.as_ref() {
                // A full disk under the log must not fail an upload.
                let _ = log.write_all(&buffer[..length]);
            }
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    /// The end of stderr, on one line.
    pub(crate) fn stderr(&self) -> String {
        let mut tail = self.tail.lock();
        let text = String::from_utf8_lossy(tail.make_contiguous());
        let lines = text.split(['\n', '\r']).map(str::trim);
        let lines: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
        lines.join("; ").replace(char::is_control, " ")
    }
}
