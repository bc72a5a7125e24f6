//! `ckptsync._native`: the Rust library as blocking calls for Python.
//!
//! The public API, with its types and documentation, is the package in `python/ckptsync`.

mod checkpoint;
mod error;
mod log;
mod reading;
mod runtime;
mod store;
mod writing;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<store::Store>()
}
