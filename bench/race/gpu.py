"""The race on an NVIDIA GPU: frit against PyTorch and torch.compile, and against `transformers` in decoding.

A time is that of a burst of runs and one wait, over their number. So the host's work overlaps the GPU's, as in a program.
"""

import argparse
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
import transformers

from . import language
from .contestant import TARGET, Contestant, milliseconds
from .inputs import write_inputs
from .rows import GPU_ROWS
from .training_peer import NAMES
from .worker import BURST

COMMANDS = {
    "frit": [str(TARGET / "release/race-frit"), "--gpu"],
    "frit compiled": [str(TARGET / "release/race-frit"), "--gpu", "--compile"],
    "PyTorch": [sys.executable, "-m", "race.gpu_peer"],
    "torch.compile": [sys.executable, "-m", "race.gpu_peer", "--compile"],
}


def tolerance(name: str) -> float:
    """For the norm of a difference, over the result's. By default PyTorch rounds a convolution's operands to TF32."""
    return 2e-2 if name.endswith("-bf16") or name in ("conv", "kmeans", *NAMES) else 1e-4


def race_row(name: str, folders: list[Path], contestants: list[Contestant], rounds: int) -> list[float]:
    """Each contestant's seconds."""
    if name in GPU_ROWS:
        write_inputs(GPU_ROWS[name], folders[0])
        for folder in folders[1:]:
            (folder / f"{name}.safetensors").symlink_to(folders[0] / f"{name}.safetensors")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda contestant: contestant.ask(f"load {name}"), contestants))
    (folders[0] / f"{name}.safetensors").unlink(missing_ok=True)
    ours, *others = (np.fromfile(folder / "output", "<f4") for folder in folders)
    for contestant, theirs in zip(contestants[1:], others, strict=True):
        if ours.shape != theirs.shape or not np.linalg.norm(ours - theirs) <= tolerance(name) * np.linalg.norm(theirs):
            raise SystemExit(f"{name}: frit and {contestant.name} disagree")
    times = [[contestant.ask("time 0.05", settle=0) or 0 for contestant in contestants] for _ in range(rounds)]
    return list(np.median(times, axis=0) / BURST)


def race_rows(names: list[str], rounds: int) -> None:
    columns = ["Row", *COMMANDS, "Ratio", "Compiled ratio", "frit's rate"]
    print("\nTimes in ms. A ratio is the faster peer's time over frit's.\n")
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in COMMANDS]
        contestants = [Contestant(*it, folder, stack) for it, folder in zip(COMMANDS.items(), folders, strict=True)]
        bandwidth = 0.0
        for name in dict.fromkeys(["copy", *names]):
            times, rate = race_row(name, folders, contestants, rounds), ""
            if (row := GPU_ROWS.get(name)) and row.operations:
                rate = f"{row.operations / times[0] / 1e12:.1f} TFLOP/s"
            elif row:
                bandwidth, own = bandwidth or row.bytes_moved / min(times), row.bytes_moved / times[0]
                rate = f"{own / 1e9:.0f} GB/s, {own / bandwidth:.0%} of the best copy"
            ratios = [f"{min(times[2:]) / ours:.2f}" for ours in times[:2]]
            print(f"| {' | '.join([name, *map(milliseconds, times), *ratios, rate])} |", flush=True)


def race_language(name: str, rounds: int) -> None:
    transformers.logging.disable_progress_bar()
    peer: torch.nn.Module = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16")
    peer.cuda()
    speeds = []
    for _ in range(rounds + 1):
        speeds.append([language.frit_speeds(name), language.transformers_speeds(peer, language.NEW_TOKENS)])
    print(f"\n{name}, bf16 weights, in tokens a second\n\n| Row | frit | transformers | Ratio |\n|{' --- |' * 4}")
    for phase, row in enumerate((f"prefill of {language.PROMPT_TOKENS}", f"decoding {language.NEW_TOKENS} more")):
        ours, theirs = (statistics.median(speed[side][phase] for speed in speeds[1:]) for side in range(2))
        print(f"| {row} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} |")


def main() -> None:
    names = [*GPU_ROWS, *NAMES, "language"]
    parser = argparse.ArgumentParser("bench/run gpu", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cuda:0", help="frit's device, which may also be the same GPU under wgpu")
    parser.add_argument("--model", default=language.MODEL, help="a Hugging Face name or a folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")
    if arguments.rounds < 1:
        parser.error("there must be at least one round")
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no NVIDIA GPU")
    os.environ["FRIT_DEVICE"] = arguments.device
    # frit gets the NVRTC and the cuBLASLt that came with PyTorch.
    libraries = map(str, Path(torch.__file__).parents[1].glob("nvidia/*/lib"))
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [*libraries, os.environ.get("LD_LIBRARY_PATH")]))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, transformers {transformers.__version__}")
    chosen = arguments.rows or names
    if rows := [name for name in chosen if name != "language"]:
        race_rows(rows, arguments.rounds)
    if "language" in chosen:
        race_language(arguments.model, arguments.rounds)


main()
