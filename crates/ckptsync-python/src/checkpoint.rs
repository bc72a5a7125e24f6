//! A checkpoint as it was listed.

use std::time::SystemTime;

use ckptsync::Metrics;
use pyo3::prelude::*;

#[pyclass(frozen)]
pub(crate) struct Checkpoint(pub(crate) ckptsync::Checkpoint);

#[pymethods]
impl Checkpoint {
    /// Its id, name, step, metrics, size, time of creation, and whether it is pinned.
    fn fields(&self) -> (String, String, Option<u64>, Metrics, u64, f64, bool) {
        let it = &self.0;
        let created = it
            .created
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let (id, name) = (it.id.to_string(), it.name.to_string());
        (
            id,
            name,
            it.step,
            it.metrics.clone(),
            it.bytes,
            created.as_secs_f64(),
            it.pinned,
        )
    }
}
