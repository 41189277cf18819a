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
from safetensors.numpy import save_file

from . import language, torch_peer, training
from .contestant import TARGET, Contestant, milliseconds
from .rows import ROWS, Row

COMMANDS = {
    "frit": [str(TARGET / "release/race-frit")],
    "PyTorch": [sys.executable, "-m", "race.torch_peer"],
    "torch.compile": [sys.executable, "-m", "race.torch_peer", "--compile"],
    "JAX": [sys.executable, "-m", "race.jax_peer"],
    "ONNX Runtime": [sys.executable, "-m", "race.onnxruntime_peer"],
    "rten": [str(TARGET / "native/release/race-rten")],
    "candle": [str(TARGET / "native/release/race-candle")],
}

HOPELESS = 5
"""A peer this many times slower than the fastest in the first round sits out the others."""


def write_inputs(row: Row, folder: Path) -> None:
    random = np.random.default_rng(0)
    tensors = {f"t{number}": random.standard_normal(shape, np.float32) for number, shape in enumerate(row.inputs)}
    save_file(tensors, str(folder / f"{row.name}.safetensors"))
    torch_peer.export(row, folder)


def race(row: Row, folder: Path, contestants: list[Contestant], rounds: int) -> tuple[float, dict[str, float]]:
    """The seconds of frit's first call, and each contestant's median."""
    write_inputs(row, folder)
    first_calls, outputs = {}, {}
    for contestant in contestants:
        if (seconds := contestant.ask(f"load {row.name}")) is not None:
            first_calls[contestant.name] = seconds
            outputs[contestant.name] = np.fromfile(folder / "output", "<f4")
    ours = outputs["frit"]
    for name, theirs in outputs.items():
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-4, atol=1e-5 * np.abs(theirs).max()):
            raise SystemExit(f"{row.name}: frit and {name} disagree")

    times: dict[str, list[float]] = {name: [] for name in outputs}
    running = [contestant for contestant in contestants if contestant.name in outputs]
    for _ in range(rounds):
        for contestant in running:
            times[contestant.name].append(contestant.ask("time") or 0)
        fastest_peer = min(seconds[0] for name, seconds in times.items() if name != "frit")
        running = [it for it in running if it.name == "frit" or times[it.name][0] < HOPELESS * fastest_peer]
    return first_calls["frit"], {name: statistics.median(seconds) for name, seconds in times.items()}


def race_rows(rows: list[Row], rounds: int, operations_per_second: float, bytes_per_second: float) -> None:
    columns = ["Row", "frit", "Fastest peer", "Ratio", "Floor", "First call", *list(COMMANDS)[1:]]
    print(f"\nTimes in ms. The ratio is the fastest peer's time over frit's.\n\n| {' | '.join(columns)} |")
    print(f"|{' --- |' * len(columns)}")
    ratios: dict[str, list[float]] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contestants = [Contestant(name, command, folder, stack) for name, command in COMMANDS.items()]
        for row in rows:
            first_call, medians = race(row, folder, contestants, rounds)
            ours = medians.pop("frit")
            fastest = min(medians, key=medians.__getitem__)
            ratio = medians[fastest] / ours
            ratios.setdefault(row.group, []).append(ratio)
            floor = max(row.operations / operations_per_second, row.bytes_moved / bytes_per_second)
            times = [None if row.group == "tiny" else floor, first_call, *map(medians.get, list(COMMANDS)[1:])]
            cells = [row.name, milliseconds(ours), fastest, f"{ratio:.2f}", *map(milliseconds, times)]
            print(f"| {' | '.join(cells)} |", flush=True)
    means = (f"{group} {statistics.geometric_mean(values):.2f}" for group, values in ratios.items())
    print(f"\nGeometric means of the ratios: {', '.join(means)}")


def main() -> None:
    names = [*ROWS, *dict.fromkeys(row.group for row in ROWS.values() if row.group not in ROWS)]
    names += [*training.OPERATIONS, "training", "language"]
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"rows or groups, by default all: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=7)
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


main()
