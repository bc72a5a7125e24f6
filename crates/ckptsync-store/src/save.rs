//! Commits one checkpoint without claiming an epoch, so it may run while a writer is active.

use std::path::{Component, Path};
use std::pin::pin;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::blocking;
use ckptsync_tree::{Entry, EntryKind, Scratch, walk};
use jiff::SignedDuration;

use crate::commit::Commit;
use crate::id::Version;
use crate::manifest::Author;
use crate::merge::Offers;
use crate::records::RECORD_LIFETIME;
use crate::share::Sent;
use crate::{Checkpoint, Draft, Store};

/// How often a long save renews its record, so that it is not mistaken for one that has died.
pub(crate) const RENEW_EVERY: Duration = Duration::from_hours(1);

impl Store {
    /// Whether `checkpoint` has every file of `draft`, with the same bytes.
    pub async fn has_files_of(&self, checkpoint: &Checkpoint, draft: &Draft) -> Result<bool> {
        let manifest = self.read_manifest(checkpoint.version).await?;
        for entry in draft.entries.iter().filter(|it| it.is_file()) {
            let stored = manifest.entry(entry.path.as_str()).and_then(|it| it.file());
            let path = draft.root.join(&entry.path);
            let local = ckptsync_sync::blocking(move || ckptsync_sync::hash_file(&path)).await?;
            if stored.is_none_or(|it| (it.size, it.hash) != local) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Commits `draft`, as [`Draft::of_path`] gives it, as the newest checkpoint.
    pub async fn save(&self, draft: &Draft) -> Result<Checkpoint> {
        self.refuse_inside(&draft.root.join(&draft.name))?;
        warn_of_outside_links(draft);
        self.save_if(draft, check_no_entry_came_or_went(draft))
            .await
    }

    /// Like [`Self::save`], for a draft whose files nobody else can change.
    pub async fn save_held(&self, draft: &Draft) -> Result<Checkpoint> {
        self.save_if(draft, async { Ok(()) }).await
    }

    /// `check` is awaited between the upload and the commit.
    async fn save_if(
        &self,
        draft: &Draft,
        check: impl Future<Output = Result<()>>,
    ) -> Result<Checkpoint> {
        let catalog = self.catalog().await?.unless_too_new()?;
        let epoch = catalog.view.last_epoch();
        let version = Version::first(self.new_id(epoch, catalog.view.last_sequence(epoch) + 1));
        let offers = Offers::of(draft, 1, None);
        let store = self.clone().with_earlier_files_in(&draft.root);
        let commit = Commit::new(&store, version, Author::Save, draft, offers)?;
        commit.share.build_on(&catalog);
        let sent = match self.upload_checked(&commit, draft, check).await {
            Ok(sent) => sent,
            Err(error) => {
                if !error.is_retryable() && self.can_remove() {
                    commit.discard().await;
                }
                return Err(error);
            }
        };
        let records = commit.records();
        let summary = commit.publish(sent).await?;
        self.try_delete_records(records).await;
        let checkpoint = Checkpoint::new(self.location(), &summary);
        catalog.warn_if_behind(&checkpoint);
        Ok(checkpoint)
    }

    async fn upload_checked(
        &self,
        commit: &Commit,
        draft: &Draft,
        check: impl Future<Output = Result<()>>,
    ) -> Result<Sent> {
        let scratch = self
            .moves_only_folders()
            .then(|| Scratch::near(&draft.root))
            .transpose()?;
        let upload = commit.upload(scratch.as_ref().map_or(Path::new(""), Scratch::path));
        let sent = self.while_announced(&draft.name, || commit.announce(), upload);
        let sent = sent.await?;
        check.await.map(|()| sent)
    }

    /// Runs the `upload` of the checkpoint `name`, whose save record `announce` writes and renews.
    pub(crate) async fn while_announced<T, Announcing: Future<Output = Result<()>>>(
        &self,
        name: &Key,
        announce: impl Fn() -> Announcing,
        upload: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut upload, mut renewed) = (pin!(upload), self.now());
        announce().await?;
        loop {
            let done = tokio::time::timeout(RENEW_EVERY, &mut upload).await;
            let before = std::mem::replace(&mut renewed, self.now());
            if done.is_err() {
                announce().await?;
            }
            // Half the time is left as a margin for the clock of whoever collects.
            check_alive(self.now().duration_since(before), name)?;
            if let Ok(sent) = done {
                return sent;
            }
        }
    }
}

pub(crate) fn check_alive(silence: SignedDuration, name: &Key) -> Result<()> {
    if silence > RECORD_LIFETIME / 2 {
        let message = format!(
            "cannot save {name}: the upload stalled for so long that its files may have been collected"
        );
        return Err(Error::new(ErrorKind::Other, message).with_hint("save it again"));
    }
    Ok(())
}

async fn check_no_entry_came_or_went(draft: &Draft) -> Result<()> {
    let (root, name) = (draft.root.clone(), draft.name.clone());
    let now = blocking(move || walk(&root, &name, |_| false).complete()).await?;
    let same = |(a, b): (&Entry, &Entry)| a.path == b.path && a.kind == b.kind;
    if now.len() == draft.entries.len() && now.iter().zip(&draft.entries).all(same) {
        return Ok(());
    }
    let path = draft.root.join(&draft.name);
    let message = format!("{} changed while it was being read", path.display());
    Err(Error::new(ErrorKind::SourceChanged, message).with_hint("try again when it is finished"))
}

fn warn_of_outside_links(draft: &Draft) {
    for entry in &draft.entries {
        let EntryKind::Symlink(target) = &entry.kind else {
            continue;
        };
        // The number of folders between the checkpoint and the link.
        let depth = entry.path.as_str().matches('/').count().saturating_sub(1);
        let end = Path::new(target)
            .components()
            .try_fold(depth, |depth, part| match part {
                Component::Normal(_) => Some(depth + 1),
                Component::CurDir => Some(depth),
                Component::ParentDir => depth.checked_sub(1),
                Component::RootDir | Component::Prefix(_) => None,
            });
        if end.is_none() {
            tracing::warn!(
                "{} is saved as a link; what it points to, {target}, is not saved",
                entry.path
            );
        }
    }
}
