//! The nodes that had an entry.

use serde::{Deserialize, Serialize};

/// One or more ranks, in order. Node 0 alone is by far the most common, and is stored as an empty
/// list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<u32>")]
pub(crate) struct Ranks(Vec<u32>);

impl Ranks {
    pub(crate) fn only(rank: u32) -> Self {
        match rank {
            0 => Self::default(),
            _ => Self(vec![rank]),
        }
    }

    pub(crate) fn is_node_0_alone(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u32> {
        let implied = self.is_node_0_alone().then_some(0);
        self.0.iter().copied().chain(implied)
    }

    pub(crate) fn contains(&self, rank: u32) -> bool {
        match self.is_node_0_alone() {
            true => rank == 0,
            false => self.0.binary_search(&rank).is_ok(),
        }
    }

    pub(crate) fn insert(&mut self, rank: u32) {
        *self = Self::from(self.iter().chain([rank]).collect::<Vec<_>>());
    }

    /// Returns `false`, and changes nothing, if none would be left.
    pub(crate) fn retain(&mut self, keep: impl Fn(u32) -> bool) -> bool {
        let kept: Vec<_> = self.iter().filter(|&rank| keep(rank)).collect();
        let is_any_left = !kept.is_empty();
        if is_any_left {
            *self = kept.into();
        }
        is_any_left
    }
}

impl From<Vec<u32>> for Ranks {
    fn from(mut ranks: Vec<u32>) -> Self {
        ranks.sort();
        ranks.dedup();
        Self(if ranks == [0] { Vec::new() } else { ranks })
    }
}
