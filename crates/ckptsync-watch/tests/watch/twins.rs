//! Saves that are spread over several series, such as `actor/` and `critic/`.

use ckptsync_watch::{Rules, Stored, TrainerState, Verdict, WaitReason, scan};

use crate::desk::{Desk, NOTHING};

fn after_a_first_pair() -> Desk {
    let mut desk = Desk::new();
    desk.save("actor/step_10.pt");
    assert_eq!(desk.poll(), ["actor/step_10.pt"]);
    desk.save("critic/step_10.pt");
    assert_eq!(desk.poll(), ["actor/step_10.pt gets critic/step_10.pt"]);
    desk
}

#[test]
fn a_twin_waits_for_the_other_whichever_comes_first_and_however_the_trainer_is_stopped() {
    for [first, second] in [["actor", "critic"], ["critic", "actor"]] {
        let mut desk = after_a_first_pair();
        desk.save_unreported(first, &["/step_20.pt"]);
        assert_eq!(desk.poll_as(TrainerState::Stopped), NOTHING);
        assert_eq!(
            desk.poll_as(TrainerState::Terminated { is_clean: true }),
            NOTHING
        );
        desk.write(&format!("{second}/step_20.pt"), "PK");
        assert_eq!(desk.poll_as(TrainerState::Succeeded), NOTHING);
        desk.save(&format!("{second}/step_20.pt"));
        assert_eq!(
            desk.commits_as(TrainerState::Running),
            [format!("{first}/step_20.pt {second}/step_20.pt")]
        );
    }
}

#[test]
fn twins_of_any_kind_that_are_found_together_are_paired_by_their_steps() {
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
        let (mut desk, mut expected) = (Desk::new(), Vec::new());
        for step in ["10", "20", "30"] {
            desk.save(&one.replace('N', step));
            desk.save(&other.replace('N', step));
            expected.push(format!("{name} {other}").replace('N', step));
        }
        assert_eq!(desk.commits_as(TrainerState::Running), expected);
    }
}

#[test]
fn a_series_that_misses_a_save_delays_that_one_and_no_other() {
    let mut desk = after_a_first_pair();
    desk.save_unreported("actor/", &["step_20.pt"]);
    desk.save("actor/step_30.pt");
    assert_eq!(desk.poll(), ["actor/step_20.pt", "actor/step_30.pt"]);
    desk.save("critic/step_30.pt");
    assert_eq!(desk.poll(), ["actor/step_30.pt gets critic/step_30.pt"]);
    desk.save("actor/step_40.pt");
    assert_eq!(desk.poll(), ["actor/step_40.pt"]);
}

#[test]
fn a_best_copy_or_a_result_joins_its_step_and_is_never_waited_for() {
    for extra in ["best/step_10.pt", "samples/step_10.pt"] {
        let mut desk = Desk::new();
        desk.save("all/step_10.pt");
        desk.save(extra);
        assert_eq!(
            desk.commits_as(TrainerState::Running),
            [format!("all/step_10.pt {extra}")]
        );
        desk.save("all/step_20.pt");
        assert_eq!(desk.poll(), ["all/step_20.pt"]);
    }
}

#[test]
fn separate_runs_and_lightnings_files_are_no_twins() {
    for names in [
        ["version_0/step_10.pt", "version_1/step_10.pt"],
        ["2026-01-01/step_10.pt", "2026-01-02/step_10.pt"],
        ["all/epoch=1-step=10.ckpt", "top/epoch=1-step=10.ckpt"],
        ["step10.ckpt", "step10-v1.ckpt"],
        ["a/epoch_10.pt", "b/step_10.pt"],
    ] {
        let mut desk = Desk::new();
        for name in names {
            desk.save(name);
            assert_eq!(desk.poll(), [name]);
        }
    }
}

#[test]
fn each_twin_keeps_its_own_pointer() {
    let mut desk = Desk::new();
    for step in [10, 20] {
        for role in ["actor", "critic"] {
            desk.save(&format!(
                "{role}/global_step{step}/mp_rank_00_model_states.pt"
            ));
            desk.write(&format!("{role}/latest"), format!("global_step{step}"));
        }
        assert_eq!(desk.commits_as(TrainerState::Running).len(), 1);
        assert_eq!(
            desk.held("critic/latest"),
            format!("global_step{step}").as_bytes()
        );
    }
}

#[test]
fn a_scan_tells_which_twin_is_missing() {
    let desk = after_a_first_pair();
    desk.save("actor/step_20.pt");
    let found = scan(
        &desk.path(""),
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
