"""A system as a value, and what it comes to under given parameters."""

import os
import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from functools import cache
from typing import Any, Self, get_type_hints

from cliora.corpus.vectors import DEFAULT_MODEL
from cliora.errors import InputError, unknown_name
from cliora.models import Cliora, Formulation, Model
from cliora.models.base import is_ours, marked, without
from cliora.plus import Decoders, combined
from cliora.regions import Extractor
from cliora.systems.parameters import FORMULATION, Parameters, checked_type, converted, shaping
from cliora.systems.starting import starting_point, starting_values
from cliora.training import Schedule

READS = ("regions", "image_captions", "encoder", "phrases", "objects")
_SCHEDULE = {own.name for own in fields(Schedule)} - {"seed"}
_FROM_DATA = ("word_dim", "train_words", "feature_dim", "encoder_dim", "contextual_dim", "clusters")
# The parameter `decoding`: one way to read trees and boxes off every system, for tables that compare fairly.
_PLAIN = {"minimum_risk": False, "right_edge": 0.0, "region_prior": 0.0, "relative_prior": 0.0, "head_word": False}
DECODERS: dict[str, dict[str, Any]] = {
    "own": {},
    "plain": _PLAIN | {"plural_boxes": 1, "plural_reach": 0.0},
    "helped": _PLAIN
    | {"minimum_risk": True, "right_edge": 0.25}
    | {"unit_words": False, "relative_prior": 0.5, "head_word": True, "plural_boxes": 3},
}


@dataclass(frozen=True)
class Plan:
    """All that a system takes from the parameters. Equal plans give equal results on equal data."""

    acting: dict[str, Any]  # `config`, less the fields that the model does not use
    schedule: dict[str, Any]
    inputs: dict[str, Any]  # the parameters that shape what it reads
    start: "Plan | None"
    help: dict[str, Any]  # for a `Cliora` that lacks them, the fields of `plus.Decoders` to parse by
    config: dict[str, Any] = field(compare=False)  # less the sizes that the data fixes
    parameters: Parameters = field(compare=False)  # with the system's own changes


