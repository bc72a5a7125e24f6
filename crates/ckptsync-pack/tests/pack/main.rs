//! Chunks, frames and indexes, in memory.

mod chunking;
mod codecs;
mod deltas;
mod hostile;
mod samples;
mod tensors;
