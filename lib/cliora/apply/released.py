"""Reading the checkpoints of the authors' release."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from cliora.errors import InputError
from cliora.models.cliora import Cliora
from cliora.models.config import FORMULATIONS, ModelConfig
from cliora.progress import log
from cliora.storage import require

_LAYERS = {
    "leaf": "diora.inside_compose_func.leaf_fc",
    "chart.layer1": "diora.inside_compose_func.h_fcs.0",
    "chart.layer2": "diora.inside_compose_func.h_fcs.2",
    "region_to_chart": "img_encoder.fc",
    "region_to_key": "img_encoder.fc_vis",
}
# The release's name for each of our weights.
RELEASED_KEYS = {
    "words.weight": "embed.embeddings.weight",
    "to_chart.weight": "embed.mat",
    "to_query.weight": "embed.mat1",
    "to_target.weight": "reconstruct_softmax_loss.mat",
    "chart.bilinear": "diora.inside_score_func.mat",
    "chart.root": "diora.root_vector_out_h",
} | {f"{ours}.{part}": f"{theirs}.{part}" for ours, theirs in _LAYERS.items() for part in ("weight", "bias")}


def import_released(source: str | Path | Mapping[str, Tensor], word_vectors: Tensor | None = None) -> Cliora:
    """A `released` DIORA or CLIORA with the weights of a ``model.epoch_<k>.pt`` file, or of its state dict.

    The release leaves pretrained word vectors out of its checkpoints; pass them as `word_vectors` [V, E].
    A checkpoint that trained its own (``--emb none``) holds them, and keeps them.
    The file is read with PyTorch's weights-only loader, so no code in it runs.
    """
    name = "the released weights" if isinstance(source, Mapping) else str(source)
    stored = source if isinstance(source, Mapping) else _read(Path(source))
    state = {key.removeprefix("module."): weight for key, weight in stored.items()}
    if word_vectors is not None and state.setdefault("embed.embeddings.weight", word_vectors) is not word_vectors:
        log.info("%s: using the word vectors that were trained with it, and not those given", name)
    for key in ("embed.mat", "embed.embeddings.weight"):
        if key not in state:
            raise InputError(
                f"{name}: no {key}. Pretrained word vectors must be given too (word_vectors, or --word-vectors)."
            )
    for key, weight in state.items():
        twin = key.replace("outside_", "inside_").replace("reconstruct_softmax_loss.embed", "embed.embed")
        if twin != key and twin in state and not torch.equal(weight, state[twin]):
            raise InputError(f"{name}: {key} differs from {twin}; only models that share them can be read")

    (size, word_dim), regions = state["embed.embeddings.weight"].shape, state.get("img_encoder.fc.weight")
    config = ModelConfig(
        vocabulary_size=size,
        word_dim=word_dim,
        dim=len(state["embed.mat"]),
        feature_dim=0 if regions is None else regions.shape[1],
        formulation=FORMULATIONS["released"],
    )
    model, weights = Cliora(config), {}
    for ours, expected in model.state_dict().items():
        key = RELEASED_KEYS[ours]
        if key not in state or state[key].shape != expected.shape:
            found = f"has shape {tuple(state[key].shape)}" if key in state else "is missing"
            raise InputError(f"{name}: {key} {found}; expected shape {tuple(expected.shape)}")
        weights[ours] = state[key]
    model.load_state_dict(weights)
    return model.eval()


def _read(path: Path) -> Mapping[str, Tensor]:
    try:
        content = torch.load(require(path), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError) as error:
        raise InputError(f"{path}: truncated, or not a checkpoint that holds only tensors") from error
    if not isinstance(content, Mapping) or not isinstance(content.get("state_dict"), Mapping):
        raise InputError(f"{path}: has no state_dict, so it is not a checkpoint of the CLIORA release")
    return content["state_dict"]
