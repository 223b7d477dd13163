"""A PCFG's word probabilities, with fewer passes over the vocabulary's scores than autograd would make."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from cliora.chart.products import product


def picked_log_softmax(x: Tensor, layer: nn.Linear, picks: Tensor) -> Tensor:
    """[B, n, S]: ``layer(x).log_softmax(-1)`` of `x` [B, S, D], at each of `picks` [B, n]."""
    return _PickedLogSoftmax.apply(x, layer.weight, layer.bias, picks)


class _PickedLogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, picks: Tensor) -> Tensor:
        logits = product(x.flatten(0, 1), weight.T).unflatten(0, x.shape[:2])  # [B, S, V]
        picks = picks[:, None].expand(-1, x.shape[1], -1)
        picked, totals = x.new_empty(picks.shape), x.new_empty(*x.shape[:2], 1)
        step = max((1 << 18) // logits[0].numel(), 1) if x.is_cpu else len(x)  # a part stays in cache
        for part, index, own, total in zip(*(y.split(step) for y in (logits, picks, picked, totals)), strict=True):
            part.add_(bias).sub_(part.amax(-1, keepdim=True))
            torch.gather(part, 2, index, out=own)
            torch.sum(part.exp_(), -1, keepdim=True, out=total)
        ctx.save_for_backward(x, weight, picks[:, 0], logits, totals)
        return (picked - totals.log()).mT

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, picks, exponentials, totals = ctx.saved_tensors
        # The softmax's term. Each row's factor is applied to the small operand, never to the [B·S, V] one.
        factor, rows = -grad.sum(1)[..., None] / totals, exponentials.flatten(0, 1)
        d_x = product(rows, weight).view_as(x) * factor + grad.mT @ weight[picks]
        d_weight, d_bias = product(rows.T, (x * factor).flatten(0, 1)), factor.flatten() @ rows
        d_weight.index_add_(0, picks.flatten(), (grad @ x).flatten(0, 1))
        return d_x, d_weight, d_bias.index_add_(0, picks.flatten(), grad.sum(2).flatten()), None
