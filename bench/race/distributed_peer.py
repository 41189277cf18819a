"""PyTorch's side of `distributed.py`: one rank of DistributedDataParallel, over Gloo."""

import json
import os
import sys

import torch
from torch import distributed

from .training_peer import workload
from .worker import timed


def main(row: str) -> None:
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    if size > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        # The launcher's folder for this job.
        meeting_place = f"file://{os.environ['OMPI_MCA_orte_tmpdir_base']}/gloo"
        distributed.init_process_group("gloo", meeting_place, rank=rank, world_size=size)
    step = workload(row)
    for line in sys.stdin:
        seconds, own = zip(*(timed(step) for _ in range(int(line))), strict=True)
        losses = torch.tensor(own) / size
        if size > 1:
            distributed.all_reduce(losses)
        if rank == 0:
            print(json.dumps([losses.tolist(), seconds]), flush=True)
    if size > 1:
        distributed.destroy_process_group()


main(sys.argv[1])
