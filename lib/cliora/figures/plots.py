"""Plots of a run's results. Each returns None if the results have nothing for it, and has its caption as its label."""

from collections.abc import Sequence

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cliora.evaluation.metrics import LABELS, LONGEST
from cliora.figures.captions import HEADLINE, caption_of, dagger, title_of
from cliora.figures.report import Report
from cliora.figures.series import TICKS, draw_bars, draw_dots, draw_lines, in_percent, legend, panels
from cliora.figures.style import GREY, INK, SMALL, SMALLEST, page
from cliora.figures.tables import CAPTIONS_ONLY, CONTEXTS, CONTROLS, FUSIONS, PLUS, WITH_IMAGES
from cliora.systems import SYSTEMS
from cliora.systems.catalogue import BUILT_IN

_CURVES = ("val_reconstruction", "val_corpus_f1", "val_grounding_accuracy")


def _models(report: Report, *papers: str) -> Sequence[str]:
    """These rows of the paper's model or, in results that have only ours, those."""
    return papers if len(report.rows(papers, "curves")) or len(report.rows(papers)) else PLUS


def plot_recall_by_label(report: Report) -> Figure | None:
    """Figure 3: recall of the six commonest labels, and both F1 scores, on the validation split."""
    ticks = {f"recall_{label}": label for label in LABELS} | {"corpus_f1": "CF1", "sentence_f1": "SF1"}
    rows = report.scores(["right", *_models(report, "diora", "cliora"), *report.own], "val", ticks)
    if rows.empty:
        return None
    figure, (axes,) = panels(1, 1.9)
    order = [tick for metric, tick in ticks.items() if metric in set(rows.metric)]
    draw_bars(axes, rows.assign(tick=rows.metric.map(ticks)), "tick", order)
    axes.axvline(len(order) - 2.5, color=GREY, linewidth=0.6, linestyle=":")
    axes.set(ylabel="Recall or F1 (%)", ylim=(0, 100), xlim=(-0.55, len(order) - 0.45))
    axes.tick_params(axis="x", labelsize=SMALL if page().column > 4 else SMALLEST)
    subject = "Recall by the constituent's label, with corpus F1 (CF1) and sentence F1 (SF1)"
    return legend(figure, caption_of(report, subject, "val", rows, "Lines are the mean ±"))


def plot_recall_by_length(report: Report) -> Figure | None:
    """Figure 4: recall by constituent length, on the validation split."""
    lengths = {f"recall_length_{length}": length for length in range(2, LONGEST + 1)}
    rows = report.scores(["right", *_models(report, "diora", "cliora"), *report.own], "val", lengths)
    if rows.empty:
        return None
    figure, (axes,) = panels(1, 1.9)
    draw_lines(axes, rows := rows.assign(length=rows.metric.map(lengths)), "length", rows.label)
    ticks = range(2, rows.length.max() + 1, 2)
    axes.set_xticks(ticks, [_length_label(length, LONGEST) for length in ticks])
    axes.set(xlabel="Constituent length (words)", ylabel="Recall (%)", ylim=(0, 100))
    in_percent(axes)
    return legend(figure, caption_of(report, "Recall by the constituent's length", "val", rows, "Bands are the mean ±"))


def plot_constituents(report: Report, longest: int = 12) -> Figure | None:
    """Figure 11: the share of the validation split's reference constituents with each label and length."""
    rows = report.tables["constituents"]
    rows = rows[(rows.split == "val") & (rows.variant == report.variant("right"))]
    if not rows.label.isin(LABELS).any():
        return None
    rows = rows.assign(label=rows.label.where(rows.label.isin(LABELS), "Other"), length=rows.length.clip(upper=longest))
    grid = rows.pivot_table("value", "label", "length", "sum") * 100 / rows.value.sum()
    grid = grid.reindex([label for label in (*LABELS, "Other") if label in grid.index])
    grid.columns = [_length_label(length, longest) for length in grid.columns]
    figure, (axes,) = panels(1, 0.5 + 0.19 * len(grid))
    cells = {"annot": True, "fmt": ".1f", "annot_kws": {"size": SMALLEST}, "linewidths": 1, "cmap": "Blues"}
    sns.heatmap(grid, cbar=False, xticklabels=True, yticklabels=True, ax=axes, **cells)
    axes.set(xlabel="Constituent length (words)", ylabel="")
    axes.tick_params(length=0, rotation=0)
    count = f"{rows.value.sum():,.0f} reference constituents"
    figure.set_label(f"The percentage of the {count} with each label and length ({report.corpus}, val split).")
    return figure


def plot_punctuation(report: Report) -> Figure | None:
    """The trivial trees' corpus F1 on the validation split, with and without punctuation."""
    rows = report.tables["results"]
    rows = rows[rows.system.isin(["left", "right", "random"]) & (rows.split == "val") & (rows.metric == "corpus_f1")]
    rows = rows.assign(
        label=rows.variant.map({"default": "Punctuation removed", "keep_punctuation": "Punctuation kept"}),
        tree=rows.system.map(lambda system: BUILT_IN[system].label),
    ).dropna()
    if rows.empty:
        return None
    figure, (axes,) = panels(1, 1.7, widest=3.3)
    draw_bars(axes, rows, "tree", list(rows.tree.unique()))
    for bars in axes.containers:
        axes.bar_label(bars, fmt="%.1f", size=SMALL, padding=1.5)  # type: ignore[arg-type]
    axes.set(ylabel="Corpus F1", ymargin=0.12)
    in_percent(axes)
    axes.grid(False)
    return legend(figure, f"The trivial trees, scored with and without punctuation ({report.corpus}, val split).")


