"""Trains with DeepSpeed's ZeRO on one CPU process, and resumes from what `latest` names."""

import deepspeed
import torch
from progress import report

STEPS = 20
SAVE_EVERY = 5


def main() -> None:
    # One process has no use for this operator, which DeepSpeed would compile at each start.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    model = torch.nn.Linear(8, 8)
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters(), lr=1e-2),
        config={
            "train_batch_size": 4,
            "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000},
        },
    )
    engine.load_checkpoint("out")
    report(f"starting from step {engine.global_steps}")

    while engine.global_steps < STEPS:
        engine.backward(engine(torch.randn(4, 8)).square().mean())
        engine.step()
        if engine.global_steps % SAVE_EVERY == 0:
            engine.save_checkpoint("out")
        report(f"reached step {engine.global_steps}")
    report(f"finished at step {engine.global_steps}")


if __name__ == "__main__":
    main()
