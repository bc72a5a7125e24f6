"""Boosts trees with XGBoost, and continues from the model that --resume names."""

import argparse
from pathlib import Path

import numpy
import xgboost
from progress import report
from xgboost.callback import TrainingCallback, TrainingCheckPoint

ROUNDS = 60


class ReportProgress(TrainingCallback):
    def before_iteration(self, model: xgboost.Booster, epoch: int, evals_log: object) -> bool:
        report(f"reached round {model.num_boosted_rounds()}")
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resume")
    args = parser.parse_args()

    Path("out").mkdir(exist_ok=True)
    model = xgboost.Booster(model_file=args.resume) if args.resume else None
    done = model.num_boosted_rounds() if model is not None else 0
    report(f"starting from round {done}")
    inputs = numpy.random.default_rng(0).normal(size=(256, 8))
    model = xgboost.train(
        {"max_depth": 3, "nthread": 1},
        xgboost.DMatrix(inputs, numpy.sin(inputs).sum(axis=1)),
        num_boost_round=ROUNDS - done,
        xgb_model=model,
        callbacks=[TrainingCheckPoint("out", interval=10), ReportProgress()],
    )
    model.save_model("out/final.json")
    report(f"finished at round {model.num_boosted_rounds()}")


if __name__ == "__main__":
    main()
