"""One optimisation step, on whatever devices there are. The trainer and the benchmark both take it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from cliora.errors import InputError
from cliora.models import Cliora, Losses, Model
from cliora.training.distributed import shared, world_size
from cliora.training.host import keep_freed_memory, share_busy_cores
from cliora.training.schedule import Schedule


class Stepper:
    """The optimiser, its rate, gradient clipping and the running mean of the weights, around a model on its device."""

    def __init__(self, model: Model, schedule: Schedule) -> None:
        self.model, self.schedule, self.steps = model, schedule, 0
        self.device = next(model.parameters()).device
        check_options(self.device, world_size(), schedule.bf16)
        if (world_size() > 1 or schedule.bf16) and not isinstance(model, Cliora):
            raise InputError("several processes and bf16 are for DIORA and CLIORA only")
        if self.device.type == "cpu":
            keep_freed_memory()
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.optimiser = schedule.optimiser_of(self.weights, model.rate_factor)
        self.scheduler: Any = None
        self.means = {name: weight.detach().clone() for name, weight in self.weights.items() if schedule.averaging}
        # Ablations, and one-word captions, leave some weights without a gradient.
        self.module = DistributedDataParallel(model, find_unused_parameters=True) if world_size() > 1 else model

    def start_at(self, step: int, steps: int) -> None:
        """Begin, or resume, at `step` of a run's `steps`. The schedule's `scheduler` is made, and brought that far."""
        self.steps = step
        if self.schedule.scheduler:
            self.scheduler = self.schedule.scheduler(self.optimiser, steps)
            with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped
                for _ in range(step):
                    self.scheduler.step()

    def losses(self, batch: Any, *, training: bool) -> Losses:
        share_busy_cores()
        if self.model.training != training:
            self.model.train(training)
        with ExitStack() as stack, torch.set_grad_enabled(training):
            if isinstance(self.model, Cliora) and self.schedule.bf16:
                self.model.chart.bf16 = True
                stack.callback(setattr, self.model.chart, "bf16", False)
            if isinstance(self.model, Cliora) and world_size() > 1:
                stack.enter_context(shared(self.model.chart, len(batch.tokens)))
            return (self.module if training else self.model)(batch.to(self.device))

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
        for name, mean in self.means.items():
            own = self.weights[name].clone()
            self.weights[name].copy_(mean)
            mean.copy_(own)

    def __call__(self, batch: Any, epochs: float | None = None) -> Losses:
        """Take a step, at the rate for so many `epochs` if they are given, and do not wait for the device.

        The losses are detached: a live graph would hold memory. A gradient that is not finite never reaches the
        weights. It makes the total NaN, for the caller to find.
        """
        if epochs is not None and not self.scheduler:
            for group in self.optimiser.param_groups:
                group["lr"] = group["factor"] * self.schedule.rate_at(epochs)
        found = []

        def differentiate() -> Any:
            self.optimiser.zero_grad()
            losses = self.losses(batch, training=True)
            losses.total.backward()
            norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), self.schedule.clip)
            for gradient in (weight.grad for weight in self.weights.values() if weight.grad is not None):
                gradient.nan_to_num_(0, 0, 0)
            total = losses.total.detach().where(norm.isfinite(), torch.nan)
            found.append(Losses(total, {name: loss.detach() for name, loss in losses.parts.items()}))
            return total

        self.optimiser.step(differentiate)  # L-BFGS calls it several times
        if self.scheduler:
            self.scheduler.step()
        self.steps += 1
        share = max(1 - self.schedule.averaging, 4 / (self.steps + 3))  # early on, the mean forgets faster
        for name, mean in self.means.items():
            mean.lerp_(self.weights[name].detach(), share)
        return found[0]


def has_bf16(device: torch.device) -> bool:
    """Whether `device` has instructions for bf16 products. Emulated, they are slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return device.type == "cpu" and any(map(features.get, ("avx512_bf16", "amx_bf16", "bf16")))


def check_options(device: torch.device, processes: int, bf16: bool) -> None:
    if bf16 and not has_bf16(device):
        raise InputError(f"bf16 needs a CUDA device or a CPU with bf16 instructions, and this {device} has none")
    if processes > 1 and device.type == "mps":
        raise InputError("several processes cannot share Apple's mps; give device cpu, or one process")
    if processes > 1 and device.type == "cuda" and world_size() == 1 and "LOCAL_RANK" not in os.environ:
        if device.index is not None:
            raise InputError(f"device {device} would put all {processes} processes on one GPU; give device cuda")
        if processes > torch.cuda.device_count():
            raise InputError(f"{processes} processes need a GPU each, and there are {torch.cuda.device_count()}")
