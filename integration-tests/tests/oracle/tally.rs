//! Counts what the jobs went through, to show that a clean result means something.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Count {
    Losses,
    LossesWhileStarting,
    LossesWhileExiting,
    Exits,
    Checkpoints,
    UnknownSaves,
    TrialSaves,
    Trees,
    LeftAlone,
    Restores,
    RestoresOnOldDisk,
    LongerLog,
    LacksChangingFile,
    LacksLaterCheckpoint,
    ExcusedTornSave,
}

impl Count {
    const LABELS: [(Self, &str); 15] = [
        (Self::Losses, "machines lost"),
        (Self::LossesWhileStarting, "  before the command started"),
        (Self::LossesWhileExiting, "  after the command ended"),
        (Self::Exits, "runs that exited with 0"),
        (Self::Checkpoints, "checkpoints reported saved"),
        (Self::UnknownSaves, "  with unknown names"),
        (Self::TrialSaves, "  in trials"),
        (Self::Trees, "trees reported recorded"),
        (Self::LeftAlone, "disks or trials rightly left alone"),
        (Self::Restores, "restores that equal a logged state"),
        (Self::RestoresOnOldDisk, "  on an old disk"),
        (Self::LongerLog, "  with a longer log"),
        (
            Self::LacksChangingFile,
            "  with a changing or large file left out",
        ),
        (
            Self::LacksLaterCheckpoint,
            "  with a later checkpoint left out",
        ),
        (
            Self::ExcusedTornSave,
            "starts in the middle of a save, with an excuse",
        ),
    ];
}

#[derive(Default)]
pub struct Tally {
    counts: BTreeMap<Count, usize>,
    /// A report for each job that went wrong. A job ends at its first fault.
    pub faults: Vec<String>,
}

impl Tally {
    pub fn get(&self, count: Count) -> usize {
        self.counts.get(&count).copied().unwrap_or(0)
    }

    pub fn add(&mut self, count: Count) {
        self.add_if(count, true);
    }

    pub fn add_if(&mut self, count: Count, happened: bool) {
        *self.counts.entry(count).or_default() += usize::from(happened);
    }

    pub fn merge(&mut self, other: Self) {
        for (count, number) in other.counts {
            *self.counts.entry(count).or_default() += number;
        }
        self.faults.extend(other.faults);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (count, label) in Count::LABELS {
            writeln!(f, "{:>7}  {label}", self.get(count))?;
        }
        write!(f, "{:>7}  faults", self.faults.len())
    }
}
