"""Writes small files with NumPy, PyTorch, safetensors and gguf, for frit's tests to read.

Needs `gguf`, `numpy`, `safetensors` and `torch`:

    python scripts/make_file_fixtures.py
"""

import json
import shutil
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any
from unittest import mock

import gguf
import numpy as np
import safetensors.torch
import torch
from numpy.lib.format import write_array
from numpy.typing import NDArray

FIXTURES = Path(__file__).resolve().parent.parent / "crates/frit/tests/fixtures/files"

# By frit's names.
NUMPY_DTYPES = {
    "bool": "bool",
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
MATRIX = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def every_dtype() -> dict[str, NDArray[Any]]:
    """0, 1, 2 and 100 in each dtype."""
    return {name: np.array([[0, 1], [2, 100]]).astype(dtype) for name, dtype in NUMPY_DTYPES.items()}


def every_torch_dtype() -> dict[str, Any]:
    tensors = {name: torch.from_numpy(array) for name, array in every_dtype().items()}
    return {**tensors, "bf16": tensors["f32"].bfloat16()}


def write_numpy() -> None:
    np.save(FIXTURES / "f64.npy", np.array([1.5, -2]))
    np.save(FIXTURES / "column_major.npy", np.asfortranarray(MATRIX))
    for major in (2, 3):
        with open(FIXTURES / f"version_{major}.npy", "wb") as file:
            write_array(file, MATRIX, version=(major, 0))
    np.save(FIXTURES / "complex.npy", np.array([1j]))

    arrays: dict[str, Any] = every_dtype()
    np.savez(FIXTURES / "dtypes.npz", **arrays)
    arrays = {name: array.astype(array.dtype.newbyteorder(">")) for name, array in arrays.items()}
    np.savez_compressed(FIXTURES / "big_endian_deflated.npz", **arrays)

    # Lowering the limit makes the records that a file of over 4 GB has.
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 1):
        np.savez(FIXTURES / "zip64.npz", first=MATRIX, second=-MATRIX)

    arrays = {
        "scalar": np.array(7, dtype=np.int32),
        "empty": np.zeros((0, 3), dtype=np.float32),
        "column_major": np.asfortranarray(np.arange(12, dtype=np.int16).reshape(2, 3, 2)),
        "größe/kernel:0": MATRIX,
        "odd_booleans": np.array([0, 1, 2, 255], dtype=np.uint8).view(np.bool_),
        "objects": np.array([None]),
        "strings": np.array(["text"]),
        "times": np.array([0], dtype="datetime64[s]"),
        "structured": np.zeros(1, dtype=[("x", "<f4"), ("y", "<i2")]),
    }
    np.savez_compressed(FIXTURES / "unusual.npz", **arrays)


def views() -> dict[str, Any]:
    storage = torch.arange(9, dtype=torch.float32)
    square = storage.reshape(3, 3)
    return {
        "strided": storage.as_strided((2, 2), (1, 2), 3),
        "square": square,
        "tied": square,
        "repeated": storage[7:].expand(2, 2),
        "scalar": storage[5],
        "empty": torch.zeros(0, 3),
        "column_major": torch.tensor([[1, 4], [2, 5], [3, 6]]).t(),
    }


def checkpoint() -> dict[str, Any]:
    layer = torch.nn.Linear(3, 2)
    layer.load_state_dict({"weight": torch.from_numpy(MATRIX), "bias": torch.tensor([7.0, 8.0])})
    labelled = torch.tensor([9])
    labelled.label = "a Python attribute"
    shared = [1, 2]
    return {
        "model": torch.nn.ModuleDict({"fc": layer}).state_dict(),
        "parameters": [layer.bias, (None, labelled)],
        "optimizer": {"state": {3: {"step": torch.tensor(10.0)}}, "betas": (0.9, 0.99)},
        "epoch": 5,
        "plain": [True, -1, 300, 70_000, 2**40, 2**80, "text", b"bytes", bytearray(1), {1}, frozenset({1}), 1j],
        "library": [torch.Size([1]), torch.device("cpu"), torch.float16, np.float64(0.5), shared, shared],
    }


