"""The sweep: plain frit code against eager PyTorch over many shapes and dtypes, in search of cliffs."""

import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from .contestant import TARGET, Contestant, milliseconds
from .worker import median_seconds

COMMAND = [str(TARGET / "release/race-sweep")]

ROUNDS = 5
ROUND_SECONDS = 0.025

SETTLE_SECONDS = 0.015
"""PyTorch's threads spin for a few milliseconds after their last job, and frit's for less."""

DTYPES = {
    "f64": torch.float64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
    "i16": torch.int16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}

TOLERANCES = {torch.float64: 2e-7, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 2e-2}
"""As a part of an output's greatest element. Outputs are compared as f32, and integers must be equal."""


@dataclass(frozen=True)
class Case:
    family: str
    rust: str
    python: str
    inputs: str

    @property
    def row(self) -> str:
        return f"gradient of {self.rust}" if self.family == "gradient" else self.rust


def read_cases() -> Iterator[Case]:
    family = rust = python = ""
    for line in (Path(__file__).parents[1] / "sweep/cases.txt").read_text().splitlines():
        if line.startswith("["):
            family = line.strip("[]")
        elif line[:1].isalpha():
            rust, _, python = line.partition(" | ")
        elif line.startswith(" "):
            yield Case(family, rust, python or rust, line.strip())


def write_inputs(description: str, folder: Path) -> dict[str, Tensor]:
    words, generator = description.split(), torch.Generator().manual_seed(0)
    dtype = DTYPES[words.pop(0)] if words[0] in DTYPES else None
    tensors = {}
    for name, word in zip("abc", words, strict=False):
        sizes, _, limit = word.partition("<")
        shape = [int(size) for size in sizes.split("x")]
        if limit:
            is_index = dtype is None or dtype.is_floating_point
            tensors[name] = torch.randint(int(limit), shape, generator=generator).to(torch.int64 if is_index else dtype)
        else:
            tensors[name] = torch.randn(shape, generator=generator).to(dtype)
    save_file(tensors, folder / "inputs.safetensors")
    return tensors


def prepare_peer(case: Case, inputs: dict[str, Tensor]) -> Callable[[], list[Tensor]]:
    function = eval(f"lambda: {case.python}", {"torch": torch, "F": torch.nn.functional, **inputs})
    if case.family != "gradient":
        return lambda: [function()]
    trained = [tensor.requires_grad_() for tensor in inputs.values() if tensor.is_floating_point()]

    def with_gradients() -> list[Tensor]:
        result = function()
        return [result.detach(), *torch.autograd.grad(result, trained, result.detach())]

    return with_gradients


def agree(ours: np.ndarray, theirs: list[Tensor]) -> bool:
    for output in theirs:
        expected = output.float().flatten().numpy()
        found, ours = ours[: expected.size], ours[expected.size :]
        tolerance = TOLERANCES.get(output.dtype, 0) * np.abs(expected).max()
        if found.shape != expected.shape or not np.abs(found - expected).max() <= tolerance:
            return False
    return ours.size == 0


def race_case(case: Case, frit: Contestant, folder: Path) -> list[float]:
    """The seconds that frit and PyTorch take."""
    peer = prepare_peer(case, write_inputs(case.inputs, folder))
    frit.ask(f"load {case.row}", settle=0)
    if not agree(np.fromfile(folder / "output", "<f4"), peer()):
        raise SystemExit(f"{case.row} on {case.inputs}: frit and PyTorch disagree")
    times = []
    for _ in range(ROUNDS):
        time.sleep(SETTLE_SECONDS)
        times.append([frit.ask(f"time {ROUND_SECONDS}", settle=0.001) or 0, median_seconds(peer, ROUND_SECONDS)])
    return list(np.median(times, axis=0))


def race(pattern: str) -> None:
    """Races the cases whose family, code and inputs, joined by spaces, match `pattern`."""
    cases = [case for case in read_cases() if re.search(pattern, f"{case.family} {case.rust} {case.inputs}")]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        frit = Contestant("frit", COMMAND, folder, stack)
        times = {case: race_case(case, frit, folder) for case in cases}
    ratios = {case: theirs / ours for case, (ours, theirs) in times.items()}

    print("\nThe sweep. A ratio is PyTorch's time over frit's.\n")
    print(f"| Family | Cases | Least ratio | Geometric mean |\n|{' --- |' * 4}")
    for family in [*dict.fromkeys(case.family for case in cases), "all"] if cases else []:
        found = [ratio for case, ratio in ratios.items() if family in (case.family, "all")]
        print(f"| {family} | {len(found)} | {min(found):.2f} | {statistics.geometric_mean(found):.2f} |")
    print(f"\n{'Each case' if pattern else 'The cases under 1'}, in ms\n")
    print(f"| Code | Inputs | frit | PyTorch | Ratio |\n|{' --- |' * 5}")
    for case in sorted((case for case in cases if pattern or ratios[case] < 1), key=ratios.__getitem__):
        print(f"| `{case.row}` | {case.inputs} | {' | '.join(map(milliseconds, times[case]))} | {ratios[case]:.2f} |")
