//! The bytes of the packed layout: where files are cut, how a chunk is compressed, and what packs
//! and indexes look like. `docs/store-format.md` specifies the last three.
//!
//! Everything here works in memory. It knows nothing of files, backends or checkpoints, and treats
//! everything that it decodes as untrusted.
//!
//! This crate is internal. Its API may change in any release; use the `ckptsync` crate.

mod chunking;
mod codec;
mod cursor;
mod fault;
mod frame;
mod index;
mod planes;

pub use chunking::{Geometry, Segment};
pub use fault::Fault;
pub use frame::{Frame, MAX_CHUNK, MAX_PACK, Packer, Unpacker, frames, place_frame};
pub use index::{ChunkRef, Index, MAX_INDEX, Place, Recipe};
