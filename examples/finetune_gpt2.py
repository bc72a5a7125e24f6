#!/usr/bin/env python3
"""Fine-tunes distilgpt2 on sums with the Hugging Face Trainer, on the CPU.

    python finetune_gpt2.py out            downloads the model, and needs no data set
    python finetune_gpt2.py out --tiny     a tiny random model, which downloads nothing

Like most Trainer scripts, it resumes from the last checkpoint in its output folder. A resumed
run ends on the same weights as an uninterrupted one.
"""

import argparse
import hashlib
import os
import random
from collections.abc import Callable
from typing import Any

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedModel,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

MODEL = "distilbert/distilgpt2"
CONTEXT = 32

Encode = Callable[[str], list[int]]


class ReportFirstStep(TrainerCallback):
    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        print(f"starting from step {state.global_step}", flush=True)


def load_model(tiny: bool) -> tuple[PreTrainedModel, Encode]:
    if tiny:
        config = GPT2Config(
            vocab_size=256,
            n_positions=CONTEXT,
            n_embd=32,
            n_layer=2,
            n_head=2,
            bos_token_id=0,
            eos_token_id=0,
        )
        return GPT2LMHeadModel(config), lambda text: list(text.encode())
    return AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL).encode


def sums(seed: int, count: int, encode: Encode) -> list[dict[str, list[int]]]:
    rng = random.Random(seed)
    examples = []
    for _ in range(count):
        tokens: list[int] = []
        while len(tokens) < CONTEXT:
            a, b = rng.randrange(20), rng.randrange(20)
            tokens += encode(f" {a} plus {b} is {a + b}.")
        examples.append({"input_ids": tokens[:CONTEXT], "labels": tokens[:CONTEXT]})
    return examples


def fingerprint(model: PreTrainedModel) -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", nargs="?", default="out", help="folder for checkpoints")
    parser.add_argument("--tiny", action="store_true", help="train a tiny random model")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--save-every", type=int, default=10, metavar="STEPS")
    args = parser.parse_args()

    set_seed(0)
    model, encode = load_model(args.tiny)
    trainer = Trainer(
        model=model,
        args=TrainingArguments(
            output_dir=args.out,
            max_steps=args.steps,
            learning_rate=1e-3 if args.tiny else 5e-5,
            per_device_train_batch_size=4,
            eval_strategy="steps",
            eval_steps=args.save_every,
            save_steps=args.save_every,
            logging_steps=args.save_every,
            save_total_limit=2,
            use_cpu=True,
            report_to="none",
        ),
        train_dataset=sums(1, 256, encode),
        eval_dataset=sums(2, 16, encode),
        callbacks=[ReportFirstStep()],
    )
    last_checkpoint = get_last_checkpoint(args.out) if os.path.isdir(args.out) else None
    trainer.train(resume_from_checkpoint=last_checkpoint)
    trainer.save_model()
    print(f"final weights {fingerprint(model)}")


if __name__ == "__main__":
    main()
