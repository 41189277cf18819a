"""The rows of the race: their inputs, and the least work that each needs."""

from dataclasses import dataclass
from math import prod

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Row:
    name: str
    group: str
    inputs: tuple[Shape, ...]
    output_elements: int
    operations: float = 0
    """Float operations, for the rows that arithmetic bounds."""
    constants: int = 0
    """How many of the last inputs are weights, which a contestant may prepare beforehand."""
    model: str = ""
    """The pretrained model that it runs. One of text takes token ids, a mask and token types."""
    weights: int = 0
    """How many of that model's weights each run reads."""

    @property
    def bytes_moved(self) -> int:
        return 4 * (sum(prod(shape) for shape in self.inputs) + self.output_elements + self.weights)


MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def minilm(name: str, batch: int, length: int) -> Row:
    weights, tokens = 6 * 12 * 384 * 384, batch * length
    operations = 2 * tokens * (weights + 6 * 2 * length * 384)
    return Row(name, "models", ((batch, length),) * 3, tokens * 384, operations, model=MINILM, weights=weights)


ROWS = {
    row.name: row
    for row in [
        Row("chain", "fused", ((1 << 22,),) * 3, 1 << 22),
        Row("gelu", "fused", ((1024, 3072), (3072,)), 1024 * 3072, operations=50 * 1024 * 3072),
        Row("softmax", "fused", ((4096, 1024),), 4096 * 1024),
        Row("layernorm", "fused", ((4096, 768), (768,), (768,)), 4096 * 768),
        Row("colsum", "fused", ((4096, 4096),), 4096),
        Row("transpose", "fused", ((2048, 2048),) * 2, 2048 * 2048),
        Row("kmeans", "fused", ((8192, 32), (64, 32)), 8192, operations=4 * 8192 * 64 * 32),
        Row("nbody", "fused", ((2048, 3), (1, 2048, 1)), 2048 * 3, operations=25 * 2048 * 2048),
        Row("tiny", "tiny", ((16,),), 16),
        Row("matmul", "dense", ((1024, 1024),) * 2, 1024 * 1024, operations=2 * 1024**3),
        Row("linear", "dense", ((128, 384), (1536, 384), (1536,)), 128 * 1536, 2 * 128 * 384 * 1536, constants=2),
        Row("gemv", "dense", ((1, 2048), (8192, 2048)), 8192, constants=1),
        Row("attention", "dense", ((1, 12, 1024, 64),) * 3, 12 * 1024 * 64, operations=2 * 12 * 1024 * 1024 * 64),
        Row("conv", "dense", ((8, 64, 56, 56), (64, 64, 3, 3), (64,)), 512 * 3136, 2 * 512 * 3136 * 576, constants=2),
        minilm("minilm-short", 1, 16),
        minilm("minilm-batch", 8, 128),
        Row("resnet50", "models", ((1, 3, 224, 224),), 1000, 8.18e9, model="microsoft/resnet-50", weights=25_500_000),
    ]
}

SIDE = 8192
SQUARE = (SIDE, SIDE)
HEADS = ((8, 16, 2048, 64),) * 3

GPU_ROWS = {
    row.name: row
    for row in [
        Row("copy", "fused", (SQUARE,), SIDE**2),
        Row("chain", "fused", (SQUARE,) * 3, SIDE**2),
        Row("gelu", "fused", ((16384, 3072), (3072,)), 16384 * 3072),
        Row("softmax", "fused", ((65536, 1024),), 65536 * 1024),
        Row("layernorm", "fused", ((65536, 768), (768,), (768,)), 65536 * 768),
        Row("colsum", "fused", (SQUARE,), SIDE),
        Row("transpose", "fused", (SQUARE,) * 2, SIDE**2),
        Row("kmeans", "fused", ((262144, 32), (64, 32)), 262144, operations=4 * 262144 * 64 * 32),
        Row("nbody", "fused", ((16384, 3), (1, 16384, 1)), 16384 * 3, operations=25 * 16384**2),
        Row("matmul", "dense", ((4096, 4096),) * 2, 4096**2, operations=2 * 4096**3),
        Row("matmul-bf16", "dense", (SQUARE,) * 2, SIDE**2, operations=2 * SIDE**3),
        Row("linear-bf16", "dense", ((SIDE, 1024), (4096, 1024), (4096,)), SIDE * 4096, SIDE * 2**23, constants=2),
        Row("gemv", "dense", ((1, SIDE), SQUARE), SIDE, constants=1),
        Row("attention", "dense", HEADS, 2**24, operations=2 * 2**24 * 2048),
        Row("attention-bf16", "dense", HEADS, 2**24, operations=2 * 2**24 * 2048),
        Row("conv", "dense", ((128, 64, 56, 56), (64, 64, 3, 3), (64,)), SIDE * 3136, SIDE * 3136 * 1152, constants=2),
    ]
}
"""The same functions at sizes that fill a large GPU. `copy` measures its bandwidth."""
