//! `run`, `watch` and `scan`, as a user runs them, with small Python trainers and a local store.

mod archives;
mod commits;
mod ending;
mod late_files;
mod layouts;
mod machine;
mod nodes;
mod sidecar;
mod starting;
