"""Records PyTorch's answer to each row of crates/frit/src/cases/table.rs. Needs PyTorch."""

import json
import math
import re
import warnings
from pathlib import Path

import torch
from torch import Tensor

TESTS = Path(__file__).parent.parent / "crates/frit/tests"
DTYPES = {
    "bool": torch.bool,
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
FLOATS = ["f16", "bf16", "f32", "f64"]
WIDE_UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
NAN, INF = math.nan, math.inf
SPECIAL = [0.0, -0.0, NAN, INF, -INF, 1.0, -1.0, 0.5, -2.5, 1.5, 0.3, -0.7, 3.0, 25.0, -100.0, 1e-5]
# A gap in PyTorch's dtypes, or a division of integers by zero, says nothing about what frit should give.
NO_ANSWER = re.compile(r"not implemented|not supported|[Bb]ool|Promotion for|ZeroDivision|unsupported")

Operands = tuple[Tensor, ...]


def made(values: list[float] | list[int], name: str, *shape: int) -> Tensor:
    return torch.tensor(values, dtype=DTYPES[name]).reshape(shape)


def edges(name: str) -> list[float] | list[int]:
    """The values at which an operation is most likely to go wrong."""
    if name in FLOATS:
        return SPECIAL
    if name == "bool":
        return [0, 1, 1, 0]
    limits = torch.iinfo(DTYPES[name])
    return [0, 1, 7, min(limits.max, 2**63 - 1), *([-1, -7, limits.min, 2] if limits.min else [2, 3, 100, 120])]


def mixed(name: str, *shape: int) -> Tensor:
    """Small values with ties and no pattern along any axis."""
    whole = (torch.arange(math.prod(shape)) ** 2 * 37 + len(shape)) % 101 % 9
    values = (whole - 3) / 2 if name in FLOATS else whole - 3 * name.startswith("i")
    return values.to(DTYPES[name]).reshape(shape)


def with_specials(*shape: int) -> Tensor:
    tensor = mixed("f32", *shape).flatten()
    tensor[[1, 6, 7, 14, 20]] = torch.tensor([NAN, INF, -INF, -0.0, INF])
    return tensor.reshape(shape)


def elements(names: list[str]) -> list[Operands]:
    full = [(made(edges(name), name, 2, -1),) for name in names]
    return [*full, (mixed("f32"),), (mixed("f32", 0, 3),)]


def pairs() -> list[Operands]:
    def crossed(name: str) -> Operands:
        left, right = edges(name), edges(name)
        if name in FLOATS:
            left, right = [-0.0, NAN, -INF, 1.0, -2.5, 7.0], [0.0, INF, -1.0, 0.3, 3.0]
        elif name != "bool":
            # PyTorch crashes on the least integer divided by -1.
            left, right = [*left[2:6], left[6] + 1], [left[1], *left[4:6], left[7]]
        return made(left, name, -1, 1), made(right, name, -1)

    unlike = [("u8", "i8"), ("i64", "f16"), ("bf16", "f16"), ("bool", "i32")]
    shapes = [((2,), ()), ((), ()), ((0, 1), (3,)), ((2, 3), (2,))]
    return [
        *map(crossed, DTYPES),
        (made([0.0, NAN, INF, -1.0, -1.0, 0.0], "f32", 6), made([-0.0, NAN, INF, -INF, NAN, -3.0], "f32", 6)),
        *((mixed(left, 3), made([1, 2, 3], right, 3)) for left, right in unlike),
        *((mixed("f32", *left), mixed("f64", *right)) for left, right in shapes),
    ]


def products() -> list[Operands]:
    shapes = [((3,), (3,)), ((3,), (3, 2)), ((2, 3), (3,)), ((3,), (2, 3, 2)), ((2, 2, 3), (3,)), ((2, 0), (0, 3))]
    shapes += [((2, 1, 2, 3), (2, 3, 2)), ((2, 2, 3), (3, 1)), ((0, 3), (3, 2)), ((2, 3), (2, 3)), ((), (3,))]
    return [
        *((mixed(name, 2, 3), mixed(name, 3, 4)) for name in DTYPES),
        *((mixed("f32", *left), mixed("f32", *right)) for left, right in shapes),
        (with_specials(3, 7), mixed("f32", 7, 2)),
    ]


def filters(image: tuple[int, ...], taps: tuple[int, ...]) -> list[Operands]:
    usual = [(mixed(name, 1, 2, *image), mixed(name, 2, 2, *taps)) for name in ["f32", "bf16", "f64", "i64"]]
    return [*usual, (mixed("f32", 2, *image), usual[0][1]), (mixed("f32", 0, 2, *image), usual[0][1])]


def each(names: list[str], *shapes: tuple[int, ...]) -> list[Operands]:
    """The first shape in each dtype, and the other shapes in f32."""
    return [*((mixed(name, *shapes[0]),) for name in names), *((mixed("f32", *shape),) for shape in shapes[1:])]


INPUTS: dict[str, list[Operands]] = {
    "elements": elements(list(DTYPES)),
    "reals": elements([*FLOATS, "bool", "i8", "u64"]),
    "activations": elements(FLOATS),
    "pairs": pairs(),
    "promotions": [(made([1], left, 1), made([1], right, 1)) for left in DTYPES for right in DTYPES],
    "reductions": [*each(list(DTYPES), (2, 3, 4), (2, 0, 3), (0, 2, 3), (5,), ()), (with_specials(2, 3, 4),)],
    "arrangements": [*each(["bool", "i16", "f64"], (2, 2, 3), (2, 0, 3), (4,), ()), (with_specials(1, 3, 7),)],
    "matrices": [*each(["bool", "i8", "bf16"], (3, 4), (4, 2), (0, 3), (3,), (2, 2, 2)), (with_specials(3, 7),)],
    "products": products(),
    "signals": each(["f32", "f16"], (1, 2, 7), (2, 1, 1)),
    "images": each(["f32", "bf16", "f64"], (1, 1, 5, 6), (0, 2, 5, 6)),
    "unusual_images": [(with_specials(1, 1, 5, 6),), (mixed("u8", 1, 1, 5, 6),)],
    "volumes": each(["f32"], (1, 1, 3, 4, 4)),
    "signal_filters": filters((7,), (3,)),
    "image_filters": filters((4, 5), (2, 3)),
    "volume_filters": filters((2, 3, 3), (2, 1, 2)),
}


def cornered(family: str) -> Operands:
    """Finite f32 operands for a gradient, with zeros, ties and the points at which functions bend."""
    corners = made([0.0, 1.0, -1.0, 0.5, -2.5, 3.0, -3.0, 5.0, 6.0, 25.0, -100.0, 100.0], "f32", 2, 6)
    if family == "pairs":
        return made([0.0, 1.0, -2.5, 3.0], "f32", 4, 1), made([0.0, 1.0, -1.0, 3.0], "f32", 4)
    if family in ("elements", "reals", "activations"):
        return (corners,)
    return tuple(mixed("f32", *it.shape) for it in INPUTS[family][0])


def encoded(tensor: Tensor) -> str:
    """As `f32 2,3 0.5 nan ...`, with a scalar's shape as `,`."""
    if tensor.is_floating_point():
        numbers = tensor.to(torch.float64 if tensor.dtype == torch.float64 else torch.float32).flatten().numpy()
        items = [str(number).removesuffix(".0") for number in numbers]
    else:
        items = [str(int(number)) for number in tensor.flatten().tolist()]
    return " ".join([NAMES[tensor.dtype], ",".join(map(str, tensor.shape)) or ",", *items])


def evaluated(expression: str, operands: Operands) -> Tensor:
    names = {"torch": torch, "F": torch.nn.functional, "T": torch.tensor, "inf": INF}
    result: Tensor = eval(expression, names | dict(zip("xy", (it.clone() for it in operands), strict=False)))
    return result


def through_int64(expression: str, operands: Operands) -> Tensor:
    """PyTorch has few operations on wide unsigned integers. Values come from int64, and the dtype from uint8."""
    values, like = (
        evaluated(expression, tuple(it.to(dtype) for it in operands)) for dtype in (torch.int64, torch.uint8)
    )
    return values.to(operands[0].dtype if like.dtype == torch.uint8 else like.dtype)


def answer(expression: str, operands: Operands) -> str:
    is_wide = operands[0].dtype in WIDE_UNSIGNED and all(it.dtype == operands[0].dtype for it in operands)
    for attempt in [evaluated, through_int64][: 1 + is_wide]:
        try:
            return encoded(attempt(expression, operands))
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            if not NO_ANSWER.search(str(error)):
                return "error"
    return "none"


def gradient(expression: str, operands: Operands) -> str:
    """That of the result's elements weighted by 1, 2, 3, 1 and so on."""
    leaves = tuple(it.clone().requires_grad_() for it in operands)
    try:
        result = evaluated(expression, leaves).flatten()
        total = (result * (torch.arange(len(result)) % 3 + 1)).sum()
        return " | ".join(map(encoded, torch.autograd.grad(total, leaves, materialize_grads=True)))
    except (RuntimeError, IndexError, TypeError):
        return "none"


def main() -> None:
    warnings.simplefilter("ignore")
    lines = []
    for match in re.finditer(
        r'^    (\w+)\(.*\) \{$|^        "(.*?)" =>', (TESTS / "../src/cases/table.rs").read_text(), re.MULTILINE
    ):
        if match[1]:
            family = match[1]
            inputs = [*INPUTS[family], cornered(family)]
            key, value = family, [" | ".join(map(encoded, operands)) for operands in inputs]
        else:
            answers = [answer(match[2], operands) for operands in INPUTS[family]]
            key, value = f"{family}: {match[2]}", [*answers, gradient(match[2], cornered(family))]
        lines.append(f"{json.dumps(key)}: {json.dumps(value)}")
    (TESTS / "fixtures/pytorch.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
