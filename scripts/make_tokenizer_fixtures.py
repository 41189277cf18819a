"""Trains tiny vocabularies, and records the tokens that `sentencepiece` and `tokenizers` give for odd texts.

Needs `gguf`, `sentencepiece` and `tokenizers`:

    python scripts/make_tokenizer_fixtures.py
"""

import io
import json
import random
import shutil
from pathlib import Path
from typing import Any

import gguf
import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

FIXTURES = Path(__file__).resolve().parent.parent / "crates/frit-models/tests/fixtures/tokenizers"

FRAGMENTS = [
    *["the", "then", "The", "THE", "hen", "a", "aa", "McCoy", "Größe", "e\u0301", "мир", "世界", "'s", "'LL", "'"],
    *[" ", " ", " ", " ", "  ", "\n", "\r\n", "\t", "\u00a0", "1", "22", "345", "½", ".", "!?", "/", "+", "<"],
]
# No vocabulary is trained on these.
RARE = ["🙂", "ǅ", "\x00", "\u2003", "▁", "<tool>", "<tool>s"]

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
UPPER, LOWER, LEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
PATTERNS = {
    "default": [r"[\p{P}\$\+<=>\^~\|]+", GPT_2, r"\p{N}+", "[0-9][0-9][0-9]"],
    "gpt-2": [GPT_2],
    "smollm": [r"\p{N}", GPT_2],
    "llama-bpe": [WORDS + r"|\p{N}{1,3}|" + REST],
    "smaug-bpe": [WORDS + r"|\p{N}{1,3}|" + REST],
    "qwen2": [WORDS + r"|\p{N}|" + REST],
    "tekken": [f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*" + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES],
}


def texts(fragments: list[str], count: int) -> list[str]:
    generator = random.Random(count)
    return ["".join(generator.choices(fragments, k=generator.randint(1, 16))) for _ in range(count)]


CORPUS = texts(FRAGMENTS, 3000)
TEXTS = ["", " ", "   ", "<tool>", "The", *texts(FRAGMENTS + RARE, 60)]


def writer_of(name: str, model: str, tokens: list[str], kinds: list[int]) -> Any:
    writer = gguf.GGUFWriter(FIXTURES / f"{name}.gguf", "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    return writer


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def sentence_piece(name: str, size: int, **options: Any) -> list[Any]:
    """Returns the tokens of each text, and the text that they give back."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        normalization_rule_name="identity",
        user_defined_symbols=["<tool>", "<tool>s"],
        split_by_whitespace=False,
        unk_surface="",
        minloglevel=2,
        **options,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())

    def kind(token: int) -> int:
        tests = {2: pieces.is_unknown, 3: pieces.is_control, 4: lambda it: it in (3, 4), 6: pieces.is_byte}
        return next((code for code, test in tests.items() if test(token)), 1)

    tokens = list(range(size))
    writer = writer_of(name, "llama", pieces.id_to_piece(tokens), [kind(token) for token in tokens])
    writer.add_token_scores([pieces.get_score(token) for token in tokens])
    if not options.get("add_dummy_prefix", True):
        writer.add_add_space_prefix(False)
    if options["remove_extra_whitespaces"]:
        writer.add_remove_extra_whitespaces(True)
    finish(writer)
    return [[tokens, pieces.decode(tokens)] for tokens in pieces.encode(TEXTS)]


def byte_level() -> dict[str, list[list[int]]]:
    """It is trained on uncut text, so that every cut that a pre-tokenizer makes may show."""
    tokenizer = Tokenizer(models.BPE())
    spell = tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=640, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # So that a whole word is a token that no merge leads to.
    merges = [(left, right) for left, right in model["merges"] if left + right != "The"]
    tokenizer.model = models.BPE(model["vocab"], merges)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<|im_end|>"])
    tokenizer.add_tokens(["<tool>", "<tool>s"])
    tokenizer.save(str(FIXTURES / "byte_level.json"), pretty=False)

    tokens = [tokenizer.id_to_token(token) for token in range(tokenizer.get_vocab_size())]
    writer = writer_of("byte_level", "gpt2", tokens, [1] * len(model["vocab"]) + [3, 3, 4, 4])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokens.index("<s>"))
    finish(writer)

    expected = {}
    for name, patterns in PATTERNS.items():
        cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, spell])
        tokenizer.model.ignore_merges = name in ("llama-bpe", "tekken")
        expected[name] = [tokenizer.encode(text).ids for text in TEXTS]
    assert len({str(tokens) for tokens in expected.values()}) == len(PATTERNS), "the texts must tell them all apart"
    return expected


def sentence_piece_style() -> None:
    """A `tokenizer.json` in the manner of Llama 2's."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    first = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=450, special_tokens=first, show_progress=False)
    )
    model = json.loads(tokenizer.to_str())["model"]
    merges = [(left, right) for left, right in model["merges"]]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(first[:3])
    tokenizer.add_tokens([AddedToken("<tool>", normalized=False)])
    tokenizer.save(str(FIXTURES / "sentence_piece.json"), pretty=False)


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir(parents=True)
    pieces = {
        "pieces": sentence_piece("pieces", 450, byte_fallback=True, remove_extra_whitespaces=False),
        "unprefixed": sentence_piece("unprefixed", 150, add_dummy_prefix=False, remove_extra_whitespaces=False),
        "trimmed": sentence_piece("trimmed", 150, remove_extra_whitespaces=True),
    }
    sentence_piece_style()
    expected = {"texts": TEXTS, "sentence_piece": pieces, "byte_level": byte_level(), "patterns": PATTERNS}
    (FIXTURES / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
