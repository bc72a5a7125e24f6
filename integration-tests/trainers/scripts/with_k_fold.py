"""Cross-validates a tiny GPT-2 with the Hugging Face Trainer, and skips the finished folds."""

import json
import random
from pathlib import Path
from typing import Any

from progress import report
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainerState,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

FOLDS = 3
STEPS = 20
SAVE_EVERY = 5
WORDS_PER_FOLD = 16


class ReportProgress(TrainerCallback):
    def __init__(self, fold: int) -> None:
        self.fold = fold

    def on_train_begin(self, args: object, state: TrainerState, *_: Any, **__: Any) -> None:
        report(f"starting fold {self.fold} from step {state.global_step}")

    def on_step_begin(self, args: object, state: TrainerState, *_: Any, **__: Any) -> None:
        report(f"fold {self.fold} reached step {state.global_step}")


def sentences(fold: int) -> list[dict[str, list[int]]]:
    """The folds share no word, so eval_loss rises and the first checkpoints stay the best."""
    rng = random.Random(fold)
    words = range(fold * WORDS_PER_FOLD, (fold + 1) * WORDS_PER_FOLD)
    drawn = (rng.choices(words, k=16) for _ in range(16))
    return [{"input_ids": tokens, "labels": tokens} for tokens in drawn]


def train(fold: int, folder: Path) -> dict[str, float]:
    set_seed(fold)
    config = GPT2Config(
        vocab_size=FOLDS * WORDS_PER_FOLD,
        n_positions=16,
        n_embd=16,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
        tie_word_embeddings=False,
    )
    trainer = Trainer(
        model=GPT2LMHeadModel(config),
        args=TrainingArguments(
            output_dir=str(folder),
            max_steps=STEPS,
            learning_rate=1e-2,
            eval_strategy="steps",
            eval_steps=SAVE_EVERY,
            save_steps=SAVE_EVERY,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
        ),
        train_dataset=[row for other in range(FOLDS) if other != fold for row in sentences(other)],
        eval_dataset=sentences(fold),
        callbacks=[ReportProgress(fold)],
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
    return {"steps": trainer.state.global_step, "eval_loss": trainer.evaluate()["eval_loss"]}


def main() -> None:
    steps = []
    for fold in range(FOLDS):
        result = Path(f"out/fold_{fold}/result.json")
        if not result.exists():
            result.parent.mkdir(parents=True, exist_ok=True)
            result.write_text(json.dumps(train(fold, result.parent)))
        steps.append(json.loads(result.read_text())["steps"])
    report(f"finished at steps {steps}")


if __name__ == "__main__":
    main()
