"""Records what PyTorch's layers and losses give, for crates/frit/tests/api/layers.

    python scripts/make_layer_fixtures.py

A tensor is named `case/kind/name`. The kinds are `state` (the state dict before the call), `input`, `output`,
`gradient` (of each parameter and each input of floats) and `after` (each buffer after the call). The gradients are
those of the sum of every output times the cosine of its elements' positions.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

FIXTURE = Path(__file__).parent.parent / "crates/frit/tests/fixtures/layers.safetensors"

# A name, a module, its inputs, and how to call it if that is not plain.
Case = tuple[str, Any, list[Tensor]] | tuple[str, Any, list[Tensor], Callable[..., Any]]


def floats(*shape: int) -> Tensor:
    return torch.randn(shape)


def later(length: int) -> Tensor:
    return torch.ones(length, length, dtype=torch.bool).triu(1)


def simple_layers() -> Iterator[Case]:
    yield "linear", nn.Linear(3, 2), [floats(2, 4, 3)]
    yield "linear_vector", nn.Linear(3, 2, bias=False), [floats(3)]
    yield "embedding", nn.Embedding(5, 3), [torch.tensor([[4, 0], [4, 1]])]
    yield "embedding_scalar", nn.Embedding(5, 3), [torch.tensor(2)]
    yield "embedding_padding", nn.Embedding(5, 3, padding_idx=-1), [torch.tensor([4, 0, 4, 1])]
    yield "conv1d", nn.Conv1d(2, 3, 3, padding="same", dilation=2), [floats(2, 6)]
    yield "conv2d", nn.Conv2d(4, 2, (3, 2), stride=2, padding=(1, 0), groups=2), [floats(2, 4, 4, 4)]
    yield "conv3d", nn.Conv3d(1, 2, 2, bias=False), [floats(1, 1, 3, 3, 3)]
    yield "conv_transpose1d", nn.ConvTranspose1d(2, 3, 2), [floats(1, 2, 3)]
    yield "conv_transpose2d", nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1, groups=2), [floats(1, 4, 2, 3)]
    yield "conv_transpose3d", nn.ConvTranspose3d(1, 2, 2), [floats(1, 1, 2, 2, 2)]
    yield "max_pool1d", nn.MaxPool1d(2, dilation=2), [floats(2, 7)]
    yield "max_pool2d", nn.MaxPool2d(3, 2, 1, ceil_mode=True), [floats(1, 2, 4, 5)]
    yield "max_pool3d", nn.MaxPool3d(2), [floats(1, 2, 2, 4)]
    yield "avg_pool1d", nn.AvgPool1d(2), [floats(2, 5)]
    yield "avg_pool2d", nn.AvgPool2d(3, 2, 1, count_include_pad=False), [floats(1, 2, 4, 5)]
    yield "avg_pool3d", nn.AvgPool3d(2), [floats(1, 2, 2, 4)]
    yield "adaptive_avg_pool1d", nn.AdaptiveAvgPool1d(3), [floats(2, 5)]
    yield "adaptive_avg_pool2d", nn.AdaptiveAvgPool2d(1), [floats(1, 2, 3, 3)]
    yield "adaptive_avg_pool3d", nn.AdaptiveAvgPool3d((1, 2, 2)), [floats(1, 2, 2, 3)]
    activations = [nn.ReLU(), nn.Linear(3, 3), nn.GELU(), nn.SiLU(), nn.Tanh(), nn.Sigmoid(), nn.Identity(), nn.Mish()]
    chain = nn.Sequential(nn.Flatten(), nn.Linear(4, 3), nn.Dropout(), *activations)
    yield "sequential", chain.eval(), [floats(3, 2, 2)]


def norms() -> Iterator[Case]:
    yield "layer_norm", nn.LayerNorm(5), [floats(2, 3, 5)]
    yield "layer_norm_axes", nn.LayerNorm((2, 3), eps=0.1, bias=False), [floats(2, 2, 3)]
    yield "layer_norm_plain", nn.LayerNorm(4, elementwise_affine=False), [floats(4)]
    yield "rms_norm", nn.RMSNorm(5), [floats(3, 5) * 1e-3]
    yield "rms_norm_plain", nn.RMSNorm((2, 3), eps=0.1, elementwise_affine=False), [floats(2, 2, 3)]
    yield "batch_norm1d", nn.BatchNorm1d(3, eps=0.1, momentum=0.3), [floats(5, 3)]
    yield "batch_norm2d", nn.BatchNorm2d(2), [floats(2, 2, 3, 2)]
    yield "batch_norm3d", nn.BatchNorm3d(2, momentum=None, affine=False), [floats(2, 2, 2, 1, 2)]
    yield "batch_norm_evaluating", nn.BatchNorm2d(2).eval(), [floats(1, 2, 2, 2)]
    yield "batch_norm_untracked", nn.BatchNorm1d(2, track_running_stats=False).eval(), [floats(2, 2, 3)]
    yield "group_norm", nn.GroupNorm(2, 6), [floats(2, 6, 2, 2)]
    yield "group_norm_plain", nn.GroupNorm(2, 6, eps=0.1, affine=False), [floats(2, 6)]


def transformers() -> Iterator[Case]:
    padding = torch.tensor([[False, False, True], [False, False, False]])
    yield "self_attention", nn.MultiheadAttention(4, 2), [floats(3, 2, 4)], lambda layer, x: layer(x, x, x)[0]
    yield (
        "causal_attention",
        nn.MultiheadAttention(4, 2, batch_first=True, bias=False),
        [floats(2, 3, 4), padding],
        lambda layer, x, padding: layer(x, x, x, padding, attn_mask=later(3), average_attn_weights=False),
    )
    yield (
        "cross_attention",
        nn.MultiheadAttention(4, 2),
        [floats(1, 2, 4), floats(3, 2, 4), floats(3, 2, 4), floats(2, 3), floats(4, 1, 3)],
        lambda layer, *inputs: layer(*inputs[:4], attn_mask=inputs[4])[0],
    )
    yield (
        "unbatched_attention",
        nn.MultiheadAttention(4, 1),
        [floats(2, 4), floats(3, 4), padding[0], ~padding & later(3)[:2]],
        lambda layer, x, y, padding, mask: layer(x, y, y, padding, attn_mask=mask, average_attn_weights=False),
    )
    yield "encoder", nn.TransformerEncoderLayer(4, 2, 6).eval(), [floats(3, 2, 4)]
    yield (
        "encoder_norm_first",
        nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu", 0.1, batch_first=True, norm_first=True, bias=False),
        [floats(2, 3, 4)],
        lambda layer, x: layer(x, later(3)),
    )
    yield "decoder", nn.TransformerDecoderLayer(4, 2, 6).eval(), [floats(2, 2, 4), floats(3, 2, 4)]
    yield (
        "decoder_norm_first",
        nn.TransformerDecoderLayer(4, 2, 6, 0.0, batch_first=True, norm_first=True, bias=False),
        [floats(2, 2, 4), floats(2, 3, 4), padding],
        lambda layer, x, memory, padding: layer(x, memory, later(2), memory_key_padding_mask=padding),
    )
    yield "rotary", nn.Identity(), [floats(2, 3, 4)], lambda _, x: rotated(x, torch.arange(3), 1e4, [0, 1], [2, 3])
    yield (
        "rotary_interleaved",
        nn.Identity(),
        [floats(2, 2, 5), torch.tensor([[7, 8], [0, 3]])],
        lambda _, x, positions: rotated(x, positions, 100, [0, 2], [1, 3]),
    )


def rotated(x: Tensor, positions: Tensor, base: float, real: list[int], imaginary: list[int]) -> Tensor:
    """PyTorch has no such layer, so this is the definition: a product of complex numbers."""
    angles = positions[..., None] * base ** -(torch.arange(len(real)) / len(real))
    turned = torch.complex(x[..., real], x[..., imaginary]) * torch.polar(torch.ones_like(angles), angles)
    result = x.clone()
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


def recurrent_layers() -> Iterator[Case]:
    yield "lstm", nn.LSTM(3, 2), [floats(4, 2, 3)]
    yield (
        "lstm_deep",
        nn.LSTM(3, 2, num_layers=2, bidirectional=True, batch_first=True),
        [floats(2, 3, 3), floats(4, 2, 2), floats(4, 2, 2)],
        lambda layer, x, hidden, cell: layer(x, (hidden, cell)),
    )
    yield "gru", nn.GRU(3, 2, bidirectional=True), [floats(3, 2, 3)]
    yield "gru_unbatched", nn.GRU(3, 2, 2, bias=False, dropout=0.5).eval(), [floats(3, 3), floats(2, 2)]


def losses() -> Iterator[Case]:
    weight, labels = torch.tensor([0.5, 2.0, 1.0]), torch.tensor([2, -100, 0, 1, 1])
    grid = torch.tensor([[2, 0], [1, 2]])
    yield "cross_entropy", nn.CrossEntropyLoss(), [floats(5, 3), labels]
    yield "cross_entropy_one", nn.CrossEntropyLoss(weight, reduction="sum"), [floats(3), torch.tensor(1)]
    yield "cross_entropy_smooth", nn.CrossEntropyLoss(weight, label_smoothing=0.2), [floats(5, 3), labels]
    yield "cross_entropy_grid", nn.CrossEntropyLoss(weight, ignore_index=0, reduction="none"), [floats(2, 3, 2), grid]
    probabilities = floats(2, 3, 2).softmax(1)
    yield "cross_entropy_soft", nn.CrossEntropyLoss(weight, label_smoothing=0.2), [floats(2, 3, 2), probabilities]
    yield "nll", nn.NLLLoss(), [floats(5, 3), labels]
    yield "nll_grid", nn.NLLLoss(weight, ignore_index=1), [floats(2, 3, 2), grid]
    yield "mse", nn.MSELoss(), [floats(2, 3), floats(2, 3)]
    yield "l1", nn.L1Loss(), [floats(2, 3), floats(2, 3)]
    yield "huber", nn.HuberLoss(), [floats(2, 4), floats(2, 4)]
    yield "huber_delta", nn.HuberLoss("none", delta=0.5), [floats(2, 4) * 0.5, floats(2, 4) * 0.5]
    yield "bce", nn.BCEWithLogitsLoss(), [floats(2, 3) * 5, torch.rand(2, 3)]
    weighted = nn.BCEWithLogitsLoss(weight, reduction="sum", pos_weight=weight + 1)
    yield "bce_weighted", weighted, [floats(2, 3), torch.rand(2, 3)]
    yield "kl", nn.KLDivLoss(), [floats(2, 3), torch.rand(2, 3)]
    yield "kl_log", nn.KLDivLoss(reduction="batchmean", log_target=True), [floats(2, 3), floats(2, 3)]


def flattened(outputs: Any) -> list[Tensor]:
    return [part for output in outputs for part in flattened(output)] if isinstance(outputs, tuple) else [outputs]


def record(case: Case, has_state: bool) -> Iterator[tuple[str, Tensor]]:
    module, inputs = case[1], [x.clone().requires_grad_(x.is_floating_point()) for x in case[2]]
    state = module.state_dict() if has_state else {}
    for name, tensor in state.items():
        # Ones and zeros would hide mistakes.
        low, high = (1, 4) if name.endswith(("running_var", "tracked")) else (-1, 1)
        tensor.copy_(torch.rand(tensor.shape) * (high - low) + low)
        yield f"state/{name}", tensor.clone()

    outputs = flattened(case[3](module, *inputs) if len(case) == 4 else module(*inputs))
    torch.stack([(y.flatten() * torch.arange(y.numel()).cos()).sum() for y in outputs]).sum().backward()
    yield from ((f"input/{number}", x) for number, x in enumerate(inputs))
    yield from ((f"output/{number}", y) for number, y in enumerate(outputs))
    variables = [*enumerate(inputs), *module.named_parameters()]
    yield from ((f"gradient/{name}", x.grad) for name, x in variables if x.requires_grad)
    yield from ((f"after/{name}", buffer) for name, buffer in module.named_buffers() if has_state)


def main() -> None:
    tensors = {}
    for family in [simple_layers, norms, transformers, recurrent_layers, losses]:
        torch.manual_seed(0)
        for case in family():
            for name, tensor in record(case, has_state=family is not losses):
                tensors[f"{case[0]}/{name}"] = tensor.detach().clone(memory_format=torch.contiguous_format)
    save_file(tensors, FIXTURE)


if __name__ == "__main__":
    main()
