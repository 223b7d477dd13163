"""One model of one seed: its one identity, and how it is trained, stored and scored."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from cliora import chart
from cliora.corpus.json_captions import parse_json
from cliora.models import Checkpoint, Cliora, Model, load_checkpoint, save_checkpoint
from cliora.models.base import read_config, without
from cliora.storage import fingerprint, remove_leftovers, write_text
from cliora.systems import System
from cliora.training import Schedule, train
from cliora.training.distributed import rank
from cliora.training.trainer import Data
from cliora.workbook.artefacts import ensure
from cliora.workbook.code import code_fingerprint, source_fingerprint
from cliora.workbook.provenance import provenance
from cliora.workbook.settings import Settings

# What these give is named by its content, so their code is no part of a run's.
_NOT_TRAINING = (
    *("cliora.corpus", "cliora.synthetic", "cliora.regions", "cliora.evaluation", "cliora.systems"),
    *("cliora.workbook.settings", "cliora.workbook.provenance"),
)
_LATE = ("*kernels*.py", "compiling.py")  # of the chart: imported on first use, so no function refers to them
Monitor = Callable[[Model], dict[str, float]]


class Run(ABC):
    """Its folder is named by `key`, which follows from the system, the seed, the inputs and the code.

    A subclass says what one kind of input brings to it: `CaptionRun` and `PartRun`.
    """

    title: tuple[str, ...] = ()  # before its name in the log

    def __init__(self, inputs: Any, system: System, seed: int, settings: Settings, size: str | None = None) -> None:
        self.system, self.seed, self.settings = system, seed, settings
        self.plan = system.plan(settings, size)
        self.inputs = inputs.under(self.plan.parameters)
        self.variant = settings.variant(system)
        usual = [*inputs.settings.variant(system).split("+"), "default"]  # the log names only what sets this run apart
        self._name = [*self.title, system.name, *(part for part in self.variant.split("+") if part not in usual)]
        self.start: Any = None if system.start is None else self.of(system.start, self.plan.parameters)
        fields = self.plan.config | self.sizes()
        known = system.model.config_type.__dataclass_fields__
        self.config = read_config(system.model.config_type, {key: x for key, x in fields.items() if key in known})
        self.schedule = Schedule(seed=seed, **self.plan.schedule)
        self.code = self.code_of(type(inputs), system.model)
        acting = without(asdict(self.config), system.model.unused(regions=system.uses_regions))
        self.training: dict[str, Any] = self.reads() | {  # all that its weights depend on, but the seed
            "model": without(acting, system.model.decoding),
            "schedule": asdict(replace(self.schedule, seed=0)),
            "warm_start": self.start and self.start.training,
            "code": self.code,
        }
        self.key = fingerprint(self.training, seed)
        # All that its scores depend on, but the seed.
        self.definition = fingerprint(self.training, acting, self.references(), self.scoring_code())
        self._decoding = fingerprint(acting)

    @property
    @abstractmethod
    def arguments(self) -> tuple:
        """After the inputs, those that make this run again in another process."""

    @abstractmethod
    def of(self, system: System, settings: Any) -> Self:
        """Another system's run on these inputs, with this seed."""

    @abstractmethod
    def sizes(self) -> dict[str, Any]:
        """The fields of a configuration that the data fixes."""

    @abstractmethod
    def reads(self) -> dict[str, Any]:
        """Names all that training reads."""

    @abstractmethod
    def references(self) -> str:
        """Names all that scoring reads."""

    @staticmethod
    @abstractmethod
    def scoring_code() -> str:
        """Names the code of the metrics."""

    @abstractmethod
    def prepare(self) -> tuple[Model, Data, Data, Monitor | None]:
        """A new model with its first weights, its training and validation splits, and what to watch."""

    @abstractmethod
    def finish(self, model: Model, record: dict[str, Any]) -> Checkpoint:
        """The trained `model` with what it takes to use it."""

    @abstractmethod
    def score(self, model: Model) -> dict[str, dict[str, Any]]:
        """By held-out split: its ``scores``, and any other JSON to keep."""

    @classmethod
    def code_of(cls, inputs: type, model: type[Model]) -> str:
        """Names the code that trains this class of model. Another model's is no part of it."""
        kernels = source_fingerprint(*(file for name in _LATE for file in Path(chart.__file__).parent.glob(name)))
        engine = code_fingerprint(cls, inputs, skip=_NOT_TRAINING, leave=Model)
        return fingerprint(engine, code_fingerprint(model), kernels)

    @cached_property
    def model_path(self) -> Path:
        """Systems that differ only in decoding share a folder, which is named after the first."""
        folder, ending = self.settings.artefact_folder, f"-seed{self.seed}-{self.key}"
        return min(folder.glob(f"*{ending}"), default=folder / f"{self.system.name}{ending}") / "model.safetensors"

    def is_trained(self) -> bool:
        self.__dict__.pop("model_path", None)  # another system may have made the folder since
        return self.model_path.exists()

    def place(self, model: Model) -> Model:
        """`model`, on the device and the kernels that the settings ask for."""
        if isinstance(model, Cliora):
            model.chart.backend = self.settings.backend
        return model.to(self.inputs.device)

    def load(self) -> Checkpoint:
        """The trained model, on the CPU, decoding as this system does."""
        checkpoint = load_checkpoint(self.model_path, self.system.model, self.config)
        record: dict[str, Any] = checkpoint.record | {"model": asdict(self.config)}
        if checkpoint.record["decoded_as"] != self._decoding:  # the scores that were watched are another decoder's
            record["history"] = [_losses_only(epoch, record["watched"]) for epoch in record["history"]]
        return replace(checkpoint, record=record)

    def train(self) -> None:
        """Train, or resume, and write the model. The caller holds the claim, and has trained `start`."""
        torch.manual_seed(self.seed)
        model, training, validation, monitor = self.prepare()
        state, history, watched = self.model_path.with_name("state.safetensors"), [], set[str]()
        if rank() == 0:
            remove_leftovers(state)

        def watch(model: Model) -> dict[str, float]:
            watched.update(figures := monitor(model) if monitor else {})
            return figures

        if self.schedule.epochs:
            chart_model = isinstance(model, Cliora)
            history = train(
                *(self.place(model), training, validation, self.schedule),
                state=state,
                monitor=watch,
                name=", ".join([*self._name, f"seed {self.seed}"]),
                cuda_graphs=self.settings.cuda_graphs and chart_model,
                points=_points(training, self.schedule) if chart_model else 1,
            )
        if rank() == 0:
            record = self.training | {"schedule": asdict(self.schedule), "identity": self.key, "history": history}
            record |= {"warm_start": self.start and self.start.model_path.parent.name}
            record |= {"decoded_as": self._decoding, "watched": sorted(watched)}
            save_checkpoint(self.finish(model, record | provenance(self.settings, self.inputs.device)), self.model_path)

    @cached_property
    def scored(self) -> dict[str, dict[str, Any]]:
        """`score` of the trained model, computed once."""

        def make(path: Path) -> None:
            write_text(path, json.dumps(self.score(self.place(self.load().model)), separators=(",", ":")))

        path = ensure(self.model_path.with_name(f"scores-{self.definition}.json"), make)
        return parse_json(path.read_text(), path)


def _points(training: Data, schedule: Schedule) -> int:
    """Of the curves, in an epoch: four in the run at least, and more where an epoch is long enough to pay for them."""
    steps = len(training.plan(schedule.batch_size, schedule.max_length, np.random.default_rng(0)))
    return max(-(-4 // schedule.epochs), min(steps // 300, 4))


def _losses_only(epoch: dict[str, Any], watched: list[str]) -> dict[str, Any]:
    kept = {key: value for key, value in epoch.items() if key not in watched}
    return kept | ({"within": [_losses_only(point, watched) for point in epoch["within"]]} if "within" in epoch else {})
