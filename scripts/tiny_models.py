"""What the scripts that record tiny pretrained models share. The tests' side is `tests/support/tiny.rs`."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

# For each file, the settings to put into it, or a list to replace it with, or None to remove it.
Changes = dict[str, Any]


def randomised(model: Any) -> Any:
    """Draws every weight, since norms and biases start at values that would hide a mistake."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            is_scale = tensor.ndim == 1 and name.endswith(("weight", "running_var"))
            spread = 0.5 if tensor.ndim == 1 else (3 / tensor[0].numel()) ** 0.5
            tensor.copy_(torch.empty_like(tensor).uniform_(-spread, spread) + is_scale)
    return model


def compact(folder: Path) -> None:
    """Puts each JSON file on one line."""
    for path in folder.rglob("*.json"):
        text = json.dumps(json.loads(path.read_text(encoding="utf-8")), ensure_ascii=False, separators=(",", ":"))
        path.write_text(text + "\n", encoding="utf-8")


@contextmanager
def changed(model: Path, changes: Changes) -> Iterator[str]:
    """A copy of the model's folder, with changes."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(model, folder, dirs_exist_ok=True)
        for name, change in changes.items():
            path = Path(folder, name)
            if change is None:
                path.unlink()
            else:
                contents = json.loads(path.read_bytes()) | change if isinstance(change, dict) else change
                path.write_text(json.dumps(contents))
        yield folder


def rounded(values: Any) -> Any:
    return values.astype("float64").round(6).tolist()
