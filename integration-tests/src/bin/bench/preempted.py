"""A tiny Hugging Face Trainer for the benchmark of preemption. It knows nothing of ckptsync.

preempted.py train    takes 0.1 s more for each step, prints it, and saves at every 100th
preempted.py steps    prints the mean seconds of a step, and of its time in callbacks
preempted.py start    prints the median seconds of Python's start, with PYTHONPATH and without
"""

import os
import statistics
import subprocess
import sys
import time
from typing import Any


def trainer_for(steps: int, save_every: int) -> Any:
    from finetune_gpt2 import load_model, sums
    from transformers import Trainer, TrainingArguments

    model, encode = load_model(tiny=True)
    arguments = TrainingArguments(
        output_dir="out",
        max_steps=steps,
        save_steps=save_every,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    return Trainer(model=model, args=arguments, train_dataset=sums(1, 256, encode))


def train() -> None:
    from transformers import TrainerCallback

    class SlowSteps(TrainerCallback):
        def on_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            time.sleep(0.1)
            print(f"step {state.global_step + 1}", flush=True)

    trainer = trainer_for(steps=10**6, save_every=100)
    trainer.add_callback(SlowSteps)
    trainer.train()


def steps() -> None:
    count, in_callbacks, began = 300, 0.0, 0.0
    trainer = trainer_for(steps=count + 1, save_every=10**6)
    call_event = trainer.callback_handler.call_event

    def timed(event: str, args: Any, state: Any, *rest: Any, **named: Any) -> Any:
        nonlocal in_callbacks, began
        start = time.perf_counter()
        if event == "on_step_begin" and state.global_step == 0:
            began, in_callbacks = start, 0.0
        elif event == "on_step_begin" and state.global_step == count:
            print("seconds", (start - began) / count, in_callbacks / count, flush=True)
        control = call_event(event, args, state, *rest, **named)
        in_callbacks += time.perf_counter() - start
        return control

    trainer.callback_handler.call_event = timed
    trainer.train()


def start() -> None:
    def seconds(environment: dict[str, str]) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "pass"], env=environment, check=True)
        return time.perf_counter() - began

    without = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pairs = [(seconds(dict(os.environ)), seconds(without)) for _ in range(50)]
    print("seconds", *map(statistics.median, zip(*pairs, strict=True)))


if __name__ == "__main__":
    {"train": train, "steps": steps, "start": start}[sys.argv[1]]()
