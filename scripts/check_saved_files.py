"""Checks that NumPy, safetensors and gguf read the files that frit saves, and PyTorch too if it is installed.

Two of frit's tests leave the files:

    cargo test -p frit --test api files::
    python scripts/check_saved_files.py target/tmp/saved_files
"""

import importlib.util
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray

FIXTURES = Path(__file__).resolve().parent.parent / "crates/frit/tests/fixtures/files"

Arrays = Mapping[str, NDArray[Any]]

NUMBERS = np.array([[0, 1], [2, 100]])
DTYPES: Arrays = {
    "bool": NUMBERS.astype(np.bool_),
    **{f"{kind}{8 * size}": NUMBERS.astype(f"{kind}{size}") for kind in "uif" for size in (2, 4, 8)},
    "u8": NUMBERS.astype(np.uint8),
    "i8": NUMBERS.astype(np.int8),
}
MATRIX = np.array([[1, 2, 3], [4, 5, 6]], dtype=np.int16)
SHAPES: Arrays = {
    "scalar": np.array(7, dtype=np.int64),
    "empty": np.zeros((0, 3), dtype=np.float32),
    "größe": MATRIX.T,
    "dense/kernel:0": MATRIX[1, ::-1],
    "repeated": MATRIX[[0, 0], :2],
}


def compare(found: Arrays, expected: Arrays) -> None:
    assert sorted(found) == sorted(expected), sorted(found)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, err_msg=name, strict=True)


def check_numpy(folder: Path, stem: str, expected: Arrays) -> None:
    path = folder / f"{stem}.npz"
    with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        assert archive.testzip() is None
        compare(arrays, expected)


def check_safetensors(folder: Path, stem: str, expected: Arrays) -> None:
    with safetensors.safe_open(folder / f"{stem}.safetensors", "numpy") as file:
        compare({name: file.get_tensor(name) for name in expected}, expected)


def check_gguf(folder: Path) -> None:
    compare({tensor.name: tensor.data for tensor in gguf.GGUFReader(folder / "shapes.gguf").tensors}, SHAPES)
    # These were loaded from files that the same package wrote.
    for name in ("dtypes.gguf", "quantized.gguf"):
        found, expected = (gguf_contents(place / name) for place in (folder, FIXTURES))
        assert found == expected, name


def gguf_contents(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    reader = gguf.GGUFReader(path)
    fields = {key: (field.types, [part.tobytes() for part in field.parts]) for key, field in reader.fields.items()}
    return fields, {it.name: (it.tensor_type, it.shape.tolist(), it.data.tobytes()) for it in reader.tensors}


def check_pytorch(folder: Path) -> None:
    import torch
    from safetensors.torch import load_file

    tensors = load_file(folder / "dtypes.safetensors")
    torch.testing.assert_close(tensors.pop("bf16"), torch.tensor(NUMBERS).bfloat16(), rtol=0, atol=0)
    compare({name: tensor.numpy() for name, tensor in tensors.items()}, DTYPES)
    compare({name: tensor.numpy() for name, tensor in load_file(folder / "shapes.safetensors").items()}, SHAPES)


def main() -> None:
    folder = Path(sys.argv[1])
    compare({"matrix": np.load(folder / "matrix.npy")}, {"matrix": MATRIX})
    for stem, expected in (("dtypes", DTYPES), ("shapes", SHAPES)):
        check_numpy(folder, stem, expected)
        check_safetensors(folder, stem, expected)
    check_gguf(folder)
    print("NumPy, safetensors and gguf read the files")
    if importlib.util.find_spec("torch"):
        check_pytorch(folder)
        print("PyTorch reads the files")


if __name__ == "__main__":
    main()
