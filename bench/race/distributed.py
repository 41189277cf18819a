"""Two ranks of one thread against one, on the same whole batch: frit, and PyTorch's DistributedDataParallel.

Every rank of a job reads lines from its standard input, and takes as many steps as each says. Rank 0 then prints one
line of JSON: the whole batch's loss in each step, and each step's seconds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from .contestant import TARGET, milliseconds
from .training_peer import CHECKED_STEPS

LAUNCHER = str(Path(__file__).parents[2] / "scripts/isolated-mpirun")


STEPS_PER_ROUND = 5
"""Few, so that the jobs take turns faster than a shared machine changes its speed."""


class Job:
    def __init__(self, ranks: int, transport: str, command: list[str], stack: ExitStack) -> None:
        environment = {**os.environ, "FRIT_THREADS": "1", "OMP_NUM_THREADS": "1"}
        # The launcher passes its own input to rank 0 alone, so each rank gets a named pipe.
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        pipes = [Path(folder, str(rank)) for rank in range(ranks)]
        for pipe in pipes:
            os.mkfifo(pipe)
        redirect = ["sh", "-c", 'exec "$@" <"$0/$OMPI_COMM_WORLD_RANK"', folder]
        arguments = [LAUNCHER, str(ranks), transport, *redirect, *command]
        self.process = stack.enter_context(
            subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment, text=True)
        )
        # Opened to read as well, since that does not wait for a rank that may never start.
        self.inputs = [stack.enter_context(pipe.open("r+b", buffering=0)) for pipe in pipes]
        self.begin(CHECKED_STEPS)
        self.losses = self.results()[0]

    def begin(self, steps: int) -> None:
        for pipe in self.inputs:
            pipe.write(f"{steps}\n".encode())

    def results(self) -> list[list[float]]:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()).startswith("["):
            raise SystemExit(f"{self.process.args!r} stopped")
        return list(json.loads(line))


def batches_per_second(jobs: list[Job]) -> float:
    """Of these jobs at once."""
    for job in jobs:
        job.begin(STEPS_PER_ROUND)
    return sum(1 / statistics.median(job.results()[1]) for job in jobs)


def columns(command: list[str], transports: list[str], stack: ExitStack) -> dict[str, list[Job]]:
    alone = [Job(1, "memory", command, stack) for _ in range(2)]
    return {"one": alone[:1], **{it: [Job(2, it, command, stack)] for it in transports}, "apart": alone}


def race(row: str, rounds: int) -> None:
    frit = [str(TARGET / "release/race-frit"), "--rank", row]
    with ExitStack() as stack:
        table = {
            "frit": columns(frit, ["tcp", "memory"], stack),
            "frit compiled": columns([*frit, "--compile"], ["tcp", "memory"], stack),
            "PyTorch": columns([sys.executable, "-m", "race.distributed_peer", row], ["tcp"], stack),
        }
        expected, gaps = table["PyTorch"]["one"][0].losses, {}
        for name, own in table.items():
            gaps[name] = np.abs(np.array([jobs[0].losses for jobs in own.values()]) - expected).max()
            if not gaps[name] <= 1e-4:
                raise SystemExit(f"{row}: {name}'s loss is {gaps[name]} from that of PyTorch in one process")
        cells = {(name, column): jobs for name, own in table.items() for column, jobs in own.items()}
        samples = np.array([[batches_per_second(jobs) for jobs in cells.values()] for _ in range(rounds)])
    rates = dict(zip(cells, samples.T, strict=True))

    def cell(name: str, column: str) -> str:
        if (name, column) not in rates:
            return ""
        speed = f" ({np.median(rates[name, column] / rates[name, 'one']):.2f})" if column != "one" else ""
        return milliseconds(1 / float(np.median(rates[name, column]))) + speed

    print(f"\n{row}, with one thread a rank. A batch's time in ms, and in brackets the speed over that of one rank.\n")
    print(f"| Library | One rank | Two over TCP | Two over shared memory | Two apart | Loss gap |\n|{' --- |' * 6}")
    for name, gap in gaps.items():
        print(f"| {name} | {' | '.join(cell(name, it) for it in ('one', 'tcp', 'memory', 'apart'))} | {gap:.0e} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("bench/run distributed", description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    if (rounds := parser.parse_args().rounds) < 1:
        parser.error("there must be at least one round")
    race("train-gpt", rounds)
