//! Several runs under one DIR, one after another or side by side.

use super::{each, replay};

fn hugging_face((trial, step): (&str, u32)) -> String {
    format!(
        "begin {step} {trial}
         write {trial}/checkpoint-{step}/ model.safetensors optimizer.pt trainer_state.json
         end {trial}/checkpoint-{step}
         train"
    )
}

#[test]
fn hugging_faces_search_starts_its_steps_again_in_each_trial() {
    for [first, second] in [["run-0", "run-1"], ["run-7f3a_00000", "run-7f3a_00001"]] {
        let saves = [(first, 500), (first, 1000), (second, 500)];
        replay(&each(saves, hugging_face));
    }
}

#[test]
fn folders_with_the_same_step_get_a_commit_each() {
    let saves = [("lr_a", 10), ("lr_b", 10), ("lr_a", 20), ("lr_b", 20)];
    assert_eq!(replay(&each(saves, hugging_face)).commits.len(), 4);
}

#[test]
fn each_fold_comes_back_at_its_newest() {
    let saves = [("fold0", 10), ("fold0", 20), ("fold1", 10), ("fold2", 10)];
    let dir = replay(&each(saves, hugging_face)).restore();
    let is_there = |(fold, step)| dir.path(&format!("{fold}/checkpoint-{step}")).exists();
    assert_eq!(saves.map(is_there), [false, true, true, true]);
}

#[test]
fn folds_that_overwrite_one_name_are_kept_apart() {
    replay(&each([0, 0, 1, 1, 2], |fold| {
        format!(
            "begin - {fold}
             write fold_{fold}/last.pt
             end fold_{fold}/last.pt
             train"
        )
    }));
}

#[test]
fn ray_tunes_trials_save_at_the_same_time() {
    let [a, b] = [0, 1].map(|it| format!("tune/train_723d5_0000{it}_{it}_2026-12-31_06-28-5{it}"));
    let saves = each(0..2, |count| {
        let folder = format!("checkpoint_{count:06}");
        format!(
            "begin {count} a
             write {a}/{folder}/model.pt
             begin {count} b
             write {b}/{folder}/state.pkl
             begin {count} a
             write {a}/{folder}/state.pkl
             end {a}/{folder}
             begin {count} b
             write {b}/{folder}/model.pt
             end {b}/{folder}
             train
             other tune/experiment_state-2026-12-31_06-28-56.json
             other {a}/params.pkl"
        )
    });
    let dir = replay(&format!("other tune/tuner.pkl\ntrain\n{saves}")).restore();
    // No index has reached the store, so it may still name the first checkpoints.
    for trial in [a, b] {
        assert!(dir.path(&format!("{trial}/checkpoint_000000")).exists());
    }
}

#[test]
fn ultralytics_starts_another_run_in_a_new_folder() {
    replay(&each(["train", "train", "train-2", "train-2"], |run| {
        format!(
            "begin - {run}
             write runs/detect/{run}/weights/last.pt
             end runs/detect/{run}/weights/last.pt
             copy runs/detect/{run}/weights/last.pt runs/detect/{run}/weights/best.pt
             end -
             train"
        )
    }));
}

fn hydra((trial, folder, step): (&str, &str, u32)) -> String {
    format!(
        "begin {step} {trial}
         other {folder}/.hydra/config.yaml
         write {folder}/step_{step}.pt
         end {folder}/step_{step}.pt
         train"
    )
}

#[test]
fn hydra_goes_on_in_a_new_folder_at_each_start() {
    let saves = [
        ("", "outputs/2026-01-30/10-15-00", 100),
        ("", "outputs/2026-01-30/18-40-07", 200),
        ("", "outputs/2026-01-31/09-00-30", 300),
        ("", "outputs/2026-01-31/11-00-00", 400),
    ];
    replay(&each(saves, hydra));
}

#[test]
fn hydras_sweep_has_a_trial_in_each_numbered_folder() {
    let saves = [
        ("0", "multirun/2026-01-30/10-15-00/0", 100),
        ("1", "multirun/2026-01-30/10-15-00/1", 100),
        ("0", "multirun/2026-01-30/10-15-00/0", 200),
        ("1", "multirun/2026-01-30/10-15-00/1", 200),
    ];
    replay(&each(saves, hydra));
}

#[test]
fn the_number_of_a_hydra_job_is_no_step() {
    replay(&each([0, 0, 1, 1], |job| {
        let folder = format!("multirun/2026-01-30/10-15-00/{job}");
        format!(
            "begin - {job}
             other {folder}/.hydra/config.yaml
             write {folder}/model.pt
             end {folder}/model.pt
             train"
        )
    }));
}
