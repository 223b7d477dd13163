"""One optimisation step, on whatever devices there are. The trainer and the benchmark both take it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from cliora.errors import ClioraError, InputError
from cliora.models import Cliora, Losses, Model
from cliora.training.distributed import ProcessShard, world_size
from cliora.training.graphs import GraphedPasses
from cliora.training.schedule import Schedule


def _keep_freed_memory() -> None:
    """Have glibc keep what a step frees for the next step. Faulting it back in takes a tenth of the time."""
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 25)


class Stepper:
    """The optimiser, gradient clipping and the running mean of the weights, around a model on its device."""

    def __init__(self, model: Model, schedule: Schedule, *, cuda_graphs: bool = False) -> None:
        self.model, self.schedule = model, schedule
        self.device = next(model.parameters()).device
        check_options(self.device, world_size(), schedule.bf16, cuda_graphs)
        if (world_size() > 1 or schedule.bf16 or cuda_graphs) and not isinstance(model, Cliora):
            raise InputError("several processes, bf16 and cuda_graphs are for DIORA and CLIORA only")
        if self.device.type == "cpu":
            _keep_freed_memory()
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        factors = [model.rate_factor(name) for name, weight in model.named_parameters() if weight.requires_grad]
        runs = groupby(zip(factors, self.parameters, strict=True), lambda pair: pair[0])  # keeps the weights in order
        groups = [{"params": [weight for _, weight in run], "factor": factor} for factor, run in runs]
        options: dict[str, Any] = {"lr": schedule.rate, "weight_decay": schedule.weight_decay, "fused": True}
        self.optimiser: torch.optim.Optimizer = (
            torch.optim.Adam(groups, betas=(schedule.momentum, 0.999), **options)
            if schedule.optimiser == "adam"
            else torch.optim.SGD(groups, momentum=schedule.momentum, **options)
        )
        self.means = [parameter.detach().clone() for parameter in self.parameters if schedule.averaging]
        self.steps = 0
        self.passes = GraphedPasses(model) if cuda_graphs and isinstance(model, Cliora) else None
        self.module: nn.Module = model
        if world_size() > 1:
            # Ablations, and one-word captions, leave some weights without a gradient.
            self.module = DistributedDataParallel(model, find_unused_parameters=True)

    def losses(self, batch: Any, *, training: bool) -> Losses:
        if self.model.training != training:
            self.model.train(training)
        options: dict[str, Any] = {"shard": ProcessShard(len(batch.tokens))} if world_size() > 1 else {}
        if training and self.passes:
            options["passes"] = self.passes
        # CUDA graphs cannot replay autocast's cached weights.
        casting = torch.autocast(self.device.type, torch.bfloat16, self.schedule.bf16, cache_enabled=not self.passes)
        with casting, torch.set_grad_enabled(training):
            return (self.module if training else self.model)(batch.to(self.device), **options)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this, the model has the running mean of its weights, if the schedule keeps one."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for parameter, mean in zip(self.parameters, self.means, strict=False):
            own = parameter.clone()
            parameter.copy_(mean)
            mean.copy_(own)

    def __call__(self, batch: Any) -> Losses:
        self.optimiser.zero_grad()
        losses = self.losses(batch, training=True)
        losses.total.backward()
        norm = nn.utils.clip_grad_norm_(self.parameters, self.schedule.clip)
        if not (norm + losses.total).isfinite():  # checked before the weights can be spoilt
            parts = ", ".join(f"{name} {loss.item():.4g}" for name, loss in losses.parts.items())
            raise ClioraError(f"the loss or its gradient is not finite ({parts}); try a lower learning rate")
        self.optimiser.step()
        self.steps += 1
        share = max(1 - self.schedule.averaging, 4 / (self.steps + 3))  # early on, the mean forgets faster
        for parameter, mean in zip(self.parameters, self.means, strict=False):
            mean.lerp_(parameter.detach(), share)
        return losses


def check_options(device: torch.device, processes: int, bf16: bool, cuda_graphs: bool) -> None:
    if (bf16 or cuda_graphs) and device.type != "cuda":
        raise InputError(f"{'bf16' if bf16 else 'cuda_graphs'} needs a CUDA device, not {device}")
    if cuda_graphs and processes > 1:
        raise InputError("cuda_graphs works with one process only")
