"""The rows of a results folder that belong together, under the names that figures give them."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import pandas as pd

from cliora.evaluation.results import TABLES, read_results

# By the workbook's name for it: each row's system, and its label.
ROWS = {
    "left": ("left", "Left branching"),
    "right": ("right", "Right branching"),
    "random": ("random", "Random"),
    "best_binary": ("best_binary", "Best binary tree"),
    "largest_box": ("largest_box", "Largest box"),
    "best_region": ("best_region", "Best region"),
    "diora": ("diora", "DIORA"),
    "cliora": ("cliora", "CLIORA"),
    "continued": ("diora", "DIORA, same extra steps"),
    "shuffled": ("cliora", "CLIORA, shuffled images"),
    "flf": ("cliora", "FLF"),
    "slf": ("cliora", "SLF"),
    "flf_slf": ("cliora", "FLF + SLF"),
    "global": ("cliora", "Global image vector"),
    "none": ("cliora", "No context"),
    "language": ("cliora", "Language context"),
}


def plain_variant(name: str) -> str:
    """The variant of a row when no setting departs from the preset."""
    return "default" if ROWS[name][0] == name else name


def on_shared_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """Only the seeds that every system in `rows` has, if any. Otherwise an ablation would be one of seeds."""
    shared = rows[rows.groupby("seed").name.transform("nunique") == rows.name.nunique()]
    return shared if len(shared) else rows


@cache
def published() -> pd.DataFrame:
    """The paper's numbers. They are only ever shown as quoted, in columns of their own."""
    return pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False, na_values=[""])


class Report:
    """A results folder.

    Args:
        variant: the ``variant`` to show for each system or ablation, such as `Settings.variant`.
    """

    def __init__(self, folder: str | Path, variant: Callable[[str], str] = plain_variant) -> None:
        self.folder, self.variant = Path(folder), variant
        self.tables = {table: read_results(folder, table) for table in TABLES}

    @property
    def corpus(self) -> str:
        return ", ".join(self.tables["results"].corpus.unique())

    def rows(self, names: Iterable[str], table: str = "results", **equal: str) -> pd.DataFrame:
        """The rows of these systems or ablations, in order, with a ``name`` and a ``label`` column."""
        frame = self.tables[table]
        for column, value in equal.items():
            frame = frame[frame[column] == value]
        parts = []
        for name in names:
            system, label = ROWS[name]
            own = frame[(frame.system == system) & (frame.variant == self.variant(name))]
            parts.append(own.assign(name=name, label=label))
        return pd.concat(parts, ignore_index=True)
