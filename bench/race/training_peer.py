"""PyTorch's side of the training rows, eager or with `--compile`. With `--record` it prints the tests' fixture."""

import itertools
import json
import math
import sys
from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from .worker import serve

NAMES = ["train-mlp", "train-cnn", "train-gpt"]
CHECKED_STEPS = 20
BATCHES = 4


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, 128), nn.Embedding(128, 128)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True, norm_first=True) for _ in range(4)
        )
        self.norm, self.head = nn.LayerNorm(128), nn.Linear(128, 256)
        self.mask = nn.Transformer.generate_square_subsequent_mask(128)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))
        for block in self.blocks:
            x = block(x, self.mask, is_causal=True)
        logits: Tensor = self.head(self.norm(x))
        return logits.flatten(0, 1)


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))


def cnn() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(True), nn.MaxPool2d(2)]

    return nn.Sequential(*stage(1, 32), *stage(32, 64), nn.Flatten(), nn.Linear(64 * 7 * 7, 10))


def noise(shape: tuple[int, ...], salt: int) -> Tensor:
    """Values from 0 to 1 that look random, and come out the same in any language."""
    prime = 1_000_003
    whole = torch.arange(math.prod(shape)) + 104_729 * salt
    for _ in range(2):
        whole = (whole * whole * 31 + whole * 7919 + 12_345) % prime
    return (whole.double() / prime).float().reshape(shape)


def workload(name: str) -> Callable[[], Tensor]:
    """A function that takes a step on the next batch, or on this rank's part of it, and gives its loss."""
    make, shape, labels, classes = {
        "train-mlp": (mlp, (64, 784), 64, 10),
        "train-cnn": (cnn, (64, 1, 28, 28), 64, 10),
        "train-gpt": (Gpt, (8, 128), 8 * 128, 256),
    }[name]
    model = make()
    for salt, (path, parameter) in enumerate(model.named_parameters()):
        centred, inputs = noise(parameter.shape, salt) * 2 - 1, math.prod(parameter.shape[1:])
        parameter.data = centred / 10 + path.endswith("weight") if inputs == 1 else centred / math.sqrt(inputs)
    if name == "train-cnn":
        model = model.to(memory_format=torch.channels_last)
    rank, size = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    if size > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)

    def batch(number: int) -> tuple[Tensor, Tensor]:
        values, targets = noise(shape, 100 + number), (noise((labels,), 200 + number) * classes).long()
        inputs = (values * classes).long() if make is Gpt else values * 2 - 1
        return inputs.chunk(size)[rank], targets.chunk(size)[rank]

    def score(inputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(model(inputs), targets)

    batches = itertools.cycle([batch(number) for number in range(BATCHES)])
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    forward = torch.compile(score, dynamic=False) if "--compile" in sys.argv else score

    def step() -> Tensor:
        loss = forward(*next(batches))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    return step


if __name__ == "__main__":
    if "--record" in sys.argv:
        steps = {name: workload(name) for name in NAMES}
        print(
            json.dumps({name: [round(float(step()), 6) for _ in range(CHECKED_STEPS)] for name, step in steps.items()})
        )
    else:
        serve(lambda name, _: workload(name))
