#!/usr/bin/env python3
"""A small trainer to try ckptsync on. It needs nothing but Python.

A neural network learns to tell two interleaved spirals apart. Every few seconds it saves
OUT/step-N/, and it resumes from the checkpoint that --resume or CKPTSYNC_RESUME names:

    ckptsync run out store --keep 2 --best min-loss -- python3 examples/train.py out

A resumed run ends on the same weights as an uninterrupted one.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import os
import random
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

HIDDEN_UNITS = 24
BATCH_SIZE = 32
LEARNING_RATE = 0.03

Example = tuple[float, float, int]


@dataclass
class State:
    """Everything that is needed to resume: the weights and Adam's two moments."""

    step: int
    weights: list[float]  # Per hidden unit: two input weights, a bias and an output weight.
    mean: list[float]
    variance: list[float]


def initial_state() -> State:
    rng = random.Random("weights")
    weights = [rng.gauss(0, 1) for _ in range(4 * HIDDEN_UNITS)]
    return State(0, weights, [0.0] * len(weights), [0.0] * len(weights))


def spirals(seed: str, count: int) -> list[Example]:
    rng = random.Random(seed)
    examples = []
    for _ in range(count):
        label, radius = rng.randrange(2), rng.uniform(0.3, 3)
        angle = 2.5 * radius + math.pi * label + rng.gauss(0, 0.2)
        examples.append((radius * math.cos(angle), radius * math.sin(angle), label))
    return examples


def forward(weights: list[float], x: float, y: float) -> tuple[list[float], float]:
    """Returns the hidden activations and the probability of label 1."""
    hidden = [
        math.tanh(weights[i] * x + weights[i + 1] * y + weights[i + 2])
        for i in range(0, len(weights), 4)
    ]
    logit = sum(activation * weight for activation, weight in zip(hidden, weights[3::4]))
    return hidden, 0.5 + 0.5 * math.tanh(logit / 2)


def gradient(weights: list[float], batch: list[Example]) -> list[float]:
    total = [0.0] * len(weights)
    for x, y, label in batch:
        hidden, probability = forward(weights, x, y)
        error = (probability - label) / len(batch)
        for unit, activation in enumerate(hidden):
            inner = error * weights[4 * unit + 3] * (1 - activation**2)
            for offset, slope in enumerate((inner * x, inner * y, inner, error * activation)):
                total[4 * unit + offset] += slope
    return total


def train_step(state: State) -> None:
    state.step += 1
    batch = spirals(f"batch {state.step}", BATCH_SIZE)
    for i, slope in enumerate(gradient(state.weights, batch)):
        state.mean[i] = 0.9 * state.mean[i] + 0.1 * slope
        state.variance[i] = 0.99 * state.variance[i] + 0.01 * slope**2
        mean = state.mean[i] / (1 - 0.9**state.step)
        variance = state.variance[i] / (1 - 0.99**state.step)
        state.weights[i] -= LEARNING_RATE * mean / (math.sqrt(variance) + 1e-8)


def evaluate(weights: list[float]) -> dict[str, float]:
    examples = spirals("held out", 500)
    # The probability that the network gives to each example's true label.
    probabilities = [abs(1 - label - forward(weights, x, y)[1]) for x, y, label in examples]
    return {
        "loss": round(-sum(math.log(max(p, 1e-12)) for p in probabilities) / len(probabilities), 4),
        "accuracy": sum(p > 0.5 for p in probabilities) / len(probabilities),
    }


def save(state: State, out: Path) -> None:
    metrics = evaluate(state.weights)
    folder = out / f"step-{state.step}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "state.json").write_text(json.dumps(asdict(state)))
    (folder / "metrics.json").write_text(json.dumps(metrics))
    print(f"step {state.step}: loss {metrics['loss']}, accuracy {metrics['accuracy']:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, nargs="?", default="out", help="folder for checkpoints")
    parser.add_argument("--resume", type=Path, default=os.environ.get("CKPTSYNC_RESUME"))
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--pause", type=float, default=0.03, help="seconds to sleep after a step")
    args = parser.parse_args()

    if args.resume:
        state = State(**json.loads((args.resume / "state.json").read_text()))
    else:
        state = initial_state()
    print(f"starting from step {state.step}")

    while state.step < args.steps:
        train_step(state)
        if state.step % args.save_every == 0 or state.step == args.steps:
            save(state, args.out)
        time.sleep(args.pause)
    print(f"final weights {hashlib.sha256(repr(state.weights).encode()).hexdigest()[:16]}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
