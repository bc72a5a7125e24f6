//! The files of a checkpoint.

use ckptsync::Key;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::runtime::{Exclusive, ProcessBound, wait};

/// Python copies each piece once more, and at this size it is still in the CPU's cache then.
const PIECE: usize = 512 << 10;

#[pyclass(frozen)]
pub(crate) struct Reading(ProcessBound<ckptsync_store::Reading>);

#[pyclass(frozen)]
struct Reader {
    reader: Exclusive<ckptsync_store::FileReader>,
    #[pyo3(get)]
    size: u64,
}

impl Reading {
    pub(crate) fn new(reading: ckptsync_store::Reading) -> Self {
        Self(ProcessBound::new(reading))
    }
}

#[pymethods]
impl Reading {
    fn files(&self, py: Python<'_>) -> PyResult<Vec<(String, u64)>> {
        wait(py, async {
            Ok(self
                .0
                .get()?
                .files()
                .map(|(path, size)| (path.to_string(), size))
                .collect())
        })
    }

    fn open(&self, py: Python<'_>, path: &str, is_checked: bool) -> PyResult<Reader> {
        let reader = wait(py, async {
            self.0.get()?.open(&Key::new(path)?, is_checked).await
        })?;
        Ok(Reader {
            size: reader.size(),
            reader: Exclusive::new(reader),
        })
    }
}

#[pymethods]
impl Reader {
    /// The first piece of the bytes from `start` to `end`.
    fn read<'py>(&self, py: Python<'py>, start: u64, end: u64) -> PyResult<Bound<'py, PyBytes>> {
        let piece = wait(py, async {
            self.reader.lock().await?.read(start..end, PIECE).await
        })?;
        Ok(PyBytes::new(py, &piece))
    }
}
