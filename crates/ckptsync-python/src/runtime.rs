//! Runs futures for Python: without the GIL, until Ctrl-C, and again after a fork.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{mem, process, thread};

use ckptsync::Result;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tracing::{Dispatch, dispatcher};

use crate::error::{exception, invalid};
use crate::log::Messages;

/// How often a waiting call looks for signals and messages.
const CHECK_EVERY: Duration = Duration::from_millis(50);
/// A training node may have hundreds of cores, and a process for each GPU.
const MOST_WORKERS: usize = 16;

/// The threads of one process. A fork has none of them, so it starts its own and never drops these.
struct Threads {
    process: u32,
    runtime: Runtime,
    messages: Messages,
    dispatch: Dispatch,
}

impl Threads {
    /// The lock is only held together with the GIL, so no fork can find it taken.
    fn of_this_process(_: Python<'_>) -> PyResult<&'static Self> {
        static CURRENT: Mutex<Option<&'static Threads>> = Mutex::new(None);
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(threads) = current.filter(|it| it.process == process::id()) {
            return Ok(threads);
        }
        let (messages, cores) = (Messages::default(), thread::available_parallelism());
        let dispatch = messages.dispatch();
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores.map_or(1, usize::from).min(MOST_WORKERS))
            .thread_name("ckptsync")
            .on_thread_start({
                let dispatch = dispatch.clone();
                move || mem::forget(dispatcher::set_default(&dispatch))
            })
            .enable_all()
            .build()?;
        Ok(*current.insert(Box::leak(Box::new(Self {
            process: process::id(),
            runtime,
            messages,
            dispatch,
        }))))
    }
}

/// Runs `work` to its end. If a signal handler raises an exception, `work` is dropped.
pub(crate) fn wait<T: Send>(
    py: Python<'_>,
    work: impl Future<Output = Result<T>> + Send,
) -> PyResult<T> {
    let threads = Threads::of_this_process(py)?;
    let mut work = Box::pin(work);
    loop {
        let for_a_while = async { tokio::time::timeout(CHECK_EVERY, &mut work).await };
        let ended = py.detach(|| {
            dispatcher::with_default(&threads.dispatch, || threads.runtime.block_on(for_a_while))
        });
        threads.messages.log(py)?;
        match ended {
            Ok(result) => return result.map_err(|error| exception(py, &error)),
            Err(_) => py.check_signals()?,
        }
    }
}

/// A value that only the process that has made it may use or drop. In a fork, even dropping it would
/// disturb the parent's connections and locks.
pub(crate) struct ProcessBound<T> {
    process: u32,
    value: Option<T>,
}

impl<T> ProcessBound<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            process: process::id(),
            value: Some(value),
        }
    }

    pub(crate) fn get(&self) -> Result<&T> {
        let value = self
            .value
            .as_ref()
            .filter(|_| self.process == process::id());
        value.ok_or_else(|| {
            invalid("this was opened before a fork, and belongs to the parent process")
        })
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}

/// A [`ProcessBound`] value that threads use in turn, until one of them ends it.
pub(crate) struct Exclusive<T>(ProcessBound<tokio::sync::Mutex<Option<T>>>);

impl<T> Exclusive<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(ProcessBound::new(Some(value).into()))
    }

    pub(crate) async fn lock(&self) -> Result<tokio::sync::MappedMutexGuard<'_, T>> {
        let guard = self.0.get()?.lock().await;
        tokio::sync::MutexGuard::try_map(guard, Option::as_mut).map_err(|_| closed())
    }

    pub(crate) async fn take(&self) -> Result<T> {
        self.0.get()?.lock().await.take().ok_or_else(closed)
    }
}

fn closed() -> ckptsync::Error {
    invalid("it is closed")
}
