//! Successive checkpoints of one real run, which `series.py` trains.

use std::path::PathBuf;

use crate::medium::Medium;
use crate::workload::{Checkpoint, trained};

/// The number of checkpoints in the sparse series and in the dense one. The others have two.
pub const LONGEST: u32 = 50;

#[derive(Clone, Copy)]
pub enum CheckpointSeries {
    Sparse,
    Dense,
    Weights,
    State,
}

impl CheckpointSeries {
    /// The series whose first two checkpoints are compared.
    pub const PAIRS: [Self; 3] = [Self::Sparse, Self::Weights, Self::State];

    pub fn description(self) -> &'static str {
        match self {
            Self::Sparse => "bf16, 1 step at 1e-6",
            Self::Dense => "bf16, 4 steps at 5e-5",
            Self::Weights => "bf16, 50 steps at 5e-5",
            Self::State => "Full state, 50 steps at 5e-5",
        }
    }

    /// A copy of the checkpoint with this number. The first has number 1.
    pub fn checkpoint(self, number: u32, medium: Medium) -> Checkpoint {
        let series = match self {
            Self::Sparse => "sparse",
            Self::Dense => "dense",
            Self::Weights => "weights",
            Self::State => "state",
        };
        Checkpoint::copy_of(&cached().join(series).join(name(number)), medium)
    }

    pub fn pair(self, medium: Medium) -> [Checkpoint; 2] {
        [1, 2].map(|number| self.checkpoint(number, medium))
    }
}

/// The name of a checkpoint's folder.
pub fn name(number: u32) -> String {
    format!("checkpoint-{number}")
}

/// The folder that holds every series.
pub fn cached() -> PathBuf {
    trained("distilgpt2-series", "series.py")
}
