"""The CLIORA paper's tables, and ours: which rows and which columns each has."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from cliora.figures.captions import CHOOSING, HEADLINE, SPLITS, dagger, headlines, table_caption, title_of
from cliora.figures.report import Report, plain_variant, published
from cliora.figures.table import Column, Groups, Table, number, spread, summary, table_of
from cliora.systems.catalogue import ADDITIONS, PLUS_VARIANTS


class Layout(NamedTuple):
    """A table of scores. To add one, give it an entry in `TABLES`."""

    subject: str
    metrics: tuple[str, ...]  # the first is the one that the paper gives, and that gains are in
    groups: Groups
    control: str = ""  # the row that gains are over
    ablation: bool = False  # its rows are shown on the seeds that they share
    split: str = "test"
    gained: int = 1  # how many of the metrics have a column of gains
    start: str = "diora"  # an ablation shows the user's systems that go on from this one


FURTHER = ("Further systems", ())  # the place of the user's rows
CAPTIONS_ONLY = ("cpcfg", "cpcfg_encoder", "cpcfg_uniform", "diora_random_words", "diora")
WITH_IMAGES = ("vgnsl", "vgnsl_hi", "vcpcfg", "cliora_random_words", "cliora")
FUSIONS, CONTEXTS = ("diora", "flf", "slf", "flf_slf"), ("cliora", "global", "none", "language")
PLUS = ("diora_plus", "cliora_plus")
CONTROLS, BOUNDS = ("continued", "shuffled"), ("best_binary", "best_region")
_F1, _BOXES = ("corpus_f1", "sentence_f1"), ("grounding_accuracy", "grounding_accuracy_any_box")
_BASELINES = ("left", "right", "random", "counts")
_PARSERS = ("", _BASELINES), ("Captions only", CAPTIONS_ONLY), ("Captions and images", WITH_IMAGES)
_OURS = "Ours, not the paper's"
_GROUNDERS = ("", ("largest_box",)), ("", ("maf_star", "maf", "cliora")), (_OURS, ("cliora_plus",))
_BOTH = ("", ("diora_maf_star", "cliora")), (_OURS, ("diora_plus_maf_star", "cliora_plus"))
_ADDED = ("", ("cliora_plus", *ADDITIONS)), ("Extension and controls", tuple(PLUS_VARIANTS)), FURTHER
_ABLATED, _UNDER_ABLATIONS = (*_F1, "grounding_accuracy"), (FURTHER, ("Controls", CONTROLS))
_ADDITIONS = (*HEADLINE, "long_subject_recall")
_FUSION = "Feature-level (FLF) and score-level (SLF) fusion. The rows of those names have no word loss"
TABLES = {
    "table1": Layout("Grammar induction", _F1, (*_PARSERS, (_OURS, PLUS), FURTHER, ("", ("ensemble", "best_binary")))),
    "table2": Layout("Phrase grounding", _BOXES, (*_GROUNDERS, FURTHER, ("", ("best_region",))), "maf_star"),
    "table3": Layout("Critical concept recall", ("ccrr",), (*_BOTH, FURTHER), "diora_maf_star"),
    "table4": Layout(_FUSION, _ABLATED, (("", FUSIONS), *_UNDER_ABLATIONS), "continued", ablation=True),
    "table6": Layout("What the fusion sees", _ABLATED, (("", CONTEXTS), *_UNDER_ABLATIONS), "continued", True, "val"),
    "plus": Layout(
        "CLIORA+ without each of its additions", _ADDITIONS, _ADDED, "cliora_plus", True, gained=2, start="diora_plus"
    ),
}
_MIRRORED = (
    ("", ("left", "right")),
    ("Given English", ("cpcfg", "cpcfg_encoder", "vcpcfg", "vgnsl_hi")),
    ("Given no direction", ("untrained", "cpcfg_uniform", "vgnsl", "diora", "cliora", *PLUS)),
)
_DECODED = (
    ("Trees", ("right", "cpcfg", "vcpcfg", "diora", "diora_plus")),
    ("Boxes", ("maf_star", "maf")),
    ("Both", ("diora_maf_star", "cliora", "cliora_plus")),
)
# The paper's corpora, each with a pattern for the names of those of ours that stand beside it.
_BENCHMARKS = {"MSCOCO": r"coco", "Flickr30k": r"flickr(?![-_ ]?8k)|^scenes$"}


def paper_tables(report: Report) -> dict[str, Table]:
    """``table1`` to ``table4``, ``table6``, ``plus`` and the user's ``systems``, where there are results."""
    tables = {name: _table(report, layout) for name, layout in TABLES.items()} | {"systems": _own(report)}
    return {name: table.named(name) for name, table in tables.items() if table is not None}


