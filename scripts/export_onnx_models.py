"""Exports real models to ONNX as PyTorch does, each with inputs and ONNX Runtime's outputs for them.

Needs `torch`, `transformers`, `onnxscript` and `onnxruntime`, and downloads the models:

    python scripts/export_onnx_models.py FOLDER [NAME...]

For each name it writes NAME.onnx, NAME.inputs.npz and NAME.outputs.npz. NAME-legacy is the same model through the older
TorchScript exporter, which chooses other operators.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

LEGACY = "-legacy"


@dataclass
class Export:
    """A model, example inputs by name, the name of the output to keep, and the names of its dynamic axes."""

    model: Any
    inputs: dict[str, Any]
    output: str
    dynamic_axes: dict[str, dict[int, str]] = field(default_factory=dict)


def resnet() -> Export:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    axes = {"pixel_values": {0: "batch"}, "logits": {0: "batch"}}
    return Export(model, {"pixel_values": torch.randn(1, 3, 224, 224)}, "logits", axes)


def vit() -> Export:
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Export(model, {"pixel_values": torch.randn(1, 3, 224, 224)}, "logits")


def whisper_encoder() -> Export:
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    return Export(model, {"input_features": torch.randn(1, 80, 3000)}, "last_hidden_state")


def gpt2() -> Export:
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", use_cache=False)
    mask = torch.ones(2, 16, dtype=torch.int64)
    mask[1, 11:] = 0
    inputs = {"input_ids": torch.randint(model.config.vocab_size, mask.shape), "attention_mask": mask}
    return Export(model, inputs, "logits", {name: {0: "batch", 1: "length"} for name in [*inputs, "logits"]})


MODELS: dict[str, Callable[[], Export]] = {
    "resnet-50": resnet,
    "vit-base": vit,
    "whisper-tiny-encoder": whisper_encoder,
    "gpt2": gpt2,
}


class Positional(torch.nn.Module):
    """A model of `transformers` that takes its inputs in order and returns one tensor."""

    def __init__(self, export: Export) -> None:
        super().__init__()
        self.model, self.names, self.output = export.model, list(export.inputs), export.output

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[self.output]


def write_graph(export: Export, path: Path, legacy: bool) -> None:
    axes = [export.dynamic_axes.get(name, {}) for name in export.inputs]
    # An axis whose example has a size of one would be taken for a constant.
    examples = tuple(
        torch.cat([value, value]) if 0 in dynamic and len(value) == 1 else value
        for value, dynamic in zip(export.inputs.values(), axes, strict=True)
    )
    options: dict[str, Any] = {"dynamic_axes": export.dynamic_axes} if legacy else {"dynamic_shapes": (tuple(axes),)}
    names = {"input_names": list(export.inputs), "output_names": [export.output]}
    torch.onnx.export(Positional(export).eval(), examples, path, dynamo=not legacy, verbose=False, **names, **options)


def write(folder: Path, name: str) -> None:
    torch.manual_seed(0)
    export = MODELS[name.removesuffix(LEGACY)]()
    path = folder / f"{name}.onnx"
    write_graph(export, path, name.endswith(LEGACY))

    inputs = {key: value.numpy() for key, value in export.inputs.items()}
    [output] = onnxruntime.InferenceSession(path).run([export.output], inputs)
    with torch.no_grad():
        expected = export.model(**export.inputs)[export.output].numpy()
    np.testing.assert_allclose(
        output, expected, atol=1e-3 * np.abs(expected).max(), err_msg=f"{name} is exported wrong"
    )
    np.savez(folder / f"{name}.inputs.npz", **inputs)
    np.savez(folder / f"{name}.outputs.npz", **{export.output: output})


def main() -> None:
    known = [name + suffix for name in MODELS for suffix in ["", LEGACY]]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(known)} (default: all)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"unknown model {unknown[0]}: choose from {', '.join(known)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or known:
        write(arguments.folder, name)


if __name__ == "__main__":
    main()
