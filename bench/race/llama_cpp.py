"""The GGUF rows: `frit bench` against `llama-bench`, on the same files and threads."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from .contestant import TARGET
from .language import FRIT, MODEL, NEW_TOKENS, PROMPT_TOKENS

PROGRAMS = TARGET / "llama.cpp/build/bin"
FORMATS = ("bf16", "Q8_0", "Q4_0", "Q4_K_M")
DEEP = 2000
TEXT = Path(__file__).parents[2] / "LICENSE-APACHE"
THREADS = str(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())


def run(*command: str | Path | int) -> tuple[str, float]:
    """What a program prints, and its peak memory in MB. That is read while it runs, as a child inherits our peak."""
    peak, environment = 0, {**os.environ, "FRIT_THREADS": THREADS}
    with tempfile.TemporaryFile("w+") as printed:
        with subprocess.Popen(list(map(str, command)), stdout=printed, stderr=printed, env=environment) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status")
                found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
                peak = int(found[1]) if found else peak
                time.sleep(0.05)
        printed.seek(0)
        if process.returncode != 0:
            raise SystemExit(f"{command[0]} failed: {printed.read()}")
        return printed.read(), peak * 1024 / 1e6


def figure(pattern: str, text: str) -> float:
    return float(re.findall(rf"{pattern}\s*([\d.]+)", text)[-1])


def write_files(folder: Path) -> dict[str, Path]:
    """frit writes the bf16 file, and llama.cpp makes the others from it."""
    files = {name: folder / f"{name}.gguf" for name in FORMATS}
    run(FRIT, "quantize", MODEL, files["bf16"], "--type", "bf16")
    for name in FORMATS[1:]:
        run(PROGRAMS / "llama-quantize", files["bf16"], files[name], name)
    return files


def perplexities(file: Path) -> tuple[float, float]:
    ours = figure('"perplexity":', run(FRIT, "perplexity", TEXT, "--model", file, "--json")[0])
    theirs = figure("PPL =", run(PROGRAMS / "llama-perplexity", "-m", file, "-f", TEXT, "-t", THREADS)[0])
    if abs(ours / theirs - 1) > 0.01:
        raise SystemExit(f"{file.name}: frit's perplexity is {ours}, and llama.cpp's is {theirs}")
    return ours, theirs


def frit_figures(file: Path) -> list[float]:
    """Tokens a second in prefill, in decoding and in decoding at depth, and the memory for the first two."""
    bench = (FRIT, "bench", file, "--json", "--new-tokens", NEW_TOKENS, "--prompt-tokens")
    (shallow, memory), (deep, _) = run(*bench, PROMPT_TOKENS), run(*bench, DEEP)
    decode = '"decode_tokens_per_s":'
    return [figure('"prefill_tokens_per_s":', shallow), figure(decode, shallow), figure(decode, deep), memory]


def llama_cpp_figures(file: Path) -> list[float]:
    """The same, each with flash attention or without, whichever is better."""

    def best(prompt: int, new: int, depth: int) -> tuple[float, float]:
        bench = (PROGRAMS / "llama-bench", "-m", file, "-t", THREADS, "-r", 1, "-o", "jsonl")
        runs = [run(*bench, "-p", prompt, "-n", new, "-d", depth, "-fa", flash) for flash in (0, 1)]
        return max(figure('"avg_ts":', text) for text, _ in runs), min(memory for _, memory in runs)

    (prefill, _), (decode, memory) = best(PROMPT_TOKENS, 0, 0), best(0, NEW_TOKENS, PROMPT_TOKENS)
    return [prefill, decode, best(0, NEW_TOKENS, DEEP)[0], memory]


def race(rounds: int, bytes_per_second: float) -> None:
    subprocess.run([Path(__file__).parents[1] / "build-llama-cpp"], check=True)
    columns = ["File", f"Prefill of {PROMPT_TOKENS}", f"Decoding {NEW_TOKENS} more", f"Decoding after {DEEP}"]
    columns += ["Peak MB", "Perplexity", "Decoding's ceiling"]
    print(f"\n{MODEL} from GGUF files, in tokens a second. Each cell is frit / llama.cpp = their ratio.\n")
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    with tempfile.TemporaryDirectory() as folder:
        for name, file in write_files(Path(folder)).items():
            perplexity = "{:.3f} / {:.3f}".format(*perplexities(file))
            figures = np.median([[frit_figures(file), llama_cpp_figures(file)] for _ in range(rounds)], axis=0)
            cells = [f"{ours:.0f} / {theirs:.0f} = {ours / theirs:.2f}" if theirs else "" for ours, theirs in figures.T]
            ceiling = bytes_per_second / file.stat().st_size
            print(f"| {name} | {' | '.join(cells)} | {perplexity} | {ceiling:.0f} |", flush=True)
