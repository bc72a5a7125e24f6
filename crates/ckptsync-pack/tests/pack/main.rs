//! Chunks, frames and indexes, in memory.

mod chunking;
mod codecs;
mod hostile;
mod samples;
