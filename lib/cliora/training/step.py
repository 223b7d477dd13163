"""One optimisation step, on whatever devices there are. The trainer and the benchmark both take it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from cliora.chart.products import has_bf16
from cliora.errors import ClioraError, InputError
from cliora.models import Cliora, Losses, Model
from cliora.training.distributed import ProcessShard, world_size
from cliora.training.graphs import GraphedPasses
from cliora.training.guard import compare_with_cpu
from cliora.training.host import keep_freed_memory, share_busy_cores
from cliora.training.optimiser import Optimiser
from cliora.training.schedule import Schedule


class Stepper:
    """The optimiser, gradient clipping and the running mean of the weights, around a model on its device."""

    def __init__(self, model: Model, schedule: Schedule, *, cuda_graphs: bool = False) -> None:
        self.model, self.schedule = model, schedule
        self.device = next(model.parameters()).device
        check_options(self.device, world_size(), schedule.bf16, cuda_graphs)
        if (world_size() > 1 or schedule.bf16 or cuda_graphs) and not isinstance(model, Cliora):
            raise InputError("several processes, bf16 and cuda_graphs are for DIORA and CLIORA only")
        if self.device.type == "cpu":
            keep_freed_memory()
        self.optimiser = Optimiser(model, schedule)
        self.parameters = self.optimiser.parameters
        self.means = [parameter.detach().clone() for parameter in self.parameters if schedule.averaging]
        self.steps, self.trusted = 0, self.device.type == "cpu"
        self.passes = GraphedPasses(model) if cuda_graphs and isinstance(model, Cliora) else None
        self.module: nn.Module = model
        if world_size() > 1:
            # Ablations, and one-word captions, leave some weights without a gradient.
            self.module = DistributedDataParallel(model, find_unused_parameters=True)

    def losses(self, batch: Any, *, training: bool) -> Losses:
        share_busy_cores()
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
        """Take a step. The losses are detached: a graph that lived on would hold memory, and spoil a CUDA capture."""
        if not self.trusted and isinstance(self.model, Cliora) and batch.tokens.shape[1] > 2:
            compare_with_cpu(self.model, batch)
            self.trusted = True
        self.optimiser.zero_grad()
        losses = self.losses(batch, training=True)
        losses.total.backward()
        losses = Losses(losses.total.detach(), {name: loss.detach() for name, loss in losses.parts.items()})
        norm = self.optimiser.gradient_norm()
        if not (norm + losses.total).isfinite():  # checked before the weights can be spoilt
            parts = ", ".join(f"{name} {loss.item():.4g}" for name, loss in losses.parts.items())
            raise ClioraError(f"the loss or its gradient is not finite ({parts}); try a lower learning rate")
        self.optimiser.step(norm)
        self.steps += 1
        share = max(1 - self.schedule.averaging, 4 / (self.steps + 3))  # early on, the mean forgets faster
        for parameter, mean in zip(self.parameters, self.means, strict=False):
            mean.lerp_(parameter.detach(), share)
        return losses


def check_options(device: torch.device, processes: int, bf16: bool, cuda_graphs: bool) -> None:
    if bf16 and not has_bf16(device):
        raise InputError(f"bf16 needs a CUDA device or a CPU with bf16 instructions, and this {device} has none")
    if cuda_graphs and device.type != "cuda":
        raise InputError(f"cuda_graphs needs a CUDA device, not {device}")
    if cuda_graphs and processes > 1:
        raise InputError("cuda_graphs works with one process only")
    if processes > 1 and device.type == "mps":
        raise InputError("several processes cannot share Apple's mps; give device cpu, or one process")
    if processes > 1 and device.type == "cuda" and world_size() == 1 and "LOCAL_RANK" not in os.environ:
        if device.index is not None:
            raise InputError(f"device {device} would put all {processes} processes on one GPU; give device cuda")
        if processes > torch.cuda.device_count():
            raise InputError(f"{processes} processes need a GPU each, and there are {torch.cuda.device_count()}")
