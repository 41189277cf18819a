"""Records the logits of `transformers` for a tiny model of each architecture, and converts some of them to GGUF.

The weights are not stored: `crates/frit-models/tests/support/mod.rs` draws the same ones from their names. Needs `torch`,
`transformers` and `sentencepiece`, and llama.cpp's source for its converter:

    python scripts/make_decoder_fixtures.py LLAMA_CPP_FOLDER
"""

import json
import runpy
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

FIXTURES = Path(__file__).resolve().parent.parent / "crates/frit-models/tests/fixtures"
VOCABULARY_SIZE = 259
# Neighbouring lengths are decoded a token at a time, and the gap needs more than one chunk.
LENGTHS = [1, 5, 6, 7, 8, 290, 291]
STRIDE = 16

BASE = {
    "vocab_size": VOCABULARY_SIZE,
    "max_position_embeddings": 600,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_theta": 1000,
    "tie_word_embeddings": False,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 150}
TUNED_YARN = YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False, "attention_factor": 0.9}
SLIDING = {"use_sliding_window": True, "sliding_window": 6}
WHOLE_BLOCKS = {"hidden_size": 32, "intermediate_size": 32}
CASES: dict[str, dict[str, Any]] = {
    "llama": {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "rope_scaling": LLAMA3} | WHOLE_BLOCKS,
    "llama-tuned-yarn": {"model_type": "llama", "head_dim": 16, "rope_scaling": TUNED_YARN},
    "mistral": {"model_type": "mistral", "sliding_window": None, "rope_scaling": {"type": "linear", "factor": 2.0}},
    "mistral-sliding": {"model_type": "mistral", "sliding_window": 6, "head_dim": 8},
    "mistral-wide-window": {"model_type": "mistral", "sliding_window": 270},
    "qwen2": {"model_type": "qwen2", "sliding_window": 6, "tie_word_embeddings": True, "rope_scaling": YARN},
    "qwen2-sliding": {"model_type": "qwen2", "max_window_layers": 1} | SLIDING,
    "qwen3": {"model_type": "qwen3", "head_dim": 8, "tie_word_embeddings": True},
    "qwen3-sliding": {"model_type": "qwen3", "head_dim": 16, "attention_bias": True, "rope_scaling": YARN}
    | SLIDING
    | {"layer_types": ["sliding_attention", "full_attention"]},
}
GGUF_TYPES = {"llama": "q8_0", "mistral": "f16", "qwen2": "bf16", "qwen3": "f16"}


def weight(name: str, count: int) -> list[float]:
    state = 7
    for byte in name.encode():
        state = (state * 31 + byte) % 2**64
    values = []
    for _ in range(count):
        state = (state * 6364136223846793005 + 1) % 2**64
        values.append(name.endswith("norm.weight") + (state >> 57) / 128 - 0.5)
    return values


def build(changes: dict[str, Any], folder: Path) -> Any:
    (folder / "config.json").write_text(json.dumps(BASE | changes))
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), attn_implementation="eager").eval()
    for name, parameter in model.named_parameters():
        parameter.copy_(torch.tensor(weight(name, parameter.numel())).reshape(parameter.shape))
    return model


def logits(model: Any) -> list[object]:
    tokens = [(index * index + 37 * index + 11) % VOCABULARY_SIZE for index in range(LENGTHS[-1])]
    rows = model(torch.tensor([tokens])).logits[0, :, ::STRIDE].double().round(decimals=5)
    return [[length, rows[length - 1].tolist()] for length in LENGTHS]


def save_tokenizer(folder: Path) -> None:
    """One token for each byte, then the markers, then the one merge without which llama.cpp refuses a vocabulary."""
    tokenizers = import_module("tokenizers")
    printing = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    stand_ins = iter(range(0x100, 0x200))
    words = [chr(byte if byte in printing else next(stand_ins)) for byte in range(256)] + ["<s>", "</s>", "qq"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({word: n for n, word in enumerate(words)}, [("q", "q")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    template = "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}a:"
    markers = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "</s>", "pad_token": "</s>"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **markers).save_pretrained(folder)


def convert(llama_cpp: Path, model: Any, name: str, folder: Path) -> None:
    model.config.bos_token_id, model.config.eos_token_id = 256, 257
    model.save_pretrained(folder)
    save_tokenizer(folder)
    # The converter tells how text is split from a list of the real tokenizers, which this is not among.
    import_module("conversion.base").TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    output = FIXTURES / "gguf" / f"{name}.gguf"
    output.parent.mkdir(exist_ok=True)
    sys.argv = ["convert", str(folder), f"--outfile={output}", f"--outtype={GGUF_TYPES[name]}"]
    runpy.run_path(str(llama_cpp / "convert_hf_to_gguf.py"), run_name="__main__")


def main() -> None:
    llama_cpp = Path(sys.argv[1])
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    torch.set_grad_enabled(False)
    lines = []
    for name, changes in CASES.items():
        with tempfile.TemporaryDirectory() as parent:
            folder = Path(parent, name)
            folder.mkdir()
            model = build(changes, folder)
            lines.append(json.dumps([name, changes, logits(model)], separators=(",", ":")))
            if name in GGUF_TYPES:
                convert(llama_cpp, model, name, folder)
    (FIXTURES / "decoders.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