def write_pytorch() -> None:
    def save(name: str, contents: object, protocol: int = 2) -> None:
        is_zip = not name.startswith("legacy")
        torch.save(contents, FIXTURES / name, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)

    save("dtypes.pt", every_torch_dtype())
    save("legacy_dtypes.pt", every_torch_dtype())
    save("views.pt", views())
    save("legacy_views.pth", views(), protocol=4)
    for protocol in (2, 3, 4, 5):
        save(f"protocol_{protocol}.pt", checkpoint(), protocol)

    matrix = torch.from_numpy(MATRIX)
    with mock.patch.object(sys, "byteorder", "big"):
        save("big_endian.pt", torch.from_numpy(MATRIX.byteswap()))
    torch.serialization.set_crc32_options(False)
    save("no_checksums.pt", matrix)
    torch.serialization.set_crc32_options(True)

    unusual = {"complex": torch.tensor([1j]), "float8": matrix.to(torch.float8_e5m2), "matrix": matrix}
    save("legacy_unusual.pt", {**unusual, "negated": torch.ones(1)._neg_view()})
    save("module.pt", torch.nn.ReLU())
    save("legacy_sparse.pt", matrix.to_sparse())
    save("legacy_quantized.pt", torch.quantize_per_tensor(matrix, 1.0, 0, torch.qint8))

    shards = {"first": "pytorch_model-1.bin", "second": "pytorch_model-2.bin"}
    save(shards["first"], {"first": matrix})
    save(shards["second"], {"second": -matrix})
    (FIXTURES / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}) + "\n")


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_plain_gguf() -> None:
    kinds = gguf.GGMLQuantizationType
    writer = gguf.GGUFWriter(FIXTURES / "dtypes.gguf", "tiny")
    writer.add_custom_alignment(64)
    for bits in (8, 16, 32, 64):
        getattr(writer, f"add_uint{bits}")(f"u{bits}", 2**bits - 1)
        getattr(writer, f"add_int{bits}")(f"i{bits}", -(2 ** (bits - 1)))
    writer.add_float32("f32", 0.1)
    writer.add_float64("f64", 0.1)
    writer.add_bool("bool", True)
    writer.add_string("string", "Größe\n")
    writer.add_array("strings", ["a", "", "▁b", "c", "d"])
    writer.add_array("nested", [[1, -2], [3]])
    arrays = {name: array for name, array in every_dtype().items() if name[0] in "if"}
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.add_tensor("bf16", gguf.quantize(arrays["f32"], kinds.BF16), raw_dtype=kinds.BF16)
    finish(writer)

    writer = gguf.GGUFWriter(FIXTURES / "unusual.gguf", "tiny")
    for kind in (kinds.IQ4_NL, kinds.MXFP4, kinds.Q2_K):
        blocks = np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
        writer.add_tensor(f"lacking.{kind.value}", blocks, raw_dtype=kind)
    writer.add_tensor("matrix", MATRIX)
    finish(writer)


def write_quantized_gguf() -> None:
    """Random blocks of each format, with the checksum of their values as the metadata of the same name."""
    generator = np.random.default_rng(0)
    writer = gguf.GGUFWriter(FIXTURES / "quantized.gguf", "tiny")

    def block(kind: Any) -> NDArray[np.uint8]:
        while True:
            found: NDArray[np.uint8] = generator.integers(256, size=gguf.GGML_QUANT_SIZES[kind][1], dtype=np.uint8)
            with np.errstate(invalid="ignore"):
                if np.isfinite(gguf.dequantize(found, kind)).all():
                    return found

    # Blocks that are random, zero, constant, one-sided, tied for the largest size, halfway between steps, and tiny.
    steps = np.arange(32, dtype=np.float32)
    edges = [0 * steps, 0 * steps - 3, steps + 1, steps - 15.5, 15.5 - steps, steps / 2 - 8, steps * 1e-7]
    edges.append(np.append(steps[1:] - 16.5, 127))
    source = np.concatenate([generator.standard_normal((30, 32)), edges]).astype(np.float32).reshape(19, 64)
    writer.add_tensor("source", source)

    for name in ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"):
        kind = gguf.GGMLQuantizationType[name]
        for label, shape in (("vector", (2,)), ("matrix", (17, 2)), ("stack", (2, 3, 1))):
            blocks = np.concatenate([block(kind) for _ in np.ndindex(shape)]).reshape(*shape[:-1], -1)
            writer.add_tensor(f"{name}.{label}", blocks, raw_dtype=kind)
            writer.add_uint32(f"{name}.{label}", zlib.crc32(gguf.dequantize(blocks, kind).astype("<f4").tobytes()))
        if not name.endswith("K"):
            writer.add_tensor(f"source.{name}", gguf.quantize(source, kind), raw_dtype=kind)
    finish(writer)


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir(parents=True)
    write_numpy()
    write_pytorch()
    write_plain_gguf()
    write_quantized_gguf()
    safetensors.torch.save_file(every_torch_dtype(), FIXTURES / "dtypes.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    main()
