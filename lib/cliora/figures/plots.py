"""The paper's charts. Each returns None if the results have nothing for it. Spreads are unbiased deviations."""

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cliora.evaluation.metrics import LABELS, LONGEST
from cliora.figures.report import Report
from cliora.figures.style import GREY, INK, PALETTE
from cliora.systems.catalogue import BUILT_IN

_COLOURS = {
    BUILT_IN[name].label: colour
    for name, colour in {
        "right": GREY,
        "diora": PALETTE[0],
        "cliora": PALETTE[1],
        "continued": PALETTE[9],
    }.items()
}
_COMPARED = ("right", "diora", "cliora")
_BARS = {"errorbar": "sd", "capsize": 0.2, "err_kws": {"linewidth": 0.8}, "saturation": 1}


def plot_recall_by_label(report: Report) -> Figure | None:
    """Figure 3: recall of the six commonest labels, and both F1 scores, on the validation split."""
    ticks = {f"recall_{label}": label for label in LABELS}
    ticks |= {"corpus_f1": "Corpus\nF1", "sentence_f1": "Sentence\nF1"}
    rows = report.rows(_COMPARED, split="val")
    rows = rows[rows.metric.isin(ticks)].assign(tick=lambda frame: frame.metric.map(ticks))
    if rows.empty:
        return None
    figure, axes = plt.subplots(figsize=(5.5, 2.6))
    order = [tick for tick in ticks.values() if tick in set(rows.tick)]
    sns.barplot(rows, x="tick", y="value", hue="label", order=order, palette=_COLOURS, ax=axes, **_BARS)
    axes.axvline(len(order) - 2.5, color=GREY, linewidth=0.6, linestyle=":")
    axes.set(xlabel="", ylabel="Recall or F1 (%, val)", ylim=(0, 100))
    sns.move_legend(axes, "lower center", bbox_to_anchor=(0.5, 1), ncols=3, title=None)
    return figure


def plot_recall_by_length(report: Report) -> Figure | None:
    """Figure 4: recall by constituent length, on the validation split."""
    rows = report.rows(_COMPARED, split="val")
    rows = rows[rows.metric.str.startswith("recall_length_")]
    if rows.empty:
        return None
    rows = rows.assign(length=rows.metric.str.removeprefix("recall_length_").astype(int))
    figure, axes = plt.subplots(figsize=(5.5, 2.6))
    sns.lineplot(rows, x="length", y="value", hue="label", errorbar="sd", marker="o", palette=_COLOURS, ax=axes)
    lengths = range(2, rows.length.max() + 1, 2)
    axes.set_xticks(lengths, [_length_label(length, LONGEST) for length in lengths])
    axes.set(xlabel="Constituent length (words)", ylabel="Recall (%, val)", ylim=(-2, 102))
    sns.move_legend(axes, "lower center", bbox_to_anchor=(0.5, 1), ncols=3, title=None)
    return figure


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
    figure, axes = plt.subplots(figsize=(5.5, 2.5))
    scale = {"label": "Share of constituents (%, val)"}
    sns.heatmap(
        grid,
        annot=True,
        fmt=".1f",
        annot_kws={"size": 7},
        cmap="Blues",
        linewidths=1,
        cbar_kws=scale,
        ax=axes,
    )
    axes.set(xlabel="Constituent length (words)", ylabel="")
    axes.tick_params(length=0, rotation=0)
    return figure


def plot_punctuation(report: Report) -> Figure | None:
    """The trivial trees' corpus F1 on the validation split, with and without punctuation."""
    rows = report.tables["results"]
    rows = rows[rows.system.isin(["left", "right", "random"]) & (rows.split == "val") & (rows.metric == "corpus_f1")]
    if rows.empty:
        return None
    rows = rows.assign(
        Punctuation=rows.variant.map({"default": "removed", "keep_punctuation": "kept"}),
        label=rows.system.map(lambda system: BUILT_IN[system].label),
    )
    figure, axes = plt.subplots(figsize=(4.2, 2.4))
    colours = {"removed": PALETTE[0], "kept": GREY}
    sns.barplot(rows, x="label", y="value", hue="Punctuation", palette=colours, errorbar=None, saturation=1, ax=axes)
    for bars in axes.containers:
        axes.bar_label(bars, fmt="%.1f", size=8)  # type: ignore[arg-type]
    axes.set(xlabel="", ylabel="Corpus F1 (val)")
    return figure


