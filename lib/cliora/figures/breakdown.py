"""Grounding by the phrase's type and by its box's size, each beside its ceiling."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from cliora.evaluation.analysis import SIZES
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
    rows, groups = _rates(systems)
    if rows.empty:
        return None
    labels, has_ceiling = list(rows.label.unique()), groups.ceiling.notna().any()
    cells, starts = list[tuple[str, ...]](), dict[str, int]()
    for (view, name), group in groups.iterrows():
        starts.setdefault(view, len(cells))
        own = rows[(rows.view == view) & (rows.group == name)]
        values = (summary(own.value[own.label == label]) for label in labels)
        cells.append((name, str(int(group.phrases)), *values, *[number(group.ceiling)] * int(has_ceiling)))
    header = "Phrases", "Count", *labels, *[_CEILING] * int(has_ceiling)
    return Table(
        _caption(rows, groups, basis), header, tuple(cells), groups=tuple((r, view) for view, r in starts.items())
    )


def plot_grounding(systems: Outcomes, basis: str = "") -> Figure | None:
    """`grounding_table` as bars, each group inside the outline of its ceiling."""
    rows, groups = _rates(systems)
    if rows.empty:
        return None
    views = groups.index.unique("view")
    tallest = max(len(groups.loc[view]) for view in views)
    figure, row = panels(len(views), 0.65 + tallest * (0.12 + 0.06 * rows.label.nunique()))
    for axes, view in zip(row, views, strict=True):
        own = groups.loc[view]
        draw_bars(axes, rows[rows.view == view], "group", list(own.index), across=True)
        if own.ceiling.notna().any():
            axes.barh(range(len(own)), own.ceiling, 0.8, fill=False, edgecolor=INK, linewidth=0.6, label=_CEILING)
        axes.set_yticks(range(len(own)), [f"{name} ({count:,})" for name, count in own.phrases.items()])
        axes.set(title=view, xlabel="Grounding accuracy (%)", xlim=(0, 101), ylim=(len(own) - 0.4, -0.6))
    return legend(figure, f"{_caption(rows, groups, basis)} The number of phrases is in brackets.")


def _rates(systems: Outcomes) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each system's and seed's accuracy in each group; and each group's ``phrases`` and ``ceiling``."""
    rates, groups = [], pd.DataFrame()
    for label, frames in systems.items():
        for frame in [frames] if isinstance(frames, pd.DataFrame) else frames:
            phrases = frame[frame.grounded.notna()]
            typed = phrases.assign(group=phrases.label.str.split("/")).explode("group")
            typed = typed[typed.group != ""].replace({"group": _NAMES})
            types = typed.group.value_counts().index if typed.group.nunique() > 1 else []
            own = {(_BY_TYPE, name): typed[typed.group == name] for name in types}
            own |= {(_BY_SIZE, name): phrases[phrases.box_size == name] for name in SIZES}
            if own := {key: part for key, part in own.items() if len(part)}:
                rates += [(label, *key, 100 * part.grounded.mean()) for key, part in own.items()]
                facts = [(*key, len(part), 100 * part.reachable.astype(float).mean()) for key, part in own.items()]
                groups = pd.DataFrame(facts, columns=["view", "group", "phrases", "ceiling"]).set_index(
                    ["view", "group"]
                )
    return pd.DataFrame(rates, columns=["label", "view", "group", "value"]), groups


def _caption(rows: pd.DataFrame, groups: pd.DataFrame, basis: str) -> str:
    typed = "type of phrase and by " * (_BY_TYPE in groups.index.unique("view"))
    caption = f"Grounding accuracy by {typed}the reference box's share of its picture{f' ({basis})' * bool(basis)}."
    caption += " Mean ± one standard deviation." * bool(rows.duplicated(["label", "view", "group"]).any())
    return caption + " Best region is the ceiling for any one region." * bool(groups.ceiling.notna().any())
