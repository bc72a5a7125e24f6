"""Trains a tiny GPT-2 with the Hugging Face Trainer."""

import argparse
import random
from typing import Any

from regression import SAVE_EVERY, STEPS, fingerprint
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
    set_seed,
)


class ReportFirstStep(TrainerCallback):
    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        print(f"starting from step {state.global_step}")


def sentences(words: range, count: int) -> list[dict[str, list[int]]]:
    rng = random.Random(0)
    drawn = (rng.choices(words, k=16) for _ in range(count))
    return [{"input_ids": tokens, "labels": tokens} for tokens in drawn]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resume-from-checkpoint")
    parser.add_argument("--load-best-model-at-end", action="store_true")
    parser.add_argument("--enable-jit-checkpoint", action="store_true")
    args = parser.parse_args()

    set_seed(0)
    config = GPT2Config(
        vocab_size=64,
        n_embd=16,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
        tie_word_embeddings=False,
    )
    model = GPT2LMHeadModel(config)
    trainer = Trainer(
        model=model,
        args=TrainingArguments(
            output_dir="out",
            max_steps=STEPS,
            learning_rate=1e-2,
            eval_strategy="steps",
            eval_steps=SAVE_EVERY,
            save_steps=SAVE_EVERY,
            save_total_limit=2,
            load_best_model_at_end=args.load_best_model_at_end,
            enable_jit_checkpoint=args.enable_jit_checkpoint,
            use_cpu=True,
            report_to="none",
        ),
        # The two sets share no word, so eval_loss rises and the first checkpoint stays the best.
        train_dataset=sentences(range(32), 128),
        eval_dataset=sentences(range(32, 64), 8),
        callbacks=[ReportFirstStep()],
    )
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.save_model()
    print(f"best checkpoint {trainer.state.best_model_checkpoint}")
    print(f"final weights {fingerprint(model)}")


if __name__ == "__main__":
    main()
