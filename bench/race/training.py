"""The training rows: a whole step of frit against PyTorch and torch.compile, each in a fresh process."""

import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from .contestant import TARGET, Contestant, milliseconds
from .memory import megabytes
from .training_peer import CHECKED_STEPS

COMMANDS = {
    "frit": [str(TARGET / "release/race-frit")],
    "frit compiled": [str(TARGET / "release/race-frit"), "--compile"],
    "PyTorch": [sys.executable, "-m", "race.training_peer"],
    "torch.compile": [sys.executable, "-m", "race.training_peer", "--compile"],
}

OPERATIONS = {
    "train-mlp": 2 * 64 * (2 * 784 * 512 + 3 * 512 * 522),
    "train-cnn": 2 * 64 * (2 * 784 * 32 * 9 + 3 * 196 * 64 * 288 + 3 * 31360),
    "train-gpt": 6 * 1024 * (4 * (12 * 128 * 128 + 128 * 128) + 128 * 256),
}
"""Float operations in each row's products, forward and backward."""


def losses(contestant: Contestant, row: str, folder: Path) -> list[float]:
    found = []
    for command in [f"load {row}", *["run"] * (CHECKED_STEPS - 1)]:
        contestant.ask(command)
        found.append(float(np.fromfile(folder / "output", "<f4")[0]))
    return found


def race_row(row: str, rounds: int, operations_per_second: float) -> list[str]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contestants = [Contestant(name, command, folder, stack) for name, command in COMMANDS.items()]
        for contestant in contestants:
            contestant.ask("ready")
        idle = [megabytes(contestant.process.pid, "VmRSS") for contestant in contestants]
        found = np.array([losses(contestant, row, folder) for contestant in contestants])
        if not (gap := np.abs(found[:2, None] - found[2:]).max()) <= 1e-3:
            raise SystemExit(f"{row}: frit's loss is {gap} from a peer's")
        times = np.median([[contestant.ask("time") or 0 for contestant in contestants] for _ in range(rounds)], axis=0)
        peaks = [megabytes(contestant.process.pid, "VmHWM") for contestant in contestants]
    memory = [f"{peak:.0f} ({peak - start:.0f})" for peak, start in zip(peaks[:3], idle, strict=False)]
    floor = milliseconds(OPERATIONS[row] / operations_per_second)
    ratios = [f"{min(times[2:]) / ours:.2f}" for ours in times[:2]]
    return [row, *map(milliseconds, times), *ratios, floor, *memory, f"{gap:.0e}"]


def race(rows: list[str], rounds: int, operations_per_second: float) -> None:
    columns = [
        "Row",
        *COMMANDS,
        "Ratio",
        "Compiled ratio",
        "Floor",
        "frit's memory",
        "Compiled",
        "PyTorch's",
        "Loss gap",
    ]
    print("\nOne step, in ms. Memory is the process's peak in MB, and in brackets its growth from idle.\n")
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    ratios = []
    for row in rows:
        cells = race_row(row, rounds, operations_per_second)
        ratios.append([float(cells[columns.index(name)]) for name in ("Ratio", "Compiled ratio")])
        print(f"| {' | '.join(cells)} |", flush=True)
    plain, compiled = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric means of the ratios: training {plain:.2f}, training compiled {compiled:.2f}")
