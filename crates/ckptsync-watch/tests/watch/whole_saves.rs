//! Saves that are spread over several series, such as `actor/` and `critic/`.

use ckptsync_watch::{Rules, Stored, TrainerState, Verdict, WaitReason, scan};

use crate::watched_dir::{NOTHING, WatchedDir};

fn after_a_first_pair() -> WatchedDir {
    let mut dir = WatchedDir::new();
    dir.save("actor/step_10.pt");
    assert_eq!(dir.poll(), ["actor/step_10.pt"]);
    dir.save("critic/step_10.pt");
    assert_eq!(dir.poll(), ["actor/step_10.pt gets critic/step_10.pt"]);
    dir
}

#[test]
fn a_part_waits_for_the_other_whichever_comes_first_and_however_the_trainer_is_stopped() {
    for [first, second] in [["actor", "critic"], ["critic", "actor"]] {
        let mut dir = after_a_first_pair();
        dir.save_unreported(first, &["/step_20.pt"]);
        assert_eq!(dir.poll_as(TrainerState::Stopped), NOTHING);
        assert_eq!(
            dir.poll_as(TrainerState::Terminated { is_clean: true }),
            NOTHING
        );
        dir.write(&format!("{second}/step_20.pt"), "PK");
        assert_eq!(dir.poll_as(TrainerState::Succeeded), NOTHING);
        dir.save(&format!("{second}/step_20.pt"));
        assert_eq!(
            dir.commits_as(TrainerState::Running),
            [format!("{first}/step_20.pt {second}/step_20.pt")]
        );
    }
}

#[test]
fn parts_of_any_kind_that_are_found_together_are_paired_by_their_steps() {
    for (one, other, name) in [
        ("actor/step_N.pt", "critic/step_N.pt", "actor/step_N.pt"),
        (
            "agent_0/step_N.ckpt",
            "agent_1/step_N.ckpt",
            "agent_0/step_N.ckpt",
        ),
        ("G_step_N.ckpt", "D_step_N.ckpt", "G_step_N.ckpt"),
        ("actor_step_N/a.pt", "critic_step_N/a.pt", "actor_step_N"),
        ("step_N/a.pt", "ema_model_N.pt", "step_N"),
    ] {
        let (mut dir, mut expected) = (WatchedDir::new(), Vec::new());
        for step in ["10", "20", "30"] {
            dir.save(&one.replace('N', step));
            dir.save(&other.replace('N', step));
            expected.push(format!("{name} {other}").replace('N', step));
        }
        assert_eq!(dir.commits_as(TrainerState::Running), expected);
    }
}

#[test]
fn a_series_that_misses_a_save_delays_only_that_save() {
    let mut dir = after_a_first_pair();
    dir.save_unreported("actor/", &["step_20.pt"]);
    dir.save("actor/step_30.pt");
    assert_eq!(dir.poll(), ["actor/step_20.pt", "actor/step_30.pt"]);
    dir.save("critic/step_30.pt");
    assert_eq!(dir.poll(), ["actor/step_30.pt gets critic/step_30.pt"]);
    dir.save("actor/step_40.pt");
    assert_eq!(dir.poll(), ["actor/step_40.pt"]);
}

#[test]
fn a_best_copy_or_a_result_joins_its_step_and_is_never_waited_for() {
    for extra in ["best/step_10.pt", "samples/step_10.pt"] {
        let mut dir = WatchedDir::new();
        dir.save("all/step_10.pt");
        dir.save(extra);
        assert_eq!(
            dir.commits_as(TrainerState::Running),
            [format!("all/step_10.pt {extra}")]
        );
        dir.save("all/step_20.pt");
        assert_eq!(dir.poll(), ["all/step_20.pt"]);
    }
}

#[test]
fn separate_runs_and_lightnings_files_are_not_one_save() {
    for names in [
        ["version_0/step_10.pt", "version_1/step_10.pt"],
        ["2026-01-01/step_10.pt", "2026-01-02/step_10.pt"],
        ["all/epoch=1-step=10.ckpt", "top/epoch=1-step=10.ckpt"],
        ["step10.ckpt", "step10-v1.ckpt"],
        ["a/epoch_10.pt", "b/step_10.pt"],
    ] {
        let mut dir = WatchedDir::new();
        for name in names {
            dir.save(name);
            assert_eq!(dir.poll(), [name]);
        }
    }
}

#[test]
fn each_part_keeps_its_own_pointer() {
    let mut dir = WatchedDir::new();
    for step in [10, 20] {
        for role in ["actor", "critic"] {
            dir.save(&format!(
                "{role}/global_step{step}/mp_rank_00_model_states.pt"
            ));
            dir.write(&format!("{role}/latest"), format!("global_step{step}"));
        }
        assert_eq!(dir.commits_as(TrainerState::Running).len(), 1);
        assert_eq!(
            dir.held("critic/latest"),
            format!("global_step{step}").as_bytes()
        );
    }
}

#[test]
fn a_scan_tells_which_part_is_missing() {
    let dir = after_a_first_pair();
    dir.save("actor/step_20.pt");
    let found = scan(
        &dir.path(""),
        &Rules::default(),
        TrainerState::Unwatched,
        &Stored::default(),
    );
    let lacks = WaitReason::Lacks("critic/step_#.pt".to_owned());
    assert_eq!(
        found.checkpoints.last().unwrap().verdict,
        Verdict::Waiting(lacks)
    );
}
