"""PyTorch's side of the race, eager or with `--compile`. The ONNX files are exported from the same code."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from .rows import MINILM, ROWS, Row
from .worker import Run, serve


def softmax(x: Tensor) -> Tensor:
    exponentials = (x - x.amax(-1, keepdim=True)).exp()
    return exponentials / exponentials.sum(-1, keepdim=True)


def layernorm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * scale + shift


def nbody(positions: Tensor, masses: Tensor) -> Tensor:
    offsets = positions[None] - positions[:, None]
    return (offsets * masses * (offsets.pow(2).sum(-1, keepdim=True) + 0.01).pow(-1.5)).sum(1)


def tiny(x: Tensor) -> Tensor:
    for _ in range(10):
        x = x * 0.99 + 0.01
    return x


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "copy": lambda x: -x,
    "chain": lambda a, b, c: (((a * b + c).relu() * 0.5 - a) ** 2 + 1) * b,
    "gelu": lambda x, bias: functional.gelu(x + bias),
    "softmax": softmax,
    "layernorm": layernorm,
    "colsum": lambda x: x.sum(0),
    "transpose": lambda a, b: a.t() + b,
    "kmeans": lambda x, centres: ((x[:, None] - centres[None]) ** 2).sum(-1).argmin(1),
    "nbody": nbody,
    "tiny": tiny,
    "matmul": lambda a, b: a @ b,
    "linear": lambda x, weight, bias: functional.gelu(functional.linear(x, weight, bias)),
    "gemv": lambda x, weight: functional.linear(x, weight),
    "attention": lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    "conv": lambda x, weight, bias: functional.conv2d(x, weight, bias, padding=1).relu_(),
}


class Pretrained(torch.nn.Module):
    """A model of `transformers`, with its first output alone."""

    def __init__(self, name: str) -> None:
        super().__init__()
        transformers.logging.disable_progress_bar()
        kind = transformers.AutoModel if name == MINILM else transformers.AutoModelForImageClassification
        self.model = kind.from_pretrained(name)

    def forward(self, *inputs: Tensor) -> object:
        return self.model(*inputs)[0]


class Model(torch.nn.Module):
    """A row with its weights as parameters, so that freezing and exporting treat them as constants."""

    def __init__(self, row: Row, folder: Path) -> None:
        super().__init__()
        path = folder / f"{row.name}.safetensors"
        tensors = [tensor.clone() for _, tensor in sorted(load_file(path, str(torch.get_default_device())).items())]
        if row.name.endswith("-bf16"):
            tensors = [tensor.bfloat16() for tensor in tensors]
        self.function = Pretrained(row.model) if row.model else FUNCTIONS[row.name.removesuffix("-bf16")]
        self.inputs = tuple(tensors[: len(tensors) - row.constants])
        self.weights = torch.nn.ParameterList(tensors[len(self.inputs) :])

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs, *self.weights)


def export(row: Row, folder: Path) -> None:
    path = folder / f"{row.name}.onnx"
    if row.model == MINILM:
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
        return
    model = Model(row, folder).eval()
    names = [f"t{number}" for number in range(len(model.inputs))]
    torch.onnx.export(model, model.inputs, path, input_names=names, external_data=False, verbose=False)


def prepare(row: Row, folder: Path) -> Run:
    model = Model(row, folder).eval()
    inputs, weights = model.inputs, tuple(model.weights)
    if "--compile" not in sys.argv:
        return lambda: model.function(*inputs, *weights)
    torch.compiler.reset()
    compiled = torch.compile(model, dynamic=False, options={"freezing": True})
    return lambda: compiled(*inputs)


if __name__ == "__main__":
    with torch.no_grad():
        serve(lambda name, folder: prepare(ROWS[name], folder))