def mirror_table(forwards: Report, backwards: Report) -> Table | None:
    """Each system on a corpus and on its mirror image: the test of a branching bias. None without mirrored rows."""
    split, groups = forwards.shown_split(), (*_MIRRORED, _own_in_both(forwards, backwards))
    ahead, behind = (report.scores(_names(groups), split, HEADLINE[:2]) for report in (forwards, backwards))
    both = ahead.merge(behind, on=["name", "seed", "metric"], suffixes=("", "_reversed"))
    if both.empty:
        return None
    metrics, sides = headlines(both), {"": both, "Reversed": both.assign(value=both.value_reversed)}
    columns = [scores(rows, metric, title, ranked=False) for metric in metrics for title, rows in sides.items()]
    subject = "Each system trained and scored on the captions as written, and again with every caption reversed"
    return assemble(forwards, [table_caption(forwards, subject, split, both)], groups, [_seeds(both), *columns])


def decoding_table(plain: Report, helped: Report) -> Table | None:
    """Tables 1 to 3 with no help in decoding, and with the same help for all. None without helped rows."""
    split, groups = plain.shown_split(), (*_DECODED, _own_in_both(plain, helped))
    without = plain.scores(_names(groups), split, HEADLINE)
    names = [name for name in _names(groups) if "helped" in helped.row(name).variant.split("+")]
    given = helped.scores(names, split, HEADLINE)
    if not (metrics := headlines(given)):
        return None
    columns = [scores(rows, metric, title) for metric in metrics for title, rows in (("", without), ("Helped", given))]
    subject = (
        "Each model decoded as in its paper, and the same weights with the same help for all: a tree of minimum risk "
        "with a bonus at the right edge; a prior for large, highly ranked boxes; the last word as head; unions for "
        "plurals; and no scaling of a word to unit length"
    )
    shown = pd.concat([without[without.metric.isin(metrics)], given])
    return assemble(plain, [table_caption(plain, subject, split, shown)], groups, columns)


def scores(rows: pd.DataFrame, metric: str, title: str = "", *, ranked: bool = True) -> Column:
    """The mean and deviation of `metric` for each name in `rows`, by default under the metric's title."""
    cells = {name: summary(values) for name, values in rows[rows.metric == metric].groupby("name").value}
    return Column(title or title_of(metric), cells, ranked)


def assemble(report: Report, sentences: Sequence[str], groups: Groups, columns: Sequence[Column]) -> Table:
    """The table of these columns, with the report's labels. Bounds and the vote are never bold."""
    caption = " ".join(filter(None, sentences))
    return table_of(caption, groups, columns, lambda name: report.row(name).label, ("ensemble", *BOUNDS))


