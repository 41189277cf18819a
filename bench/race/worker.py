"""The side of the race that a Python contestant speaks.

A contestant is a process that is given a folder, and answers each line of its standard input with one line:

- `load ROW` reads `ROW.safetensors` or `ROW.onnx`, runs the row once and writes the result to `output` as f32. The
  answer is the seconds that the run took, or `absent` if the contestant sits the row out.
- `loading` answers the seconds that the last `load` took before its run.
- `run` runs it once more, and answers in the same way.
- `ready` does nothing, and answers 0 once the contestant has started.
- `time` runs the row for a while, and `time SECONDS` for that long. The answer is the runs' median, in seconds.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], object]

ROUND_SECONDS = 0.2
LEAST_RUNS = 3

BURST = 20
"""On a GPU, one run is this many, back to back, and then a wait."""


def timed(run: Run) -> tuple[float, object]:
    started = time.perf_counter()
    output = run()
    return time.perf_counter() - started, output


def median_seconds(run: Run, round_seconds: float = ROUND_SECONDS) -> float:
    started = time.perf_counter()
    times: list[float] = []
    while len(times) < LEAST_RUNS or time.perf_counter() - started < round_seconds:
        times.append(timed(run)[0])
    return statistics.median(times)


def serve(prepare: Callable[[str, Path], Run | None], on_host: Callable[[Any], object] = np.asarray) -> None:
    folder = Path(sys.argv[-1])
    run, loading = None, 0.0
    for line in sys.stdin:
        command, _, row = line.strip().partition(" ")
        if command == "load":
            run, started = None, time.perf_counter()
            run, loading = prepare(row, folder), time.perf_counter() - started
        answer: float | str = {"ready": 0.0, "loading": loading}.get(command, "absent")
        if run and command in ("load", "run"):
            answer, output = timed(run)
            np.asarray(on_host(output), dtype="<f4").tofile(folder / "output")
        elif run and command == "time":
            answer = median_seconds(run, float(row or ROUND_SECONDS))
        print(answer, flush=True)
