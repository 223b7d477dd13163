"""The CLIORA paper's tables, and ours of the ablations from the release and of the user's systems."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from cliora.figures.captions import HEADLINE, caption_of, counting, priors, shown_split, title_of
from cliora.figures.report import Report, plain_variant, published
from cliora.figures.table import ABSENT, Table, number, spread, summary
from cliora.systems.catalogue import BUILT_IN

Groups = Sequence[tuple[str, Sequence[str]]]  # each group's title, and the names of its rows


class _Layout(NamedTuple):
    subject: str
    split: str
    metrics: tuple[str, ...]  # the first is the one that the paper gives
    groups: Groups
    last: tuple[str, Sequence[str]] = ("", ())  # the group that stands under the user's rows
    control: str = ""  # the row that gains in the first metric are over


_F1, _CONTROLS = ("corpus_f1", "sentence_f1"), ("Controls", ("continued", "shuffled"))
_ABLATED = (*_F1, "grounding_accuracy")
CAPTIONS_ONLY = ("cpcfg", "cpcfg_encoder", "cpcfg_uniform", "diora_random_words", "diora")
WITH_IMAGES = ("vgnsl", "vgnsl_hi", "vcpcfg", "cliora_random_words", "cliora")
FUSIONS, CONTEXTS = ("diora", "flf", "slf", "flf_slf"), ("cliora", "global", "none", "language")
_NEVER_BOLD = ("ensemble", "best_binary", "best_region")
_TABLES = {
    "table1": _Layout(
        "Grammar induction",
        "test",
        _F1,
        (("", ("left", "right", "random")), ("Captions only", CAPTIONS_ONLY), ("Captions and images", WITH_IMAGES)),
        ("", ("ensemble", "best_binary")),
    ),
    "table2": _Layout(
        "Phrase grounding",
        "test",
        ("grounding_accuracy", "grounding_accuracy_any_box"),
        (("", ("largest_box",)), ("", ("maf_star", "maf", "cliora"))),
        ("", ("best_region",)),
        "maf_star",
    ),
    "table3": _Layout(
        "Critical concept recall", "test", ("ccrr",), (("", ("diora_maf_star", "cliora")),), control="diora_maf_star"
    ),
    "table4": _Layout(
        "Feature-level (FLF) and score-level (SLF) fusion, without the word loss",
        "test",
        _ABLATED,
        (("", FUSIONS),),
        _CONTROLS,
        "continued",
    ),
    "table6": _Layout("What the fusion sees", "val", _ABLATED, (("", CONTEXTS),), _CONTROLS, "continued"),
}
_TREE_STEPS = ("diora_released", "to_pooled", "to_zero_scores", "to_averaging", "to_minimum_risk", "diora_english")
_BOX_STEPS = ("cliora_released", "to_our_chart", "to_labels", "to_prior", "to_head_word", "cliora_english")
_STEPS = (
    ("Trees", (*_TREE_STEPS, "diora")),
    ("Boxes", (*_BOX_STEPS, "to_our_losses", "cliora")),
    ("Controls", ("untrained", "untrained_english")),
)
_AS_STEPS = {
    "diora_english": "+ right-edge bonus: english",
    "diora": "the teacher in its place: DIORA",
    "cliora_english": "+ unions for plurals: english",
    "cliora": "learned heads and plurals: CLIORA",
}
_MIRRORED = (
    ("", ("left", "right")),
    (
        "Given English",
        ("untrained_english", "diora_english", "cliora_english", "cpcfg", "cpcfg_encoder", "vcpcfg", "vgnsl_hi"),
    ),
    (
        "Given no direction",
        ("untrained", "cpcfg_uniform", "vgnsl", "diora_released", "to_minimum_risk", "diora", "cliora"),
    ),
)
_DECODED = (
    ("Trees", ("right", "cpcfg", "vcpcfg", "diora")),
    ("Boxes", ("maf_star", "maf")),
    ("Both", ("diora_maf_star", "cliora")),
)


def paper_tables(report: Report) -> dict[str, Table]:
    """``table1`` to ``table4``, ``table6``, ``ingredients`` and the user's ``systems``, where there are results."""
    tables = {name: _table(report, layout) for name, layout in _TABLES.items()}
    tables |= {"ingredients": _ingredients(report), "systems": _own(report)}
    return {name: table for name, table in tables.items() if table is not None}


