"""The notebook parameters that choose the rows and how they are made, and how a notebook reads them all."""

import ast
import gc
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from difflib import SequenceMatcher, get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pandas as pd
from pydantic import BeforeValidator, Field

from cliora.corpus.load import corpus_name
from cliora.errors import InputError, unknown_name
from cliora.progress import log, show_progress
from cliora.systems import System, load_systems
from cliora.systems.catalogue import (
    ABLATIONS,
    ADDITIONS,
    BUILT_IN,
    COMPARISONS,
    JOINED,
    PART_SYSTEMS,
    PLUS_VARIANTS,
    TAKEN,
)
from cliora.systems.own import check_distinct
from cliora.systems.parameters import Count, Entries, Index, Indices, Names, Parameters, Text, converted, declare
from cliora.systems.system import check_name
from cliora.systems.variants import variant_of
from cliora.vlgrammar.partit import CLASSES
from cliora.workbook.sweeps import Sweep
from cliora.workbook.watching import own_callback

if TYPE_CHECKING:
    from cliora.figures import Report

_OWN, _INJECTED = "# Parameters.", "# Parameters\n"
_OF_EACH_STAGE = {"epochs": "epochs", "rate": "rate", "lr": "rate", "learning_rate": "rate"}


class Settings(Parameters):
    """The workbook's parameters; docs/parameters.md describes each. None means the preset's value."""

    out: Text | None = declare(
        None, "the results folder. The environment variable `CLIORA_RUNS` replaces `runs`", shown="`runs/<corpus>`"
    )
    artefacts: Text | None = declare(
        None, "region stores and models. Several results folders may share one", shown="`<out>/artefacts`"
    )
    seeds: Annotated[Indices, Field(min_length=1)] = declare(
        (0,), "to train, and to show: `0,1,2` or `0-2`", shown="preset"
    )
    ablations: Names = declare(tuple(ABLATIONS), f"from `{' '.join(ABLATIONS)}`", shown="all")
    comparisons: Names = declare(tuple(COMPARISONS), f"from `{' '.join(COMPARISONS)}`", shown="all that can run")
    additions: Names = declare(
        (*ADDITIONS, "geometry"),
        f"the rows of notebook 11, from `{' '.join(ADDITIONS | PLUS_VARIANTS)}`",
        shown="the `no_…`, and `geometry`",
    )
    systems: Entries = declare((), "Python files that define your own systems, parted by `;`", shown="none")
    sweep: Text | None = declare(
        None, "`gamma=0,0.5,1`, or a field of your own; a `;` joins several into a grid", shown="none"
    )
    predictions: Entries = declare((), "another program's output as a row: `NAME=FILE`, parted by `;`", shown="none")
    annotation_pixels: bool = declare(False, "the boxes of `predictions` are in the annotation's pixels")
    box_grid: Count | None = declare(
        None, "the boxes of `predictions` run from 0 to this; 1 for fractions", shown="none"
    )
    example: Index = declare(0, "the validation caption that notebooks draw")
    examples: Indices = declare((), "the validation captions of the case study", shown="three from `example` on")
    venue: Annotated[Text, BeforeValidator(str)] = declare(
        "iclr", "`iclr`, `neurips`, `acl`, `cvpr`, or a width such as `12cm`: what figures and tables are sized for"
    )

    parts: Text | None = declare(None, "a PartIt folder", shown="generated objects")
    categories: Annotated[Names, Field(min_length=1)] = declare(
        ("chair",), f"from `{' '.join(CLASSES)}`", shown="preset"
    )
    part_systems: Names = declare(("vlgrammar", "lpcfg", "vpcfg"), f"from `{' '.join(PART_SYSTEMS)}`")

    device: Text = declare("auto", "`cpu`, `mps`, `cuda` or `cuda:<number>`")
    jobs: Count = declare(1, "runs to train at once, sharing the cores or taking a GPU each")
    processes: Count = declare(1, "processes on this machine that share each DIORA or CLIORA run, under torchrun")
    torchrun: Text = declare("--standalone", "torchrun's options, for several machines")
    backend: Literal["auto", "torch"] = declare("auto", "`torch` turns the fused kernels off")
    tensorboard: bool = declare(False, "write each run's curves to `<out>/tensorboard` while it trains")
    callback: Callable | Text | None = declare(
        None, "a function `callback(run, step, figures)`, or a Python file that defines it", shown="none"
    )

    def __init__(self, **given: Any) -> None:
        for name in given.keys() - Settings.model_fields.keys():
            if name not in TAKEN:
                raise unknown_parameter(name)
            if callable(given[name]):
                raise InputError(f"parameter {name}: a function makes another system, so give it to vary")
            if given[name] not in (None, "None"):
                given[name] = converted(f"parameter {name}", TAKEN[name], given[name])
        super().__init__(**given)
        for what, names, known in (
            ("ablation", self.ablations, ABLATIONS | PLUS_VARIANTS),
            ("system", self.comparisons, COMPARISONS),
            ("addition", self.additions, ADDITIONS | PLUS_VARIANTS),
            ("system", self.part_systems, PART_SYSTEMS),
            ("category", (*self.categories, *self.trained_on), CLASSES),
        ):
            for name in names:
                if name not in known:
                    raise unknown_name(what, name, known)
        if len(set(self.seeds)) < len(self.seeds):
            raise InputError(f"parameter seeds = {given['seeds']!r}: a seed is repeated")
        if self.jobs > 1 and self.uses_torchrun:
            raise InputError("use either jobs (several runs at once) or processes (one run on several devices)")
        if self.venue != "iclr":
            from cliora.figures.style import page_of  # slow to import

            page_of(self.venue)
        if self.tensorboard and not find_spec("tensorboard"):
            raise InputError("parameter tensorboard: needs the package of that name; pip install tensorboard")
        own_callback(self.callback)
        self.sweep_points()
        self.prediction_files()

    @property
    def uses_torchrun(self) -> bool:
        return self.processes > 1 or self.torchrun != "--standalone"

    @property
    def out_folder(self) -> Path:
        corpus = "scenes" if self.data is None else corpus_name(Path(self.data))
        return Path(self.out or Path(os.environ.get("CLIORA_RUNS", "runs"), corpus)).expanduser()

    @property
    def artefact_folder(self) -> Path:
        return Path(self.artefacts).expanduser() if self.artefacts else self.out_folder / "artefacts"

    def own_systems(self) -> list[System]:
        """The systems that the files of the parameter `systems` define."""
        found: list[System] = []
        for file in self.systems:
            if not (own := load_systems(file)):
                raise InputError(f'{file}: defines no system. Keep one in a variable: mine = SYSTEMS["cliora"].vary(…)')
            found += own
        check_distinct(found)
        for name in self.prediction_files().keys() & {name for own in found for name in (own.name, own.system)}:
            raise InputError(f"parameter predictions: the name {name!r} is taken by one of your systems")
        return found

    def variant(self, name: str | System) -> str:
        """The ``variant`` column for a system or an ablation: ``default``, or all that departs from it."""
        if isinstance(name, System):
            return variant_of(name, self)
        known = BUILT_IN if name in BUILT_IN else BUILT_IN | {system.name: system for system in self.own_systems()}
        if name not in known:
            raise unknown_name("system", name, known)
        return variant_of(known[name], self)

    def sweep_points(self) -> list[dict[str, Any]]:
        """The swept values at each point of the parameter `sweep`."""
        return self._sweep().points

    def swept_system(self, images: bool = True) -> System:
        """The first that tells all the points apart."""
        return self._sweep().system(images)

    def sweep_rows(self, system: System | None = None) -> pd.DataFrame:
        """The result rows of the parameter `sweep`, from the results folder alone, with a column for each name."""
        return self._sweep().rows(system)

    def _sweep(self) -> Sweep:
        return Sweep(self, self.sweep, self.own_systems)

    def prediction_files(self) -> dict[str, Path]:
        """The files of the parameter `predictions`, by the name of their row."""
        files: dict[str, Path] = {}
        for entry in self.predictions:
            name, _, file = map(str.strip, entry.partition("="))
            if not file:
                raise InputError(f"parameter predictions = {entry!r}: expected NAME=FILE")
            check_name("row of predictions", name)
            if name in files or name in BUILT_IN:
                raise InputError(f"parameter predictions: the name {name!r} is taken by another row; choose a new one")
            files[name] = Path(file).expanduser()
        return files

    def report(self, own: Sequence[str] | None = None) -> "Report":
        """The rows that these settings ask for, from the results folder alone.

        A user's rows are those of `systems`, of `predictions` and of the names in `own`. If none of the three is
        given, they are all that the folder holds.
        """
        from cliora.figures import Report  # a training process needs no plotting library

        asked = {*self.ablations, *self.additions, *self.comparisons, *self.part_systems}
        hidden = {*ABLATIONS, *ADDITIONS, *COMPARISONS, *PART_SYSTEMS} - asked
        hidden |= set() if "maf_star" in asked else JOINED.keys()
        names = [*(system.name for system in self.own_systems()), *self.prediction_files(), *(own or ())]
        chosen: dict[str, Any] = {"seeds": self.seeds, "preset": self.preset, "categories": self.categories}
        return Report(
            self.out_folder, self.variant, hidden=hidden, own=names if names or own is not None else None, **chosen
        )


