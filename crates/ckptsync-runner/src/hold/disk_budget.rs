//! Makes sure that the checkpoints we hold leave the trainer room for its next save.
//!
//! A hard link costs nothing while the trainer keeps the file. Once the trainer deletes it, our link
//! is what keeps the space in use, and a store that is slow or away would let such links fill the disk.

use std::collections::HashMap;

use ckptsync_core::Key;
use ckptsync_watch::{Event, Serial};

/// Estimates the size of the next save from the last two.
#[derive(Default)]
pub(crate) struct DiskBudget {
    latest: Option<Serial>,
    /// By path, because a revision may bring another version of a file.
    latest_sizes: HashMap<Key, u64>,
    previous_bytes: u64,
}

impl DiskBudget {
    pub fn observe(&mut self, event: &Event) {
        let held = match event {
            Event::Finished(serial, held) => {
                self.latest = Some(*serial);
                self.previous_bytes = self.latest_sizes.drain().map(|(_, size)| size).sum();
                held
            }
            Event::Revised(serial, held) if self.latest == Some(*serial) => held,
            _ => return,
        };
        let entries = held.entries.iter().chain(&held.companions);
        let files = entries.filter(|entry| entry.is_file());
        self.latest_sizes
            .extend(files.map(|file| (file.path.clone(), file.stamp.size)));
    }

    /// Whether something that is held must be given up when the disk has `free` bytes left, and the trainer has
    /// already `written` some of its next save.
    pub fn must_release(&self, is_only_one: bool, free: u64, written: u64) -> bool {
        let save = self.previous_bytes.max(self.latest_sizes.values().sum());
        // The margin is for saves that grow, and for logs. It is waived when only one checkpoint is
        // held, because otherwise no upload would ever complete on a small disk with a slow link.
        let margin = if is_only_one { 0 } else { save / 2 };
        free < save.saturating_sub(written) + margin
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn must_release(is_only_one: bool, free: u64, written: u64) -> bool {
        let budget = DiskBudget {
            previous_bytes: 100,
            ..DiskBudget::default()
        };
        budget.must_release(is_only_one, free, written)
    }

    #[test]
    fn room_is_kept_for_one_and_a_half_saves() {
        assert!(must_release(false, 149, 0) && !must_release(false, 150, 0));
    }

    #[test]
    fn the_only_held_checkpoint_stays_for_as_long_as_one_save_fits() {
        assert!(must_release(true, 99, 0) && !must_release(true, 100, 0));
    }

    #[test]
    fn a_save_in_progress_needs_room_only_for_its_remainder() {
        assert!(must_release(true, 19, 80) && !must_release(true, 20, 80));
    }
}
