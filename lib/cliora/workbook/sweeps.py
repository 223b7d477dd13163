"""A grid of values of notebook parameters, or of a system's own fields, and the row at each of its points."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import pandas as pd

from cliora.errors import InputError, unknown_name
from cliora.systems import System
from cliora.systems.catalogue import COMPARISONS, MAIN, TAKEN
from cliora.systems.own import is_built_in
from cliora.systems.parameters import Parameters, converted
from cliora.systems.system import field_types

if TYPE_CHECKING:
    from cliora.workbook.settings import Settings


class Sweep:
    """Of `grid`, such as ``gamma=0,0.5,1;dim=32,64``. A name that is no parameter is a field of one of `systems`.

    Attributes:
        points: the values at each point of the grid, by name.
    """

    def __init__(self, settings: "Settings", grid: str | None, systems: Callable[[], Iterable[System]]) -> None:
        self.settings, self.grid = settings, grid
        self._parameters = type(settings).model_fields.keys() | TAKEN.keys()
        texts: dict[str, list[str]] = {}
        for axis in filter(str.strip, (grid or "").split(";")):
            name, _, listed = map(str.strip, axis.partition("="))
            if name in texts or not texts.setdefault(
                name, [text.strip() for text in listed.split(",") if text.strip()]
            ):
                raise InputError(f"parameter sweep = {grid!r}: expected NAME=VALUE,VALUE,… once for each name")
        self._owners = list(systems()) if texts.keys() - self._parameters else None
        axes = {name: list(dict.fromkeys(self._value(name, text) for text in own)) for name, own in texts.items()}
        if len(points := list(product(*axes.values()))) > 1000:
            raise InputError(f"parameter sweep: the grid has {len(points)} points; the limit is 1,000")
        self.points = [dict(zip(axes, point, strict=True)) for point in points if point]

    def system(self, images: bool = True, chosen: System | None = None) -> System:
        """`chosen`, or else the first system that tells all the points apart.

        That is sought among the paper's models, ours and the others or, for a field, among the `systems` that have it.
        """
        if not self.points:
            raise InputError('there is nothing to sweep; give a grid such as "gamma=0,0.5,1"')
        for own in [chosen] if chosen else self._owners or (MAIN | COMPARISONS).values():
            names = self.points[0].keys()
            if (images or not own.uses_regions) and names <= self._parameters | self._fields(own):
                runs = self.runs(own)
                distinct = len({settings.variant(system) for system, settings in runs}) == len(runs)
                if distinct and names.isdisjoint(runs[0][0].idle_fields(runs[0][1])):
                    return own
        which = chosen.name if chosen else "any one system that this corpus allows"
        raise InputError(f"parameter sweep = {self.grid!r}: not all of it acts on {which}")

    def runs(self, system: System) -> list[tuple[System, "Settings"]]:
        """At each point: `system` with its fields there, under the parameters there."""
        found, names = [], self._fields(system)
        for point in self.points:
            fields = {name: value for name, value in point.items() if name in names}
            parameters = {name: value for name, value in point.items() if name not in names}
            found.append((_at(system, fields) if fields else system, self.settings.replace(**parameters)))
        return found

    def rows(self, system: System | None = None) -> pd.DataFrame:
        """The result rows, from the results folder alone, with a column for each name."""
        results = self.settings.report().tables["results"]
        system = system or self.system(bool(self._owners) or results.system.isin(["cliora", "cliora_plus"]).any())
        results = results[results.system == system.system].assign(label=system.label, preset=self.settings.preset)
        variants = (settings.variant(own) for own, settings in self.runs(system))
        at = zip(variants, self.points, strict=True)
        return pd.concat([results[results.variant == name].assign(**point) for name, point in at], ignore_index=True)

    def _fields(self, system: System) -> set[str]:
        """The names that are swept as fields. Of a user's system, so is a parameter that would not reach its field."""
        reaching = self._parameters if is_built_in(system) else system.takes().keys() - system.fields.keys()
        return field_types(system.model.config_type).keys() - reaching

    def _value(self, name: str, text: str) -> Any:
        settings, ordinary = self.settings, Parameters.model_fields.keys() - {"data", "preset", "encoding"}
        if name in ordinary | TAKEN.keys():
            return getattr(type(settings)(data=settings.data, preset=settings.preset, **{name: text}), name)
        if name in self._parameters:
            raise InputError(f"parameter sweep = {self.grid!r}: {name} cannot be swept")
        kinds = {key: kind for own in self._owners or () for key, kind in field_types(own.model.config_type).items()}
        if name not in kinds:
            known = [*ordinary, *kinds, *(own for own in TAKEN if own.endswith(f"_{name}") or "_" in name)]
            hint = "A field of your own needs its system: name its file as `systems`."
            raise InputError(f"parameter sweep: {unknown_name('parameter', name, known)} {hint}")
        return converted(f"parameter sweep: {name}", kinds[name], text)


def _at(system: System, fields: dict[str, Any]) -> System:
    """`system` with other `fields`, which its row's names then give."""
    parts = [f"{name}={value}".replace("/", "_") for name, value in fields.items()]
    return replace(
        system,
        variant="+".join(filter(None, [*parts, system.variant])),
        name="+".join([system.name, *parts]),
        label=", ".join([system.label, *parts]),
        fields={**system.fields, **fields},
    )