PARAMETERS = Settings.model_fields.keys() | TAKEN.keys()


def unknown_parameter(name: str, own: Collection[str] = ()) -> InputError:
    """The error that suggests the nearest of the declared parameters, the user's `own` and the systems' fields."""
    if field := _OF_EACH_STAGE.get(name):
        return InputError(f"unknown parameter {name!r}. Each stage has its own: 'diora_{field}' and 'cliora_{field}'.")
    if f"plus_{name}" in TAKEN:
        return InputError(f"unknown parameter {name!r}. For CLIORA+, it is 'plus_{name}'.")
    declared = {*Settings.model_fields, *own}
    near_field = get_close_matches(name, TAKEN, cutoff=0.8) and not get_close_matches(name, declared, cutoff=0.9)
    return unknown_name("parameter", name, declared | TAKEN.keys() if near_field else declared)


def read_parameters(namespace: Mapping[str, Any]) -> Settings:
    """The settings of the notebook whose ``globals()`` these are. Also turns progress on, and makes the garbage
    collector run less often.

    They are assigned in the notebook's parameters cell, which must begin with ``# Parameters.``, or in the cell that
    papermill injects after it. Both are read from IPython's history. Any other name that the parameters cell
    declares is the user's own, and stays a plain variable.
    """
    show_progress()
    gc.set_threshold(100_000)  # a corpus is millions of small objects, which the default keeps walking through
    cells = list(namespace.get("In", ()))
    own = [index for index, cell in enumerate(cells) if cell.startswith(_OWN)]
    if not own:
        raise InputError(f"run the parameters cell first; its first line must begin with {_OWN!r}")
    declared = assigned_names(cells[own[-1]])
    injected = {name for cell in cells[own[-1] :] if cell.startswith(_INJECTED) for name in assigned_names(cell)}
    check_names(injected, declared)
    for name in sorted(declared - PARAMETERS):
        log.warning("%r is no parameter of the workbook, so only your own cells can read it", name)
    names = (declared | injected) & PARAMETERS & namespace.keys()
    return Settings(**{name: namespace[name] for name in sorted(names)})


