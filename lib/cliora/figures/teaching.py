"""What the notebooks set beside their own work: the library's source, real results and a real detector's output."""

import inspect
import textwrap
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from IPython.display import Markdown, display
from matplotlib.cbook import get_sample_data
from PIL import Image

from cliora.figures.captions import title_of
from cliora.figures.report import Report
from cliora.figures.table import Table
from cliora.figures.tables import assemble, scores
from cliora.regions import Regions

_PACKAGE = Path(__file__).parents[1]
PORTRAIT_PROPOSALS = Path(__file__).with_name("portrait.npz")


def show_source(*definitions: Any) -> None:
    """Display the source of functions, properties or classes as it is now, under the names of their modules."""
    modules = groupby((getattr(own, "fget", own) for own in definitions), lambda own: own.__module__)
    source = "\n".join(
        f"# {module}\n" + "\n".join(textwrap.dedent(inspect.getsource(own)) for own in group)
        for module, group in modules
    )
    display(Markdown(f"``````python\n{source}``````"))  # longer than any fence in a docstring


def committed(corpus: str) -> Report:
    """The workbook's own ``flickr``, ``flickr-overnight`` or ``parts``: the installed copy, or the checkout's."""
    installed = _PACKAGE / "results" / corpus
    return Report(installed if installed.is_dir() else _PACKAGE.parents[1] / "figures" / corpus)


def beside_flickr(report: Report, names: Sequence[str], metrics: Sequence[str]) -> Table:
    """The scores of these systems, baselines or bounds in `report`, each beside our Flickr test score."""
    split = report.shown_split()
    sides = {"this run": report.scores(names, split), "Flickr": committed("flickr").scores(names, "test")}
    columns = [scores(sides[side], m, f"{title_of(m)}, {side}", ranked=False) for m in metrics for side in sides]
    caption = (
        f"This run's {split} split, beside the test split of our committed Flickr runs (laptop preset, default "
        "settings, punctuation removed). Over several seeds: the mean ± the unbiased deviation."
    )
    return assemble(report, [caption], [("", names)], columns).named("This run beside Flickr")


def portrait() -> Image.Image:
    """Grace Hopper, by James S. Davis for the US Navy. It is in the public domain, and comes with matplotlib."""
    with Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)) as file:
        return file.convert("RGB")


def portrait_proposals() -> tuple[Regions, np.ndarray]:
    """A recording of ``OwlVitExtractor().propose`` on `portrait`, which spares the download of the detector."""
    with np.load(PORTRAIT_PROPOSALS) as file:
        return Regions(file["boxes"], file["features"], tuple(file["labels"].tolist())), file["scores"]
