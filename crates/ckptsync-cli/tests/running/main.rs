//! `run`, `watch` and `scan`, as a user runs them, with small Python trainers and a local store.

mod archives;
mod commits;
mod deltas;
mod ending;
mod inferred;
mod invented;
mod late_files;
mod layouts;
mod machine;
mod nodes;
mod operating;
mod preemption;
mod resuming;
mod rows;
mod sidecar;
mod starting;
mod sweeps;
