"""PyTorch's side of the race on a GPU, eager or with `--compile`."""

from pathlib import Path

import torch

from . import torch_peer, training_peer
from .rows import GPU_ROWS
from .worker import BURST, Run, serve


def prepare(name: str, folder: Path) -> Run:
    torch.set_grad_enabled(name not in GPU_ROWS)
    # As the default for good, the device would slow every call.
    with torch.device("cuda"):
        run = torch_peer.prepare(GPU_ROWS[name], folder) if name in GPU_ROWS else training_peer.workload(name)

    def burst() -> object:
        for _ in range(BURST - 1):
            run()
        output = run()
        torch.cuda.synchronize()
        return output

    return burst


serve(prepare, lambda output: output.float().cpu())
