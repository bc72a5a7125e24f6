//! When a writer starts an [`EarlyUpload`], hands it to a commit, or gives it up.

use std::path::Path;

use ckptsync_core::Result;
use ckptsync_tree::Entry;

use super::{Slot, State, Writer};
use crate::Draft;
use crate::draft::outgoing;
use crate::early::EarlyUpload;
use crate::id::Version;

impl Writer {
    /// Whether [`Self::send_early`] does anything. Other nodes send their files only when a commit asks.
    pub fn can_send_early(&self) -> bool {
        self.nodes() == 1 && !self.store.moves_only_folders()
    }

    /// Starts to send `files`, which are below `root`, for the next checkpoint that finishes. Each call
    /// must name all files of that save that are ready. If one of them changes or goes, nothing more is
    /// sent early for it, so that a file that is written again and again is not sent each time.
    pub async fn send_early(&self, root: &Path, files: &[Entry]) -> Result<()> {
        let files = outgoing(root, files.iter());
        let (sequence, is_begun) = {
            let mut state = self.state.lock();
            if state
                .early
                .as_ref()
                .is_some_and(|it| !it.is_part_of(&files))
            {
                state.abandon_early();
            }
            let sequence = state.next_sequence();
            if !self.can_send_early() || files.is_empty() || state.not_early == Some(sequence) {
                return Ok(());
            }
            (sequence, state.early.is_some())
        };
        let catalog = match !is_begun && self.store.packing.writes_packs() {
            true => Some(self.cached_catalog(&self.store).await?),
            false => None,
        };
        let mut state = self.state.lock();
        if !is_begun && state.next_sequence() == sequence && !state.replaced {
            let version = Version::first(self.store.new_id(self.epoch, sequence));
            state.early = Some(EarlyUpload::new(
                &self.store,
                version,
                catalog.as_ref(),
                &files,
            ));
        }
        if let Some(early) = &mut state.early {
            early.add(files);
        }
        Ok(())
    }

    /// Stops sending a save that will not finish. The next collection deletes its files.
    pub fn stop_sending_early(&self) {
        self.state.lock().abandon_early();
    }

    /// The early upload, if it is of `draft`. Any other is given up, and the commit may still reuse
    /// its files through the journal.
    pub(super) fn take_early(&self, slot: &Slot, draft: &Draft) -> Option<EarlyUpload> {
        let mut state = self.state.lock();
        let early = state.early.take_if(|it| {
            it.version.id.sequence == slot.sequence
                && it.is_part_of(&draft.outgoing(&Default::default(), 0))
        });
        state.abandon_early();
        early
    }
}

impl State {
    fn abandon_early(&mut self) {
        if let Some(EarlyUpload { version, .. }) = self.early.take() {
            self.abandoned.insert(version, None);
            self.not_early = Some(version.id.sequence);
        }
    }
}
