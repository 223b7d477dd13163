"""The rows of a results folder that belong together, under the names that figures give them."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import pandas as pd

from cliora.evaluation.parts import PART_METRICS
from cliora.evaluation.results import TABLES, read_config, read_results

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
    "cpcfg": ("cpcfg", "C-PCFG"),
    "cpcfg_encoder": ("cpcfg", "C-PCFG, pretrained encoder"),
    "cpcfg_uniform": ("cpcfg", "C-PCFG, uniform start"),
    "vcpcfg": ("vcpcfg", "VC-PCFG"),
    "vgnsl": ("vgnsl", "VG-NSL"),
    "vgnsl_hi": ("vgnsl_hi", "VG-NSL+HI"),
    "diora_random_words": ("diora", "DIORA†"),
    "cliora_random_words": ("cliora", "CLIORA†"),
    "ensemble": ("ensemble", "Ensemble"),
    "maf_star": ("maf_star", "MAF*"),
    "maf": ("maf", "MAF (trained on given phrases)"),
    "diora_maf_star": ("diora_maf_star", "DIORA + MAF*"),
    "diora_released": ("diora", "DIORA as released"),
    "to_pooled": ("diora", "+ pooled composition, scaled start"),
    "to_zero_scores": ("diora", "+ W starts at zero"),
    "to_averaging": ("diora", "+ weight averaging"),
    "to_minimum_risk": ("diora", "+ minimum-risk trees"),
    "untrained": ("diora", "Control: that DIORA, untrained"),
    "cliora_released": ("cliora", "CLIORA as released"),
    "to_our_chart": ("cliora", "+ our chart and span weights"),
    "to_labels": ("cliora", "+ label loss, scaled word scores"),
    "to_prior": ("cliora", "+ size and rank prior"),
    "to_head_word": ("cliora", "+ last word as head"),
}
_VARIANTS = {"cpcfg_encoder": "pretrained_encoder", "cpcfg_uniform": "uniform_start"}


def plain_variant(name: str) -> str:
    """The variant of a row when no setting departs from the preset."""
    system = ROWS[name][0]
    return "default" if system == name else _VARIANTS.get(name, name.removeprefix(f"{system}_"))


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
        results = self.tables["results"]
        of_parts = results.metric.str.startswith(PART_METRICS).astype(bool)
        self.tables |= {"results": results[~of_parts], "parts": results[of_parts]}  # VLGrammar's stand apart

    @property
    def corpus(self) -> str:
        return ", ".join(self.tables["results"].corpus.unique())

    @property
    def objects_are_real(self) -> bool:
        """Whether VLGrammar's results are from a folder of the user's, and not from the generator."""
        return not read_config(self.folder).get("parts", {}).get("objects", "generated/").startswith("generated/")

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
