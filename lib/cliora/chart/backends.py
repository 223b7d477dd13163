"""Which implementation fills the table: PyTorch's own operations, or the fused kernels of the device."""

import warnings
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal

import torch
from torch import Tensor

from cliora.chart.fused import FusedTable
from cliora.chart.table import Table, Weights

Backend = Literal["auto", "torch", "numba", "triton"]


@cache
def resolve_backend(backend: Backend, device_type: str) -> str:
    """The implementation that `backend` means on this kind of device.

    ``auto`` takes Triton's kernels only once they have compiled, run and agreed with PyTorch in this process.
    """
    native = {"cpu": "numba", "cuda": "triton"}.get(device_type)
    if backend != "auto" or native is None:
        return "torch" if backend == "auto" else backend
    try:
        kernels = import_module(f"cliora.chart.kernels_{native}")
        if native == "triton":
            compare_with_torch(kernels, device_type)
    except Exception as error:  # Triton's failures have no common class
        if not (isinstance(error, ModuleNotFoundError) and error.name == native):
            warnings.warn(f"the {native} kernels failed, so the chart takes PyTorch's: {error}", stacklevel=2)
        return "torch"
    return native


def fused_kernels(backend: Backend, device_type: str) -> ModuleType | None:
    name = resolve_backend(backend, device_type)
    return None if name == "torch" else import_module(f"cliora.chart.kernels_{name}")


def make_table(backend: Backend, like: Tensor, rows: int, weights: Weights, per_split: bool) -> Table | FusedTable:
    """An empty table for the captions of `like` [B, n, D]."""
    kernels = fused_kernels(backend, like.device.type)
    return FusedTable(like, rows, weights, per_split, kernels) if kernels else Table(like, rows, weights, per_split)


@torch.inference_mode(False)
@torch.enable_grad()
def compare_with_torch(kernels: ModuleType, device_type: str) -> None:
    """Raise unless `kernels` give `Table`'s results and gradients on one random width. Seeds are left alone."""
    generator, cells, batch, dim = torch.Generator().manual_seed(0), 10, 2, 12
    shapes = [(cells, batch, dim), (cells, batch), (2 * dim, dim), (dim, dim), (dim,), (dim, dim), (dim,)]
    inputs = [(torch.randn(shape, generator=generator) / 3).to(device_type).requires_grad_() for shape in shapes]
    vector, score, *weights = inputs
    # Three cells that share operands, with nine splits each: one more than a byte of the ReLU's bits.
    first, second = torch.randint(cells, (2, 3, 9), generator=generator).to(device_type)
    for per_split in (False, True):
        found, arguments = [], (vector.transpose(0, 1), 2 * cells, Weights(*weights), per_split)
        with torch.autocast(device_type, enabled=False):
            for table in (FusedTable(*arguments, kernels), Table(*arguments)):
                table.put(vector, score, 0, cells)
                mixed = table.mix(first.clone(), cells + second)
                found.append((mixed, torch.autograd.grad(sum(x.sin().sum() for x in mixed), inputs)))
        torch.testing.assert_close(found[0], found[1], atol=1e-2, rtol=1e-2)  # leaves room for TF32
