"""Trains with plain PyTorch, and overwrites one checkpoint file in place."""

from pathlib import Path

import torch
from regression import SAVE_EVERY, STEPS, batch, fingerprint, loss, new_model

CHECKPOINT = Path("out/checkpoint.pt")


def main() -> None:
    model = new_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    done = 0
    if CHECKPOINT.exists():
        state = torch.load(CHECKPOINT)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["rng"])
        done = state["step"]
    print(f"starting from step {done}")

    CHECKPOINT.parent.mkdir(exist_ok=True)
    for step in range(done + 1, STEPS + 1):
        optimizer.zero_grad()
        loss(model, batch(step)).backward()
        optimizer.step()
        if step % SAVE_EVERY == 0:
            state = {
                "model": model.state_dict(),
                "optimizer": optimizer.state_dict(),
                "rng": torch.get_rng_state(),
                "step": step,
            }
            torch.save(state, CHECKPOINT)

    torch.save(model.state_dict(), "out/model.pt")
    print(f"final weights {fingerprint(model)}")


if __name__ == "__main__":
    main()
