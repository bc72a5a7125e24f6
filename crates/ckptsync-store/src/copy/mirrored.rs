//! Copies objects into a store's `files/`. They have no hashes, so it goes by their sizes and by the
//! versions that the backends give them.

use std::collections::HashMap;

use ckptsync_core::{ErrorKind, Key, ObjectInfo, Result};
use ckptsync_sync::{CopiedObject, Meter};

use crate::deletion::DeletionPass;
use crate::id::Version;
use crate::share::MultipartLog;
use crate::store::each;
use crate::{Store, paths};

impl Store {
    /// Copies each object of `source` to its path in `files/`, and returns those that were copied. One
    /// that is there with the same size is copied only if `may_differ`.
    pub async fn copy_into_files(
        &self,
        source: &Self,
        objects: Vec<(ObjectInfo, Key)>,
        may_differ: impl Fn(&ObjectInfo) -> bool + Send,
    ) -> Result<Vec<ObjectInfo>> {
        let (from, to) = (source.engine_to("copy from")?, self.engine_to("copy to")?);
        let present = to.list(&paths::files(), None).await?.into_iter();
        let present: HashMap<Key, ObjectInfo> = present.map(|it| (it.key.clone(), it)).collect();
        let objects = objects
            .into_iter()
            .map(|(object, path)| (object, paths::files().join(&path)));
        let changed = Vec::from_iter(objects.filter(|(object, key)| match present.get(key) {
            Some(copy) if copy.size == object.size => {
                (copy.version.is_none() || copy.version != object.version) && may_differ(object)
            }
            _ => true,
        }));
        // No manifest is written for this version. It only names the multipart records.
        let log = &MultipartLog::new(self, Version::first(self.new_id(0, 0)), 0);
        let copy = |(object, key): (ObjectInfo, Key)| async move {
            let objects = vec![CopiedObject {
                from: object.key.clone(),
                to: key,
                size: object.size,
                hash: None,
            }];
            match to
                .copy_all(from, objects, log.clone(), &Meter::default())
                .await
            {
                // It has been deleted or shortened since it was listed.
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::debug!("{error}");
                    Ok(None)
                }
                copied => copied.map(|()| Some(object)),
            }
        };
        let copied = each(changed, copy).await;
        // This also aborts the uploads that have failed.
        DeletionPass::brief(self)
            .delete_records(log.records())
            .await;
        Ok(copied?.into_iter().flatten().collect())
    }
}
