"""How long compiling takes: for each fused row, as graphs grow, and for a decoding step against torch.compile.

Run by itself, this prints the seconds of torch.compile's first call on that step.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

from .contestant import TARGET, milliseconds
from .inputs import write_inputs
from .language import FRIT, MODEL
from .rows import ROWS

RACE_FRIT = str(TARGET / "release/race-frit")
PROMPT_TOKENS = 16


def output(*command: str, **environment: str) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | environment)


@torch.no_grad()
def first_compiled_step() -> float:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    cache = transformers.StaticCache(config=model.config, max_cache_len=256)
    token = model(torch.arange(PROMPT_TOKENS)[None], cache=cache, logits_to_keep=1).logits.argmax(-1)
    started = time.perf_counter()
    torch.compile(model, fullgraph=True)(token, cache=cache)
    return time.perf_counter() - started


def race(rounds: int) -> None:
    rows = [row for row in ROWS.values() if row.group == "fused"]
    print("\nTracing, planning and generating code in a fresh process, in ms\n")
    print(f"| {' | '.join(row.name for row in rows)} |\n|{' --- |' * len(rows)}")
    with tempfile.TemporaryDirectory() as folder:
        for row in rows:
            write_inputs(row, Path(folder))
            times = (float(output(RACE_FRIT, "--compile-time", row.name, folder)) for _ in range(rounds))
            print(f"| {milliseconds(statistics.median(times))} ", end="")
    print("|\n\nTracing and planning, in microseconds a node\n")
    print(f"| Graph | 1,000 nodes | 10,000 | 100,000 |\n|{' --- |' * 4}")
    for line in output(RACE_FRIT, "--scaling").splitlines():
        print(f"| {line} |")

    command = (str(FRIT), "bench", MODEL, f"--prompt-tokens={PROMPT_TOKENS}", "--new-tokens=1", "--json")
    ours = statistics.median(json.loads(output(*command))["first_decode_ms"] for _ in range(rounds)) / 1000
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (float(output(sys.executable, "-m", __name__, TORCHINDUCTOR_CACHE_DIR=cache)) for _ in range(2))
    print("\nThe first call of the 30-layer decoding step, in ms\n")
    print("| frit | torch.compile | Ratio | From its cache on disk | Ratio |")
    cells = [milliseconds(ours), *(cell for it in (cold, warm) for cell in (milliseconds(it), f"{it / ours:.0f}"))]
    print(f"|{' --- |' * len(cells)}\n| {' | '.join(cells)} |")


if __name__ == "__main__":
    print(first_compiled_step())