def plot_curves(report: Report, names: tuple[str, ...] = ("diora", "continued", "cliora")) -> Figure | None:
    """Validation figures after each epoch. What starts from DIORA counts its epochs on from DIORA's last."""
    rows = report.paired(report.rows(names, "curves"))
    if rows.empty:
        return None
    warm_up = report.rows(["diora"], "curves").epoch.max()
    rows = rows.assign(epoch=rows.epoch.where(rows.name == "diora", rows.epoch + warm_up))
    last = rows[(rows.name == "diora") & (rows.epoch == warm_up)]  # the others' lines begin there
    starts = [last.assign(label=label) for label in rows.label[rows.name != "diora"].unique()]
    rows = pd.concat([rows, *starts], ignore_index=True)
    titles = {"val_reconstruction": "Reconstruction loss", "val_corpus_f1": "Corpus F1"}
    titles["val_grounding_accuracy"] = "Grounding accuracy"
    titles = {metric: title for metric, title in titles.items() if metric in set(rows.metric)}
    figure, panels = plt.subplots(1, len(titles), figsize=(2.4 * len(titles) + 0.3, 2.5), sharex=True, squeeze=False)
    colours = dict(zip(rows.label.unique(), PALETTE[2:] * 2, strict=False)) | _COLOURS
    for axes, (metric, title) in zip(panels[0], titles.items(), strict=True):
        own = rows[rows.metric == metric]
        sns.lineplot(own, x="epoch", y="value", hue="label", errorbar="sd", marker="o", palette=colours, ax=axes)
        axes.set(xlabel="Epoch", ylabel="", title=f"{title} (val)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend().remove()
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def plot_ablations(report: Report) -> Figure | None:
    """Tables 4 and 6 with both controls: each seed's corpus F1, and their mean and deviation."""
    held_out = "test" if (report.tables["results"].split == "test").any() else "val"
    controls, own = ("continued", "shuffled"), report.own_systems(starts_from="diora")
    groups = {
        f"Which fusion ({held_out})": (held_out, ("diora", "flf", "slf", "flf_slf", *own, *controls)),
        "What the fusion sees (val)": ("val", ("cliora", "global", "none", "language", *own, *controls)),
    }
    found = {title: report.rows(names, split=split, metric="corpus_f1") for title, (split, names) in groups.items()}
    found = {title: report.paired(rows) for title, rows in found.items() if rows.name.nunique() > 1}
    if not found:
        return None
    figure, panels = plt.subplots(1, len(found), figsize=(3.8 * len(found), 2.6), sharex=True, squeeze=False)
    for axes, (title, rows) in zip(panels[0], found.items(), strict=True):
        summary: pd.DataFrame = rows.groupby(["name", "label"], sort=False).value.agg(["mean", "std"])
        for y, ((name, _), (mean, deviation)) in enumerate(summary.iterrows()):
            seeds = rows.value[rows.name == name]
            axes.errorbar(mean, y, xerr=deviation, fmt="D", color=GREY if name in controls else PALETTE[0], capsize=2)
            if len(seeds) > 1:
                axes.plot(
                    seeds,
                    [y + 0.25] * len(seeds),
                    "|",
                    color=INK,
                    markersize=4,
                    markeredgewidth=0.8,
                    markeredgecolor=INK,
                )
        axes.set_yticks(range(len(summary)), summary.index.get_level_values("label"))
        axes.set(title=title, xlabel="Corpus F1", ylim=(len(summary) - 0.4, -0.6))
        axes.grid(axis="x", linewidth=0.4)
    counts = sorted({count for rows in found.values() for count in rows.groupby("name").size()})
    spread = f"Mean and deviation of {' or '.join(map(str, counts))} seeds; each tick is a seed."
    figure.supxlabel(("One seed, so no spread." if counts == [1] else spread) + " Grey rows are controls.", size=8)
    return figure


def plot_comparison(report: Report) -> Figure | None:
    """Table 1's trained systems: each seed's corpus F1, beside right branching."""
    text = ("cpcfg", "cpcfg_encoder", "cpcfg_uniform", "diora_random_words", "diora")
    names = (*text, "vgnsl", "vgnsl_hi", "vcpcfg", "cliora_random_words", "cliora", "ensemble", *report.own)
    split = "test" if (report.tables["results"].split == "test").any() else "val"
    rows = report.rows(names, split=split, metric="corpus_f1")
    if set(rows.name) <= {"diora", "cliora"}:
        return None
    kinds = dict.fromkeys(text, "captions") | {"ensemble": "a vote"}
    kinds |= {name: "captions" for name, entry in report.own.items() if not entry.get("images", True)}
    rows = rows.assign(Training=rows.name.map(kinds).fillna("captions and images"))
    figure, axes = plt.subplots(figsize=(5.5, 0.24 * rows.name.nunique() + 1))
    colours = {"captions": PALETTE[0], "captions and images": PALETTE[1], "a vote": GREY}
    sns.barplot(rows, x="value", y="label", hue="Training", palette=colours, errorbar=None, saturation=1, ax=axes)
    sns.stripplot(rows, x="value", y="label", color=INK, size=3, jitter=False, ax=axes)
    for value in report.rows(["right"], split=split, metric="corpus_f1").value[:1]:
        axes.axvline(value, color=INK, linewidth=0.8, linestyle=":", label="right branching")
    axes.set(xlabel=f"Corpus F1 ({split}); each dot is a seed", ylabel="")
    axes.legend(loc="lower center", bbox_to_anchor=(0.3, 1), ncols=4, columnspacing=1)
    return figure


def _length_label(length: int, longest: int) -> str:
    return f"{length}+" if length == longest else str(length)
