"""A system as a value, and what it comes to under given parameters."""

import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from typing import Any, Self, get_type_hints

from pydantic import TypeAdapter, ValidationError

from cliora.errors import InputError, unknown_name
from cliora.models import Model
from cliora.models.base import without
from cliora.regions import Extractor
from cliora.systems.decoders import decoded
from cliora.systems.parameters import FORMULATION, Parameters, shaping
from cliora.systems.values import checked_type, refusal
from cliora.training import Schedule

READS = ("regions", "image_captions", "encoder", "phrases", "objects")
_SCHEDULE = {own.name for own in fields(Schedule)} - {"seed"}
_FROM_DATA = ("word_dim", "train_words", "feature_dim", "encoder_dim", "clusters")


@dataclass(frozen=True)
class Plan:
    """All that a system takes from the parameters. Equal plans give equal results on equal data."""

    acting: dict[str, Any]  # `config`, less the fields that the model does not use
    schedule: dict[str, Any]
    inputs: dict[str, Any]  # the parameters that shape what it reads
    start: "Plan | None"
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
        extractor: makes its regions, in place of the corpus's.
        shuffled: the control that gives each caption another's image.
        parameters: the notebook parameter that sets each field, unless `fields` fixes it.
        presets: by preset, values for the fields that no given parameter sets.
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

    def __post_init__(self) -> None:
        check_name("system", self.system)
        if self.variant:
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
        if (self.extractor or self.shuffled) and not self.uses_regions:
            raise InputError(f"system {self.name}: reads no regions, so it cannot have its own or shuffled ones")
        object.__setattr__(self, "fields", {key: self._checked(key, value) for key, value in self.fields.items()})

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
        return replace(self, **named | own, fields={**self.fields, **changes})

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
        return frozenset(["trees", "text", *self.reads, *images, *vectors])

    def plan(self, parameters: Parameters, size: str | None = None) -> Plan:
        """What it comes to under `parameters`, with the `presets` of this `size` if it has them."""
        changes = {key: value for key, value in self.fields.items() if key in self._takes()}
        if changes:
            reset = dict.fromkeys(FORMULATION if "formulation" in changes else ())
            parameters = parameters.replace(**reset | changes)
        size = size or ("scenes" if parameters.data is None and parameters.preset == "laptop" else "")
        given = {
            key: value for key, name in self.parameters.items() if (value := getattr(parameters, name)) is not None
        }
        departures = parameters.departures()
        values = {own.name: own.default for own in fields(self.model.config_type) if own.default is not MISSING} | given
        sizes = size, parameters.preset, "laptop" * (parameters.preset == "overnight")
        values |= next((self.presets[name] for name in sizes if self.presets.get(name)), {})
        values |= {key: value for key, value in given.items() if self.parameters[key] in departures}
        values |= {key: value for key, value in self.fields.items() if key not in changes}
        for missing in {"epochs", "rate"} - values.keys():
            raise InputError(f"system {self.name}: its fields must give its {missing}")
        config = {key: value for key, value in values.items() if key in self.model.config_type.__dataclass_fields__}
        config = decoded(self.model, config, parameters.decoding) if "objects" not in self.reads else config
        drawn = ["dim"] * ("vectors" in self.inputs and parameters.word_vectors == "random")  # they are of that size
        return Plan(
            without(config, self.model.unused(regions=self.uses_regions)),
            {key: value for key, value in values.items() if key in _SCHEDULE},
            {name: getattr(parameters, name) for name in (*shaping(self.inputs), *drawn)},
            self.start.plan(parameters, size) if self.start else None,
            config,
            parameters,
        )

    def _takes(self) -> set[str]:
        """The notebook parameters that act on it."""
        own = {
            "decoding",
            *self.parameters.values(),
            *shaping(self.inputs),
            *(self.start._takes() if self.start else ()),
        }
        return own | {"formulation", *FORMULATION} if "formulation_fields" in own else own

    def _checked(self, key: str, value: Any) -> Any:
        known = {
            own.name: checked_type(own, get_type_hints(config)[own.name])
            for config in (Schedule, self.model.config_type)
            for own in fields(config)
            if own.name not in ("seed", *_FROM_DATA)
        }
        takes = self._takes() & Parameters.model_fields.keys()
        known |= {name: Parameters.model_fields[name].rebuild_annotation() for name in takes}
        if key not in known:
            raise InputError(f"system {self.name}: {unknown_name('field', key, known)}")
        try:
            adapter: TypeAdapter = TypeAdapter(known[key])
            return adapter.dump_python(adapter.validate_python(value))
        except ValidationError as error:
            raise refusal(f"system {self.name}: {key}", value, error) from None


def lineage(own: Any) -> list[Any]:
    """A system, or a run of one, after those that it starts from."""
    return [*lineage(own.start), own] if own else []


def check_name(what: str, name: object) -> None:
    """Names become file names and parts of a variant, in which ``+`` and ``=`` have a meaning."""
    if not isinstance(name, str) or name == "default" or not re.fullmatch(r"\w[\w .,*()-]{0,59}", name):
        raise InputError(f"{name!r} cannot name a {what}: use up to 60 letters, digits and _-.,*(), and not 'default'")
