"""Two layers of the compound PCFG, computed with fewer passes over their large weights than autograd would make."""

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


def lstm_states(lstm: nn.LSTM, x: Tensor) -> Tensor:
    """``lstm(x)[0]`` [B, n, 2H], for one bidirectional layer and `x` [B, n, E].

    To train on a CPU, PyTorch rearranges the weights at every call, which takes longer than a small batch's products.
    """
    if not (x.is_cpu and torch.is_grad_enabled()) or lstm.hidden_size < 256:
        return lstm(x)[0]
    both = []
    for (w_x, w_h, b_x, b_h), order in zip(lstm.all_weights, (1, -1), strict=True):
        states: list[Tensor] = []
        earlier: list[Tensor] = []
        inputs = _RecurrentGradient.apply(nn.functional.linear(x.transpose(0, 1), w_x, b_x + b_h), w_h, earlier, order)
        cell, recurrent = None, w_h.detach().T
        for gates in inputs.unbind()[::order]:
            i, f, g, o = (torch.addmm(gates, states[-1], recurrent) if states else gates).chunk(4, 1)
            cell = i.sigmoid() * g.tanh() if cell is None else torch.addcmul(f.sigmoid() * cell, i.sigmoid(), g.tanh())
            states.append(o.sigmoid() * cell.tanh())
        both.append(torch.stack(states[::order], 1))
        earlier.append(both[-1].detach().transpose(0, 1))
    return torch.cat(both, -1)


class _RecurrentGradient(torch.autograd.Function):
    """Passes the gates' inputs [n, B, 4H] on. Their gradient is the gates', so one product gives the weight's.

    `states` is given the hidden states [n, B, H] before the backward pass.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, states: list[Tensor], order: int) -> Tensor:
        ctx.states, ctx.order = states, order
        return inputs.view_as(inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        later, earlier = (slice(1, None), slice(-1))[:: ctx.order]
        return grad, grad[later].flatten(0, 1).T @ ctx.states[0][earlier].flatten(0, 1), None, None
