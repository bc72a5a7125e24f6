"""Writes three pairs of real distilgpt2 checkpoints, after steps 4 and 8, into a folder.

fp32/     the model and AdamW's state
frozen/   the same, with all but the last block frozen
bf16/     the weights of fp32/, as a mixed-precision trainer exports them
"""

import sys
from pathlib import Path

import torch
from finetune_gpt2 import load_model, sums
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, set_seed


def train(out: Path, frozen: bool) -> None:
    set_seed(0)
    model, encode = load_model(tiny=False)
    if frozen:
        model.requires_grad_(False)
        model.transformer.h[-1].requires_grad_(True)
    arguments = TrainingArguments(
        output_dir=str(out),
        max_steps=8,
        save_steps=4,
        learning_rate=5e-5,
        lr_scheduler_type="constant",
        per_device_train_batch_size=4,
        use_cpu=True,
        report_to="none",
    )
    Trainer(model=model, args=arguments, train_dataset=sums(1, 256, encode)).train()


def main() -> None:
    out = Path(sys.argv[1])
    train(out / "fp32", frozen=False)
    train(out / "frozen", frozen=True)
    for checkpoint in (out / "fp32").glob("checkpoint-*"):
        model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.bfloat16)
        model.save_pretrained(out / "bf16" / checkpoint.name)


if __name__ == "__main__":
    main()