def plot_ablations(report: Report) -> Figure | None:
    """Tables 4 and 6 with both controls: each seed's corpus F1, and their mean and deviation."""
    further, held_out = [*report.own_systems(starts_from="diora"), *CONTROLS], report.shown_split()
    groups = {("Which fusion", held_out): (*FUSIONS, *further), ("What the fusion sees", "val"): (*CONTEXTS, *further)}
    found = {key: report.paired(report.rows(own, split=key[1], metric="corpus_f1")) for key, own in groups.items()}
    found = {key: rows for key, rows in found.items() if rows.name.nunique() > 1}
    if not found:
        return None
    figure, row = panels(len(found), 0.7 + 0.23 * max(rows.name.nunique() for rows in found.values()), sharex=True)
    for axes, ((title, split), rows) in zip(row, found.items(), strict=True):
        kinds = rows.name.isin(CONTROLS).map({False: "Ablation", True: "Control"})
        draw_dots(axes, rows.assign(series=kinds), ["Ablation", "", "Control"], list(rows.label.unique()))
        axes.set(title=f"{title} ({split})", xlabel="Corpus F1")
    for axes in row:  # which share their scale
        in_percent(axes, "x")
    splits = " and ".join(dict.fromkeys(split for _, split in found))
    return legend(figure, caption_of(report, "The ablations", splits, pd.concat(found.values()), TICKS))


def plot_comparison(report: Report) -> Figure | None:
    """Table 1's trained systems: each seed's corpus F1, beside right branching."""
    split = report.shown_split()
    rows = report.scores([*CAPTIONS_ONLY, *WITH_IMAGES, *PLUS, *report.own, "ensemble"], split, ["corpus_f1"])
    if set(rows.name) <= {"diora", "cliora", *PLUS}:
        return None
    images, text, vote, other = "Captions and images", "Captions only", "A vote", "Another program"
    kinds = dict.fromkeys((*CAPTIONS_ONLY, "diora_plus"), text) | {"ensemble": vote}
    for name, entry in report.own.items():
        kinds[name] = other if "file" in entry else images if entry.get("images", True) else text
    figure, (axes,) = panels(1, 0.5 + 0.18 * rows.name.nunique())
    rows = rows.assign(series=rows.name.map(kinds).fillna(images))
    draw_dots(axes, rows, [images, text, vote, other], list(rows.label.unique()))
    for value in report.rows(["right"], split=split, metric="corpus_f1").value[:1]:
        axes.axvline(value, color=INK, linewidth=0.8, linestyle=":", label="Right branching")
    axes.set(xlabel="Corpus F1")
    in_percent(axes, "x")
    caption = caption_of(report, "The parsers, by what they learn from", split, rows, TICKS)
    return legend(figure, f"{caption} {dagger(rows.name)}".strip())


def _length_label(length: int, longest: int) -> str:
    return f"{length}+" if length == longest else str(length)


def plot_curves(report: Report, names: Sequence[str] | None = None, metrics: Sequence[str] = _CURVES) -> Figure | None:
    """Validation figures during training. A system counts its epochs on from the last of the one that it starts from.

    Args:
        names: by default DIORA, CLIORA, the control with as many steps, and the user's systems.
        metrics: of ``curves.csv``. One that was measured only once is no curve, and is left out if others are.
    """
    names = (*_models(report, "diora", "continued", "cliora"), *report.own_systems()) if names is None else names
    within = report.rows(names, "steps").rename(columns={"epochs": "epoch"})
    rows = report.paired(pd.concat([report.rows(names, "curves"), within], ignore_index=True))
    rows = rows[rows.metric.isin(metrics)].astype({"epoch": float, "value": float})
    if rows.empty:
        return None
    lines, joins = [], set()
    for (name, seed), own in rows.groupby(["name", "seed"], sort=False):
        start = report.own[name].get("starts_from") if name in report.own else getattr(SYSTEMS[name].start, "name", "")
        before = report.rows({start} & {*SYSTEMS, *report.own}, "curves")
        if len(before := before[before.seed == seed]):
            joins.add(last := before.epoch.max())
            if own.epoch.min() > 0:  # it was not measured before its first step, so its line begins where that ended
                ended = before[(before.epoch == last) & before.metric.isin(own.metric)]
                lines.append(ended.assign(label=own.label.iloc[0]))
            own = own.assign(epoch=own.epoch + last)
        lines.append(own)
    drawn = pd.concat(lines, ignore_index=True)
    points = drawn.groupby("metric").epoch.nunique()
    shown = [metric for metric in metrics if points.get(metric, 0) >= min(2, points.max())]
    text, seeds = caption_of(report, "Training", "val", rows, "Bands are the mean ±"), {}
    if drawn.groupby(["label", "seed"]).epoch.max().groupby("label").nunique().max() > 1:  # such seeds have no mean
        text = caption_of(report, "Training", "val", rows, "") + " Each line is one seed, and ends where it stopped."
        joins, seeds = set(), {"units": "seed", "estimator": None}
    elif any(drawn.epoch.min() < join for join in joins):
        text += " The dotted line ends the warm start."
    figure, row = panels(len(shown), 1.95)
    for axes, metric in zip(row, shown, strict=True):
        own = drawn[drawn.metric == metric]
        draw_lines(axes, own, "epoch", rows.label, markevery=slice(-1, None), **seeds)
        for join in (join for join in joins if own.epoch.min() < join):
            axes.axvline(join, color=INK, linewidth=0.5, linestyle=":")
        axes.set(xlabel="Epoch", title=title_of(metric.removeprefix("val_")))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        if metric.removeprefix("val_") in HEADLINE:
            in_percent(axes)
    return legend(figure, text)
