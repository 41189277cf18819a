"""The memory of other processes."""

import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np


def megabytes(process_id: int, field: str) -> float:
    """NaN where the system does not say."""
    status = Path(f"/proc/{process_id}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith(field)), np.nan)


def watch(command: Sequence[object], pause: float, environment: Mapping[str, str] | None = None) -> tuple[str, float]:
    """What a program prints, and its peak memory in MB. That is read while it runs, as a child inherits our peak."""
    peak = 0.0
    with tempfile.TemporaryFile("w+") as printed:
        with subprocess.Popen(list(map(str, command)), stdout=printed, stderr=printed, env=environment) as process:
            while process.poll() is None:
                peak = float(np.fmax(peak, megabytes(process.pid, "VmHWM")))
                time.sleep(pause)
        printed.seek(0)
        if process.returncode != 0:
            raise SystemExit(f"{command[0]} failed: {printed.read()}")
        return printed.read(), peak
