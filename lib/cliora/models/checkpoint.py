"""Models on disk: safetensors files that describe themselves, and that run no code when read."""

import json
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cliora.errors import InputError
from cliora.migration import upgraded_model, upgraded_weights
from cliora.models.base import Model, defined_models, defining_file, is_ours, read_config
from cliora.storage import atomic, check_format, require

_KIND, _VERSION = "cliora-model", 3
_HOMES = ("cliora.plus", "cliora.comparison", "cliora.vlgrammar.model")  # of the other built-in classes


@dataclass(frozen=True)
class Checkpoint:
    """A model with what it takes to use it."""

    model: Model
    words: tuple[str, ...]  # the vocabulary, by id
    extractor: str | None = None  # what made the region features that it was trained on
    record: dict[str, Any] = field(default_factory=dict)  # how it was trained; any JSON

    def check_features(self, extractor: str, feature_dim: int) -> None:
        """Refuse features from another extractor: they would give boxes without complaint, all of them wrong."""
        if self.extractor not in (None, extractor) or feature_dim != self.model.config.feature_dim:
            raise InputError(
                f"the model was trained on {self.model.config.feature_dim} features from "
                f"{self.extractor or 'an unnamed extractor'}, but these are {feature_dim} from {extractor}"
            )


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    """Write tensors and a JSON header atomically."""
    from safetensors.torch import save  # imported late: training and the benchmark need only torch

    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with atomic(path) as temporary:
        temporary.write_bytes(save(own, {"cliora": json.dumps(header)}))


def read_tensors(path: Path, kind: str, newest: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read what `write_tensors` wrote, if it is of this `kind` and no newer than version `newest`."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(require(path), "pt") as file:
            header = json.loads((file.metadata() or {}).get("cliora", "{}"))
            check_format(path, header, kind, newest)
            return {name: file.get_tensor(name).clone() for name in file.keys()}, header  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path}: truncated, or not a {kind} file ({error})") from error


def save_checkpoint(checkpoint: Checkpoint, path: str | Path) -> None:
    model = type(checkpoint.model)
    if any(own is not model and own.kind == model.kind and is_ours(own) for own in defined_models()):
        raise InputError(f"{model.__name__} calls its kind {model.kind!r}, so it would load as a built-in model")
    header = {
        "format": _KIND,
        "version": _VERSION,
        "model": model.kind,
        "defined_in": defining_file(model),
        "config": asdict(checkpoint.model.config),
        "words": checkpoint.words,
        "extractor": checkpoint.extractor,
        "record": checkpoint.record,
    }
    write_tensors(Path(path), checkpoint.model.state_dict(), header)


def load_checkpoint(path: str | Path, model_type: type[Model] | None = None, config: Any = None) -> Checkpoint:
    """The stored model, on the CPU and in evaluation mode.

    No file is run for it. The class of a user's own model must be defined already, or given as `model_type`.
    A `config` stands in for the stored one, to decode the same weights otherwise.
    """
    weights, header = read_tensors(Path(path), _KIND, _VERSION)
    try:
        model_type = model_type or _class_of(path, header["model"], header.get("defined_in"))
        if header["version"] == 1:
            model_type, header["config"] = upgraded_model(model_type, header["config"])
        with torch.random.fork_rng(devices=[]):  # reading a file leaves the caller's random numbers alone
            config = config or read_config(model_type.config_type, header["config"])
            model = model_type.build(config, None, header["words"])
        model.load_state_dict(weights if header["version"] == _VERSION else upgraded_weights(weights, model))
        model.known_words = tuple(header["words"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path}: holds a model that this release does not know ({error})") from error
    return Checkpoint(model.eval(), tuple(header["words"]), header["extractor"], header["record"])


def _class_of(path: str | Path, kind: str, file: str | None) -> type[Model]:
    """Of several classes of one name: ours, else that of the file that it was saved from, else the latest."""
    for home in _HOMES if kind != "cliora" else ():
        import_module(home)
    found = [model for model in defined_models() if model.kind == kind]
    if not found:
        where = f"the file that defines it, {file}" if file else "a file that defines it"
        raise InputError(
            f"{path}: holds a model of the class {kind}, which is not defined here. Pass {where}: "
            "--systems FILE for a command, or cliora.systems.load_systems(FILE) in Python."
        )
    return max(reversed(found), key=lambda model: (is_ours(model), defining_file(model) == file))
