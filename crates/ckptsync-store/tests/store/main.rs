//! The store on a local folder, where a test can see and change every object.

mod damage;
mod deleting;
mod fixture;
mod history;
mod manifests;
mod memory_backend;
mod mirroring;
mod nodes;
mod packed;
mod restoring;
mod retention;
mod saving;
mod transfers;
mod writing;
