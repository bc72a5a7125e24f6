//! A job's output, line by line, in bounded memory.

use std::borrow::Cow;

/// A longer line is handed over in pieces.
const LINE_BYTES: usize = 64 << 10;

/// Which of a job's outputs a [`Line`] is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StdStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// A line that a job has printed, without its ending: `\n`, `\r\n`, or the `\r` of a progress bar.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Line<'a> {
    /// Where it was printed.
    pub stream: StdStream,
    /// At most 64 KiB, which need not be UTF-8.
    pub bytes: &'a [u8],
    /// The line is longer, and continues in the next one from this stream.
    pub is_partial: bool,
}

impl<'a> Line<'a> {
    /// The text, with U+FFFD for whatever is not UTF-8.
    pub fn text(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes)
    }
}

/// A function that is called with each line.
pub type Listener = dyn Fn(&Line<'_>) + Send + Sync;

/// Cuts one stream into lines, wherever its chunks end.
pub(crate) struct Lines<'a> {
    stream: StdStream,
    listener: &'a Listener,
    unfinished: Vec<u8>,
    after_return: bool,
}

impl<'a> Lines<'a> {
    pub fn new(stream: StdStream, listener: &'a Listener) -> Self {
        Self {
            stream,
            listener,
            unfinished: Vec::new(),
            after_return: false,
        }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        for piece in chunk.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let was_after_return = self.after_return;
            self.after_return = piece.ends_with(b"\r");
            match piece {
                b"\n" if was_after_return => {}
                [text @ .., b'\n' | b'\r'] => {
                    self.extend(text);
                    self.emit(self.unfinished.len(), false);
                }
                text => self.extend(text),
            }
        }
    }

    /// Emits a last line that has no ending.
    pub fn finish(mut self) {
        if !self.unfinished.is_empty() {
            self.emit(self.unfinished.len(), false);
        }
    }

    fn extend(&mut self, text: &[u8]) {
        self.unfinished.extend_from_slice(text);
        while self.unfinished.len() > LINE_BYTES {
            let starts_character = |at: &usize| self.unfinished[*at] & 0xc0 != 0x80;
            let cut = (LINE_BYTES - 3..=LINE_BYTES).rfind(starts_character);
            self.emit(cut.unwrap_or(LINE_BYTES), true);
        }
    }

    fn emit(&mut self, length: usize, is_partial: bool) {
        (self.listener)(&Line {
            stream: self.stream,
            bytes: &self.unfinished[..length],
            is_partial,
        });
        self.unfinished.drain(..length);
    }
}
