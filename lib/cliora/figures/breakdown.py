"""Grounding by the phrase's type and by its box's size, each beside its ceiling."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from cliora.evaluation.analysis import SIZES
from cliora.figures.captions import caption
from cliora.figures.series import draw_bars, legend, panels
from cliora.figures.style import INK
from cliora.figures.table import Table, number, summary

Outcomes = Mapping[str, pd.DataFrame | Sequence[pd.DataFrame]]
_CEILING, _BY_TYPE, _BY_SIZE = "Best region", "By type of phrase", "By size of box, in quarters"
_NAMES = {"bodyparts": "body parts", "notvisual": "not visual"}


def grounding_table(systems: Outcomes, basis: str = "") -> Table | None:
    """Grounding accuracy by type and by size; None without grounded phrases.

    Args:
        systems: by name, the `outcomes` of one split: a frame, or one for each seed.
        basis: for the caption: the data, the preset and the seeds.
    """
    if (rows := _rates(systems)).empty:
        return None
    header, cells, starts = ["Phrases", "Count", *rows.label.unique()], list[list[str]](), dict[str, int]()
    for (view, name), own in rows.groupby(["view", "group"], sort=False):
        starts.setdefault(view, len(cells))
        values = (summary(own.value[own.label == label]) for label in header[2:])
        cells.append([name, str(own.phrases.iloc[0]), *values, number(own.ceiling.max())])
    header += [_CEILING] if rows.ceiling.notna().any() else []
    lines, groups = tuple(tuple(row[: len(header)]) for row in cells), tuple((r, view) for view, r in starts.items())
    return Table(_caption(rows, basis), tuple(header), lines, groups=groups)


def plot_grounding(systems: Outcomes, basis: str = "") -> Figure | None:
    """`grounding_table` as bars, each group inside the outline of its ceiling."""
    if (rows := _rates(systems)).empty:
        return None
    views = rows.groupby("view", sort=False)
    figure, row = panels(len(views), 0.65 + views.group.nunique().max() * (0.12 + 0.06 * rows.label.nunique()))
    for axes, (view, own) in zip(row, views, strict=True):
        groups = own.groupby("group", sort=False)[["phrases", "ceiling"]].max()
        draw_bars(axes, own, "group", list(groups.index), across=True)
        if groups.ceiling.notna().any():
            axes.barh(range(len(groups)), groups.ceiling, 0.8, fill=False, edgecolor=INK, linewidth=0.6, label=_CEILING)
        axes.set_yticks(range(len(groups)), [f"{name} ({count:,})" for name, count in groups.phrases.items()])
        axes.set(title=view, xlabel="Grounding accuracy (%)", xlim=(0, 101), ylim=(len(groups) - 0.4, -0.6))
    return legend(figure, f"{_caption(rows, basis)} The number of phrases is in brackets.")


def _rates(systems: Outcomes) -> pd.DataFrame:
    """Each system's and seed's accuracy in each group, with the group's number of ``phrases`` and its ``ceiling``."""
    rates = []
    for label, frames in systems.items():
        for seed, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            phrases = frame[frame.grounded.notna()].astype({"reachable": float})
            typed = phrases.assign(group=phrases.label.str.split("/")).explode("group")
            typed = typed[typed.group != ""].replace({"group": _NAMES})
            types = typed.group.value_counts().index if typed.group.nunique() > 1 else []
            groups = {(_BY_TYPE, name): typed[typed.group == name] for name in types}
            groups |= {(_BY_SIZE, name): phrases[phrases.box_size == name] for name in SIZES}
            for key, own in groups.items():
                if len(own):
                    rates.append((label, seed, *key, 100 * own.grounded.mean(), len(own), 100 * own.reachable.mean()))
    return pd.DataFrame(rates, columns=["label", "seed", "view", "group", "value", "phrases", "ceiling"])


def _caption(rows: pd.DataFrame, basis: str) -> str:
    typed = "type of phrase and by " if _BY_TYPE in set(rows.view) else ""
    text = caption(f"Grounding accuracy by {typed}the reference box's share of its picture", basis, rows)
    return f"{text} Best region is the ceiling for any one region." if rows.ceiling.notna().any() else text
