"""Parsing speed and the cost of an epoch, on a real corpus."""

from tempfile import TemporaryDirectory
from typing import Any

from cliora.benchmark.step import timed
from cliora.models import Cliora, ModelConfig
from cliora.training import Schedule, predict, train
from cliora.workbook.inputs import Inputs
from cliora.workbook.settings import Settings

_TRAINING_CAPTIONS = 5000


def benchmark_corpus(data: str, dim: int, device: str) -> dict[str, Any]:
    """With the `pooled` composition: held-out captions parsed a second, and an epoch on the first captions."""
    with TemporaryDirectory() as folder:
        inputs = Inputs(Settings(data=data, out=folder, device=device, train_captions=_TRAINING_CAPTIONS))
        regions = inputs.has_images
        features = inputs.regions.feature_dim if regions else 0
        config = ModelConfig(vocabulary_size=len(inputs.vocabulary), word_dim=384, dim=dim, feature_dim=features)
        model = Cliora(config).to(inputs.device)
        predict(model, inputs.examples("val"))  # warm-up
        text = inputs.examples(inputs.held_out[-1])
        parsing = timed(lambda: predict(model, text), inputs.device)
        training, validation = (inputs.examples(split, regions=regions) for split in ("train", "val"))
        (epoch,) = train(model, training, validation, Schedule(epochs=1, rate=1e-4), name="timed epoch")
    return {
        "parsed_captions_per_second": len(text) / parsing,
        "epoch_captions": len(training),
        "epoch_seconds": epoch["seconds"],
        "epoch_loading_share": epoch["loading_seconds"] / epoch["seconds"],
    }
