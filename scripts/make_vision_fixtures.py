"""Writes tiny random ResNets and small images, and records what `transformers` makes of them and of the default model.

Needs `torch`, `transformers` and `pillow`, and downloads the default model:

    python scripts/make_vision_fixtures.py
"""

import shutil
from typing import Any

import numpy as np
import torch
import transformers
from make_language_fixtures import FIXTURES, write
from PIL import ExifTags, Image
from tiny_models import Changes, changed, compact, randomised
from transformers.image_utils import load_image

MODEL = "microsoft/resnet-50"
TINY, IMAGES = FIXTURES / "tiny", FIXTURES / "images"
PREPROCESSOR = "preprocessor_config.json"
CASES: list[tuple[str, Changes]] = [
    ("bottleneck", {}),
    ("basic", {}),
    ("bottleneck", {"config.json": {"downsample_in_bottleneck": True}}),
    ("bottleneck", {"config.json": {"downsample_in_first_stage": True}}),
    ("basic", {"config.json": {"problem_type": "multi_label_classification"}}),
    ("basic", {"config.json": {"problem_type": "regression"}}),
    ("basic", {PREPROCESSOR: {"size": 384}}),
    ("basic", {PREPROCESSOR: {"size": {"shortest_edge": 45}, "crop_pct": 0.6, "resample": 2}}),
    ("basic", {PREPROCESSOR: {"rescale_factor": 0.01, "do_normalize": False}}),
    ("basic", {PREPROCESSOR: {"do_rescale": False, "image_mean": 100, "image_std": 60}}),
]


def drawing(width: int, height: int) -> Any:
    """A ball on a chequered board. The test of the default model draws the same."""
    y, x = np.mgrid[:height, :width]
    is_ball = (x - width // 3) ** 2 + (y - height // 2) ** 2 < (height // 4) ** 2
    shade = (x * 8 // height + y * 8 // height) % 2 * 200 + 30
    ball = np.stack([np.full_like(x, 230), y * 255 // height, x * 255 // width], -1)
    return Image.fromarray(np.where(is_ball[..., None], ball, shade[..., None]).astype(np.uint8))


def save_images() -> None:
    shutil.rmtree(IMAGES, ignore_errors=True)
    IMAGES.mkdir()
    image = drawing(37, 23)
    translucent = image.convert("RGBA")
    translucent.putalpha(image.getchannel("B"))
    for mode in ["RGB", "RGBA", "L", "LA", "1"]:
        translucent.convert(mode).save(IMAGES / f"{mode.lower()}.png")
    image.quantize(16).save(IMAGES / "palette.png", transparency=1)
    for name, size in {"dot": (1, 1), "tall": (3, 200), "large": (301, 170)}.items():
        drawing(*size).save(IMAGES / f"{name}.png")
    for mode in ["RGB", "L", "CMYK"]:
        image.convert(mode).save(IMAGES / f"{mode.lower()}.jpg")
    image.save(IMAGES / "progressive.jpg", progressive=True, subsampling=0)
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif.update({ExifTags.Base.Make: "frit", ExifTags.Base.Orientation: orientation})
        image.save(IMAGES / f"turned-{orientation}.{'jpg' if orientation == 6 else 'png'}", exif=exif)


def save_models() -> None:
    labels = dict(enumerate(["ant", "bee", "cat", "dog", "eel", "fox", "gnu"]))
    for name, widths in {"bottleneck": [12, 16], "basic": [4, 6]}.items():
        shutil.rmtree(TINY / name, ignore_errors=True)
        sizes = {"embedding_size": 4, "hidden_sizes": widths, "depths": [1, 2]}
        config = transformers.ResNetConfig(layer_type=name, id2label=labels, **sizes)
        randomised(transformers.ResNetForImageClassification(config)).save_pretrained(TINY / name)
        colours = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
        transformers.ConvNextImageProcessorPil(size=15, **colours).save_pretrained(TINY / name)
        compact(TINY / name)


def classify(model: str, image: Any) -> list[tuple[str, float]]:
    pipeline = transformers.pipeline("image-classification", model, device="cpu")
    return [(entry["label"], round(entry["score"], 6)) for entry in pipeline(image)]


def main() -> None:
    torch.manual_seed(0)
    save_images()
    save_models()

    processor = transformers.ConvNextImageProcessorPil.from_pretrained(TINY / "basic")
    as_bytes = {"do_rescale": False, "do_normalize": False, "return_tensors": "np"}
    pixels = {path.name: processor(load_image(str(path)), **as_bytes).pixel_values[0] for path in IMAGES.iterdir()}
    np.savez_compressed(FIXTURES / "pixels.npz", **dict(sorted(pixels.items())))

    cases = []
    for name, changes in CASES:
        with changed(TINY / name, changes) as folder:
            cases.append({"model": name, "changes": changes, "best": classify(folder, str(IMAGES / "large.png"))})
    write("labels.json", cases)
    write("default_labels.json", classify(MODEL, drawing(403, 301)))


if __name__ == "__main__":
    main()
