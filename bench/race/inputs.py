"""The files from which every contestant reads a row's inputs."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from .rows import MINILM, Row


def write_inputs(row: Row, folder: Path) -> None:
    random, first = np.random.default_rng(0), row.inputs[0]
    tensors: list[np.ndarray] = [random.standard_normal(shape, np.float32) for shape in row.inputs]
    if row.model == MINILM:
        tensors = [random.integers(1000, 30000, first), np.ones(first, np.int64), np.zeros(first, np.int64)]
    save_file({f"t{number}": tensor for number, tensor in enumerate(tensors)}, str(folder / f"{row.name}.safetensors"))
