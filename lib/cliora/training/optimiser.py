"""Clipping, and PyTorch's fused Adam and SGD.

The classes of ``torch.optim`` call the same kernels, but import PyTorch's compiler first, which takes each process
longer than a short run's first epoch. What the trainer needs of their interface is kept.
"""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from cliora.models import Model
from cliora.training.schedule import Schedule


class Optimiser:
    def __init__(self, model: Model, schedule: Schedule) -> None:
        self.schedule = schedule
        named = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
        self.parameters: list[Tensor] = [weight for _, weight in named]
        self.param_groups: list[dict[str, Any]] = [
            {"params": [weight for _, weight in run], "factor": factor, "lr": schedule.rate}
            for factor, run in groupby(named, lambda pair: model.rate_factor(pair[0]))
        ]
        self.state: dict[Tensor, dict[str, Tensor]] = {}

    def zero_grad(self) -> None:
        for weight in self.parameters:
            weight.grad = None

    @torch.no_grad()
    def gradient_norm(self) -> Tensor:
        grads = [weight.grad for weight in self.parameters if weight.grad is not None]
        if not grads or not grads[0].is_cpu:
            return torch.nn.utils.get_total_norm(grads)
        return torch.stack([(flat := grad.flatten()) @ flat for grad in grads]).sum().sqrt()  # BLAS is the faster

    @torch.no_grad()
    def step(self, norm: Tensor) -> None:
        """Take a step with the gradient, whose `norm` is first cut to the schedule's largest."""
        schedule, excess = self.schedule, ((norm + 1e-6) / self.schedule.clip).float()
        for group in self.param_groups:
            if not (weights := [weight for weight in group["params"] if weight.grad is not None]):
                continue
            grads = [weight.grad for weight in weights]
            options = {"lr": group["lr"], "weight_decay": schedule.weight_decay, "maximize": False}
            if not norm.is_cpu:
                torch._foreach_div_(grads, excess.clamp_min(1))
            elif excess > 1:  # in the same pass over memory
                options["grad_scale"] = excess
            if schedule.optimiser == "adam":
                means, squares, steps = (self._moments(weights, name) for name in ("exp_avg", "exp_avg_sq", "step"))
                torch._foreach_add_(steps, 1)
                options |= {"beta1": schedule.momentum, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
                torch._fused_adam_(weights, grads, means, squares, [], steps, **options)
            else:
                options |= {"momentum": schedule.momentum, "dampening": 0, "nesterov": False, "is_first_step": False}
                velocities = self._moments(weights, "momentum_buffer") if schedule.momentum else []
                torch._fused_sgd_(weights, grads, velocities, **options)

    def _moments(self, weights: list[Tensor], name: str) -> list[Tensor]:
        for weight in weights:
            if name not in (own := self.state.setdefault(weight, {})):
                own[name] = weight.new_zeros((), dtype=torch.float32) if name == "step" else torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]

    def state_dict(self) -> dict[str, Any]:
        """``state`` has each weight's moments, by its index."""
        return {"state": {index: self.state[x] for index, x in enumerate(self.parameters) if x in self.state}}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        # The kernels walk a weight and its moments in memory order, so the moments must take the weight's layout.
        self.state = {
            weight: {
                name: x.to(weight.device, copy=True) if name == "step" else torch.empty_like(weight).copy_(x)
                for name, x in moments.items()
            }
            for weight, moments in ((self.parameters[index], own) for index, own in stored["state"].items())
        }
