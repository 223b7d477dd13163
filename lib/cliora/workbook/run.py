"""One model of one seed: its one identity, and how it is trained, stored and scored."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch

from cliora import kernels
from cliora.corpus.json_captions import parse_json
from cliora.models import Checkpoint, Cliora, Model, load_checkpoint, save_checkpoint
from cliora.models.base import is_ours, read_config, without
from cliora.plus import Decoders, combined
from cliora.storage import ensure, fingerprint, remove_leftovers, write_text
from cliora.systems import System
from cliora.systems.own import is_built_in
from cliora.training import Schedule, train
from cliora.training.distributed import pick_device, rank
from cliora.training.trainer import Data
from cliora.workbook.code import code_fingerprint, source_fingerprint
from cliora.workbook.provenance import provenance
from cliora.workbook.region_inputs import extractor_key
from cliora.workbook.settings import Settings
from cliora.workbook.watching import watched

# What these give is named by its content, so their code is no part of a run's.
_NOT_TRAINING = (
    *("cliora.corpus", "cliora.synthetic", "cliora.regions", "cliora.evaluation", "cliora.analysis"),
    *("cliora.systems", "cliora.workbook.settings", "cliora.workbook.provenance", "cliora.workbook.watching"),
)
WATCHED = ("val_corpus_f1", "val_grounding_accuracy")  # the scores in the curves
Scored = dict[str, dict[str, Any]]  # by held-out split: its ``scores``, and any other JSON to keep


class Task(ABC):
    """What a run needs of its inputs: `Inputs` for captions, or `Objects`. A task shares what it has made `once`
    with those that it becomes `under` other settings.
    """

    name: str  # the column ``corpus``
    topic: str  # a results folder holds one `study` of each
    built_in: str  # which of a system's `presets` suit these inputs

    def __init__(self, settings: Settings, shared: dict[Any, Any] | None = None) -> None:
        self.settings, self.device = settings, pick_device(settings.device)
        self._shared: dict[Any, Any] = shared or {self.shape(settings): self}

    def once(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def under(self, settings: Any) -> Self:
        """The same inputs, as other settings shape them."""
        return self.once(self.shape(settings), lambda: type(self)(settings, self._shared))

    def watch(self, run: "Run", model: Model) -> dict[str, float]:
        """Those of the `WATCHED` scores that a model in training has."""
        return {}

    @property
    @abstractmethod
    def study(self) -> dict[str, str]: ...

    @abstractmethod
    def shape(self, settings: Settings) -> tuple:
        """The values of the parameters that shape these inputs."""

    @abstractmethod
    def source_names(self, system: System | None) -> list[str]:
        """The files and code that this system's training reads or, for None, that scoring reads."""

    @abstractmethod
    def source(self, name: str) -> str | None:
        """Today's fingerprint of one of them, if it is known here."""

    @abstractmethod
    def sizes(self, run: "Run") -> dict[str, Any]:
        """The fields of a configuration that the data fixes."""

    @abstractmethod
    def prepare(self, run: "Run") -> tuple[Model, Data, Data]:
        """A new model with its first weights, and its training and validation splits."""

    @abstractmethod
    def finish(self, run: "Run", model: Model, data: Data, record: dict[str, Any]) -> Checkpoint:
        """The `model` that was trained on `data`, with what it takes to use it."""

    @abstractmethod
    def score(self, run: "Run", model: Model) -> Scored: ...


def code_name(system: System) -> str:
    """The points of a sweep share their system's."""
    own = not is_ours(system.model) or system.extractor or _functions(system)
    return f"the code of {system.name.partition('+')[0] if own else system.model.__name__}"


def _functions(system: System) -> tuple:
    """Its optimiser, scheduler and curriculum, where they are the user's."""
    return tuple((name, value) for name, value in sorted(system.fields.items()) if callable(value))


def code_of(task: type, system: System) -> str:
    """The fingerprint of the code that trains `system`. Another model's is no part of it."""
    engine = code_fingerprint(Run, task, skip=_NOT_TRAINING, leave=Model)
    fast = source_fingerprint(*Path(kernels.__file__).parent.glob("*.py"))  # no function refers to them by name
    own = code_fingerprint(system.model, _functions(system))
    return fingerprint(engine, fast, own, system.extractor and extractor_key(system.extractor))


