//! The log of every state that one part of DIR had, on any disk.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::layout::SETTLE;
use crate::saves::Saves;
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
    pub saves: Saves,
    moments: Vec<Moment>,
    /// The paths that the trainer changed in each run. Run 0 stands for the time before the job.
    changed: Vec<BTreeSet<Arc<str>>>,
    saved_step: Option<u64>,
    /// The torn saves that ckptsync cannot be expected to tell from finished ones.
    excused: Vec<State>,
}

impl History {
    pub fn new(saves: Saves) -> Self {
        let mut history = Self {
            saves,
            excused: Vec::new(),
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

    /// Whether `state` has an unknown save that ckptsync cannot know to be finished.
    pub fn has_unreported_save(&self, state: &State) -> bool {
        !self.saves.is_known()
            && (self.saves.is_torn(state) || self.saves.newest_finished(state) > self.saved_step)
    }

    /// A torn save has come back with an excuse, so the trainer may have nothing to resume from.
    pub fn forget_saved_step(&mut self) {
        self.saved_step = None;
    }

    /// The last changes, for a report.
    pub fn describe_end(&self) -> String {
        let last = &self.moments[self.moments.len().saturating_sub(40)..];
        Vec::from_iter(last.iter().map(Moment::describe)).join("\n")
    }

    pub fn begin_run(&mut self) {
        self.changed.push(BTreeSet::new());
    }

    pub fn record(
        &mut self,
        state: State,
        cause: impl Into<String>,
        changed: impl IntoIterator<Item = Arc<str>>,
    ) {
        let run = self.changed.len() - 1;
        self.changed[run].extend(changed);
        // The trainer may have been held up before its change, or between that and this call.
        if self.note_pause() {
            self.excuse(&state);
        }
        self.moments.push(Moment {
            state,
            may_be_stored: true,
            is_final: false,
            run,
            time: SystemTime::now(),
            cause: cause.into(),
        });
    }

    /// Excuses the last state if it has lasted for nearly `--settle`, as it may on a busy machine.
    /// Returns whether it has.
    pub fn note_pause(&mut self) -> bool {
        let last = (self.moments.last()).filter(|it| it.run + 1 == self.changed.len());
        let stalled = last.filter(|it| it.time.elapsed().is_ok_and(|it| it >= SETTLE.mul_f64(0.9)));
        let stalled = stalled.map(|it| it.state.clone());
        stalled.inspect(|state| self.excuse(state)).is_some()
    }

    /// Lets `state` come back even if it lies in the middle of a save.
    pub fn excuse(&mut self, state: &State) {
        if self.saves.is_torn(state) {
            self.excused.push(self.saves.last_of(state));
        }
    }

    pub fn is_excused(&self, state: &State) -> bool {
        self.excused.contains(&self.saves.last_of(state))
    }

    /// Whether the trainer changed `path` in the run that `moment` belongs to.
    pub fn was_changing(&self, moment: &Moment, path: &str) -> bool {
        self.changed[moment.run].contains(path)
    }

    /// Forgets the states from before the checkpoint at `step` was finished.
    pub fn checkpoint_was_saved(&mut self, step: u64) {
        self.saved_step = self.saved_step.max(Some(step));
        let has_it = |moment: &Moment| self.saves.is_finished(&moment.state, step);
        if let Some(last) = self.moments.iter().rposition(has_it) {
            let before = self.moments[..last].iter().rposition(|it| !has_it(it));
            self.moments.drain(..before.map_or(0, |before| before + 1));
        }
    }

    /// Forgets all states but the last.
    pub fn run_succeeded(&mut self) {
        self.moments.drain(..self.moments.len() - 1);
        self.moments[0].is_final = true;
        let newest = self.saves.newest_finished(&self.moments[0].state);
        // A first unknown save that an earlier run has left is stored as an input, and is not reported.
        if self.saves.is_known() || self.saved_step.is_some() {
            self.saved_step = self.saved_step.max(newest);
        }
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
