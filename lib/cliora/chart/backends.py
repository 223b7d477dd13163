"""Which implementation fills the table: PyTorch's own operations, or the fused kernels of the device."""

import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal

import torch
from torch import Tensor

from cliora.chart.fused import FusedTable
from cliora.chart.products import product_dtype
from cliora.chart.table import Table, Weights

Backend = Literal["auto", "torch", "numba", "triton"]


@cache
def resolve_backend(backend: Backend, device_type: str, dim: int = 16, stored: torch.dtype = torch.float32) -> str:
    """The implementation that `backend` means on this kind of device.

    ``auto`` takes Triton's kernels only once they have compiled, run and agreed with PyTorch in this process, on
    vectors of this `dim` that are `stored` in this type.
    """
    native = {"cpu": "numba", "cuda": "triton"}.get(device_type)
    if backend != "auto" or native is None:
        return "torch" if backend == "auto" else backend
    try:
        kernels = import_module(f"cliora.chart.kernels_{native}")
        if native == "triton":
            compare_with_torch(kernels, device_type, dim, stored)
    except Exception as error:  # Triton's failures have no common class
        if not (isinstance(error, ModuleNotFoundError) and error.name == native):
            warnings.warn(f"the {native} kernels failed, so the chart takes PyTorch's: {error}", stacklevel=2)
        return "torch"
    return native


def fused_kernels(backend: Backend, like: Tensor) -> ModuleType | None:
    """The kernels for vectors `like` […, D], or None for PyTorch's own operations."""
    name = resolve_backend(backend, like.device.type, like.shape[-1], product_dtype(like))
    return None if name == "torch" else import_module(f"cliora.chart.kernels_{name}")


def make_table(backend: Backend, like: Tensor, rows: int, weights: Weights, per_split: bool) -> Table | FusedTable:
    """An empty table for the captions of `like` [B, n, D]."""
    kernels = fused_kernels(backend, like)
    return FusedTable(like, rows, weights, per_split, kernels) if kernels else Table(like, rows, weights, per_split)


def disagreement(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest ‖x − y‖ / ‖y‖ among the pairs. It is NaN if any is."""
    pairs = ((x.detach().cpu().double(), y.detach().cpu().double()) for x, y in zip(found, expected, strict=True))
    return torch.stack([(x - y).norm() / y.norm().clamp_min(1e-30) for x, y in pairs]).max().item()


@torch.inference_mode(False)
@torch.enable_grad()
def compare_with_torch(kernels: ModuleType, device_type: str, dim: int, stored: torch.dtype) -> None:
    """Raise unless `kernels` give `Table`'s results and gradients on one random width. Seeds are left alone."""
    if stored == torch.float64:
        raise RuntimeError("they compute in float32, not float64")
    generator, cells, batch = torch.Generator().manual_seed(0), 10, 2
    shapes = [(cells, batch, dim), (cells, batch), (2 * dim, dim), (dim, dim), (dim,), (dim, dim), (dim,)]
    drawn = (torch.randn(shape, generator=generator) / shape[-1] ** 0.5 for shape in shapes)
    vector, score, *weights = inputs = [x.to(device_type).requires_grad_() for x in drawn]
    # Three cells that share operands, with nine splits each: one more than a byte of the ReLU's bits.
    first, second = torch.randint(cells, (2, 3, 9), generator=generator).to(device_type)

    def outcome(table: Table | FusedTable) -> tuple[Tensor, ...]:
        table.put(vector, score, 0, cells)
        mixed = table.mix(first, cells + second)
        return *mixed, *torch.autograd.grad([(9 * x).sin().sum() for x in mixed], inputs)

    for per_split in (False, True):
        arguments, rounded = (vector.transpose(0, 1), 2 * cells, Weights(*weights), per_split), stored != torch.float32
        with torch.autocast(device_type, stored if rounded else torch.bfloat16, rounded):
            fast = FusedTable(*arguments, kernels)
        with torch.autocast(device_type, enabled=False):
            error = disagreement(outcome(fast), outcome(Table(*arguments)))
        if not error < (0.25 if rounded else 0.05):  # rounding, TF32's too, switches a few ReLUs
            raise RuntimeError(f"they differ from PyTorch by {error:.0%}")
