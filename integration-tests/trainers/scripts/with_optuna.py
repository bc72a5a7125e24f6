"""Searches for a learning rate with Optuna. Each trial saves its epochs in a folder of its own."""

from pathlib import Path

import optuna
import torch
from optuna.trial import TrialState
from progress import report

TRIALS = 4
EPOCHS = 4


def last_epoch(number: int) -> int:
    saved = Path(f"out/trial_{number}").glob("epoch_*.pt")
    return max((int(path.stem.split("_")[1]) for path in saved), default=0)


def train(number: int, learning_rate: float) -> float:
    folder = Path(f"out/trial_{number}")
    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)
    inputs = torch.randn(16, 8)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=learning_rate)
    if done := last_epoch(number):
        state = torch.load(folder / f"epoch_{done}.pt")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    report(f"starting trial {number} from epoch {done}")

    for epoch in range(done + 1, EPOCHS + 1):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, folder / f"epoch_{epoch}.pt")
        report(f"trial {number} reached epoch {epoch}")
    return float(model(inputs).square().mean().item())


def main() -> None:
    Path("out").mkdir(exist_ok=True)
    study = optuna.create_study(
        study_name="search", storage="sqlite:///out/study.db", load_if_exists=True
    )
    # Optuna leaves a killed trial marked as running, and would not return to it.
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, train(trial.number, trial.params["lr"]))
    study.optimize(
        lambda trial: train(trial.number, trial.suggest_float("lr", 1e-3, 1e-1, log=True)),
        n_trials=TRIALS - len(study.trials),
    )
    complete = study.get_trials(states=[TrialState.COMPLETE])
    report(f"finished at epochs {[last_epoch(trial.number) for trial in complete]}")


if __name__ == "__main__":
    main()
