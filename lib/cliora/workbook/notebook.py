"""What every notebook does first."""

from collections.abc import Mapping
from typing import Any

from cliora.progress import log
from cliora.workbook.settings import PARAMETERS, Settings, assigned_names, read_parameters


def set_up(namespace: Mapping[str, Any]) -> Settings:
    """The settings of the notebook whose ``globals()`` these are, as `read_parameters` gives them.

    Figures and tables are then sized for the parameter `venue` or, without it, for the results folder's ``paper.tex``,
    so that what a notebook saves there still fits that paper.
    """
    from cliora.figures.paper import venue_of  # a training process needs no plotting library
    from cliora.figures.style import use_style

    settings = read_parameters(namespace)
    *_, cell = (cell for cell in namespace["In"] if cell.startswith("# Parameters."))
    for name in sorted(assigned_names(cell) - PARAMETERS):
        log.warning("%r is no parameter of the workbook, so only your own cells can read it", name)
    use_style(settings.given.get("venue") or venue_of(settings.out_folder) or settings.venue)
    return settings
