//! Companions and pointers that the trainer deletes.

use std::time::Duration;

use ckptsync_core::Key;
use ckptsync_watch::{Rules, Stored, TrainerState};

use crate::watched_dir::{NOTHING, WatchedDir};

const LONG_ENOUGH: Duration = Duration::from_secs(11);

/// Each path that a trainer may delete, beside `step_1.pt`.
const DELETED: [&str; 5] = ["best.pt", "last.ckpt", "final", "latest", "last.pt"];

fn with_companions() -> WatchedDir {
    let mut dir = WatchedDir::new();
    for name in [
        "step_1.pt",
        "best.pt",
        "last.ckpt",
        "final/a.pt",
        "final/b.pt",
    ] {
        dir.save(name);
    }
    dir.write("latest", "step_1.pt");
    dir.link("last.pt", "step_1.pt");
    dir.wait();
    dir
}

/// The paths that a poll drops from the commit.
fn dropped_by_poll(dir: &mut WatchedDir, trainer: TrainerState) -> Vec<String> {
    let before = dir.checkpoints.len();
    dir.poll_as(trainer);
    let dropped = dir.checkpoints[before..].iter().flat_map(|it| &it.dropped);
    dropped.map(Key::to_string).collect()
}

fn with_contents(path: &str) -> Vec<&str> {
    match path {
        "final" => vec!["final", "final/a.pt", "final/b.pt"],
        _ => vec![path],
    }
}

#[test]
fn a_deleted_companion_leaves_the_commit_once_it_has_stayed_away() {
    for path in DELETED.into_iter().chain(["final/b.pt"]) {
        let mut dir = with_companions();
        dir.remove(path);
        assert_eq!(dir.wait(), NOTHING, "{path}");
        dir.now += LONG_ENOUGH;
        let dropped = dropped_by_poll(&mut dir, TrainerState::Running);
        assert_eq!(dropped, with_contents(path));
        assert_eq!(dir.wait(), NOTHING, "{path}");

        dir.save("step_2.pt");
        dir.poll();
        let mut companions = dir.last().companions.iter();
        assert!(companions.all(|it| it.path.as_str() != path), "{path}");
    }
}

#[test]
fn a_clean_exit_makes_a_deletion_count_at_once() {
    for path in DELETED {
        let mut dir = with_companions();
        dir.remove(path);
        let dropped = dropped_by_poll(&mut dir, TrainerState::Succeeded);
        assert_eq!(dropped, with_contents(path));
    }
}

#[test]
fn a_companion_that_was_deleted_just_before_a_kill_stays_however_long_the_exit_takes() {
    for trainer in [
        TrainerState::Stopped,
        TrainerState::Terminated { is_clean: false },
        TrainerState::Terminated { is_clean: true },
    ] {
        let mut dir = with_companions();
        DELETED.into_iter().for_each(|path| dir.remove(path));
        assert_eq!(dir.poll(), NOTHING);
        dir.now += 10 * LONG_ENOUGH;
        assert_eq!(dir.poll_as(trainer), NOTHING);
    }
}

#[test]
fn a_companion_that_is_deleted_and_written_again_is_never_dropped() {
    let mut dir = with_companions();
    for _ in 0..3 {
        dir.remove("last.ckpt");
        assert_eq!(dir.wait(), NOTHING);
        dir.write("last.ckpt", "PK");
        assert_eq!(dir.poll(), NOTHING);
        dir.now += LONG_ENOUGH;
        assert_eq!(dir.poll(), NOTHING);
        dir.save("last.ckpt");
        assert_eq!(dir.poll(), ["step_1.pt gets last.ckpt"]);
        assert!(dir.last().dropped.is_empty());
    }
}

#[test]
fn a_deletion_waits_for_a_save_that_is_under_way() {
    let mut dir = with_companions();
    dir.remove("latest");
    for written in ["P", "PK", "PK\x03", "PK\x03\x04"] {
        dir.write("step_2.pt", written);
        assert_eq!(dir.wait(), NOTHING);
    }
}

#[test]
fn a_companion_of_an_earlier_run_is_dropped_even_if_it_goes_before_the_first_poll() {
    let mut dir = with_companions();
    let key = |name| Key::new(name).unwrap();
    let stored = Stored {
        names: ["step_1.pt", "best.pt", "last.ckpt", "final"]
            .map(key)
            .into(),
        newest: Some(key("step_1.pt")),
        ..Stored::default()
    };
    dir.restart(Rules::default(), &stored);
    dir.remove("best.pt");
    dir.remove("latest");
    let dropped = dropped_by_poll(&mut dir, TrainerState::Succeeded);
    assert_eq!(dropped, ["best.pt", "latest"]);
}
