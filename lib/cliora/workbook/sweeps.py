"""Which rows a sweep has."""

import pandas as pd

from cliora.errors import InputError
from cliora.systems import SYSTEMS, System
from cliora.systems.catalogue import COMPARISONS
from cliora.workbook.settings import Settings


def swept_system(settings: Settings, images: bool = True, system: System | None = None) -> System:
    """`system`, or else the first of CLIORA, DIORA and the comparison systems that tells all the points apart."""
    points = [settings.replace(**point) for point in settings.sweep_points()]
    if not points:
        raise InputError('there is nothing to sweep; give a grid such as "gamma=0,0.5,1"')
    for own in [system] if system else [SYSTEMS[name] for name in ("cliora", "diora", *COMPARISONS)]:
        if (images or not own.uses_regions) and len({point.variant(own) for point in points}) == len(points):
            return own
    which = system.name if system else "any one system that this corpus allows"
    raise InputError(f"parameter sweep = {settings.sweep!r}: not all of it acts on {which}")


def sweep_rows(settings: Settings, system: System | None = None) -> pd.DataFrame:
    """The result rows of the parameter `sweep`, from the results folder alone, with a column for each parameter."""
    results = settings.report().tables["results"]
    system, frames = system or swept_system(settings, (results.system == "cliora").any()), []
    for point in settings.sweep_points():
        variant = settings.replace(**point).variant(system)
        frames.append(results[(results.system == system.system) & (results.variant == variant)].assign(**point))
    return pd.concat(frames, ignore_index=True).assign(label=system.label, preset=settings.preset)
