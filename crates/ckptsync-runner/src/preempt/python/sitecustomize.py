"""Python imports this at start-up, because ckptsync has put its folder on PYTHONPATH.

It must stay cheap, so the rest of the hook is imported only once a framework is.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

# Importing `typing` would take longer than all the rest.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType


class TrainerFinder:
    """Adds a callback to the defaults of Hugging Face's Trainer when that is imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "transformers.trainer":
            return None
        # Other tools may wrap this import too.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (it.find_spec(name, path, target) for it in later if hasattr(it, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None or isinstance(spec.loader, type):
            return spec
        execute = spec.loader.exec_module

        def execute_and_add_callback(module: ModuleType) -> None:
            execute(module)
            if module.__name__ != name:
                return
            try:
                from _ckptsync_transformers import install

                install(module)
            except Exception as error:
                print(f"ckptsync: warning: cannot hook the Trainer: {error!r}", file=sys.stderr)

        try:  # noqa: SIM105, since contextlib is slow to import
            spec.loader.exec_module = execute_and_add_callback  # type: ignore[method-assign]
        except AttributeError:
            pass
        return spec


def run_the_hidden_sitecustomize() -> None:
    """Only one module of this name is imported, so ours takes the place of any other."""
    here = os.path.dirname(os.path.abspath(__file__))
    paths = [os.path.abspath(it) for it in sys.path]
    spec = PathFinder.find_spec("sitecustomize", paths[paths.index(here) + 1 :])
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, TrainerFinder())
run_the_hidden_sitecustomize()
