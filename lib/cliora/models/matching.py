"""max_m x·v_am of many vectors against many images (Eq. 6), with a gradient for the winning regions only."""

from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from cliora.chart.backends import Backend, fused_kernels
from cliora.chart.products import exact, linear, product

_CHUNK = {"cpu": 1 << 18}  # numbers that are read again at once: on a CPU, few enough to stay in cache


@exact
def best_region_scores(vectors: Tensor, regions: Tensor, mask: Tensor | None, backend: Backend = "auto") -> Tensor:
    """[…, A]: the best score of each of `vectors` […, D] among each image's `regions` [A, M, D].

    `mask` [A, M] is False on padding.
    """
    if vectors.dim() == 3 and vectors.stride(0) < vectors.stride(1):  # take them as they lie in memory
        return best_region_scores(vectors.transpose(0, 1), regions, mask, backend).transpose(0, 1)
    kernels = fused_kernels(backend, vectors) if vectors.is_cpu and backend != "triton" else None
    best = _BestRegion.apply(vectors.reshape(-1, vectors.shape[-1]).contiguous(), regions, mask, kernels)
    return best.view(*vectors.shape[:-1], len(regions))


@exact
def soft_region_scores(vectors: Tensor, regions: Tensor, mask: Tensor | None) -> Tensor:
    """The same with log-sum-exp for the maximum, so that a word which starts on a wrong region can leave it."""
    scores = linear(vectors, regions.flatten(0, 1)).unflatten(-1, regions.shape[:2])  # […, A, M]
    return (scores if mask is None else scores.masked_fill(~mask, -torch.inf)).logsumexp(-1)


def _chunks(size: int, *tensors: Tensor) -> Any:
    """The same rows of each of `tensors`, where each row takes `size` numbers."""
    step = max(_CHUNK.get(tensors[0].device.type, 1 << 27) // size, tensors[0].shape[1] * 2, 128)
    return zip(*(tensor.split(step) for tensor in tensors), strict=True)


class _BestRegion(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, regions: Tensor, mask: Tensor | None, kernels: ModuleType | None) -> Tensor:
        images, count, dim = regions.shape
        flat = regions.transpose(0, 1).reshape(-1, dim)  # [M·A, D]
        best, penalty = vectors.new_empty(len(vectors), images), vectors.new_zeros(count, images)
        winners = torch.empty_like(best, dtype=torch.int32)
        if mask is not None:
            penalty.masked_fill_(~mask.T, -torch.inf)
        for chunk, value, index in _chunks(len(flat), vectors, best, winners):
            scores = product(chunk, flat.T).view(-1, count, images)  # [N, M, A]
            if kernels:
                kernels.best_regions(len(scores), scores, penalty, value, index)
            else:  # pooling a channels-last tensor, here [N, A, M, 1], is the one arg-max that a CPU vectorises
                scores = scores.add_(penalty)[:, :, None].permute(0, 3, 1, 2)
                value[:], index[:] = (x.flatten(1) for x in F.max_pool2d(scores, (count, 1), return_indices=True))
        ctx.kernels = kernels
        ctx.save_for_backward(vectors, flat, winners)
        return best  # [N, A]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        vectors, flat, winners = ctx.saved_tensors
        grad, images, dim = grad.contiguous(), grad.shape[1], flat.shape[1]
        rows = torch.arange(images, dtype=winners.dtype, device=flat.device).add(winners, alpha=images)
        # Both gradients are weighted sums of a few rows, which is what embedding_bag computes.
        d_vectors = F.embedding_bag(rows, flat, per_sample_weights=grad, mode="sum")
        if ctx.kernels:
            d_regions = flat.new_zeros(images, len(flat) // images, dim)
            for chunk in _chunks(dim, vectors, winners, grad):
                ctx.kernels.best_regions_backward(images, *chunk, d_regions)
            return d_vectors, d_regions, None, None
        region, order = rows.flatten().sort(stable=True)
        starts = torch.searchsorted(region, torch.arange(len(flat), dtype=region.dtype, device=flat.device))
        d_regions = F.embedding_bag(
            order // images, vectors.detach(), starts, per_sample_weights=grad.flatten()[order], mode="sum"
        )
        return d_vectors, d_regions.view(-1, images, dim).transpose(0, 1), None, None
