//! The log of every state that DIR had, on any disk.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::layout;
use crate::state::State;

/// One state of DIR, and how it came about.
pub struct Moment {
    pub state: State,
    /// Whether the store may hold this state, for all that the oracle knows.
    pub may_be_stored: bool,
    /// Whether `run` exited with 0 in this state, so that it had time to store all of it.
    pub is_final: bool,
    run: usize,
    time: SystemTime,
    cause: String,
}

impl Moment {
    /// A line for a report. Its time is written like those in ckptsync's output.
    pub fn describe(&self) -> String {
        let time = self.time.duration_since(UNIX_EPOCH).unwrap_or_default();
        let (seconds, millis) = (time.as_secs(), time.subsec_millis());
        let clock = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
        let clock = clock.map(|part| format!("{part:02}")).join(":");
        format!("{clock}.{millis:03} run {}: {}", self.run, self.cause)
    }
}

/// The states of one job, oldest first. Those that are too old to come back are forgotten.
pub struct History {
    moments: Vec<Moment>,
    /// The paths that the trainer changed in each run. Run 0 stands for the time before the job.
    changed: Vec<BTreeSet<Rc<str>>>,
    saved_step: Option<u64>,
}

impl History {
    pub fn new() -> Self {
        let mut history = Self {
            moments: Vec::new(),
            changed: vec![BTreeSet::new()],
            saved_step: None,
        };
        history.record(State::default(), "the store is empty", []);
        history
    }

    pub fn moments(&self) -> &[Moment] {
        &self.moments
    }

    /// The highest step that ckptsync has said is safe.
    pub fn saved_step(&self) -> Option<u64> {
        self.saved_step
    }

    /// Starts the next run, and returns its number.
    pub fn begin_run(&mut self) -> usize {
        self.changed.push(BTreeSet::new());
        self.changed.len() - 1
    }

    pub fn record(
        &mut self,
        state: State,
        cause: impl Into<String>,
        changed: impl IntoIterator<Item = Rc<str>>,
    ) {
        let run = self.changed.len() - 1;
        self.changed[run].extend(changed);
        self.moments.push(Moment {
            state,
            may_be_stored: true,
            is_final: false,
            run,
            time: SystemTime::now(),
            cause: cause.into(),
        });
    }

    /// Whether the trainer changed `path` in the run that `moment` belongs to.
    pub fn was_changing(&self, moment: &Moment, path: &str) -> bool {
        self.changed[moment.run].contains(path)
    }

    /// Forgets the states from before the checkpoint at `step` was finished.
    pub fn checkpoint_was_saved(&mut self, step: u64) {
        self.saved_step = self.saved_step.max(Some(step));
        let has_it = |moment: &Moment| layout::is_finished(&moment.state, step);
        if let Some(last) = self.moments.iter().rposition(has_it) {
            let before = self.moments[..last].iter().rposition(|it| !has_it(it));
            self.moments.drain(..before.map_or(0, |before| before + 1));
        }
    }

    /// Forgets all states but the last.
    pub fn run_succeeded(&mut self) {
        self.moments.drain(..self.moments.len() - 1);
        self.moments[0].is_final = true;
        let newest = layout::newest_finished(&self.moments[0].state);
        self.saved_step = self.saved_step.max(newest);
    }

    /// Notes that the store holds one of the states at `indices`, which are in order. The other
    /// states after the first of them stay, because they show how its logs went on.
    pub fn store_holds_one_of(&mut self, indices: &[usize]) {
        for (index, moment) in self.moments.iter_mut().enumerate() {
            moment.may_be_stored = indices.contains(&index);
        }
        self.moments.drain(..indices[0]);
    }
}
