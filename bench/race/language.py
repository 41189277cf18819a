"""The language-model rows: `frit bench` against `transformers`, in whichever of bf16 and f32 is faster."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path

import torch
import transformers

from .memory import watch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 256
NEW_TOKENS = 64
FRIT = Path(__file__).parents[2] / "target/release/frit"

Speeds = tuple[float, float]
"""Tokens a second in prefill and in decoding."""


def frit_speeds(model: str = MODEL) -> Speeds:
    command = [str(FRIT), "bench", model, f"--prompt-tokens={PROMPT_TOKENS}", f"--new-tokens={NEW_TOKENS}", "--json"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return report["prefill_tokens_per_s"], report["decode_tokens_per_s"]


def frit_peak_megabytes() -> float:
    """The most memory that a whole generation holds."""
    prompt = " ".join(["word"] * PROMPT_TOKENS)
    return watch([FRIT, "generate", prompt, "--raw", "--temperature=0", f"--max-tokens={NEW_TOKENS}"], 0.002)[1]


@torch.inference_mode()
def transformers_speeds(model: torch.nn.Module, new_tokens: int) -> Speeds:
    """Each token is read, as it is when it is streamed."""
    started = time.perf_counter()
    output = model(torch.arange(PROMPT_TOKENS, device=next(model.parameters()).device)[None], logits_to_keep=1)
    # Older releases have the second name.
    cache = "cache" if "cache" in output else "past_key_values"
    int(token := output.logits.argmax(-1))
    prefilled = time.perf_counter()
    for _ in range(new_tokens):
        output = model(token, **{cache: output[cache]})
        int(token := output.logits.argmax(-1))
    return PROMPT_TOKENS / (prefilled - started), new_tokens / (time.perf_counter() - prefilled)


def race(rounds: int, operations_per_second: float, bytes_per_second: float) -> None:
    transformers.logging.disable_progress_bar()
    load = transformers.AutoModelForCausalLM.from_pretrained
    peers = {f"transformers {name}": load(MODEL, dtype=name) for name in ("bfloat16", "float32")}
    for peer in peers.values():
        transformers_speeds(peer, 2)
    speeds: dict[str, list[Speeds]] = {name: [] for name in ("frit", *peers)}
    for _ in range(rounds):
        speeds["frit"].append(frit_speeds())
        for name, peer in peers.items():
            speeds[name].append(transformers_speeds(peer, NEW_TOKENS))
        time.sleep(0.2)

    model = peers["transformers bfloat16"]
    weights = model.num_parameters()
    ceilings = (
        operations_per_second / (2 * model.num_parameters(exclude_embeddings=True)),
        bytes_per_second / (2 * weights),
    )
    print(f"\n{MODEL}, bf16 weights, in tokens a second\n")
    print(f"| Row | {' | '.join(speeds)} | Ratio | Ceiling |\n|{' --- |' * (len(speeds) + 3)}")
    for phase, name in enumerate((f"prefill of {PROMPT_TOKENS}", f"decoding {NEW_TOKENS} more")):
        ours, *theirs = (statistics.median(speed[phase] for speed in runs) for runs in speeds.values())
        figures = " | ".join(f"{speed:.1f}" for speed in (ours, *theirs))
        print(f"| {name} | {figures} | {ours / max(theirs):.2f} | {ceilings[phase]:.0f} |")

    if os.path.exists("/proc/self/status"):
        config = model.config
        cache = (
            2
            * 2
            * config.num_hidden_layers
            * config.num_key_value_heads
            * config.head_dim
            * (PROMPT_TOKENS + NEW_TOKENS)
        )
        sizes = f"{frit_peak_megabytes():.0f} MB, for {2 * weights / 1e6:.0f} MB of weights and {cache / 1e6:.0f} MB of cache"
        print(f"\nPeak memory of `frit generate`: {sizes}")
