"""One trial of the tuner: gradient descent on (weight - 3)², resuming from its newest checkpoint.

Usage: trial.py FOLDER LEARNING_RATE
"""

import json
import sys
import time
from pathlib import Path

STEPS = 10


def main() -> None:
    folder, rate = Path(sys.argv[1]), float(sys.argv[2])
    newest = max(folder.glob("step-*.json"), default=None)
    state = json.loads(newest.read_text()) if newest else {"step": 0, "weight": 0.0}
    print(f"starting after step {state['step']}", flush=True)

    weight = state["weight"]
    for step in range(int(state["step"]) + 1, STEPS + 1):
        time.sleep(0.3)
        weight -= rate * 2 * (weight - 3)
        # Written outside the folder, so that no pull finds half a checkpoint.
        draft = folder.with_suffix(".draft")
        draft.write_text(json.dumps({"step": step, "weight": weight, "loss": (weight - 3) ** 2}))
        draft.rename(folder / f"step-{step:02}.json")
        print(f"saved step {step}", flush=True)


if __name__ == "__main__":
    main()
