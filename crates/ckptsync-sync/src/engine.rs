//! Transfers between local files and a `Storage`.

mod copy;
mod delete;
mod download;
mod in_memory;
mod journal;
mod parts;
mod receive;
mod requests;
mod resume;
mod sink;
mod stream;
mod subfolder;
mod upload;

pub use copy::CopiedObject;
pub use in_memory::Buffer;
pub use journal::UploadJournal;
pub use requests::Engine;
pub use sink::preallocate;
pub use stream::ObjectWriter;
pub use upload::{OpenSource, Source, UploadLog};