@dataclass(frozen=True, repr=False)
class System:
    """A model class, its configuration and schedule, the system that it starts from, and the inputs that it reads.

    Attributes:
        system, variant: its rows' columns in ``results.csv``. Settings that depart from the preset join the variant.
        label: its row in tables and plots.
        name: what `Study` and the notebook parameters call it.
        fields: values that it fixes: of the model's configuration, of its `Schedule`, or of notebook parameters.
        reads: beside the captions: ``regions``, ``encoder`` (a pretrained encoder's vector of each caption),
            ``phrases`` (**reference** boundaries), or ``image_captions`` (only the captions of `train_images`).
            VLGrammar reads ``objects`` instead. A configuration with a ``word_dim`` is given the word vectors.
        start: the system whose weights it goes on from. It has the notebook parameters among `fields` too.
            A model's file, or ``shipped``, may be given instead; it becomes the parameter `start`.
        extractor: makes its regions, in place of the corpus's.
        shuffled: the control that gives each caption another's image.
        parameters: the notebook parameter that sets each field, unless `fields` fixes it.
        presets: by preset, values for the fields that no given parameter sets.
        prefixes: the parameter ``<prefix>_<field>`` sets any of its fields. A later prefix wins over an earlier.
    """

    system: str
    model: type[Model]
    variant: str = ""
    label: str = ""
    name: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)
    reads: tuple[str, ...] = ()
    start: "System | None" = None
    extractor: Extractor | None = field(default=None, hash=False)
    shuffled: bool = False
    parameters: Mapping[str, str] = field(default_factory=dict, hash=False)
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    prefixes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_name("system", self.system)
        if self.variant and "=" not in self.variant:  # a point of a sweep
            check_name("variant", self.variant)
        name = self.variant if self.system == "cliora" else f"{self.system}_{self.variant}"
        object.__setattr__(self, "name", self.name or (name if self.variant else self.system))
        object.__setattr__(self, "label", self.label or self.name)
        object.__setattr__(self, "reads", (self.reads,) if isinstance(self.reads, str) else tuple(self.reads))
        if not (isinstance(self.model, type) and issubclass(self.model, Model)):
            raise InputError(f"system {self.name}: its model must be a subclass of cliora.models.Model")
        if not is_dataclass(getattr(self.model, "config_type", None)):
            raise InputError(f"system {self.name}: {self.model.__name__} must name a dataclass as its config_type")
        for unknown in set(self.reads) - set(READS):
            raise unknown_name("input", unknown, READS)
        if isinstance(self.start, str | os.PathLike):
            if not issubclass(self.model, Cliora):
                raise InputError(f"system {self.name}: only a DIORA or a CLIORA can start from a file")
            object.__setattr__(self, "fields", {**self.fields, "start": self.start})
            object.__setattr__(self, "start", None)
        if (self.extractor or self.shuffled) and not self.uses_regions:
            raise InputError(f"system {self.name}: reads no regions, so it cannot have its own or shuffled ones")
        known = field_types(self.model.config_type) | self.takes()
        for unknown in self.fields.keys() - known.keys():
            raise InputError(f"system {self.name}: {unknown_name('field', unknown, known)}")
        checked = {key: converted(f"system {self.name}: {key}", known[key], x) for key, x in self.fields.items()}
        object.__setattr__(self, "fields", checked)

    def __repr__(self) -> str:
        inputs = {"start": self.start and self.start.name, "reads": self.reads, "shuffled": self.shuffled}
        shown = {key: value for key, value in inputs.items() if value} | dict(self.fields)
        changes = "".join(f", {key}={value!r}" for key, value in shown.items())
        return f"System({self.name!r}, model={self.model.__name__}{changes})"

    def vary(self, variant: str, **changes: Any) -> Self:
        """This system as another `variant`. `changes` are attributes, such as ``model`` or ``label``, or `fields`."""
        check_name("variant", variant)
        own = {key: changes.pop(key) for key in [*changes] if key in {a.name for a in fields(self)} - {"fields"}}
        named: dict[str, Any] = {"variant": variant, "name": "", "label": f"{self.label}, {variant}"}
        kept = {key: value for key, value in self.fields.items() if key not in own}  # a new start replaces a file
        return replace(self, **named | own, fields=kept | changes)

    @property
    def uses_regions(self) -> bool:
        return "regions" in self.reads

    @property
    def inputs(self) -> frozenset[str]:
        """`reads`, and what follows from them."""
        if "objects" in self.reads:
            return frozenset(self.reads)
        images = ["image_captions", *["detector"] * (self.extractor is None)] * self.uses_regions
        vectors = ["vectors"] * ("word_dim" in self.model.config_type.__dataclass_fields__)
        start = ["start"] * issubclass(self.model, Cliora)
        return frozenset(["trees", "text", *self.reads, *images, *vectors, *start])

    def help(self, config: Mapping[str, Any]) -> list[tuple[str, str]]:
        """What its model declares, under a recorded `config`, beyond captions and pictures: for its trees or boxes."""
        values = {**config, **config.get("formulation", {})}
        model: Any = self.model
        if issubclass(self.model, Cliora):  # it may be helped
            model = combined(model, Decoders)
        declared = marked(model.config_type, "helps")
        found = [
            facts["helps"]
            for name, facts in declared.items()
            if values.get(name, off := facts.get("off", 0)) != off and values.get(facts.get("needs"), True)
        ]
        found += [("boxes", "reference phrase boundaries")] if "phrases" in self.reads else []
        return [own for own in (*found, *model.supervision) if self.uses_regions or own[0] == "trees"]

    def idle_fields(self, parameters: Parameters) -> list[str]:
        """Those of its `fields` that cannot act. Of a user's own class, any field may."""
        plan = self.plan(parameters)
        known, acting = ({*config, *config.get("formulation", ())} for config in (plan.config, plan.acting))
        if plan.schedule["epochs"] < 4 and plan.schedule.get("plateau"):  # it judges three
            known.add("plateau")
        known |= {"momentum", "weight_decay"} if callable(plan.schedule.get("optimiser")) else set()
        known |= {"decay"} if plan.schedule.get("scheduler") else set()
        return [name for name in self.fields if name in known - acting]

    def takes(self) -> dict[str, Any]:
        """The notebook parameters that act on it, with their types."""
        own = field_types(self.model.config_type)
        declared = ["decoding", *self.parameters.values(), *shaping(self.inputs)]
        declared += FORMULATION if issubclass(self.model, Cliora) else ()
        found = {name: Parameters.model_fields[name].rebuild_annotation() for name in declared}
        prefixed = {f"{prefix}_{name}": kind for prefix in self.prefixes for name, kind in own.items()}
        return prefixed | (self.start.takes() if self.start else {}) | found

    def plan(self, parameters: Parameters, corpus: str | None = None) -> Plan:
        """What it comes to under `parameters`. `corpus` names a built-in one, which may have `presets` of its own."""
        parameters, config_type = self._changed(parameters), self.model.config_type
        preset, given = parameters.preset, parameters.given
        corpus = corpus or ("scenes" if parameters.data is None else "")

        # The preset's layer.
        values = {own.name: own.default for own in fields(config_type) if own.default is not MISSING}
        values |= {key: getattr(parameters, name) for key, name in self.parameters.items()}
        if form := values.pop("formulation", None):
            values |= {name: getattr(parameters if isinstance(form, str) else form, name) for name in FORMULATION}
        sizes = f"{preset} {corpus}", preset, "laptop" if preset == "overnight" else ""
        values |= next((self.presets[name] for name in sizes if name in self.presets), {})
        if parameters.start:  # a model that is fine-tuned stays what it was
            chosen = FORMULATION if "formulation" in given and "formulation" in self.parameters else ()
            taken = field_types(config_type).keys() - {"vocabulary_size", *chosen}
            values |= {key: value for key, value in starting_values(parameters.start).items() if key in taken}
        # The user's layer, and the system's own.
        values |= {key: given[name] for key, name in self.parameters.items() if name in given}
        values |= {name: given[name] for name in FORMULATION if form and name in given}
        for prefix in self.prefixes:
            values |= {key: given[name] for key in field_types(config_type) if (name := f"{prefix}_{key}") in given}
        values |= {key: value for key, value in self.fields.items() if key in field_types(config_type)}
        for missing in {"epochs", "rate"} - values.keys():
            raise InputError(f"system {self.name}: its fields must give its {missing}")

        decoder = {} if "objects" in self.reads else DECODERS[parameters.decoding]
        values |= {name: value for name, value in decoder.items() if name in self.model.decoding}
        lacks_help = parameters.decoding == "helped" and issubclass(self.model, Cliora)
        config = {key: value for key, value in values.items() if key in config_type.__dataclass_fields__}
        config |= {"formulation": {name: values[name] for name in FORMULATION}} if form else {}
        drawn = ["dim"] if "vectors" in self.inputs and parameters.word_vectors == "random" else []  # of that size
        needs = marked(config_type, "needs") if is_ours(self.model) else {}
        idle = [name for name, facts in needs.items() if not values.get(facts["needs"], True)]
        return Plan(
            without(config, [*self.model.unused(regions=self.uses_regions), *idle]),
            {key: value for key, value in values.items() if key in _SCHEDULE},
            {name: getattr(parameters, name) for name in (*shaping(self.inputs), *drawn)},
            self.start.plan(parameters, corpus) if self.start and not parameters.start else None,
            {key: x for key, x in decoder.items() if lacks_help and key in Decoders.decoding and key not in values},
            config,
            parameters,
        )

    def _changed(self, parameters: Parameters) -> Parameters:
        """`parameters`, with those of `fields` that reach the warm start too, and with what follows from `start`."""
        takes = self.takes()
        changes = {key: value for key, value in self.fields.items() if key in takes}
        if self.start and (shared := [prefix for prefix in self.prefixes if prefix in self.start.prefixes]):
            ours: Any = next(base for base in self.start.model.__mro__ if is_ours(base))
            declared = marked(getattr(ours, "config_type", None), "meaning").keys() - takes.keys()
            changes |= {f"{shared[0]}_{key}": value for key, value in self.fields.items() if key in declared}
        given = parameters.given | changes
        if given.get("start") and "start" not in self.inputs:
            changes["start"] = None
        elif given.get("start") and "word_vectors" not in given:
            changes["word_vectors"] = starting_point(given["start"]).record.get("word_source", DEFAULT_MODEL)
        reset = dict.fromkeys(FORMULATION if "formulation" in changes else ())
        return parameters.replace(**reset | changes) if changes else parameters


@cache
def field_types(config_type: Any) -> dict[str, Any]:
    """What a system of this configuration can be given: its fields, its formulation's and a schedule's."""
    formulation = [Formulation] if "formulation" in config_type.__dataclass_fields__ else []
    return {
        own.name: checked_type(own, get_type_hints(config)[own.name])
        for config in (Schedule, config_type, *formulation)
        for own in fields(config)
        if own.name not in ("seed", "formulation", *_FROM_DATA)
    }


def lineage(own: Any) -> list[Any]:
    """A system, or a run of one, after those that it starts from."""
    return [*lineage(own.start), own] if own else []


def check_name(what: str, name: object) -> None:
    """Names become file names and parts of a variant, in which ``+`` and ``=`` have a meaning."""
    if not isinstance(name, str) or name == "default" or not re.fullmatch(r"\w[\w .,*()-]{0,59}", name):
        raise InputError(f"{name!r} cannot name a {what}: use up to 60 letters, digits and _-.,*(), and not 'default'")
