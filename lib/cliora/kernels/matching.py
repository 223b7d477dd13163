"""Eq. 6 on a CPU, with a gradient for the winning regions only."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from cliora.kernels import widths_numba

_CHUNK = 1 << 18  # numbers that are read again at once: few enough to stay in cache


def best_region_scores(vectors: Tensor, regions: Tensor, mask: Tensor | None) -> Tensor:
    if vectors.stride(0) < vectors.stride(1):  # take them as they lie in memory
        return best_region_scores(vectors.transpose(0, 1), regions, mask).transpose(0, 1)
    return _BestRegion.apply(vectors.flatten(0, 1).contiguous(), regions, mask).unflatten(0, vectors.shape[:2])


def _chunks(size: int, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The same rows of each of `tensors`, where each row takes `size` numbers."""
    step = max(_CHUNK // size, tensors[0].shape[1] * 2, 128)
    return zip(*(tensor.split(step) for tensor in tensors), strict=True)


class _BestRegion(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, regions: Tensor, mask: Tensor | None) -> Tensor:
        images, count, dim = regions.shape
        flat = regions.transpose(0, 1).reshape(-1, dim)  # [M·A, D]
        best, penalty = vectors.new_empty(len(vectors), images), vectors.new_zeros(count, images)
        winners = torch.empty_like(best, dtype=torch.int32)
        if mask is not None:
            penalty.masked_fill_(~mask.T, -torch.inf)
        for chunk, value, index in _chunks(len(flat), vectors, best, winners):
            widths_numba.best_regions(len(chunk), (chunk @ flat.T).view(-1, count, images), penalty, value, index)
        ctx.save_for_backward(vectors, flat, winners)
        return best  # [N, A]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        vectors, flat, winners = ctx.saved_tensors
        grad, images, dim = grad.contiguous(), grad.shape[1], flat.shape[1]
        # A vector's gradient is a weighted sum of a few rows, which is what embedding_bag computes.
        rows = torch.arange(images, dtype=winners.dtype).add(winners, alpha=images)
        d_vectors = F.embedding_bag(rows, flat, per_sample_weights=grad, mode="sum")
        d_regions = flat.new_zeros(images, len(flat) // images, dim)
        for chunk in _chunks(dim, vectors, winners, grad):
            widths_numba.best_regions_backward(images, *chunk, d_regions)
        return d_vectors, d_regions, None
