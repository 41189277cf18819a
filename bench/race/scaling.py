"""How frit's time and memory follow the amount of work, and its speed the number of threads."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from .contestant import Contestant, milliseconds
from .memory import megabytes
from .sweep import COMMAND, write_inputs

ROUND_SECONDS = 0.06
SETTLE_SECONDS = 0.005

MATMUL, CONVOLUTION, ATTENTION = "a.matmul(b)", "a.conv2d(b)", "Attention::new().apply(a, b, c)"

GROWTH = [
    ("a.gelu()", "{}x3072", 1024),
    ("a.softmax(1)", "{}x1024", 4096),
    ("a.sum(0)", "{}x8", 1 << 20),
    (MATMUL, "{}x1024 1024x1024", 256),
    (f"gradient of {CONVOLUTION}", "{}x32x58x58 32x32x3x3", 2),
    (ATTENTION, "1x4x256x64 1x4x{0}x64 1x4x{0}x64", 1024),
    ("nbody(a, b)", "{0}x3 {0}x1", 2048),
    ("a.cumsum(0)", "{}", 1 << 22),
    ("a.sort(0).0", "{}", 100_000),
    ("a.index_add(0, b, c)", "4096x256 {0}<4096 {0}x256", 16384),
    ("Interpolation::cubic().antialias().resize(a, [224, 224])", "1x3x{}x2000", 600),
]
"""An expression of the sweep, its inputs around a size, and that size. Those that memory bounds start too large for
the caches, so that both sizes are measured against the same limit."""

THREADED = {
    "matmul": (MATMUL, "1024x1024 1024x1024"),
    "attention": (ATTENTION, "1x12x1024x64 1x12x1024x64 1x12x1024x64"),
    "conv": (CONVOLUTION, "8x64x58x58 64x64x3x3"),
    "nbody": ("nbody(a, b)", "2048x3 2048x1"),
    "gelu": ("a.gelu()", "1024x3072"),
    "small product": (MATMUL, "128x256 256x256"),
    "small gradient": ("gradient of nn::layer_norm(a, b, Some(c), 1e-5)", "1024x128 128 128"),
}


def measure(row: str, entries: list[tuple[str, int | None]], rounds: int) -> tuple[np.ndarray, list[float]]:
    """The seconds and the growth in megabytes of a fresh process for each entry, which has inputs and threads."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contestants, growth = [], []
        for inputs, threads in entries:
            write_inputs(inputs, folder)
            command = ["env", f"FRIT_THREADS={threads or ''}", *COMMAND]
            contestants.append(Contestant("frit", command, folder, stack))
            contestants[-1].ask("ready", settle=0)
            idle = megabytes(contestants[-1].process.pid, "VmRSS")
            contestants[-1].ask(f"load {row}", settle=0)
            growth.append(megabytes(contestants[-1].process.pid, "VmHWM") - idle)
        times = [[it.ask(f"time {ROUND_SECONDS}", SETTLE_SECONDS) or 0 for it in contestants] for _ in range(rounds)]
    return np.median(times, axis=0), growth


def race(rounds: int) -> None:
    print("\nTen times the work. Times are in ms, and memory is the process's growth from idle in MB.\n")
    print(f"| Code | Inputs | Time | Ten times | Ratio | Memory | Ten times | Ratio |\n|{' --- |' * 8}")
    for row, inputs, size in GROWTH:
        # Each body meets every other.
        larger = round(size * 10 ** (0.5 if row.startswith("nbody") else 1))
        times, memory = measure(row, [(inputs.format(each), None) for each in (size, larger)], rounds)
        cells = [f"`{row}`", inputs.format(size), *map(milliseconds, times), f"{times[1] / times[0]:.1f}"]
        cells += [f"{memory[0]:.0f}", f"{memory[1]:.0f}", f"{memory[1] / memory[0]:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)

    counts = [1, 2, 8, 64]
    print("\nThe speed of each number of threads, over that of one.\n")
    print(f"| Work | One thread, in ms | {' | '.join(map(str, counts[1:]))} |\n|{' --- |' * (len(counts) + 1)}")
    for name, (row, inputs) in THREADED.items():
        times, _ = measure(row, [(inputs, count) for count in counts], rounds)
        speeds = " | ".join(f"{times[0] / seconds:.2f}" for seconds in times[1:])
        print(f"| {name} | {milliseconds(times[0])} | {speeds} |", flush=True)
