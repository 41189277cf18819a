"""Writes tiny random encoders, and records what `sentence-transformers` makes of them and of the default model.

Needs `sentence-transformers`, and downloads the default model:

    python scripts/make_embedding_fixtures.py
"""

import shutil
import string
from pathlib import Path
from typing import Any

import torch
import transformers
from make_language_fixtures import DIARY, FIXTURES, write
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_models import Changes, changed, compact, randomised, rounded

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TINY = FIXTURES / "tiny"
TEXTS = ["The cat sat.", "", DIARY[:150], "Grüße, 你好 <pad> [PAD]", " a ", DIARY[:60]]
REAL_TEXTS = ["Why is the sky blue?", "", DIARY, "Grüße aus Köln, 你好世界, привет 🙂"]

# Enough positions to reach MPNet's last bucket.
SHARED = {"max_position_embeddings": 100, "vocab_size": 80}
SIZES = SHARED | {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2, "num_hidden_layers": 2}
DISTILLED_SIZES = SHARED | {"dim": 8, "hidden_dim": 12, "n_heads": 2, "n_layers": 2}

POOLING, ENCODER, SETTINGS = "1_Pooling/config.json", "sentence_bert_config.json", "config_sentence_transformers.json"
MODES = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
PROMPT = {"prompts": {"query": "ask: ", "document": ""}, "default_prompt_name": "query"}
OLD_MODULES = [
    {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
    {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
]
CASED = {"do_lower_case": False}
CASES: list[tuple[str, Changes]] = [
    *((name, {}) for name in ["bert", "distilbert", "mpnet", "roberta"]),
    ("roberta", {"config.json": {"model_type": "xlm-roberta"}}),
    *(("bert", {"config.json": {"hidden_act": name}}) for name in ["gelu_new", "relu", "silu"]),
    ("bert", {"modules.json": None, ENCODER: {"max_seq_length": 5}}),
    ("bert", {"modules.json": OLD_MODULES, POOLING: {"pooling_mode": MODES}}),
    (
        "bert",
        {"modules.json": OLD_MODULES, POOLING: {"pooling_mode": MODES, "include_prompt": False}, SETTINGS: PROMPT},
    ),
    ("bert", {SETTINGS: PROMPT | {"truncate_dim": 3}}),
    ("bert", {ENCODER: {"max_seq_length": 9}, "tokenizer_config.json": {"truncation_side": "left"}}),
    ("bert", {"tokenizer_config.json": CASED}),
    ("bert", {"tokenizer_config.json": CASED, ENCODER: {"do_lower_case": True}}),
    ("bert", {"2_Dense/config.json": {"activation_function": "torch.nn.modules.linear.Identity"}}),
]


def save_encoder(folder: Path, model: Any, tokenizer_class: Any, markers: list[str]) -> None:
    letters = string.ascii_lowercase
    tokens = [*markers, *letters, *(f"##{letter}" for letter in letters), *".,:你", "cat", "the"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer_class(vocab=vocabulary, model_max_length=98).save_pretrained(folder)
    randomised(model).save_pretrained(folder)


def save_models() -> None:
    """BERT has every kind of module. The others are plain encoders, two of them with a head."""
    bert = (transformers.BertTokenizer, ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    mpnet = (transformers.MPNetTokenizer, ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"])
    models = {
        "bert": (transformers.BertModel(transformers.BertConfig(**SIZES)), *bert),
        "distilbert": (transformers.DistilBertForMaskedLM(transformers.DistilBertConfig(**DISTILLED_SIZES)), *bert),
        "mpnet": (transformers.MPNetModel(transformers.MPNetConfig(**SIZES)), *mpnet),
        "roberta": (transformers.RobertaForMaskedLM(transformers.RobertaConfig(**SIZES)), *mpnet),
    }
    for name, parts in models.items():
        shutil.rmtree(TINY / name, ignore_errors=True)
        save_encoder(TINY / name, *parts)

    folder = TINY / "bert"
    stack = [modules.Transformer(str(folder)), modules.Pooling(8), randomised(modules.Dense(8, 5)), modules.Normalize()]
    SentenceTransformer(modules=stack, device="cpu").save(str(folder), create_model_card=False)
    # As in the oldest checkpoints.
    weights = load_file(folder / "model.safetensors") | {"embeddings.position_ids": torch.arange(100)[None]}
    names = {name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta") for name in weights}
    save_file({names[name]: value.clone() for name, value in weights.items()}, folder / "model.safetensors")
    for name in models:
        compact(TINY / name)


def embed(model: str, texts: list[str]) -> Any:
    return rounded(SentenceTransformer(model, device="cpu").encode(texts))


def main() -> None:
    torch.manual_seed(0)
    save_models()
    cases = []
    for name, changes in CASES:
        with changed(TINY / name, changes) as folder:
            cases.append({"model": name, "changes": changes, "embeddings": embed(folder, TEXTS)})
    write("embeddings.json", [TEXTS, *cases])
    write("default_embeddings.json", list(zip(REAL_TEXTS, embed(MODEL, REAL_TEXTS), strict=True)))


if __name__ == "__main__":
    main()
