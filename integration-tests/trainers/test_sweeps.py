"""Several trials share one DIR. After the machine is lost, each goes on from its own last save."""

import contextlib
import json
import sqlite3


def test_k_fold_trains_no_finished_fold_again_and_keeps_the_best_of_each(job):
    job.configure("--keep 2 --best min-eval_loss", "with_k_fold.py")
    job.run_until("fold 2 reached step 17")
    job.wait_until_stored("fold_2/checkpoint-15/*", "fold_0/result.json", "fold_1/result.json")
    job.lose_machine()

    job.run_to_the_end()
    assert job.reported("starting") == ["starting fold 2 from step 15"]
    assert job.reported("finished") == ["finished at steps [20, 20, 20]"]
    # In each fold the loss only rises, so the first two checkpoints are the best.
    kept = {f"fold_{fold}/checkpoint-{step}" for fold in range(3) for step in (5, 10, 20)}
    assert {name for name in job.stored_names() if "checkpoint-" in name} == kept


def trial_states(folder):
    if not (folder / "study.db").exists():
        return []
    with contextlib.closing(sqlite3.connect(folder / "study.db")) as database:
        # A trial is of no use to the script until its parameter is recorded too.
        query = "select state from trials join trial_params using (trial_id) order by number"
        try:
            return [state for (state,) in database.execute(query)]
        except sqlite3.OperationalError as error:
            # The store may still have a copy from before Optuna had made its tables.
            assert "no such table" in str(error)
            return []


def test_optuna_goes_on_with_the_trial_that_was_running(job):
    job.configure("--keep 1", "with_optuna.py")
    job.run_until("trial 2 reached epoch 2")
    job.wait_until_stored("trial_2/epoch_2.pt")
    job.wait_until_restorable(
        "the study with its third trial",
        lambda folder: trial_states(folder) == ["COMPLETE", "COMPLETE", "RUNNING"],
    )
    job.lose_machine()

    job.run_to_the_end()
    assert job.reported("starting") == [
        "starting trial 2 from epoch 2",
        "starting trial 3 from epoch 0",
    ]
    assert job.reported("finished") == ["finished at epochs [4, 4, 4, 4]"]
    assert trial_states(job.restore("--all")) == ["COMPLETE"] * 4


def steps_known_to_ray(folder):
    """The step of each trial in the experiment's state, which is where Tuner.restore resumes."""
    try:
        state = json.loads(max(folder.glob("sweep/experiment_state-*.json")).read_text())
    except ValueError:
        # There is no such file yet, or Ray is rewriting it in place.
        return {}
    results = [json.loads(metadata)["last_result"] for _, metadata in state["trial_data"]]
    return {result["config"]["lr"]: result["step"] for result in results if "step" in result}


def wait_until_ray_state_is_stored(job, steps):
    job.wait_until(f"Ray has recorded {steps}", lambda: steps_known_to_ray(job.out) == steps)
    # Ray writes its state between saves too, and such a change may have to wait for --every.
    job.wait_until_restorable(
        "Ray's state", lambda folder: steps_known_to_ray(folder) == steps, timeout=120
    )


def test_ray_tune_resumes_each_of_two_trials(job):
    job.configure("--keep 1", "with_ray_tune.py")
    job.run_until("lr=0.1 reached step 5", "lr=0.2 reached step 3")
    wait_until_ray_state_is_stored(job, {0.1: 5, 0.2: 3})
    job.wait_until_stored(
        "sweep/*lr=0.1*/checkpoint_000004/*", "sweep/*lr=0.2*/checkpoint_000002/*"
    )
    job.lose_machine()

    job.run_to_the_end()
    assert sorted(job.reported("starting")) == [
        "starting lr=0.1 from step 5",
        "starting lr=0.2 from step 3",
    ]
    assert job.reported("finished") == ["finished at steps [8, 8]"]


def test_ray_tune_resumes_when_its_state_names_older_checkpoints(job):
    # Ray writes its state every 10 s, so it usually lags behind the saves, and a trial fails if
    # the checkpoint that the state names is gone. To get a known lag, the timer is all but
    # turned off here. Ray then writes its state only when a trial has saved three more times.
    job.configure("--keep 1", "with_ray_tune.py --num-to-keep 3", TUNE_GLOBAL_CHECKPOINT_S="3600")
    job.run_until("lr=0.1 reached step 2", "lr=0.2 reached step 2")
    job.wait_until_stored("sweep/*/checkpoint_000001/*")
    job.run_until("lr=0.1 reached step 3", "lr=0.2 reached step 2")
    wait_until_ray_state_is_stored(job, {0.1: 3, 0.2: 2})
    job.run_until("lr=0.1 reached step 5", "lr=0.2 reached step 4")
    job.wait_until_stored(
        "sweep/*lr=0.1*/checkpoint_000004/*", "sweep/*lr=0.2*/checkpoint_000003/*"
    )
    assert steps_known_to_ray(job.out) == {0.1: 3, 0.2: 2}
    job.lose_machine()

    job.run_to_the_end()
    assert sorted(job.reported("starting")) == [
        "starting lr=0.1 from step 3",
        "starting lr=0.2 from step 2",
    ]
    assert job.reported("finished") == ["finished at steps [8, 8]"]
