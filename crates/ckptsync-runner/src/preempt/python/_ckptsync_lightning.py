"""The callback for Lightning, which saves through the script's own `ModelCheckpoint`."""

from __future__ import annotations

import contextlib
import importlib
import os
from typing import Any

from _ckptsync_link import Link, never_failing, open_link


class SaveOnRequest:
    """Each of Lightning's two packages has its own base class, which `callback_for` adds."""

    package = ""
    link: Link | None = None

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return callback_for, (self.package,)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self.on_train_end(trainer, module)
        with never_failing("make this Trainer save on request"):
            choose_saver(trainer)
            device = trainer.strategy.root_device
            self.link = open_link(trainer.global_step, device, trainer.world_size)

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        link = self.link
        # While gradients are accumulated, several batches make one step.
        if link is None or trainer.global_step == link.step:
            return
        # A rank that went on after a failure would be out of step with the others.
        with contextlib.nullcontext() if link.has_ranks else never_failing("save on request"):
            try:
                if link.should_save(trainer.global_step):
                    save(trainer, choose_saver(trainer))
                    link.saved()
            except Exception:
                self.on_train_end(trainer, None)
                raise

    def on_train_end(self, trainer: Any, module: Any) -> None:
        link, self.link = self.link, None
        if link is not None:
            with never_failing("end the hook"):
                link.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, module)


def keeps_the_newest(saver: Any) -> bool:
    return saver.monitor is None and saver.save_top_k != 0


def choose_saver(trainer: Any) -> Any:
    """The `ModelCheckpoint` that the script is most likely to resume from."""
    callbacks = trainer.checkpoint_callbacks
    savers = [it for it in callbacks if not getattr(it, "save_weights_only", True)]
    if not savers:
        raise LookupError("it has no ModelCheckpoint that saves more than the weights")
    return max(savers, key=lambda it: (bool(it.save_last), keeps_the_newest(it)))


def save(trainer: Any, saver: Any) -> None:
    metrics = saver._monitor_candidates(trainer)
    if keeps_the_newest(saver):
        saver._save_topk_checkpoint(trainer, metrics)
        saver._save_last_checkpoint(trainer, metrics)
        return
    # This step has no score, so it must not join the best ones or keep the next from being saved.
    default = saver.format_checkpoint_name(metrics, saver.CHECKPOINT_NAME_LAST)
    saver.last_model_path = path = saver.last_model_path or default
    if trainer.is_global_zero and os.path.islink(path):
        os.remove(path)
    trainer.strategy.barrier()
    trainer.save_checkpoint(path, weights_only=False)


def callback_for(package: str) -> Any:
    base = importlib.import_module(f"{package}.callbacks").Callback
    return type("SaveOnRequest", (SaveOnRequest, base), {"package": package})()


def callbacks_for(package: str) -> list[Any]:
    callbacks = []
    with never_failing("hook Lightning"):
        callbacks.append(callback_for(package))
    return callbacks


def for_lightning() -> list[Any]:
    return callbacks_for("lightning.pytorch")


def for_pytorch_lightning() -> list[Any]:
    return callbacks_for("pytorch_lightning")
