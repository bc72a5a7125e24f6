//! Multipart uploads. The parts are passed in order to one [`FileWriter`].

use std::collections::HashMap;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Payload, Result, UploadPart};
use parking_lot::Mutex;

use crate::failure::change_kind;
use crate::file_writer::FileWriter;
use crate::service::Service;
use crate::staged_names;

/// The writer is `None` before the first part, and after a failure.
type Upload = Arc<tokio::sync::Mutex<Option<FileWriter>>>;
type Open = HashMap<(Key, String), Upload>;

pub(crate) struct Uploads {
    service: Arc<Service>,
    open: Mutex<Open>,
}

impl Uploads {
    pub(crate) fn new(service: Arc<Service>) -> Self {
        let open = Mutex::default();
        Self { service, open }
    }

    pub(crate) fn start(&self, key: &Key) -> Result<String> {
        let id = staged_names::new_id()?;
        self.open
            .lock()
            .insert((key.clone(), id.clone()), Upload::default());
        Ok(id)
    }

    pub(crate) async fn put_part(
        &self,
        key: &Key,
        id: &str,
        part: UploadPart,
        body: &Payload,
    ) -> Result<String> {
        let upload = self.find(key, id)?;
        let mut upload = upload.lock().await;
        upload.take_if(|writer| writer.has_stalled());
        let writer = match &mut *upload {
            Some(writer) => writer,
            None if part.offset > 0 => return Err(self.gone(key)),
            None => upload.insert(FileWriter::start(&self.service, key, id, None).await?),
        };
        if part.offset > writer.sent() {
            return Err(self.incomplete(key));
        }
        if let Err(error) = writer.send(part.offset, body).await {
            *upload = None;
            // Retrying this part helps only if no earlier part was lost with the writer.
            return Err(if part.offset > 0 {
                as_lost_upload(error)
            } else {
                error
            });
        }
        Ok((part.offset + body.bytes().len() as u64).to_string())
    }

    pub(crate) async fn complete(&self, key: &Key, id: &str, receipts: &[String]) -> Result<()> {
        let upload = self.find(key, id)?;
        let mut upload = upload.lock().await;
        let writer = upload.as_mut().ok_or_else(|| self.gone(key))?;
        if receipts.last() != Some(&writer.sent().to_string()) {
            return Err(self.incomplete(key));
        }
        if let Err(error) = writer.close().await {
            *upload = None;
            return Err(as_lost_upload(error));
        }
        writer.publish().await?;
        self.forget(key, id);
        Ok(())
    }

    /// The id is only compared with file names, so a malicious id from the store can do no harm.
    pub(crate) async fn abort(&self, key: &Key, id: &str) -> Result<()> {
        self.forget(key, id);
        match self.service.is_file_system() {
            true => {
                self.service
                    .remove_leftovers(&[staged_names::upload_prefix(key, id)])
                    .await
            }
            false => Ok(()),
        }
    }

    fn find(&self, key: &Key, id: &str) -> Result<Upload> {
        let upload = self.open.lock().get(&(key.clone(), id.to_owned())).cloned();
        upload.ok_or_else(|| self.gone(key))
    }

    fn forget(&self, key: &Key, id: &str) {
        self.open.lock().remove(&(key.clone(), id.to_owned()));
    }

    fn gone(&self, key: &Key) -> Error {
        let message = format!(
            "{}: its upload no longer exists",
            self.service.action("write", key)
        );
        Error::new(ErrorKind::NotFound, message)
    }

    fn incomplete(&self, key: &Key) -> Error {
        let message = format!("{}: a part is missing", self.service.action("write", key));
        Error::new(ErrorKind::Invalid, message)
    }
}

/// Changes a retryable error so that the caller starts the file again, rather than repeating the
/// call.
fn as_lost_upload(error: Error) -> Error {
    change_kind(error, ErrorKind::Unavailable, ErrorKind::NotFound)
}
