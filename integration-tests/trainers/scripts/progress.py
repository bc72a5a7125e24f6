"""Lets a test follow a training script, and hold it at a known step.

The lines go to a file, since the output of Ray's workers reaches the terminal late or not at all.
"""

import os
import time
from pathlib import Path


def report(line: str) -> None:
    """Appends the line to $PROGRESS_LOG, and waits for as long as $PAUSES_FILE lists it."""
    with open(os.environ["PROGRESS_LOG"], "a") as log:
        log.write(f"{line}\n")
    while line in Path(os.environ["PAUSES_FILE"]).read_text().splitlines():
        time.sleep(0.1)
