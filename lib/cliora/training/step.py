"""One optimisation step, on whatever devices there are. The trainer and the benchmark both take it."""

import ctypes
import platform

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from cliora.errors import ClioraError, InputError
from cliora.models import Batch, Cliora, Losses
from cliora.training.distributed import ProcessShard, world_size
from cliora.training.graphs import GraphedPasses

_MAX_GRADIENT_NORM = 5.0


def _keep_freed_memory() -> None:
    """Have glibc keep what a step frees for the next step. Faulting it back in takes a tenth of the time."""
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 25)


class Stepper:
    """Adam with gradient clipping, around a model that is already on its device."""

    def __init__(self, model: Cliora, rate: float, *, bf16: bool = False, cuda_graphs: bool = False) -> None:
        self.model, self.bf16 = model, bf16
        self.device = next(model.parameters()).device
        check_options(self.device, world_size(), bf16, cuda_graphs)
        if self.device.type == "cpu":
            _keep_freed_memory()
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(self.parameters, rate, fused=True)
        self.passes = GraphedPasses(model) if cuda_graphs else None
        self.module: nn.Module = model
        if world_size() > 1:
            # Ablations, and one-word captions, leave some weights without a gradient.
            self.module = DistributedDataParallel(model, find_unused_parameters=True)

    def losses(self, batch: Batch, *, training: bool) -> Losses:
        shard = ProcessShard(len(batch.tokens)) if world_size() > 1 else None
        if self.model.training != training:
            self.model.train(training)
        # CUDA graphs cannot replay autocast's cached weights.
        casting = torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=not self.passes)
        with casting, torch.set_grad_enabled(training):
            if training:
                return self.module(batch.to(self.device), shard, self.passes)
            return self.model(batch.to(self.device), shard)

    def __call__(self, batch: Batch) -> Losses:
        self.optimiser.zero_grad()
        losses = self.losses(batch, training=True)
        losses.total.backward()
        norm = nn.utils.clip_grad_norm_(self.parameters, _MAX_GRADIENT_NORM)
        if not (norm + losses.total).isfinite():  # checked before the weights can be spoilt
            parts = ", ".join(f"{name} {loss.item():.4g}" for name, loss in losses.parts.items())
            raise ClioraError(f"the loss or its gradient is not finite ({parts}); try a lower learning rate")
        self.optimiser.step()
        return losses


def check_options(device: torch.device, processes: int, bf16: bool, cuda_graphs: bool) -> None:
    if (bf16 or cuda_graphs) and device.type != "cuda":
        raise InputError(f"{'bf16' if bf16 else 'cuda_graphs'} needs a CUDA device, not {device}")
    if cuda_graphs and processes > 1:
        raise InputError("cuda_graphs works with one process only")
