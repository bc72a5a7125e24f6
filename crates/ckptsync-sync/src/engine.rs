//! Transfers between local files and a `Storage`.

mod delete;
mod download;
mod in_memory;
mod parts;
mod receive;
mod requests;
mod sink;
mod upload;

pub use in_memory::Buffer;
pub use requests::Engine;
pub use sink::preallocate;
pub use upload::{OpenSource, Source, UploadLog};
