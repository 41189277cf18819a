"""Compares `frit embed` with `sentence-transformers`, or `frit classify` with `transformers`, on real models.

Needs `sentence-transformers`, `pillow` and `scikit-image`, whose photographs it uses, and downloads the models:

    python scripts/compare_models.py target/release/frit embed|classify MODEL...
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from make_embedding_fixtures import REAL_TEXTS
from PIL import ExifTags, Image
from sentence_transformers import SentenceTransformer

TEXTS = [
    *REAL_TEXTS,
    "  Spaces\taround,\n and CAPITALS within ",
    "مرحبا بالعالم. नमस्ते दुनिया. こんにちは世界. 안녕하세요",
    "Markers in text: [PAD] [SEP] <pad> </s> <mask>",
    "The quick brown fox jumps over the lazy dog. " * 7,
]
EMBEDDING_TOLERANCE = 1e-4
PHOTOGRAPHS = ["skimage.data", "sklearn.datasets.images"]


def run(frit: str, command: str, model: str, inputs: list[str]) -> Any:
    return json.loads(subprocess.check_output([frit, command, "--json", "--model", model, "--", *inputs]))


def embed(frit: str, model: str) -> bool:
    expected = SentenceTransformer(model, device="cpu").encode(TEXTS)
    difference = np.abs(np.array(run(frit, "embed", model, TEXTS)["embeddings"]) - expected).max()
    print(f"{model}: differs by at most {difference:.1e}")
    return bool(difference <= EMBEDDING_TOLERANCE)


def variants(photograph: Path, folder: Path) -> Iterator[Path]:
    """The photograph in other pixel formats, at odd sizes, and turned."""
    image = Image.open(photograph)
    translucent = image.convert("RGBA")
    translucent.putalpha(image.getchannel("G"))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    forms: dict[str, tuple[Any, dict[str, Any]]] = {
        **{f"{mode}.png": (translucent.convert(mode), {}) for mode in ["RGBA", "L", "LA", "P", "1"]},
        **{f"{mode}.jpg": (image.convert(mode), {}) for mode in ["RGB", "L", "CMYK"]},
        **{f"{size[0]}-wide.png": (image.resize(size), {}) for size in [(1, 1), (33, 17), (225, 223), (61, 1999)]},
        "progressive.jpg": (image, {"progressive": True, "subsampling": "4:2:2"}),
        "turned.jpg": (image.resize((4001, 2999)).rotate(90, expand=True), {"exif": exif}),
    }
    for name, (form, options) in forms.items():
        form.save(folder / name, **options)
        yield folder / name


def classify(frit: str, model: str) -> bool:
    photographs = sorted(Path(str(path)) for package in PHOTOGRAPHS for path in files(package).iterdir())
    photographs = [path for path in photographs if path.suffix in [".png", ".jpg"]]
    cat = next(path for path in photographs if path.stem == "chelsea")
    pipeline = transformers.pipeline("image-classification", model, device="cpu")
    agreements = []
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(path) for path in [*photographs, *variants(cat, Path(folder))]]
        for path, result in zip(paths, run(frit, "classify", model, paths)["images"], strict=True):
            pairs = list(zip(result["labels"], pipeline(path), strict=True))
            agreements.append(all(ours["label"] == theirs["label"] for ours, theirs in pairs))
            difference = max(abs(ours["score"] - theirs["score"]) for ours, theirs in pairs)
            print(
                f"{Path(path).name:28} {'same' if agreements[-1] else 'OTHER'} labels, scores within {difference:.1e}"
            )
    print(f"{model}: the same five labels in order for {sum(agreements)} of {len(agreements)} images")
    return all(agreements)


def main() -> None:
    commands = {"embed": embed, "classify": classify}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("frit")
    parser.add_argument("command", choices=commands)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    failed = [model for model in arguments.models if not commands[arguments.command](arguments.frit, model)]
    if failed:
        raise SystemExit(f"these differ: {', '.join(failed)}")


if __name__ == "__main__":
    main()
