//! The store on a local folder, where a test can see and change every object.

mod damage;
mod fixture;
mod manifests;
mod packed;
mod restoring;
mod retention;
mod saving;
mod transfers;
mod writing;
