"""Fine-tunes all of distilgpt2 with AdamW, and writes series of its checkpoints into a folder.

The master weights are fp32, and each checkpoint has them as bf16 in model.safetensors. The series
are consecutive stretches of one run, after 50 steps that warm the optimizer up. The checkpoints of
each are named checkpoint-1, checkpoint-2 and so on.

weights/   2 checkpoints, 50 steps apart at a learning rate of 5e-5
state/     the same two, each also with the master weights and AdamW's state in state.pt
sparse/    50 checkpoints, one step apart at 1e-6
dense/     50 checkpoints, 4 steps apart at 5e-5
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
from finetune_gpt2 import CONTEXT, load_model
from safetensors.torch import save_file
from transformers import set_seed

BATCH = 4
SAVES = 50


class Run:
    def __init__(self) -> None:
        set_seed(0)
        self.model, encode = load_model(tiny=False)
        # Python's reference manual is real English that every installation has.
        paragraphs = {it for topic in topics.values() for it in topic.split("\n\n")}
        text = [token for it in sorted(paragraphs) for token in encode(" ".join(it.split()))]
        sequences = torch.tensor(text[: len(text) // CONTEXT * CONTEXT]).view(-1, CONTEXT)
        self.batches = iter(sequences[torch.randperm(len(sequences))].split(BATCH))
        self.model.train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)

    def train(self, steps: int, learning_rate: float) -> None:
        self.optimizer.param_groups[0]["lr"] = learning_rate
        for _ in range(steps):
            tokens = next(self.batches)
            self.model(input_ids=tokens, labels=tokens).loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def save_weights(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        # Unlike state_dict(), this gives the embedding once, though the output layer shares it.
        parameters = self.model.named_parameters()
        weights = {name: tensor.detach().bfloat16() for name, tensor in parameters}
        save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})

    def save_state(self, folder: Path) -> None:
        self.save_weights(folder)
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save(state, folder / "state.pt")


def main() -> None:
    out = Path(sys.argv[1])
    run = Run()
    # The steps before the first checkpoint are the warm-up.
    for number in (1, 2):
        run.train(steps=50, learning_rate=5e-5)
        run.save_weights(out / f"weights/checkpoint-{number}")
        run.save_state(out / f"state/checkpoint-{number}")
    for series, steps, learning_rate in (("sparse", 1, 1e-6), ("dense", 4, 5e-5)):
        for number in range(1, SAVES + 1):
            run.train(steps, learning_rate)
            run.save_weights(out / f"{series}/checkpoint-{number}")


if __name__ == "__main__":
    main()
