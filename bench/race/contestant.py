"""A contestant's process, as the race sees it. `worker.py` describes the commands."""

import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

TARGET = Path(__file__).parents[1] / "target"

SETTLE_SECONDS = 0.1
"""Lets one contestant's spinning threads go to sleep before the next starts."""


class Contestant:
    def __init__(self, name: str, command: list[str], folder: Path, stack: ExitStack) -> None:
        self.name = name
        self.process = stack.enter_context(
            subprocess.Popen([*command, str(folder)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )

    def ask(self, command: str, settle: float = SETTLE_SECONDS) -> float | None:
        assert self.process.stdin and self.process.stdout
        print(command, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().strip()
        if not answer:
            raise SystemExit(f"{self.name} stopped at `{command}`")
        time.sleep(settle)
        return None if answer == "absent" else float(answer)


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else np.format_float_positional(1000 * seconds, 3, fractional=False, trim="-")