def _table(report: Report, layout: Layout) -> Table | None:
    split, ablation, control = report.shown_split(layout.split), layout.ablation, layout.control
    further = report.own_systems(starts_from=layout.start) if ablation else list(report.own)
    groups = [(title, names or further) for title, names in layout.groups]
    rows = report.scores(_names(groups), split, layout.metrics)
    rows = report.paired(rows) if ablation else rows
    names = list(rows.name.unique())
    if len(set(names) - {"best_region", "largest_box"}) < (2 if ablation else 1):
        return None
    metrics = [metric for metric in layout.metrics if metric in _F1 or metric in set(rows.metric)]
    first = "Accuracy" if metrics[0] == "grounding_accuracy" else title_of(metrics[0])
    columns = [_seeds(rows), scores(rows, metrics[0], first), *(scores(rows, metric) for metric in metrics[1:])]
    helped = [name for name in names if not ablation or name in (names[0], *further)]  # a label says what it lacks
    sentences = [table_caption(report, layout.subject, split, rows, helped)]

    gained, interval = metrics[: layout.gained] if control else [], _coverage(rows)
    gains = [_intervals({name: report.gain(name, control, split, metric) for name in names}) for metric in gained]
    if not any(gains):
        others = [name for name in names if name != "diora"]
        gains = [_intervals({name: report.seed_gain(name, control, split, m) for name in others}) for m in gained]
        interval = "a paired 95% interval over seeds alone"
    if any(gains):
        over = "extra steps" if control == "continued" else report.row(control).label
        titles = [f"Gain over {over}", *(f"Gain in {title_of(metric).lower()}" for metric in gained[1:])]
        columns += map(Column, titles, gains)
        sentences.append(f"The {'first ' if gained[1:] else ''}gain is in {first}, with {interval}.")
    elif control in names and len(names) > 1 and len(report.tables["gains"]):
        sentences.append("No gains are recorded for these seeds: run the notebook that trains these rows with them.")

    benchmark = next((name for name, ours in _BENCHMARKS.items() if re.search(ours, report.corpus.lower())), "")
    quotes = _quotes(report, benchmark, layout, names if ablation else _names(groups))
    sentences.append(dagger([*names, *quotes]))
    if quotes:
        columns.append(Column("Paper (quoted)", quotes))
        sentences.append(f"Quoted from Wan et al. (2022): {first} on {benchmark}, with other data and protocol.")
    return assemble(report, sentences, groups, columns)


def _own(report: Report) -> Table | None:
    """Each of the user's rows under the system that it is compared with, and its gain over that, on both splits."""
    controls = {name: report.own[name]["control"] for name in report.rows(report.own).name}
    groups = [("", [head, *(n for n in controls if controls[n] == head)]) for head in dict.fromkeys(controls.values())]
    rows = pd.concat([report.scores(_names(groups), split, HEADLINE) for split in SPLITS], ignore_index=True)
    if not (metrics := headlines(rows)):
        return None
    keyed = rows.assign(name=rows.name + "/" + rows.split)  # a line for each row and split
    columns = [Column("Split", dict(zip(keyed.name, keyed.split, strict=True)))]
    for metric in metrics:
        gains = {f"{n}/{split}": report.gain(n, controls[n], split, metric) for n in controls for split in SPLITS}
        columns += [scores(keyed, metric), Column("Gain", _intervals(gains))]
    subject = "Further systems, each under the one that it is compared with"
    caption = table_caption(report, subject, " and ".join(rows.split.unique()), rows)
    caption += f" Each gain has {_coverage(rows)}." * any(column.cells for column in columns[2::2])
    caption += f" {CHOOSING}" * ("val" in set(rows.split))
    lines = [(title, [f"{name}/{split}" for name in names for split in SPLITS]) for title, names in groups]
    tests = set(keyed.name[keyed.split == "test"])
    return table_of(caption, lines, columns, lambda line: report.row(line.partition("/")[0]).label, tests)


def _quotes(report: Report, benchmark: str, layout: Layout, names: Sequence[str]) -> dict[str, str]:
    """What the paper gives for those of `names` that it has."""
    quoted = published().set_index(["corpus", "split", "metric", "system", "variant"])
    where = benchmark.lower(), layout.split, layout.metrics[0]
    keys = {name: (*where, report.row(name).system, plain_variant(name)) for name in names if name not in report.own}
    return {name: spread(*quoted.loc[key, ["mean", "std"]]) for name, key in keys.items() if key in quoted.index}


def _names(groups: Groups) -> list[str]:
    return [name for _, names in groups for name in names]


def _own_in_both(first: Report, second: Report) -> tuple[str, list[str]]:
    return FURTHER[0], [name for name in first.own if name in second.own]


def _seeds(rows: pd.DataFrame) -> Column:
    return Column("Seeds", {name: str(count) for name, count in rows.groupby("name").seed.nunique().items() if count})


def _intervals(gains: Mapping[str, dict[str, float] | None]) -> dict[str, str]:
    signed = {name: [number(value, signed=True) for value in gain.values()] for name, gain in gains.items() if gain}
    return {name: f"{gain} [{low}, {high}]" for name, (gain, low, high) in signed.items()}


def _coverage(rows: pd.DataFrame) -> str:
    several = rows.groupby("name").seed.nunique().max() > 1
    return f"a paired 95% interval over {'seeds and images' if several else 'images alone: one seed shows no spread'}"
