"""Runs two trials at once with Ray Tune, and restores the experiment if it exists."""

import argparse
import os
import tempfile

import numpy
import ray
from progress import report
from ray import tune

STEPS = 8


def train(config: dict[str, float]) -> None:
    name = f"lr={config['lr']}"
    step, weights = 0, numpy.ones(1000)
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            weights = numpy.load(f"{folder}/weights.npy")
            with open(f"{folder}/step.txt") as file:
                step = int(file.read())
    report(f"starting {name} from step {step}")

    while step < STEPS:
        step += 1
        weights -= config["lr"] * weights
        with tempfile.TemporaryDirectory() as folder:
            numpy.save(f"{folder}/weights.npy", weights)
            with open(f"{folder}/step.txt", "w") as file:
                file.write(str(step))
            metrics = {"step": step, "loss": float(weights @ weights)}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))
        report(f"{name} reached step {step}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-to-keep", type=int)
    args = parser.parse_args()

    ray.init(
        num_cpus=2,
        object_store_memory=100 * 2**20,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
    )
    experiment = os.path.abspath("out/sweep")
    if tune.Tuner.can_restore(experiment):
        tuner = tune.Tuner.restore(experiment, train)
    else:
        tuner = tune.Tuner(
            train,
            param_space={"lr": tune.grid_search([0.1, 0.2])},
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=os.path.abspath("out"),
                checkpoint_config=tune.CheckpointConfig(num_to_keep=args.num_to_keep),
            ),
        )
    results = tuner.fit()
    # fit() returns normally even if trials have failed.
    if results.errors:
        raise results.errors[0]
    report(f"finished at steps {[result.metrics['step'] for result in results]}")


if __name__ == "__main__":
    main()
