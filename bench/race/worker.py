"""The side of the race that a Python contestant speaks.

A contestant is a process that is given a folder, and answers each line of its standard input with one line:

- `load ROW` reads `ROW.safetensors` or `ROW.onnx`, runs the row once and writes the result to `output` as f32. The
  answer is the seconds that the run took, or `absent` if the contestant sits the row out.
- `time` runs the row for a while. The answer is the median of the seconds that the runs took.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .rows import ROWS, Row

Run = Callable[[], object]

ROUND_SECONDS = 0.2
LEAST_RUNS = 3


def timed(run: Run) -> tuple[float, object]:
    started = time.perf_counter()
    output = run()
    return time.perf_counter() - started, output


def median_seconds(run: Run) -> float:
    started = time.perf_counter()
    times: list[float] = []
    while len(times) < LEAST_RUNS or time.perf_counter() - started < ROUND_SECONDS:
        times.append(timed(run)[0])
    return statistics.median(times)


def serve(prepare: Callable[[Row, Path], Run]) -> None:
    folder = Path(sys.argv[-1])
    for line in sys.stdin:
        if line.startswith("load "):
            run = prepare(ROWS[line.split()[1]], folder)
            seconds, output = timed(run)
            np.asarray(output, dtype="<f4").tofile(folder / "output")
        else:
            seconds = median_seconds(run)
        print(seconds, flush=True)
