"""ONNX Runtime's side of the race."""

from pathlib import Path

import onnxruntime
from safetensors.numpy import load_file

from .rows import ROWS, Row
from .worker import Run, serve


def prepare(row: Row, folder: Path) -> Run:
    session = onnxruntime.InferenceSession(folder / f"{row.name}.onnx", providers=["CPUExecutionProvider"])
    stored = load_file(folder / f"{row.name}.safetensors")
    inputs = {argument.name: stored[f"t{number}"] for number, argument in enumerate(session.get_inputs())}
    return lambda: session.run(None, inputs)[0]


if __name__ == "__main__":
    serve(lambda name, folder: prepare(ROWS[name], folder))
