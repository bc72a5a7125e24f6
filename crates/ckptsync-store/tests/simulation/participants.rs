//! Who takes part in a schedule, when each starts, and what goes wrong for it.

use std::time::Duration;

use crate::actors::Role;
use crate::chores::Chore;
use crate::nodes::{NodeRole, Quirk};
use crate::schedule::Transport;
use crate::sharded::{LAUNCHES, Launch, SAVES, Shape};
use crate::world::Faults;

pub type Participants = Vec<(Duration, Role, Faults)>;

/// By this time, a writer without faults has ended.
pub const AFTERWARDS: Duration = Duration::from_mins(10);

fn faults(rng: &mut fastrand::Rng, failures_in_100: u8, one_in: u8, moments: u64) -> Faults {
    let mut sometimes = || (rng.u8(..one_in) == 0).then(|| rng.u64(..moments));
    Faults {
        failures_in_100,
        crash_at: sometimes(),
        pause_at: sometimes(),
        undeletable_in_100: [0, 0, 0, 0, 0, 10, 30, 100][rng.usize(..8)],
    }
}

/// Writers on one machine each, and all that may run beside them.
pub fn of_single_machines(rng: &mut fastrand::Rng, transport: Transport) -> Participants {
    let failures_in_100 = [0, 2, 10][rng.usize(..3)];
    let mut participants = Vec::new();
    for index in 0..rng.usize(2..6) {
        let role = match rng.u8(..12) {
            kind if kind < 4 || index == 0 => Role::Writer {
                commits: rng.u64(1..4),
                revisions: [0, 0, 1, 4][rng.usize(..4)],
            },
            4..6 => Role::Save,
            6..9 => Role::Prune,
            9..11 => Role::Restore,
            _ => Role::BitRot,
        };
        let moments = match (role, transport) {
            (Role::Writer { .. }, Transport::Packs | Transport::Deltas) => 300,
            (Role::Writer { .. }, _) => 160,
            (_, Transport::Packs | Transport::Deltas) => 100,
            _ => 40,
        };
        let faults = faults(rng, failures_in_100, 3, moments);
        let start = if index == 0 {
            0
        } else {
            [500, 8000, 25_000][rng.usize(..3)]
        };
        participants.push((Duration::from_millis(rng.u64(..=start)), role, faults));
    }
    participants
}

/// A writer with a prune beside it, the writer that follows it, and `chore` at any moment of either.
pub fn of_a_raced_chore(rng: &mut fastrand::Rng, chore: Chore) -> Participants {
    let failures_in_100 = [0, 0, 2, 10][rng.usize(..4)];
    let mut writer = || Role::Writer {
        commits: rng.u64(2..5),
        revisions: [0, 0, 2][rng.usize(..3)],
    };
    let mut roles = vec![writer(), Role::Prune, Role::Chore(chore)];
    roles.extend([writer()].into_iter().filter(|_| rng.bool()));
    let with_another = chore != Chore::RemoveAll && rng.bool();
    roles.extend(with_another.then(|| Role::Chore(Chore::ALL[rng.usize(..6)])));
    let participant = |(index, role)| {
        let mut faults = faults(rng, failures_in_100, 5, 120);
        // A store that has been emptied has no claim left to stop a process that was paused.
        faults.pause_at.take_if(|_| chore == Chore::RemoveAll);
        let start = if index == 0 { 0 } else { rng.u64(3000..45_000) };
        (Duration::from_millis(start), role, faults)
    };
    roles.into_iter().enumerate().map(participant).collect()
}

/// One writer, and `chore` once that has ended.
pub fn of_one_chore(chore: Chore) -> Participants {
    let chore = (AFTERWARDS, Role::Chore(chore), Faults::default());
    [of_one_writer(2, 1), vec![chore]].concat()
}

/// A writer that replaces all checkpoints of [`of_one_chore`].
pub fn of_a_later_writer() -> Participants {
    let (commits, revisions) = (2, 0);
    vec![(
        2 * AFTERWARDS,
        Role::Writer { commits, revisions },
        Faults::default(),
    )]
}

/// Launches whose nodes start in any order, some while those of the launch before still run.
pub fn of_launches(rng: &mut fastrand::Rng) -> Participants {
    let failures_in_100 = [0, 0, 1, 3][rng.usize(..4)];
    let (mut participants, mut launched) = (Vec::new(), Duration::ZERO);
    let first = Launch::random(0, rng);
    for number in 0..rng.u64(1..LAUNCHES) {
        let launch = match rng.bool() {
            true => Launch { number, ..first },
            false => Launch::random(number, rng),
        };
        let restores_own = rng.u8(..6) == 0;
        for rank in 0..launch.nodes {
            let node_role = NodeRole {
                launch,
                rank,
                saves: rng.u64(1..=SAVES),
                restores_own,
                quirk: match rng.u8(..16) {
                    0 => Some(Quirk::WritesSlowly),
                    1 => Some(Quirk::Loses(rng.u64(..SAVES))),
                    2..5 => Some(Quirk::AddsLateFiles),
                    _ => None,
                },
            };
            let start = launched + Duration::from_millis(rng.u64(..4000));
            let moments = if rank == 0 { 500 } else { 200 };
            let faults = faults(rng, failures_in_100, 8, moments);
            participants.push((start, Role::Node(node_role), faults));
        }
        let beside = [Role::Prune, Role::Restore, Role::Save, Role::BitRot];
        if let Some(&role) = beside.get(rng.usize(..8)) {
            let start = launched + Duration::from_secs(rng.u64(..90));
            participants.push((start, role, Faults::default()));
        }
        // With the longest gap, the next launch starts just as the paused nodes wake up.
        launched += Duration::from_secs([10, 40, 200, 1195][rng.usize(..4)]);
    }
    participants
}

/// One launch of two nodes that both write shards, with no fault.
pub fn of_one_launch(number: u64, saves: u64, quirk: Option<Quirk>) -> Participants {
    let launch = Launch {
        number,
        nodes: 2,
        shape: Shape::AllWriteShards,
    };
    let node = |rank| {
        let node_role = NodeRole {
            launch,
            rank,
            saves,
            restores_own: false,
            quirk,
        };
        (Duration::ZERO, Role::Node(node_role), Faults::default())
    };
    vec![node(0), node(1)]
}

/// One writer, with no fault.
pub fn of_one_writer(commits: u64, revisions: u64) -> Participants {
    let role = Role::Writer { commits, revisions };
    vec![(Duration::ZERO, role, Faults::default())]
}

/// A `save` builds on a checkpoint, and sleeps from `moment` on while a new writer replaces that.
pub fn of_a_paused_save(moment: u64) -> Participants {
    let writer = |commits| Role::Writer {
        commits,
        revisions: 0,
    };
    let paused = Faults {
        pause_at: Some(moment),
        ..Faults::default()
    };
    vec![
        (Duration::ZERO, writer(1), Faults::default()),
        (Duration::from_mins(1), Role::Save, paused),
        (Duration::from_mins(3), writer(6), Faults::default()),
    ]
}
