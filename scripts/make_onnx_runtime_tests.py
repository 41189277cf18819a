"""Writes single nodes to `target/onnx/runtime`, with what ONNX Runtime gives for them.

They are what ONNX's own tests lack: the forms of older opsets, rarer options, and the `com.microsoft` domain.

    python scripts/make_onnx_runtime_tests.py
    cargo test -p frit-onnx --test peers runtime -- --ignored
"""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx_cases import emptied, runtime_outputs, write_data, write_model

Array = NDArray[Any]

FOLDER = Path(__file__).parent.parent / "target/onnx/runtime"
RANDOM = np.random.default_rng(0)
NUMBERS = itertools.count()
# The one version of `com.microsoft`, which stands for that domain here.
MICROSOFT = 1


def normal(*shape: int) -> Array:
    return np.asarray(RANDOM.standard_normal(shape), np.float32)


def scales(*shape: int) -> Array:
    return np.asarray(RANDOM.uniform(0.01, 0.02, shape), np.float32)


def whole(dtype: str, low: int, high: int, *shape: int) -> Array:
    return np.asarray(RANDOM.integers(low, high, shape), dtype)


def f32(*values: float) -> Array:
    return np.array(values, np.float32)


def i32(*values: int) -> Array:
    return np.array(values, np.int32)


def i64(*values: int) -> Array:
    return np.array(values, np.int64)


def case(operator: str, opset: int, *arrays: Array | None, gives: str = "y", **attributes: Any) -> None:
    """Writes it twice: with every operand an input, and with every one an initializer, which may stay on the host.

    `gives` has a letter for each output, or a space for one that is left out.
    """
    names = ["" if array is None else f"x{number}" for number, array in enumerate(arrays)]
    given = {name: array for name, array in zip(names, arrays, strict=True) if array is not None}
    domain = "com.microsoft" if opset == MICROSOFT else ""
    node = helper.make_node(operator, names, [letter.strip() for letter in gives], domain=domain, **attributes)
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    imports = [helper.make_opsetid(*pair) for pair in ({"": 17} | {domain: opset}).items()]

    def model(inputs: dict[str, Array]) -> bytes:
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in inputs.items()
        ]
        stored = [numpy_helper.from_array(array, name) for name, array in given.items() if name not in inputs]
        graph = helper.make_graph([node], operator, ports, results, stored)
        return bytes(helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString())

    number, outputs = next(NUMBERS), runtime_outputs(model(given), given)
    for form, inputs in {"inputs": given, "stored": {}}.items():
        name = f"{operator}_{opset}_{number}_{form}"
        write_model(FOLDER, name, model(inputs))
        write_data(FOLDER, name, inputs, outputs)


