"""The build backend. maturin puts either a module or a binary into a wheel, and ours has both.

So it runs twice, with the same arguments, and the first wheel's binary goes into the second.
"""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin

DATA = Path("target/wheel-data")

get_requires_for_build_wheel = maturin.get_requires_for_build_wheel


class UnsupportedOperation(Exception):
    """PEP 517 names this exception."""


def build_sdist(sdist_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    raise UnsupportedOperation("there is no source distribution; build a wheel from a checkout")


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    arguments = ["--bindings=bin", "--manifest-path=crates/ckptsync-cli/Cargo.toml"]
    arguments += maturin.get_maturin_pep517_args(config_settings)
    shutil.rmtree(DATA, ignore_errors=True)
    command = DATA / "scripts/ckptsync"
    command.parent.mkdir(parents=True)
    try:
        with tempfile.TemporaryDirectory() as folder:
            name = maturin.build_wheel(folder, {"maturin.build-args": arguments})
            with zipfile.ZipFile(Path(folder, name)) as wheel:
                (member,) = (it for it in wheel.namelist() if it.endswith("/scripts/ckptsync"))
                command.write_bytes(wheel.read(member))
        command.chmod(0o755)
        return str(maturin.build_wheel(wheel_directory, config_settings))
    finally:
        # Otherwise a later `maturin build` would pack this binary, however old it is by then.
        shutil.rmtree(DATA)
