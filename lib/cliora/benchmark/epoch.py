"""Parsing speed, and the cost of an epoch of CLIORA or of the compound PCFG."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from cliora.benchmark.step import FEATURES, REGIONS, WORD_DIM, WORDS, peak_mb, timed
from cliora.comparison import CompoundPcfg, PcfgConfig
from cliora.models import Cliora, Model, ModelConfig
from cliora.regions.store import Regions, RegionStore, write_store
from cliora.training import Examples, Schedule, predict, train
from cliora.training.distributed import pick_device
from cliora.workbook.inputs import Inputs
from cliora.workbook.settings import Settings

_TRAINING_CAPTIONS = 5000


def benchmark_corpus(data: str, dim: int, device: str) -> dict[str, Any]:
    """Held-out captions parsed a second, and an epoch on the first captions."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        inputs = Inputs(Settings(data=data, out=folder, device=device, train_captions=_TRAINING_CAPTIONS))
        regions = inputs.regions_by() if inputs.has_images else None
        features = 0 if regions is None else regions.feature_dim
        config = ModelConfig(vocabulary_size=len(inputs.vocabulary), word_dim=WORD_DIM, dim=dim, feature_dim=features)
        model = Cliora(config).to(inputs.device)
        predict(model, inputs.examples("val"))  # warm-up
        text = inputs.examples(inputs.held_out[-1])
        parsing = timed(lambda: predict(model, text), inputs.device)
        training, validation = (inputs.examples(split, regions) for split in ("train", "val"))
        return {"parsed_captions_per_second": len(text) / parsing} | _epoch(model, training, validation, 32)


def benchmark_store(images: int, length: int, batch: int, dim: int, device: str) -> dict[str, Any]:
    """An epoch over a temporary store of random float32 regions, with one random caption for each image."""
    rng, names = np.random.default_rng(0), [str(number) for number in range(images)]
    entries = ((name, Regions(np.zeros((REGIONS, 4)), rng.random((REGIONS, FEATURES), "f4"))) for name in names)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        write_store(path := Path(folder, "regions.h5"), entries, images, REGIONS, "random")
        tokens, store = rng.integers(WORDS, size=(images, length)).tolist(), RegionStore(path)
        config = ModelConfig(vocabulary_size=WORDS, word_dim=WORD_DIM, dim=dim, feature_dim=FEATURES)
        model, few = Cliora(config).to(pick_device(device)), Examples(tokens[:batch], names[:batch], store)
        _epoch(model, few, few, batch)  # warm-up
        return {"store_mb": path.stat().st_size / 1e6} | _epoch(model, Examples(tokens, names, store), few, batch)


def benchmark_pcfg(length: int, batch: int, device: str, steps: int) -> dict[str, Any]:
    """An epoch of random captions: `steps` batches each of a quarter, a half, three quarters and all of `length`."""
    torch.manual_seed(0)
    chosen, rng = pick_device(device), np.random.default_rng(0)
    lengths = [max(length * quarters // 4, 2) for quarters in (1, 2, 3, 4)]
    captions = [rng.integers(WORDS, size=n).tolist() for n in lengths * batch * steps]
    model, few = CompoundPcfg(PcfgConfig(vocabulary_size=WORDS)).to(chosen), Examples(captions[:1])
    _epoch(model, few, few, batch, length)  # warm-up
    setup = {"lengths": lengths, "batch": batch, "device": str(chosen), "threads": torch.get_num_threads()}
    return setup | _epoch(model, Examples(captions), few, batch, length)


def _epoch(model: Model, training: Examples, validation: Examples, batch: int, length: int = 40) -> dict[str, Any]:
    schedule = Schedule(epochs=1, rate=1e-5, batch_size=batch, max_length=length)
    (epoch,) = train(model, training, validation, schedule, name="timing")
    return {
        "epoch_captions": len(training),
        "epoch_seconds": epoch["seconds"],
        "epoch_loading_share": epoch["loading_seconds"] / epoch["seconds"],
        "epoch_peak_mb": peak_mb(next(model.parameters()).device),
    }