class Run:
    """Its folder is named by its `identity`: a hash of the system's plan, the seed, and the `sources` that it reads.

    Its rows list those same sources, so they are stale exactly when the identity has changed. The fields that act only
    in decoding are no part of it.
    """

    def __init__(self, task: Task, system: System, seed: int, settings: Settings) -> None:
        self.system, self.seed, self.settings = system, seed, settings
        self.plan = plan = system.plan(settings, task.under(settings).built_in)
        self.task: Any = task.under(plan.parameters)
        self.variant, self.schedule = settings.variant(system), Schedule(seed=seed, **plan.schedule)
        self.start: Any = plan.start and system.start and Run(task, system.start, seed, plan.parameters)
        self.sources = {name: self.task.source(name) for name in self.task.source_names(system)}
        self.sources[code_name(system)] = code_of(type(task), system)
        self.recipe: dict[str, Any] = {
            "model": without(plan.acting, system.model.decoding),
            "schedule": replace(self.schedule, seed=0).described(),
            "inputs": [plan.inputs, sorted(system.reads), system.shuffled],
            "warm_start": self.start and self.start.recipe,
            "sources": sorted(self.sources.values()),
        }
        self.identity = fingerprint(self.recipe, seed)
        usual = [*task.settings.variant(system).split("+"), "default"]  # the log names only what sets this run apart
        self._name = [system.name, *(part for part in self.variant.split("+") if part not in usual), f"seed {seed}"]

    @property
    def row(self) -> tuple[str, str, str]:
        return self.task.name, self.system.system, self.variant

    @cached_property
    def row_sources(self) -> dict[str, Any]:
        """What its scores depend on, but the seed."""
        scoring = {name: self.task.source(name) for name in self.task.source_names(None)}
        helped = self.plan.help and [self.plan.help, code_fingerprint(Decoders)]
        definition = {f"the definition of {'/'.join(self.row)}": fingerprint(self.recipe, self.plan.acting, helped)}
        return (self.start.row_sources if self.start else {}) | self.sources | scoring | definition

    @cached_property
    def config(self) -> Any:
        config_type, fields = self.system.model.config_type, self.plan.config | self.task.sizes(self)
        return read_config(
            config_type, {key: x for key, x in fields.items() if key in config_type.__dataclass_fields__}
        )

    @property
    def model_path(self) -> Path:
        """Systems that differ only in decoding share a folder, which is named after the first."""
        folder, ending = self.settings.artefact_folder, f"-seed{self.seed}-{self.identity}"
        return min(folder.glob(f"*{ending}"), default=folder / f"{self.system.name}{ending}") / "model.safetensors"

    def is_trained(self) -> bool:
        return self.model_path.exists()

    def place(self, model: Model) -> Model:
        """`model`, on the device and the kernels that the settings ask for."""
        if isinstance(model, Cliora):
            model.chart.backend = self.settings.backend
        return model.to(self.task.device)

    def load(self) -> Checkpoint:
        """The trained model, on the CPU, decoding as this system does."""
        model: Any = self.system.model
        config = self.config
        if self.plan.help:
            model = combined(model, Decoders)
            config = read_config(model.config_type, asdict(config) | self.plan.help)
        checkpoint = load_checkpoint(self.model_path, model, config)
        record: dict[str, Any] = checkpoint.record | {"model": asdict(config)}
        if checkpoint.record["decoded_as"] != fingerprint(self.plan.acting) or self.plan.help:
            # The scores that were watched are another decoder's.
            record["history"] = _losses_only(record["history"])
        return replace(checkpoint, record=record)

    def train(self, path: Path) -> None:
        """Train, or resume, and write the model to `path`. The caller holds the claim, and has trained `start`."""
        torch.manual_seed(self.seed)
        model, training, validation = self.task.prepare(self)
        state, history = path.with_name("state.safetensors"), []
        if rank() == 0:
            remove_leftovers(state)
        if self.schedule.epochs:
            name = ", ".join([self.task.name, *self._name] if self.task.topic == "parts" else self._name)
            is_drawn = isinstance(model, Cliora) and not (self.system.variant and is_built_in(self.system))
            points = -(-4 // self.schedule.epochs) if is_drawn else 1  # so that its curve has four at least
            data, watch = (training, validation, self.schedule), partial(self.task.watch, self)
            options: dict[str, Any] = {"state": state, "monitor": watch, "name": name, "points": points}
            with watched(self.settings, "-".join([*self.row, f"seed{self.seed}"])) as callback:
                history = train(self.place(model), *data, callback=callback, **options)
        if rank() == 0:
            record = provenance(self.settings, self.task.device) | {
                "identity": self.identity,
                "model": asdict(self.config),
                "schedule": self.schedule.described(),
                "sources": self.sources,
                "warm_start": self.start and self.start.model_path.parent.name,
                "history": history,
                "decoded_as": fingerprint(self.plan.acting),
            }
            save_checkpoint(self.task.finish(self, model, training, record), path)

    @cached_property
    def scored(self) -> Scored:
        """The trained model's scores, computed once."""

        def make(path: Path) -> None:
            write_text(path, json.dumps(self.task.score(self, self.place(self.load().model)), separators=(",", ":")))

        scored_on = self.task.source_names(None)  # which may be any one of several that it was trained on
        name = fingerprint(sorted(self.row_sources.values()), scored_on, self.task.study)
        path = ensure(self.model_path.with_name(f"scores-{name}.json"), make)
        return parse_json(path.read_text(), path)


def _losses_only(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {key: _losses_only(x) if key == "within" else x for key, x in epoch.items() if key not in WATCHED}
        for epoch in history
    ]
