"""The processes that share one run, as `torchrun` starts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from mdpet_cli.devices import choose_device


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the first process validates and writes."""
        return self.rank == 0

    def slots(self, batch: int) -> range:
        """This process's places in a batch."""
        return range(self.rank, batch, self.size)

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()


@contextmanager
def join_team(device: str) -> Iterator[Team]:
    """Under `torchrun`, each process takes the GPU of its local rank."""
    chosen = choose_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Team(chosen)
        return
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen := choose_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    # The others wait while the first process validates, which can take long.
    distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo", timeout=timedelta(hours=6))
    try:
        yield Team(chosen, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
