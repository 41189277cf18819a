"""Checks that the contestants agree on each row, times them in alternating rounds, and prints Markdown tables."""

import argparse
import logging
import statistics
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from . import compiling, language, llama_cpp, scaling, sweep, torch_peer, training
from .contestant import TARGET, Contestant, milliseconds
from .inputs import write_inputs
from .rows import ROWS, Row

COMMANDS = {
    "frit": [str(TARGET / "release/race-frit")],
    "frit compiled": [str(TARGET / "release/race-frit"), "--compile"],
    "PyTorch": [sys.executable, "-m", "race.torch_peer"],
    "torch.compile": [sys.executable, "-m", "race.torch_peer", "--compile"],
    "JAX": [sys.executable, "-m", "race.jax_peer"],
    "ONNX Runtime": [sys.executable, "-m", "race.onnxruntime_peer"],
    "rten": [str(TARGET / "native/release/race-rten")],
    "candle": [str(TARGET / "native/release/race-candle")],
}

OURS, PEERS = list(COMMANDS)[:2], list(COMMANDS)[2:]

HOPELESS = 5
"""A peer this many times slower than the fastest in the first round sits out the others."""


def race(row: Row, folder: Path, contestants: list[Contestant], rounds: int) -> tuple[float, dict[str, float]]:
    """The seconds of frit's first call, and each contestant's median."""
    write_inputs(row, folder)
    torch_peer.export(row, folder)
    first_calls, outputs = {}, {}
    for contestant in contestants:
        if (seconds := contestant.ask(f"load {row.name}")) is not None:
            first_calls[contestant.name] = seconds
            outputs[contestant.name] = np.fromfile(folder / "output", "<f4")
    ours = outputs["frit"]
    for name, theirs in outputs.items():
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-4, atol=2e-5 * np.abs(theirs).max()):
            raise SystemExit(f"{row.name}: frit and {name} disagree")

    times: dict[str, list[float]] = {name: [] for name in outputs}
    running = [contestant for contestant in contestants if contestant.name in outputs]
    for _ in range(rounds):
        for contestant in running:
            times[contestant.name].append(contestant.ask("time") or 0)
        fastest_peer = min(seconds[0] for name, seconds in times.items() if name in PEERS)
        running = [it for it in running if it.name in OURS or times[it.name][0] < HOPELESS * fastest_peer]
    return first_calls["frit"], {name: statistics.median(seconds) for name, seconds in times.items()}


def load_times(row: Row, contestants: list[Contestant], rounds: int) -> str:
    """A line with the times that frit and ONNX Runtime take to load a model, and to load it and run it once."""

    def seconds(contestant: Contestant) -> list[float]:
        first_run, loading = (contestant.ask(command) or 0 for command in (f"load {row.name}", "loading"))
        return [loading, loading + first_run]

    pair = [contestant for contestant in contestants if contestant.name in ("frit", "ONNX Runtime")]
    times = np.median([[seconds(contestant) for contestant in pair] for _ in range(rounds)], axis=0)
    return f"| {row.name} | {' | '.join(map(milliseconds, times.T.flatten()))} |"


def race_rows(rows: list[Row], rounds: int, operations_per_second: float, bytes_per_second: float) -> None:
    columns = ["Row", "frit", "Compiled", "Fastest peer", "Ratio", "Compiled ratio", "Floor", "First call", *PEERS]
    print(f"\nTimes in ms. A ratio is the fastest peer's time over frit's.\n\n| {' | '.join(columns)} |")
    print(f"|{' --- |' * len(columns)}")
    ratios: dict[str, list[float]] = {}
    loads = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contestants = [Contestant(name, command, folder, stack) for name, command in COMMANDS.items()]
        for row in rows:
            first_call, medians = race(row, folder, contestants, rounds)
            fastest = min((peer for peer in PEERS if peer in medians), key=medians.__getitem__)
            cells = [row.name, *(milliseconds(medians.get(name)) for name in OURS), fastest]
            for name in OURS:
                cells.append(f"{medians[fastest] / medians[name]:.2f}" if name in medians else "")
                if name in medians:
                    ratios.setdefault(row.group + name.removeprefix("frit"), []).append(float(cells[-1]))
            floor = max(row.operations / operations_per_second, row.bytes_moved / bytes_per_second)
            times = [None if row.group == "tiny" else floor, first_call, *map(medians.get, PEERS)]
            print(f"| {' | '.join([*cells, *map(milliseconds, times)])} |", flush=True)
            loads += [load_times(row, contestants, rounds)] if row.model else []
    means = (f"{group} {statistics.geometric_mean(values):.2f}" for group, values in ratios.items())
    print(f"\nGeometric means of the ratios: {', '.join(means)}")
    if loads:
        columns = ["Row", "frit loads", "ONNX Runtime loads", "frit loads and runs once", "ONNX Runtime does"]
        print("\nFrom an ONNX file, in ms\n", f"| {' | '.join(columns)} |", f"|{' --- |' * 5}", *loads, sep="\n")


def main() -> None:
    names = [*ROWS, *dict.fromkeys(row.group for row in ROWS.values() if row.group not in ROWS)]
    names += [*training.OPERATIONS, "training", "language", "gguf", "compiling", "sweep", "scaling"]
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"rows or groups, by default all: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cases", default="", help="a pattern that chooses among the cases of the sweep")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"there is no row or group {', '.join(sorted(unknown))}")
    if arguments.rounds < 1:
        parser.error("there must be at least one round")
    chosen = set(arguments.rows or names)
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)

    operations, bandwidth = map(float, subprocess.check_output([*COMMANDS["frit"], "--limits"]).split())
    print(f"This machine: {operations / 1e9:.0f} GFLOP/s in f32, {bandwidth / 1e9:.1f} GB/s read from memory.")
    if rows := [row for row in ROWS.values() if {row.name, row.group} & chosen]:
        race_rows(rows, arguments.rounds, operations, bandwidth)
    if steps := [name for name in training.OPERATIONS if {name, "training"} & chosen]:
        training.race(steps, arguments.rounds, operations)
    if "language" in chosen:
        language.race(arguments.rounds, operations, bandwidth)
    if "gguf" in chosen:
        llama_cpp.race(arguments.rounds, bandwidth)
    if "compiling" in chosen:
        compiling.race(arguments.rounds)
    if "sweep" in chosen:
        sweep.race(arguments.cases)
    if "scaling" in chosen:
        scaling.race(arguments.rounds)


main()