def mirror_table(forwards: Report, backwards: Report) -> Table | None:
    """Each system on a corpus and on its mirror image: the test of a branching bias. None without mirrored rows."""
    shown, groups = shown_split(forwards), (*_MIRRORED, _own_in_both(forwards, backwards))
    names, metrics = [name for _, own in groups for name in own], list(HEADLINE[:2])
    sides = [report.rows(names, split=shown) for report in (forwards, backwards)]
    ahead, behind = (side[side.metric.isin(metrics)] for side in sides)
    both = ahead.merge(behind, on=["name", "seed", "metric"], suffixes=("", "_reversed"))
    if both.empty:
        return None
    metrics, rows = [metric for metric in metrics if metric in set(both.metric)], {}
    for name, own in both.groupby("name", sort=False):
        row = forwards.row(name)
        columns = [own[side][own.metric == metric] for metric in metrics for side in ("value", "value_reversed")]
        cells = [summary(values, not row.seeded) for values in columns]
        label = "DIORA, no teacher" if name == "to_minimum_risk" else row.label
        rows[name] = (label, str(own.seed.nunique()) if row.seeded else ABSENT, *cells)
    subject = "Each system trained and scored on the captions as written, and again with every caption reversed"
    header = ["System", "Seeds", *(title for metric in metrics for title in (title_of(metric), "Reversed"))]
    caption = caption_of(forwards, subject, shown, both) + counting(forwards, metrics) + _longer(forwards)
    return _grouped(caption, header, rows, groups, ())


def decoding_table(plain: Report, helped: Report) -> Table | None:
    """Tables 1 to 3 with no help in decoding, and with the same help for all. None without helped rows."""
    groups = (*_DECODED, _own_in_both(plain, helped))
    shown, names = shown_split(plain), [name for _, own in groups for name in own]
    without, given = (report.rows(names, split=shown) for report in (plain, helped))
    given = given[given.variant.str.split("+").map(lambda parts: "helped" in parts).astype(bool)]
    metrics, rows = [metric for metric in HEADLINE if metric in set(given.metric)], {}
    if not metrics:
        return None
    for name in names:
        sides = [side.value[(side.name == name) & (side.metric == m)] for m in metrics for side in (without, given)]
        if any(map(len, sides)):
            row = helped.row(name)
            rows[name] = (row.label, *(summary(values, not row.seeded) for values in sides))
    header = ["System", *(title for metric in metrics for title in (title_of(metric), "Helped"))]
    subject = "Each model decoded as in its paper, and the same weights with the same help for all"
    caption = caption_of(plain, subject, shown, pd.concat([without, given])) + counting(plain, metrics)
    caption += (
        " The help is a tree of minimum risk with a bonus at the right edge; a prior for large, highly ranked boxes;"
        " the last word as head; unions for plurals; and no scaling of a word to unit length."
    )
    return _grouped(caption + priors(plain, without, metrics), header, rows, groups, range(1, len(header)))


def _own_in_both(first: Report, second: Report) -> tuple[str, list[str]]:
    return "Further systems", [name for name in first.own if name in second.own]


def _table(report: Report, layout: _Layout) -> Table | None:
    shown, metrics, ablation = shown_split(report, layout.split), layout.metrics, layout.last == _CONTROLS
    further = report.own_systems(starts_from="diora") if ablation else list(report.own)
    groups = (*layout.groups, ("Further systems", further), layout.last)
    names = [name for _, own in groups for name in own]
    ours = pd.concat([report.rows(names, table, split=shown) for table in ("results", "bounds")])
    ours = ours[ours.metric.isin(metrics)]
    ours = report.paired(ours) if ablation else ours
    if ours.name.nunique() < 1 + ablation or set(ours.name) <= {"best_region", "largest_box"}:
        return None
    metrics = tuple(m for m in metrics if m in _F1 or not ablation or m in set(ours.metric))
    gains = {name: report.gain(name, layout.control, shown, metrics[0]) for name in names} if layout.control else {}
    coverage = _coverage(ours)
    if ablation and not any(gains.values()):
        gains = {name: report.seed_gain(name, layout.control, shown) for name in set(ours.name) - {"diora"}}
        coverage = "a paired 95% interval over seeds alone"
    benchmark = "MSCOCO" if "coco" in report.corpus.lower() else "Flickr30k"
    quoted = published().set_index(["corpus", "split", "metric", "system", "variant"])
    rows = {}
    for name in names:
        own, row = ours[ours.name == name], report.row(name)
        key = (benchmark.lower(), layout.split, metrics[0], row.system, plain_variant(name) if name in BUILT_IN else "")
        quote = spread(*quoted.loc[key, ["mean", "std"]]) if key in quoted.index else ABSENT
        if own.empty and (ablation or quote == ABSENT):
            continue
        cells = [summary(own.value[own.metric == metric], not row.seeded) for metric in metrics]
        cells += [_interval(gains.get(name))] if any(gains.values()) else []
        rows[name] = (row.label, str(own.seed.nunique()) if row.seeded and len(own) else ABSENT, *cells, quote)
    header = [
        "System",
        "Seeds",
        *("Accuracy" if m == metrics[0] == "grounding_accuracy" else title_of(m) for m in metrics),
    ]
    caption = caption_of(report, layout.subject, shown, ours) + counting(report, metrics)
    caption += "" if ablation else priors(report, ours, metrics)
    caption += " †: random word vectors." * any("random_words" in name for name in rows if name in BUILT_IN)
    if any(gains.values()):
        header.append(f"Gain over {'extra steps' if ablation else report.row(layout.control).label}")
        caption += f" The gain is in {'corpus F1' if ablation else header[2]}, with {coverage}."
    if any(row[-1] != ABSENT for row in rows.values()):
        header.append("Paper (quoted)")
        caption += f" Quoted from Wan et al. (2022): {header[2]} on {benchmark}, with other data and protocol."
    return _grouped(caption, header, rows, groups, range(2, 2 + len(metrics)))


