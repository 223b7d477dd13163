"""One batch over several processes, under ``torchrun``.

Every process plans the same batches, and fills the chart for its own share of each batch's captions. The charts are
then gathered, so each process computes the losses of the whole batch. Negatives therefore span all devices, the
gradient is that of one process on the joined batch, and no model or loss has to know of any of this.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cliora.chart import Cells, Chart
from cliora.errors import InputError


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
        torch.cuda.set_device(device)
    return device


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def shared(chart: Chart, size: int) -> Iterator[None]:
    """Within this, `chart` takes this process's share of a batch of `size` captions, and returns everyone's cells.

    Shares are equally large. Where the batch runs out they repeat its last caption, which is dropped again.
    """
    share = -(-size // world_size())
    rows = torch.arange(rank() * share, (rank() + 1) * share).clamp(max=size - 1)

    def take(_: Chart, arguments: tuple) -> tuple:
        return tuple(x[rows] if isinstance(x, Tensor) else x for x in arguments)

    def join(x: Any) -> Any:
        return [*map(join, x)] if isinstance(x, list) else None if x is None else _Gather.apply(x)[:size]

    with chart.register_forward_pre_hook(take), chart.register_forward_hook(lambda *call: Cells(*map(join, call[2]))):
        yield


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
