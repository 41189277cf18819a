"""Writes cases in the form that `crates/frit-onnx/tests/peers.rs` reads.

A case is `NAME.onnx` with `NAME.inputs.safetensors` and `NAME.outputs.safetensors`, whose names may have a variant
after `NAME`. `NAME.json` holds its tolerances.
"""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

DTYPES = {"bool": "BOOL", "bfloat16": "BF16"} | {
    f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("uint", "int", "float") for bits in (8, 16, 32, 64)
}


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def save(path: Path, arrays: Arrays) -> None:
    """Leaves out an array whose dtype frit lacks, since the model that takes it must be refused."""
    header, data = {}, b""
    for name, array in arrays.items():
        if array.dtype.name in DTYPES:
            offsets = [len(data), len(data) + array.nbytes]
            header[name] = {"dtype": DTYPES[array.dtype.name], "shape": array.shape, "data_offsets": offsets}
            data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_model(folder: Path, name: str, model: bytes, **tolerances: float) -> None:
    """With no tolerances, an error is measured against the largest element of its output."""
    (folder / f"{name}.onnx").write_bytes(model)
    (folder / f"{name}.json").write_text(json.dumps(tolerances))


def write_data(folder: Path, name: str, inputs: Arrays, outputs: Arrays) -> None:
    save(folder / f"{name}.inputs.safetensors", inputs)
    save(folder / f"{name}.outputs.safetensors", outputs)


def runtime_outputs(model: bytes, inputs: Arrays) -> Arrays:
    """What ONNX Runtime gives for each operator as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # Without this, products of bytes saturate on a processor that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    values = session.run(None, dict(inputs))
    return {output.name: np.asarray(value) for output, value in zip(session.get_outputs(), values, strict=True)}
