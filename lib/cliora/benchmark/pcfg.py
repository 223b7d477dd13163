"""An epoch of the compound PCFG at its published size."""

from typing import Any

import numpy as np
import torch

from cliora.benchmark.step import WORDS, peak_mb
from cliora.comparison.pcfg import CompoundPcfg, PcfgConfig
from cliora.errors import InputError
from cliora.training import Examples, Schedule, train
from cliora.training.distributed import pick_device


def benchmark_pcfg(length: int, batch: int, device: str, steps: int) -> dict[str, Any]:
    """An epoch of random captions: `steps` batches each of a quarter, a half, three quarters and all of `length`."""
    if length < 2:
        raise InputError("--length must be at least 2: one word has no chart")
    torch.manual_seed(0)
    chosen, rng = pick_device(device), np.random.default_rng(0)
    lengths = [max(length * quarters // 4, 2) for quarters in (1, 2, 3, 4)]
    captions = [rng.integers(WORDS, size=n).tolist() for n in lengths * batch * steps]
    model, few = CompoundPcfg(PcfgConfig(vocabulary_size=WORDS)).to(chosen), Examples(captions[:1])
    schedule = Schedule(epochs=1, rate=1e-3, batch_size=batch, max_length=length, momentum=0.75, clip=3.0)
    train(model, few, few, schedule, name="warm-up")
    (epoch,) = train(model, Examples(captions), few, schedule, name="timing")
    return {
        "lengths": lengths,
        "batch": batch,
        "device": str(chosen),
        "threads": torch.get_num_threads(),
        "epoch_captions": len(captions),
        "epoch_seconds": epoch["seconds"],
        "epoch_peak_mb": peak_mb(chosen),
    }
