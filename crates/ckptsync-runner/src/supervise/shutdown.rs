//! Why a run is stopping, and by when. This is plain data, with no I/O.

use std::time::Duration;

use ckptsync_process::Signal;
use ckptsync_watch::TrainerState;
use tokio::time::Instant;

/// What a second signal leaves for the trainer, and then again for the last upload.
const AFTER_SECOND_SIGNAL: Duration = Duration::from_secs(1);
/// A tenth of `--grace` is reserved for the last upload, but no more than this.
const LONGEST_RESERVE: Duration = Duration::from_secs(5);
/// How long a trainer has to stop after a task has died, if there is no `--grace`. Nobody is there to
/// send a second signal, and its checkpoints are no longer safe.
const AFTER_TASK_FAILURE: Duration = Duration::from_secs(120);
/// Exit statuses from here up stand for signals.
const KILLED: u8 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shutdown {
    pub cause: Cause,
    deadline: Limits<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Signal(Signal),
    /// The program that embeds the job has cancelled it.
    Cancelled,
    /// The machine is about to go away, and the trainer saves on SIGTERM.
    Notice,
    TaskFailed,
}

/// What is being waited for. Processes come first, so they have the earlier deadline.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Processes,
    Uploads,
}

/// How long a shutdown may take, counted from its start.
pub(crate) type Grace = Limits<Duration>;

/// `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits<T> {
    processes: Option<T>,
    uploads: Option<T>,
}

impl Grace {
    /// For `--grace`, which covers both the trainer and the last upload.
    pub fn in_total(grace: Option<Duration>) -> Self {
        Self {
            processes: grace.map(|grace| grace - (grace / 10).min(LONGEST_RESERVE)),
            uploads: grace,
        }
    }

    /// The trainer gets all of `grace`, and the last upload as much again.
    pub fn for_each(grace: Option<Duration>) -> Self {
        Self {
            processes: grace,
            uploads: grace.map(|grace| grace.saturating_mul(2)),
        }
    }
}

impl Cause {
    /// The signal that the trainer gets.
    pub fn signal(self) -> Signal {
        match self {
            Self::Signal(signal) => signal,
            Self::Cancelled | Self::Notice | Self::TaskFailed => Signal::Term,
        }
    }
}

impl Shutdown {
    /// The shutdown after a request at `now`. A request can only bring an `earlier` deadline forward.
    pub fn requested(earlier: Option<Self>, cause: Cause, grace: Grace, now: Instant) -> Self {
        let (cause, grace) = match (earlier.map(|it| it.cause), cause) {
            (Some(first @ Cause::Signal(_)), _) => {
                (first, Grace::for_each(Some(AFTER_SECOND_SIGNAL)))
            }
            (_, Cause::TaskFailed) => {
                let processes = grace.processes.or(Some(AFTER_TASK_FAILURE));
                (cause, Grace { processes, ..grace })
            }
            _ => (cause, grace),
        };
        let deadline = |awaited, limit: Option<Duration>| {
            let new = limit.and_then(|limit| now.checked_add(limit));
            new.into_iter()
                .chain(earlier.and_then(|it| it.deadline(awaited)))
                .min()
        };
        let deadline = Limits {
            processes: deadline(Awaited::Processes, grace.processes),
            uploads: deadline(Awaited::Uploads, grace.uploads),
        };
        Self { cause, deadline }
    }

    pub fn deadline(self, awaited: Awaited) -> Option<Instant> {
        match awaited {
            Awaited::Processes => self.deadline.processes,
            Awaited::Uploads => self.deadline.uploads,
        }
    }
}

/// What a trainer's exit `status` says about its last save.
pub(super) fn trainer_state(status: u8, cause: Option<Cause>) -> TrainerState {
    match cause {
        None if status == 0 => TrainerState::Succeeded,
        // Any other signal, such as KILL, gave it no chance to finish a save.
        Some(cause) if status < KILLED || status == cause.signal().exit_status() => {
            TrainerState::Terminated {
                is_clean: status == 0,
            }
        }
        _ => TrainerState::Stopped,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Cause = Cause::Signal(Signal::Term);

    /// The cause and the two deadlines in seconds, after requests at the given seconds.
    fn after(grace: Option<u64>, requests: &[(u64, Cause)]) -> (Cause, [Option<u64>; 2]) {
        let (start, grace) = (
            Instant::now(),
            Grace::in_total(grace.map(Duration::from_secs)),
        );
        let request = |earlier, (at, cause): &(u64, Cause)| {
            Some(Shutdown::requested(
                earlier,
                *cause,
                grace,
                start + Duration::from_secs(*at),
            ))
        };
        let shutdown = requests.iter().fold(None, request).unwrap();
        let seconds = |awaited| shutdown.deadline(awaited).map(|at| (at - start).as_secs());
        (
            shutdown.cause,
            [Awaited::Processes, Awaited::Uploads].map(seconds),
        )
    }

    #[test]
    fn without_grace_a_signal_sets_no_deadline() {
        assert_eq!(after(None, &[(0, TERM)]), (TERM, [None, None]));
    }

    #[test]
    fn grace_reserves_a_tenth_and_at_most_five_seconds_for_the_upload() {
        assert_eq!(after(Some(30), &[(0, TERM)]).1, [Some(27), Some(30)]);
        assert_eq!(after(Some(600), &[(0, TERM)]).1, [Some(595), Some(600)]);
        assert_eq!(after(Some(u64::MAX), &[(0, TERM)]).1, [None, None]);
    }

    #[test]
    fn a_second_signal_brings_the_deadlines_forward_and_never_back() {
        let interrupt = Cause::Signal(Signal::Int);
        assert_eq!(
            after(None, &[(0, TERM), (40, interrupt)]),
            (TERM, [Some(41), Some(42)])
        );
        assert_eq!(
            after(Some(10), &[(0, TERM), (9, TERM)]).1,
            [Some(9), Some(10)]
        );
    }

    #[test]
    fn after_a_task_has_died_the_trainer_is_not_waited_for_without_end() {
        assert_eq!(after(None, &[(0, Cause::TaskFailed)]).1, [Some(120), None]);
        assert_eq!(
            after(None, &[(0, Cause::TaskFailed), (5, TERM)]).1,
            [Some(120), None]
        );
    }

    #[test]
    fn only_a_trainer_that_chose_its_end_may_have_finished_its_save() {
        assert_eq!(trainer_state(0, None), TrainerState::Succeeded);
        assert_eq!(trainer_state(1, None), TrainerState::Stopped);
        assert_eq!(
            trainer_state(143, Some(TERM)),
            TrainerState::Terminated { is_clean: false }
        );
        assert_eq!(trainer_state(137, Some(TERM)), TrainerState::Stopped);
    }
}