def set_up(namespace: Mapping[str, Any]) -> Settings:
    """The settings of the notebook whose ``globals()`` these are, as `read_parameters` gives them.

    Figures and tables are then sized for the parameter `venue` or, without it, for the results folder's ``paper.tex``,
    so that what a notebook saves there still fits that paper.
    """
    from cliora.figures.paper import venue_of  # a training process needs no plotting library
    from cliora.figures.style import use_style

    settings = read_parameters(namespace)
    use_style(settings.given.get("venue") or venue_of(settings.out_folder) or settings.venue)
    return settings


def assigned_names(source: str) -> set[str]:
    statements = [node for node in ast.parse(source).body if isinstance(node, ast.Assign | ast.AnnAssign)]
    targets = [
        target for own in statements for target in (own.targets if isinstance(own, ast.Assign) else [own.target])
    ]
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


def check_names(given: Iterable[str], declared: set[str]) -> None:
    """Refuse a name that is `given` but not `declared`, and a declared one that could be meant for ours."""
    for name in sorted(set(given) - PARAMETERS - declared):
        raise unknown_parameter(name, declared)
    for name in sorted(declared - PARAMETERS):
        if name in _OF_EACH_STAGE or f"plus_{name}" in TAKEN:
            raise InputError(f"{unknown_parameter(name)} If it is your own, rename it.")
        for ours in Settings.model_fields if name.rstrip("_0123456789") not in PARAMETERS else ():
            if sorted(name) == sorted(ours) or SequenceMatcher(None, name.lower(), ours).ratio() > 0.85:
                raise InputError(f"unknown parameter {name!r}. Did you mean {ours!r}? If it is your own, rename it.")
