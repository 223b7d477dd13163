"""max_m x·v_am of many vectors against many images (Eq. 6), with a gradient for the winning regions only."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

_CHUNK = {"cpu": 1 << 20}  # scores that exist at once: on a CPU, few enough to stay in cache


def best_region_scores(vectors: Tensor, regions: Tensor, mask: Tensor | None) -> Tensor:
    """[…, A]: the best score of each of `vectors` […, D] among each image's `regions` [A, M, D].

    `mask` [A, M] is False on padding.
    """
    flat = vectors.reshape(-1, vectors.shape[-1])
    exact = torch.promote_types(flat.dtype, torch.float32)
    return _BestRegion.apply(flat.to(exact), regions.to(exact), mask).view(*vectors.shape[:-1], len(regions))


class _BestRegion(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, regions: Tensor, mask: Tensor | None) -> Tensor:
        images, count, dim = regions.shape
        flat = regions.transpose(0, 1).reshape(-1, dim)  # [M·A, D]
        step = max(_CHUNK.get(vectors.device.type, 1 << 27) // len(flat), 256)
        best, winners = [], []
        for chunk in vectors.split(step):
            scores = (chunk @ flat.T).view(-1, count, images)  # [N, M, A]
            if mask is not None:
                scores.masked_fill_(~mask.T, -torch.inf)
            # Pooling a channels-last tensor, here [N, A, M, 1], is the one arg-max that a CPU vectorises.
            value, index = F.max_pool2d(scores[:, :, None].permute(0, 3, 1, 2), (count, 1), return_indices=True)
            best.append(value.flatten(1))
            winners.append(index.flatten(1))
        rows = torch.cat(winners) * images + torch.arange(images, device=vectors.device)
        ctx.save_for_backward(vectors, flat, rows.int())
        return torch.cat(best).to(vectors.dtype)  # [N, A]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        vectors, flat, winners = ctx.saved_tensors
        grad, images = grad.contiguous(), grad.shape[1]
        # Both gradients are weighted sums of a few rows, which is what embedding_bag computes.
        d_vectors = F.embedding_bag(winners, flat, per_sample_weights=grad, mode="sum")
        region, order = winners.flatten().sort(stable=True)
        starts = torch.searchsorted(region, torch.arange(len(flat), dtype=region.dtype, device=flat.device))
        d_regions = F.embedding_bag(
            order // images, vectors, starts, per_sample_weights=grad.flatten()[order], mode="sum"
        )
        return d_vectors, d_regions.view(-1, images, flat.shape[1]).transpose(0, 1), None
