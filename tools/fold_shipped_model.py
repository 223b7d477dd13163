"""Make the shipped model from a CLIORA+ that was trained on OWL-ViT's features in a reduced basis.

Such features take minutes to import, where extraction takes an hour. The reduction is affine, and so is the model's
first use of a feature, so the two fold into one layer that reads the output of `OwlVitExtractor`.

Usage: python tools/fold_shipped_model.py MODEL FEATURES

FEATURES is an HDF5 file with `basis` [F, 512] and `mean` [512]: ``features @ basis + mean`` is a unit-length embedding.
"""

import sys
from dataclasses import asdict, replace
from pathlib import Path

import h5py
import torch
from torch import Tensor

from cliora.apply.loading import SHIPPED_MODEL
from cliora.models import Checkpoint, load_checkpoint, save_checkpoint
from cliora.regions import OwlVitExtractor


def folded(checkpoint: Checkpoint, basis: Tensor, mean: Tensor) -> Checkpoint:
    """The same model for the extractor's features, which are the embeddings scaled to a mean square of one."""
    weights, reduce = dict(checkpoint.model.state_dict()), torch.linalg.pinv(basis).T  # [F, 512]
    for layer in ("region_to_chart", "region_to_key"):
        weight = weights[f"{layer}.weight"] @ reduce  # [D, 512]
        weights |= {f"{layer}.weight": weight / len(mean) ** 0.5}
        weights |= {f"{layer}.bias": weights[f"{layer}.bias"] - weight @ mean}
    config = replace(checkpoint.model.config, feature_dim=len(mean))
    model = checkpoint.model.build(config, None, checkpoint.words)
    model.load_state_dict(weights)
    # The command and the data name the trainer's own folders.
    record = {key: value for key, value in checkpoint.record.items() if key != "command"}
    record |= {"model": asdict(config), "data": Path(record.get("data", "")).name}
    return Checkpoint(model.eval(), checkpoint.words, OwlVitExtractor().name, record)


if __name__ == "__main__":
    _, trained, features = sys.argv
    with h5py.File(features) as file:
        reduction = [torch.tensor(file[name][:]).float() for name in ("basis", "mean")]
    save_checkpoint(folded(load_checkpoint(trained), *reduction), SHIPPED_MODEL)