def older_forms() -> None:
    x, image = normal(2, 3, 4), normal(1, 2, 5, 7)
    for operator in ("Softmax", "LogSoftmax", "Hardmax"):
        case(operator, 11, x)
        case(operator, 11, x, axis=0)
    for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare"):
        case(f"Reduce{kind}", 11, x, axes=[0, -1], keepdims=0)
        case(f"Reduce{kind}", 7, x)
    case("Clip", 7, x, min=-0.5)
    case("Clip", 10, x, min=-0.5, max=0.25)
    case("Slice", 9, x, starts=[1, -3], ends=[9, -1], axes=[1, 2])
    case("Split", 11, x, gives="ab", axis=2, split=[1, 3])
    case("Squeeze", 11, normal(1, 3, 1), axes=[-1])
    case("Unsqueeze", 11, x, axes=[4, 0])
    case("Pad", 7, x, pads=[0, 1, -1, 1, 0, 2], value=1.5)
    case("Pad", 10, x, pads=[0, 1, 2, 0, 2, 1], mode="reflect")
    case("TopK", 9, x, gives="ab", k=2, axis=1)
    case("Dropout", 7, x, ratio=0.3)
    case("Gemm", 7, normal(3, 2), normal(4, 3), normal(4), transA=1, transB=1, alpha=0.5, beta=2.0)
    case("Scatter", 9, x, whole("int64", 0, 3, 2, 1, 4), normal(2, 1, 4), axis=1)
    case("BatchNormalization", 7, x, normal(3, 4), normal(3, 4), normal(3, 4), scales(3, 4), spatial=0)
    case("BatchNormalization", 9, x, normal(3), normal(3), normal(3), scales(3))
    case("GroupNormalization", 21, normal(2, 6, 3), normal(6), normal(6), num_groups=2)
    case("DFT", 17, normal(2, 6, 3, 1), onesided=1)
    case("RoiAlign", 10, image, f32(0.5, 1, 6, 4, -1, 0, 3, 9).reshape(2, 4), i64(0, 0), output_height=2)
    for mode in ("nearest", "linear"):
        case("Upsample", 7, image, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
        case("Upsample", 9, image, f32(1, 1, 3, 2), mode=mode)
        case("Resize", 10, image, f32(1, 1, 0.6, 2.5), mode=mode)
        for coordinates in ("asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel"):
            options: dict[str, Any] = {
                "mode": mode,
                "coordinate_transformation_mode": coordinates,
                "nearest_mode": "floor",
            }
            case("Resize", 11, image, f32(), f32(), i64(1, 2, 1, 12), **options)
    case("Resize", 11, image, f32(), f32(1, 1, 2, 3), coordinate_transformation_mode="tf_half_pixel_for_nn")


def shape_arithmetic() -> None:
    left, right = i64(7, -7, 7, -7, 0), i64(2, 2, -2, -2, 3)
    for operator in ("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Equal", "Less", "GreaterOrEqual"):
        case(operator, 17, left, right)
    for operator in ("Div", "Min", "Pow", "Greater", "LessOrEqual"):
        case(operator, 17, f32(1.5, 2, 9), f32(2).reshape(1, 1))
    for operator in ("And", "Or", "Xor"):
        case(operator, 17, left > 0, right > 0)
    for operator in ("Floor", "Ceil", "Round", "Abs", "Neg", "Reciprocal"):
        case(operator, 17, f32(-2.5, 0.5, 1.5, 3.25))
    for kind in ("Prod", "Max", "Min"):
        case(f"Reduce{kind}", 17, right, keepdims=0)
    for to in (1, 2, 6, 9, 10, 11):
        case("Cast", 17, i64(300, -3, 0, 2049), to=to)
    table = whole("int64", -9, 9, 3, 4)
    case("Not", 17, left > 0)
    case("Cast", 17, f32(-2.7, 2.7, 0), to=7)
    case("Mod", 17, left, right, fmod=1)
    case("Where", 17, left > 0, left, i64(5))
    case("Transpose", 17, table.reshape(2, 3, 2), perm=[1, 2, 0])
    case("Concat", 17, table, table[:, :1], table[:, :0], axis=-1)
    case("Expand", 17, table[:, :1], i64(2, 1, 3))
    case("Reshape", 17, table, i64(0, -1, 2))
    case("Gather", 17, table, np.array(-1), axis=1)
    for start, end, step in [(-1, -(2**63), -1), (2**63 - 1, 0, -2), (1, 2**63 - 1, 2), (3, 1, 1), (-9, -9, -1)]:
        case("Slice", 17, table, i64(start), i64(end), i64(1), i64(step))
    for bounds in [(5, -2, -3), (1, 1, 1), (0, 100, 1)]:
        case("Range", 17, *map(np.array, bounds))


def rarer_options() -> None:
    image, weight = normal(2, 4, 6, 7), normal(4, 2, 2, 3)
    for padding in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        case("Conv", 17, image, weight, normal(4), group=2, strides=[2, 1], auto_pad=padding)
        case("ConvTranspose", 17, image, weight, normal(4), group=2, strides=[2, 2], auto_pad=padding)
        case("AveragePool", 17, image, kernel_shape=[3, 2], strides=[2, 2], auto_pad=padding)
    case("Conv", 17, image, weight, group=2, pads=[0, 2, 1, 0], dilations=[2, 1])
    case("ConvTranspose", 17, image, weight, strides=[3, 2], pads=[1, 0, 0, 2], output_padding=[2, 1])
    for order in (0, 1):
        options: dict[str, Any] = {"kernel_shape": [3, 2], "strides": [2, 4], "pads": [1, 0, 1, 1], "ceil_mode": 1}
        case("MaxPool", 17, image, gives="ab", storage_order=order, **options)
        case("AveragePool", 19, image, count_include_pad=order, **options)
    case("LRN", 17, image, size=3, alpha=0.5)
    case("GatherND", 17, image, whole("int64", -4, 4, 2, 3, 2), batch_dims=1)
    cells: list[tuple[str, int, str, dict[str, Any]]] = [
        ("RNN", 1, "ab", {"activations": ["Relu", "Softsign"]}),
        ("GRU", 3, "ab", {"linear_before_reset": 1}),
        ("LSTM", 4, "abc", {"input_forget": 1}),
    ]
    for operator, gates, gives, own in cells:
        inputs = [normal(5, 2, 3), normal(2, 4 * gates, 3), normal(2, 4 * gates, 4), normal(2, 8 * gates)]
        inputs += [i32(5, 2), normal(2, 2, 4), *([normal(2, 2, 4), normal(2, 12)] if gates == 4 else [])]
        for more in ({}, dict[str, Any](clip=0.8), own):
            case(operator, 14, *inputs, gives=gives, hidden_size=4, direction="bidirectional", **more)


def quantized() -> None:
    # Sums of these pass 2**24, where f32 stops being exact.
    left, right = whole("uint8", 200, 256, 2, 3, 1001), whole("uint8", 200, 256, 1001, 5)
    image, weight = whole("uint8", 200, 256, 1, 140, 5, 5), whole("uint8", 200, 256, 4, 70, 3, 3)
    zero, middle = np.array(3, np.uint8), np.array(128, np.uint8)
    case("MatMulInteger", 17, left, right, zero, whole("uint8", 0, 9, 5))
    case("ConvInteger", 17, image, weight, zero, zero, group=2, pads=[1, 0, 1, 1])
    case("ConvInteger", 17, whole("uint8", 0, 256, 1, 1, 20, 20), whole("uint8", 0, 256, 2, 1, 17, 17), zero)
    left, right = whole("uint8", 0, 256, 2, 3, 40), whole("int8", -64, 64, 40, 5)
    case("QLinearMatMul", 17, left, scales(), middle, right, scales(5), np.zeros(5, np.int8), f32(0.1), middle)
    inputs = [image[:, :2], scales(), middle, whole("int8", -64, 64, 4, 2, 3, 3), scales(4), np.zeros(4, np.int8)]
    case("QLinearConv", 17, *inputs, f32(0.2), middle, whole("int32", -999, 999, 4))
    case("DynamicQuantizeLinear", 17, np.zeros(3, np.float32), gives="abc")
    case("DynamicQuantizeMatMul", MICROSOFT, normal(2, 3, 40), right, scales(5), whole("int8", -3, 3, 5), normal(5))
    case("MatMulIntegerToFloat", MICROSOFT, left, right, scales(1), scales(5), middle, None, normal(5))
    for bits, zeros in [(4, None), (4, whole("uint8", 0, 256, 6, 2)), (4, normal(6, 3)), (8, None), (2, None)]:
        inputs = [normal(2, 3, 80), whole("uint8", 0, 256, 6, 3, 4 * bits), scales(6, 3)]
        case("MatMulNBits", MICROSOFT, *inputs, zeros, None, normal(6), K=80, N=6, bits=bits, block_size=32)


def layers() -> None:
    x, tokens = normal(2, 3, 8), whole("int32", 0, 5, 2, 3)
    case("Gelu", MICROSOFT, x)
    case("BiasGelu", MICROSOFT, x, normal(8))
    case("FastGelu", MICROSOFT, x, normal(8))
    case("QuickGelu", MICROSOFT, x)
    case("SimplifiedLayerNormalization", 17, x, normal(8), epsilon=0.01)
    case("SkipLayerNormalization", MICROSOFT, x, normal(2, 3, 8), normal(8), normal(8), normal(8), gives="a  b")
    case("SkipSimplifiedLayerNormalization", MICROSOFT, x, normal(3, 8), normal(8), normal(8), gives="a  b")
    tables = [normal(5, 8), normal(6, 8), normal(2, 8), normal(8), normal(8)]
    mask = i32(1, 1, 1, 1, 0, 0).reshape(2, 3)
    case("EmbedLayerNormalization", MICROSOFT, tokens, tokens % 2, *tables, mask, gives="abc")
    case("EmbedLayerNormalization", MICROSOFT, tokens, None, *tables[:2], None, *tables[3:], None, tokens, gives="ab")
    case("FusedMatMul", MICROSOFT, x, normal(2, 5, 8), transB=1, alpha=0.5)
    case("FusedMatMul", MICROSOFT, normal(3, 2, 4), normal(3, 2, 5), transA=1, transBatchA=1, transBatchB=1)
    for interleaved in (0, 1):
        case("RotaryEmbedding", MICROSOFT, x, i64(2), normal(9, 2), normal(9, 2), interleaved=interleaved)
        inputs = [normal(2, 2, 3, 8), tokens.astype(np.int64), normal(9, 2), normal(9, 2)]
        case("RotaryEmbedding", MICROSOFT, *inputs, interleaved=interleaved, rotary_embedding_dim=4, num_heads=2)


def attention() -> None:
    x, weights = normal(2, 3, 8), [normal(8, 24), normal(24)]
    padding = i32(1, 1, 1, 1, 1, 0).reshape(2, 3)
    for mask in (None, i32(3, 2), i32(3, 2, 1, 0), padding, np.stack([padding] * 3, 1)):
        case("Attention", MICROSOFT, x, *weights, mask, None, normal(1, 2, 3, 3), num_heads=2)
    case("Attention", MICROSOFT, x, *weights, None, normal(2, 2, 2, 5, 4), gives="ab", num_heads=2, unidirectional=1)
    case("Attention", MICROSOFT, x, normal(8, 14), normal(14), num_heads=2, qkv_hidden_sizes=[4, 4, 6], scale=0.3)

    past = [normal(2, 2, 5, 4), normal(2, 2, 5, 4)]
    others = [normal(2, 3, 8), normal(2, 3, 8)]
    for mask in (None, i32(3, 2), padding):
        case("MultiHeadAttention", MICROSOFT, x, *others, normal(24), mask, normal(2, 2, 3, 3), num_heads=2)
    case("MultiHeadAttention", MICROSOFT, x, *past, num_heads=2, scale=0.7)
    case(
        "MultiHeadAttention", MICROSOFT, x, *others, None, None, None, *past, gives="abc", num_heads=2, unidirectional=1
    )

    def grouped(new: int, room: int, lengths: list[int], is_packed: bool = False, **options: Any) -> None:
        batch = len(lengths)
        parts = [normal(batch, new, 16 * heads) for heads in (4, 2, 2)]
        # What lies past the end of a row is not specified, so it is zeros here and every new token is real.
        is_used = (np.arange(room) < i32(*lengths)[:, None] - new)[:, None, :, None]
        cache = [normal(batch, 2, room, 16) * is_used if room else None for _ in "kv"]
        inputs = [np.concatenate(parts, 2), None, None] if is_packed else parts
        tables = [normal(9, 8), normal(9, 8)] if "do_rotary" in options else []
        counts = [i32(*lengths) - 1, np.array(max(lengths), np.int32)]
        options |= {"num_heads": 4, "kv_num_heads": 2}
        case("GroupQueryAttention", MICROSOFT, *inputs, *cache, *counts, *tables, gives="abc", **options)

    grouped(4, 0, [4, 4])
    grouped(4, 0, [4], local_window_size=2, softcap=1.5)
    grouped(1, 5, [6, 6], is_packed=True, do_rotary=1)
    grouped(1, 8, [6, 3], do_rotary=1, rotary_interleaved=1, scale=0.1)
    grouped(3, 8, [7], do_rotary=1, local_window_size=4)


if __name__ == "__main__":
    emptied(FOLDER)
    for family in (older_forms, shape_arithmetic, rarer_options, quantized, layers, attention):
        family()