def _own(report: Report) -> Table | None:
    """Each of the user's rows under the system that it is compared with, and its gain over that."""
    shown = shown_split(report)
    controls = {name: entry["control"] for name, entry in report.own.items() if len(report.rows([name], split=shown))}
    groups = [("", [head, *(n for n in controls if controls[n] == head)]) for head in dict.fromkeys(controls.values())]
    ours = report.rows([name for _, own in groups for name in own], split=shown)
    ours = ours[ours.metric.isin(HEADLINE)]
    if ours.empty:
        return None
    metrics, rows = [metric for metric in HEADLINE if metric in set(ours.metric)], {}
    for name, own in ours.groupby("name", sort=False):
        row, cells = report.row(name), []
        for metric in metrics:
            gain = report.gain(name, controls[name], shown, metric) if name in controls else None
            cells += [summary(own.value[own.metric == metric], not row.seeded), _interval(gain)]
        rows[name] = (row.label, *cells)
    caption = caption_of(report, "Further systems, each under the one that it is compared with", shown, ours)
    gained = any(cell != ABSENT for row in rows.values() for cell in row[2::2])
    caption += counting(report, metrics) + f" Each gain has {_coverage(ours)}." * gained
    header = ["System", *(title for metric in metrics for title in (title_of(metric), "Gain"))]
    return _grouped(caption, header, rows, groups, range(1, len(header), 2))


def _ingredients(report: Report) -> Table | None:
    shown = shown_split(report)
    ours = report.paired(report.rows([name for _, own in _STEPS for name in own], split=shown))
    if not ours.name.str.startswith("to_").any():
        return None
    metrics = [metric for metric in HEADLINE if metric in set(ours.metric)]
    rows = {
        name: (
            _AS_STEPS.get(name, report.row(name).label),
            str(own.seed.nunique()),
            *(summary(own.value[own.metric == metric]) for metric in metrics),
        )
        for name, own in ours.groupby("name", sort=False)
    }
    subject = "From the release to the default, one change at a time, at one size"
    caption = caption_of(report, subject, shown, ours) + counting(report, metrics) + _longer(report)
    return _grouped(caption, ["System", "Seeds", *map(title_of, metrics)], rows, _STEPS, range(2, 2 + len(metrics)))


def _longer(report: Report) -> str:
    """After a space, that the default's warm start had more steps than the other formulations'; or nothing."""
    ours, theirs = report.epochs("diora"), report.epochs("diora_english")
    said = f" With the teacher, DIORA trains for {ours} epochs; without, for {theirs}."
    return said if ours and theirs and ours != theirs else ""


def _grouped(
    caption: str, header: Sequence[str], rows: Mapping[str, tuple[str, ...]], groups: Groups, scores: Sequence[int]
) -> Table:
    """The `rows` in their groups. In the columns of `scores`, the best single system is bold."""
    names, starts = list[str](), []
    for title, own in groups:
        if found := [name for name in own if name in rows and name not in names]:
            starts.append((len(names), title))
            names += found
    table = Table(caption, tuple(header), tuple(rows[name][: len(header)] for name in names), groups=tuple(starts))
    return table.with_best(scores, [index for index, name in enumerate(names) if name not in _NEVER_BOLD])


def _interval(gain: dict[str, float] | None) -> str:
    return "{} [{}, {}]".format(*(number(value, signed=True) for value in gain.values())) if gain else ABSENT


def _coverage(rows: pd.DataFrame) -> str:
    several = rows.groupby("name").seed.nunique().max() > 1
    return f"a paired 95% interval over {'seeds and images' if several else 'images alone: one seed shows no spread'}"
