//! Streams one file to the service.
//!
//! OpenDAL takes a file as one stream, and an interrupted writer cannot resume. So a separate task
//! does the writing, and the calls that feed it can be dropped and repeated.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Payload, Result};
use futures::stream::{self, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::failure::change_kind;
use crate::kind::Kind;
use crate::service::Service;
use crate::staged_names;
use crate::transport::Chunks;

/// The number of bytes that are sent to an object store in one request.
pub(crate) const BLOCK_SIZE: usize = 8 << 20;
const CHUNKS_IN_QUEUE: usize = 2;
/// A caller that has sent nothing for this long is assumed to have abandoned the upload.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(30);

/// `None` marks the end of the file. If the channel closes before that, the file is abandoned.
type Piece = Option<Bytes>;

pub(crate) struct FileWriter {
    service: Arc<Service>,
    key: Key,
    staged: Option<Key>,
    pieces: mpsc::Sender<Piece>,
    /// The writing task, or `None` once it has been awaited.
    writing: Option<JoinHandle<Result<()>>>,
    sent: u64,
    is_waiting_for_service: bool,
    _stops_the_task_when_dropped: oneshot::Sender<()>,
}

impl FileWriter {
    pub(crate) async fn start(
        service: &Arc<Service>,
        key: &Key,
        upload: &str,
        length: Option<u64>,
    ) -> Result<Self> {
        let mut staged = None;
        if service.is_file_system() {
            service.prepare_staging(key).await?;
            staged = Some(staged_names::new_name(key, upload)?);
        }
        let (pieces, queue) = mpsc::channel(CHUNKS_IN_QUEUE);
        let (stop, stopped) = oneshot::channel();
        let task = Task {
            service: Arc::clone(service),
            key: key.clone(),
            staged: staged.clone(),
            length,
        };
        Ok(Self {
            service: Arc::clone(service),
            key: key.clone(),
            staged,
            pieces,
            writing: Some(tokio::spawn(task.run(chunks(queue), stopped))),
            sent: 0,
            is_waiting_for_service: false,
            _stops_the_task_when_dropped: stop,
        })
    }

    /// The number of bytes that have been passed to the writing task.
    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    /// Whether the last call was dropped while it waited for the service to accept more data.
    pub(crate) fn has_stalled(&self) -> bool {
        self.is_waiting_for_service
    }

    /// Sends the part of `body` that has not been sent yet. `body` starts at `offset` in the file.
    pub(crate) async fn send(&mut self, mut offset: u64, body: &Payload) -> Result<()> {
        // An object store's block reports no progress while it is sent, so with `chunks` the upload
        // would seem to stall.
        let mut chunks = match self.staged {
            Some(_) => body.chunks(),
            None => {
                let (bytes, starts) = (
                    body.bytes().clone(),
                    (0..body.bytes().len()).step_by(1 << 20),
                );
                stream::iter(starts.map(move |at| bytes.slice(at..bytes.len().min(at + (1 << 20)))))
                    .boxed()
            }
        };
        while let Some(chunk) = chunks.next().await {
            let taken = self.sent.saturating_sub(offset).min(chunk.len() as u64);
            offset += chunk.len() as u64;
            // A slice would keep the caller's whole buffer from being reused.
            let rest = Bytes::copy_from_slice(&chunk[taken as usize..]);
            if !rest.is_empty() {
                self.push(Some(rest)).await?;
                self.sent = offset;
            }
        }
        Ok(())
    }

    async fn push(&mut self, piece: Piece) -> Result<()> {
        self.is_waiting_for_service = true;
        let pushed = self.pieces.send(piece).await;
        self.is_waiting_for_service = false;
        if pushed.is_ok() {
            return Ok(());
        }
        self.wait().await?;
        let action = self.service.action("write", &self.key);
        let message = format!("{action}: the server stopped reading");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Ends the file and waits until the service has received all of it. After an error, the file
    /// must be started again.
    pub(crate) async fn close(&mut self) -> Result<()> {
        // If the task has already ended, `wait` returns its result.
        let _ = self.pieces.send(None).await;
        self.wait().await
    }

    /// Renames the closed file to its key. This can be retried.
    pub(crate) async fn publish(&self) -> Result<()> {
        match &self.staged {
            Some(staged) => self.service.publish(staged, &self.key, self.sent).await,
            None => Ok(()),
        }
    }

    /// Removes the closed file instead of publishing it. If that fails, it is removed later with
    /// other leftovers.
    pub(crate) async fn discard(self) {
        if let Some(staged) = &self.staged {
            let _ = self.service.remove(staged).await;
        }
    }

    async fn wait(&mut self) -> Result<()> {
        let Some(writing) = &mut self.writing else {
            return Ok(());
        };
        let outcome = writing.await;
        self.writing = None;
        outcome.map_err(|cause| {
            Error::new(ErrorKind::Other, self.service.action("write", &self.key)).with_cause(cause)
        })?
    }
}

fn chunks(queue: mpsc::Receiver<Piece>) -> Chunks {
    let chunks = stream::try_unfold(queue, |mut queue| async move {
        match timeout(IDLE_TIMEOUT, queue.recv()).await {
            Ok(Some(piece)) => Ok(piece.map(|chunk| (chunk, queue))),
            _ => Err(io::Error::other("the upload was abandoned")),
        }
    });
    chunks.fuse().boxed()
}

struct Task {
    service: Arc<Service>,
    key: Key,
    staged: Option<Key>,
    length: Option<u64>,
}

impl Task {
    async fn run(self, chunks: Chunks, stopped: oneshot::Receiver<()>) -> Result<()> {
        let outcome = tokio::select! {
            outcome = self.write(chunks) => outcome,
            _ = stopped => Err(Error::new(ErrorKind::Other, "the upload was abandoned")),
        };
        if let (Err(_), Some(staged)) = (&outcome, self.staged) {
            // Clean up in the background, so that the caller does not wait on a connection that has
            // just failed.
            tokio::spawn(
                async move { timeout(CLEANUP_TIMEOUT, self.service.remove(&staged)).await },
            );
        }
        outcome.map_err(|error| change_kind(error, ErrorKind::NotFound, ErrorKind::Unavailable))
    }

    async fn write(&self, mut chunks: Chunks) -> Result<()> {
        let (service, key) = (&self.service, &self.key);
        let path = service.path(self.staged.as_ref().unwrap_or(key))?;
        let operator = service.operator.clone();
        if service.kind.uploads_in_one_request() {
            let operator = service
                .transport
                .streaming(chunks, self.length)
                .install_in(operator);
            let write = operator.write(&path, "the transport replaces this");
            return service.call("write", key, write).await.map(drop);
        }
        let operator = service.transport.retrying().install_in(operator);
        let writer = match service.kind {
            Kind::Sftp => operator.writer_with(&path),
            _ => operator.writer_with(&path).chunk(BLOCK_SIZE),
        };
        let mut writer = service.call("write", key, writer.into_future()).await?;
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|cause| {
                Error::new(ErrorKind::Unavailable, service.action("write", key)).with_cause(cause)
            })?;
            service.call("write", key, writer.write(chunk)).await?;
        }
        service.call("write", key, writer.close()).await.map(drop)
    }
}
