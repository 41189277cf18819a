"""Records what PyTorch's optimizers give, and saves a state dict, for frit's tests. Needs `torch`:

    python scripts/make_training_fixtures.py

The checkpoints in the same folder were saved by frit's own releases, and are never made again.
"""

import json
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch.optim import SGD, Adam, AdamW, RMSprop

FIXTURES = Path(__file__).resolve().parent.parent / "crates/frit/tests/fixtures/training"

CASES: dict[str, tuple[Any, dict[str, Any]]] = {
    "sgd": (SGD, {}),
    "sgd weight_decay": (SGD, {"weight_decay": 0.1}),
    "sgd momentum": (SGD, {"momentum": 0.9}),
    "sgd dampening": (SGD, {"momentum": 0.9, "dampening": 0.3}),
    "sgd nesterov": (SGD, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    "adam": (Adam, {}),
    "adam options": (Adam, {"betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    "adam no averages": (Adam, {"betas": (0.0, 0.0)}),
    "adam amsgrad": (Adam, {"betas": (0.9, 0.5), "amsgrad": True}),
    "adamw": (AdamW, {}),
    "adamw options": (AdamW, {"betas": (0.8, 0.5), "eps": 0.01, "weight_decay": 0.2, "amsgrad": True}),
    "rmsprop": (RMSprop, {}),
    "rmsprop options": (RMSprop, {"alpha": 0.8, "eps": 0.01, "weight_decay": 0.1}),
    "rmsprop momentum": (RMSprop, {"momentum": 0.5}),
    "rmsprop centered": (RMSprop, {"alpha": 0.9, "centered": True, "momentum": 0.5}),
}


def descend(kind: Any, options: dict[str, Any]) -> list[float]:
    """Eight steps with shrinking gradients and a change of rate. The second parameter sits two of them out."""
    first = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64, requires_grad=True)
    second = torch.tensor([0.25, 3.0], dtype=torch.float64, requires_grad=True)
    optimizer = kind([first, second], lr=0.05, **options)
    for step in range(8):
        if step == 5:
            optimizer.param_groups[0]["lr"] = 0.02
        loss = (first + step).sin().sum()
        if step not in (0, 3):
            loss = loss + second.square().sum()
        optimizer.zero_grad()
        (loss / (step + 1)).backward()
        optimizer.step()
    return [*first.tolist(), *second.tolist()]


def save_state_dict() -> list[float]:
    """Saves a model with running statistics and a tied weight, and gives its output."""
    torch.manual_seed(0)
    words, head = torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3)
    head.weight = words.weight
    model = torch.nn.Sequential(OrderedDict(words=words, norm=torch.nn.BatchNorm1d(2), head=head))
    model(torch.tensor([0, 1, 2, 2]))
    torch.save(model.state_dict(), FIXTURES / "state_dict.pt")
    return list(model.eval()(torch.tensor([2, 0])).flatten().tolist())


def main() -> None:
    values = {name: descend(*case) for name, case in CASES.items()} | {"state dict": save_state_dict()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in values.items())
    (FIXTURES / "pytorch.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
