//! What is remembered about a series, so that each checkpoint can be compared with its neighbours.

use std::collections::BTreeMap;

use crate::recognise::position::Position;
use crate::recognise::{Row, Unit, UnitId};

/// The checkpoints of one series.
#[derive(Default)]
pub(super) struct Series {
    pub by_position: BTreeMap<Position, UnitId>,
    /// The one that finished last. It may have been deleted since.
    pub last: Option<Predecessor>,
}

/// What the next checkpoint of the series is compared with.
pub(super) struct Predecessor {
    pub masked_names: Vec<String>,
    pub unit: Unit,
    /// Whether it is from before this run.
    pub was_stored: bool,
    pub row: Option<&'static Row>,
    /// Whether it had the marker or pointer that its framework should write.
    pub was_marked: bool,
    pub position: Option<Position>,
    pub bytes: u64,
    pub mtime_ns: i64,
}
