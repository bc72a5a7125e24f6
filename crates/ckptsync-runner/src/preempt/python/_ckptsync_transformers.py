"""The callback for Hugging Face's Trainer, which then saves in its usual way."""

from __future__ import annotations

import functools
from typing import Any

from _ckptsync_link import Link, never_failing, open_link
from transformers.trainer_callback import TrainerCallback


class SaveOnRequest(TrainerCallback):
    link: Link | None = None
    is_asked = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.on_train_end(args, state, control)
        with never_failing("make this Trainer save on request"):
            self.link = open_link(state.global_step, args.device, args.world_size)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with never_failing("look for a request to save"):
            try:
                self.is_asked = self.link is not None and self.link.should_save(state.global_step)
            except Exception:
                self.on_train_end(args, state, control)
                raise
            control.should_save = control.should_save or self.is_asked

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.link is not None and self.is_asked:
            self.is_asked = False
            with never_failing("report a save"):
                self.link.saved()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        link, self.link = self.link, None
        if link is not None:
            with never_failing("end the hook"):
                link.close()


def install(module: Any) -> None:
    """`module` is `transformers.trainer`."""
    train = module.Trainer.train

    # No callback is told when training ends with an exception.
    @functools.wraps(train)
    def train_and_end(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return train(trainer, *args, **kwargs)
        finally:
            with never_failing("end the hook"):
                for callback in trainer.callback_handler.callbacks:
                    if isinstance(callback, SaveOnRequest):
                        callback.on_train_end(None, None, None)

    module.DEFAULT_CALLBACKS.append(SaveOnRequest)
    module.Trainer.train = train_and_end
