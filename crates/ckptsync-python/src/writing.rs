//! A transaction and its files.

use ckptsync::{Key, Metrics, Result};
use pyo3::prelude::*;

use crate::checkpoint::Checkpoint;
use crate::runtime::{Exclusive, wait};

#[pyclass(frozen)]
pub(crate) struct Transaction {
    transaction: Exclusive<ckptsync_store::Transaction>,
    step_in_name: Option<u64>,
}

#[pyclass(frozen)]
struct Writer(Exclusive<ckptsync_store::FileWriter>);

impl Transaction {
    pub(crate) fn new(transaction: ckptsync_store::Transaction, step_in_name: Option<u64>) -> Self {
        Self {
            transaction: Exclusive::new(transaction),
            step_in_name,
        }
    }
}

#[pymethods]
impl Transaction {
    fn create(&self, py: Python<'_>, path: Option<&str>, expected_size: u64) -> PyResult<Writer> {
        wait(py, async {
            let path = path.map(Key::new).transpose()?.unwrap_or_default();
            let writer = self
                .transaction
                .lock()
                .await?
                .create(&path, expected_size)?;
            Ok(Writer(Exclusive::new(writer)))
        })
    }

    fn invite(&self, py: Python<'_>, paths: Vec<Vec<String>>) -> PyResult<Vec<String>> {
        wait(py, async {
            let keys = paths
                .into_iter()
                .map(|it| it.into_iter().map(Key::new).collect());
            let keys: Vec<Vec<Key>> = keys.collect::<Result<_>>()?;
            self.transaction.lock().await?.invite(&keys).await
        })
    }

    fn receipt(&self, py: Python<'_>) -> PyResult<String> {
        wait(py, async {
            self.transaction.take().await?.into_receipt().await
        })
    }

    fn adopt(&self, py: Python<'_>, receipt: &str) -> PyResult<()> {
        wait(py, async { self.transaction.lock().await?.adopt(receipt) })
    }

    fn commit(&self, py: Python<'_>, step: Option<u64>, metrics: Metrics) -> PyResult<Checkpoint> {
        wait(py, async {
            let mut transaction = self.transaction.lock().await?;
            transaction
                .commit(step.or(self.step_in_name), metrics)
                .await
                .map(Checkpoint)
        })
    }

    /// Stops the uploads, and leaves what they have stored to a prune.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, async { self.transaction.take().await.map(drop) })
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, async { self.transaction.take().await?.abort().await })
    }
}

#[pymethods]
impl Writer {
    fn write(&self, py: Python<'_>, bytes: &[u8]) -> PyResult<()> {
        wait(py, async { self.0.lock().await?.write(bytes).await })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, async { self.0.take().await?.close().await })
    }
}
