"""The GGUF rows: `frit bench` against `llama-bench`, on the same files and threads."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from .contestant import TARGET
from .language import FRIT, MODEL, NEW_TOKENS, PROMPT_TOKENS
from .memory import watch

PROGRAMS = TARGET / "llama.cpp/build/bin"
FORMATS = ("bf16", "Q8_0", "Q4_0", "Q4_K_M")
DEEP = 2000
TEXT = Path(__file__).parents[2] / "LICENSE-APACHE"
THREADS = str(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())


def run(*command: str | Path | int) -> tuple[str, float]:
    """Looks at the memory seldom, so as not to disturb what is timed."""
    return watch(command, 0.05, {**os.environ, "FRIT_THREADS": THREADS})


def figure(pattern: str, text: str) -> float:
    return float(re.findall(rf"{pattern}\s*([\d.]+)", text)[-1])


def write_files(folder: Path) -> dict[str, Path]:
    """frit writes the bf16 file, and llama.cpp makes the others from it."""
    files = {name: folder / f"{name}.gguf" for name in FORMATS}
    run(FRIT, "quantize", MODEL, files["bf16"], "--type", "bf16")
    for name in FORMATS[1:]:
        run(PROGRAMS / "llama-quantize", files["bf16"], files[name], name)
    return files


def llama_cpp_perplexity(file: Path) -> float:
    # It sometimes ends before its logging thread has written the last lines.
    for _ in range(5):
        text = run(PROGRAMS / "llama-perplexity", "-m", file, "-f", TEXT, "-t", THREADS)[0]
        if "PPL =" in text:
            return figure("PPL =", text)
    raise SystemExit(f"{file.name}: llama-perplexity printed no result: {text}")


def perplexities(file: Path) -> tuple[float, float]:
    ours = figure('"perplexity":', run(FRIT, "perplexity", TEXT, "--model", file, "--json")[0])
    theirs = llama_cpp_perplexity(file)
    if abs(ours / theirs - 1) > 0.01:
        raise SystemExit(f"{file.name}: frit's perplexity is {ours}, and llama.cpp's is {theirs}")
    return ours, theirs


def frit_figures(file: Path, depth: int) -> list[float]:
    """Tokens a second in prefill and in decoding after it, and the peak memory."""
    text, memory = run(FRIT, "bench", file, "--json", "--new-tokens", NEW_TOKENS, "--prompt-tokens", depth)
    return [figure(f'"{phase}_tokens_per_s":', text) for phase in ("prefill", "decode")] + [memory]


def llama_cpp_figures(file: Path, depth: int, flash_attention: int) -> list[float]:
    """The same. A long prefill is not timed."""
    bench = (PROGRAMS / "llama-bench", "-m", file, "-t", THREADS, "-r", 1, "-o", "jsonl", "-fa", flash_attention)
    prefill = figure('"avg_ts":', run(*bench, "-p", depth, "-n", 0)[0]) if depth <= PROMPT_TOKENS else np.nan
    text, memory = run(*bench, "-p", 0, "-n", NEW_TOKENS, "-d", depth)
    return [prefill, figure('"avg_ts":', text), memory]


def compare(file: Path, depth: int, rounds: int) -> list[str]:
    """A cell for each figure. llama.cpp's is with flash attention or without, whichever has the better median."""
    runs = [[frit_figures(file, depth), *(llama_cpp_figures(file, depth, on) for on in (0, 1))] for _ in range(rounds)]
    ours, *theirs = np.median(runs, axis=0)
    best = [*np.max(theirs, axis=0)[:2], np.min(theirs, axis=0)[2]]
    return [f"{own:.0f} / {peer:.0f} = {own / peer:.2f}" if peer else "" for own, peer in zip(ours, best, strict=True)]


def race(rounds: int, bytes_per_second: float) -> None:
    subprocess.run([Path(__file__).parents[1] / "build-llama-cpp"], check=True)
    columns = ["File", f"Prefill of {PROMPT_TOKENS}", f"Decoding {NEW_TOKENS} more", f"Decoding after {DEEP}"]
    columns += ["Peak MB", "Perplexity", "Decoding's ceiling"]
    print(f"\n{MODEL} from GGUF files, in tokens a second. Each cell is frit / llama.cpp = their ratio.\n")
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    with tempfile.TemporaryDirectory() as folder:
        for name, file in write_files(Path(folder)).items():
            perplexity = "{:.3f} / {:.3f}".format(*perplexities(file))
            prefill, decode, memory = compare(file, PROMPT_TOKENS, rounds)
            cells = [prefill, decode, compare(file, DEEP, (rounds + 2) // 3)[1], memory]
            ceiling = bytes_per_second / file.stat().st_size
            print(f"| {name} | {' | '.join(cells)} | {perplexity} | {ceiling:.0f} |", flush=True)
