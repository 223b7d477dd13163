"""One batch over several processes, under ``torchrun``.

Every process plans the same batches and encodes its own share of each batch's captions, against all of the
batch's images. The few numbers that the losses need are then gathered, so each process holds the loss of the
whole batch. Negatives therefore span all devices, the gradient is that of one process on the joined batch,
and no process ever has a step more than another.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cliora.errors import InputError
from cliora.models.batch import Shard


def pick_device(name: str = "auto") -> torch.device:
    """The device `name`, if it is present. ``auto`` is this process's GPU, else Apple's, else the CPU."""
    sharing = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if sharing and name.startswith("cuda:"):
        raise InputError(f"device {name} would put all of this machine's processes on one GPU; give device cuda")
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device {name!r}: expected auto, cpu, mps, cuda or cuda:<number>") from error
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.backends.mps.is_available()}
    if (device.index or 0) >= present.get(device.type, 0):
        raise InputError(f"device {name!r} is not present on this machine")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # Triton launches on the current device
    return device


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes if ``torchrun`` started this one."""
    if "WORLD_SIZE" not in os.environ:
        yield
        return
    # The others wait while the first process scores the validation split.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=1))
    try:
        yield
    finally:
        dist.destroy_process_group()


class ProcessShard(Shard):
    """This process's share of a batch of `size` captions.

    Shares are equally large. Where the batch runs out they repeat its last caption, which `join` drops again.
    """

    def __init__(self, size: int) -> None:
        share = -(-size // world_size())
        self.size = size
        self.rows = torch.arange(rank() * share, (rank() + 1) * share).clamp(max=size - 1)

    def take(self, rows: Tensor) -> Tensor:
        return rows[self.rows]

    def join(self, rows: Tensor) -> Tensor:
        return _Gather.apply(rows)[: self.size]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        rows = rows.contiguous()
        parts = [torch.empty_like(rows) for _ in range(world_size())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        # Every process has the same loss, so nothing is sent back. The factor undoes DDP's average.
        return grad.chunk(world_size())[rank()] * world_size()
