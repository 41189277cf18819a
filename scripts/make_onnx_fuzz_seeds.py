"""Writes the small ones of the generated ONNX tests to `target/onnx/seeds`, where `fuzz/run onnx` starts from.

Inputs that may be settings become initializers, with a field for each number, so that the fuzzer changes them. The
other inputs keep their sizes, which in every second model are the names of dynamic axes.

    python scripts/make_onnx_node_tests.py
    python scripts/make_onnx_runtime_tests.py
    python scripts/make_onnx_fuzz_seeds.py
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx_cases import emptied

GENERATED = Path(__file__).parent.parent / "target/onnx"
MOST_BYTES = 3000
MOST_ELEMENTS = 2000
MOST_STORED_ELEMENTS = {"I64": 64, "I32": 64, "BOOL": 8, "F32": 4}
DTYPES = {"I64": "int64", "I32": "int32", "BOOL": "bool", "F32": "float32"}


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def counted(field: int, content: bytes) -> bytes:
    return varint(field << 3 | 2) + varint(len(content)) + content


def unpacked(name: str, array: NDArray[Any]) -> bytes:
    """A graph's initializer. The `onnx` package would pack its numbers into one field."""
    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    header: bytes = onnx.TensorProto(name=name, dims=array.shape, data_type=kind).SerializeToString()
    if array.dtype == np.float32:
        return counted(5, header + b"".join(varint(4 << 3 | 5) + number.tobytes() for number in array.flat))
    key = varint((7 if array.dtype == np.int64 else 5) << 3)
    return counted(5, header + b"".join(key + varint(int(number)) for number in array.flat))


def seed(case: Path, is_dynamic: bool) -> bytes | None:
    model = onnx.load(case.with_name(case.name.split(".")[0] + ".onnx"))
    content = case.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    given, graph, stored = json.loads(content[8:start]), model.graph, {}
    for port in [port for port in graph.input if port.name in given]:
        dtype, shape, (first, last) = (given[port.name][key] for key in ("dtype", "shape", "data_offsets"))
        if math.prod(shape) > MOST_ELEMENTS:
            return None
        if math.prod(shape) <= MOST_STORED_ELEMENTS.get(dtype, -1):
            stored[port.name] = np.frombuffer(content[start + first : start + last], DTYPES[dtype]).reshape(shape)
            graph.input.remove(port)
            continue
        axes = port.type.tensor_type.shape.dim
        del axes[:]
        for size in shape:
            axes.add(**{"dim_param": str(size)} if is_dynamic else {"dim_value": size})
    for tensor in list(graph.initializer):
        array = onnx.numpy_helper.to_array(tensor)
        if array.dtype.name in DTYPES.values() and array.size <= 16:
            stored[tensor.name] = array
            graph.initializer.remove(tensor)

    # What nothing reads would only draw changes away from the rest.
    for port in graph.output:
        port.ClearField("type")
    for part, field in ((graph, "name"), (graph, "value_info"), (model, "producer_name"), (model, "ir_version")):
        part.ClearField(field)
    written = graph.SerializeToString() + b"".join(unpacked(name, array) for name, array in stored.items())
    model.ClearField("graph")
    whole: bytes = model.SerializeToString() + counted(7, written)
    return whole if len(whole) <= MOST_BYTES else None


def main() -> None:
    folder = emptied(GENERATED / "seeds")
    cases = [case for name in ("nodes", "runtime") for case in sorted((GENERATED / name).glob("*.inputs.*"))]
    for number, case in enumerate(cases):
        if written := seed(case, is_dynamic=number % 2 == 1):
            (folder / case.name.replace(".inputs.safetensors", ".onnx")).write_bytes(written)


if __name__ == "__main__":
    main()
