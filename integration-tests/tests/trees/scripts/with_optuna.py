"""Adds trials to an Optuna study in out/study.db. It knows nothing of ckptsync.

with_optuna.py JOURNAL_MODE TRIALS
"""

import contextlib
import sqlite3
import sys
import time

import optuna


def objective(trial: optuna.Trial) -> float:
    time.sleep(0.02)
    return float((trial.suggest_float("x", -10, 10) - 2) ** 2)


with contextlib.closing(sqlite3.connect("out/study.db")) as database:
    database.execute(f"pragma journal_mode = {sys.argv[1]}")
optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(
    study_name="search",
    storage="sqlite:///out/study.db",
    sampler=optuna.samplers.RandomSampler(),
    load_if_exists=True,
)
print(f"found {len(study.trials)} trials")
study.optimize(objective, n_trials=int(sys.argv[2]))
