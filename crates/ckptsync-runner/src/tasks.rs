//! Background tasks, which end when their handles are dropped.

use tokio_util::task::AbortOnDropHandle;

pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}
