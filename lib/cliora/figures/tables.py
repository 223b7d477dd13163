"""The CLIORA paper's tables, and ours of what each ingredient adds."""

import pandas as pd

from cliora.evaluation.metrics import protocol
from cliora.figures.report import Report, plain_variant, published
from cliora.figures.table import ABSENT, Table, number, spread, summary
from cliora.systems.catalogue import BUILT_IN

_METRICS = {
    "corpus_f1": "Corpus F1",
    "sentence_f1": "Sentence F1",
    "grounding_accuracy": "Accuracy",
    "grounding_accuracy_any_box": "Any-box accuracy",
    "ccrr": "CCRR",
}
_F1, _CONTROLS = ("corpus_f1", "sentence_f1"), ("continued", "shuffled")
# Each table's subject, split, rows and metrics. The first metric is the one that the paper gives.
_TABLES = {
    "table1": (
        "Grammar induction († random word vectors)",
        "test",
        (
            *("left", "right", "random", "cpcfg", "cpcfg_encoder", "cpcfg_uniform", "diora_random_words", "diora"),
            *("vgnsl", "vgnsl_hi", "vcpcfg", "cliora_random_words", "cliora", "ensemble", "best_binary"),
        ),
        _F1,
    ),
    "table2": (
        "Phrase grounding",
        "test",
        ("largest_box", "maf_star", "maf", "cliora", "best_region"),
        ("grounding_accuracy", "grounding_accuracy_any_box"),
    ),
    "table3": ("Critical concept recall", "test", ("diora_maf_star", "cliora"), ("ccrr",)),
    "table4": (
        "Feature-level (FLF) and score-level (SLF) fusion without the word loss, and the controls",
        "test",
        ("diora", "flf", "slf", "flf_slf", *_CONTROLS),
        _F1,
    ),
    "table6": (
        "What the fusion sees, and the controls",
        "val",
        ("cliora", "global", "none", "language", *_CONTROLS),
        _F1,
    ),
}


def paper_tables(report: Report) -> dict[str, Table]:
    """``table1`` to ``table4``, ``table6``, ``ingredients`` and the user's ``systems``, where there are results."""
    tables = {name: _table(report, *layout) for name, layout in _TABLES.items()}
    tables |= {"ingredients": _ingredients(report), "systems": _own(report)}
    return {name: table for name, table in tables.items() if table is not None}


def _table(report: Report, subject: str, split: str, names: tuple[str, ...], metrics: tuple[str, ...]) -> Table | None:
    shown, ablation = _shown(report, split), "continued" in names
    names = (*names, *(report.own_systems(starts_from="diora") if ablation else report.own))
    ours = pd.concat([report.rows(names, table, split=shown) for table in ("results", "bounds")])
    ours = ours[ours.metric.isin(metrics)]
    ours = report.paired(ours) if ablation else ours
    if ours.name.nunique() < 1 + ablation or set(ours.name) <= {"best_region", "largest_box"}:
        return None
    gains = {name: report.gain(name, "continued", shown) for name in names} if ablation else {}
    benchmark = "mscoco" if "coco" in report.corpus.lower() else "flickr30k"
    quoted = published().set_index(["corpus", "split", "metric", "system", "variant"])
    rows = []
    for name in names:
        own, row = ours[ours.name == name], report.row(name)
        key = (benchmark, split, metrics[0], row.system, plain_variant(name) if name in BUILT_IN else "")
        quote = spread(*quoted.loc[key, ["mean", "std"]]) if key in quoted.index else ABSENT
        if own.empty and (ablation or quote == ABSENT):
            continue
        cells = [summary(own.value[own.metric == metric], not row.seeded) for metric in metrics]
        cells += [_interval(gains[name])] if any(gains.values()) else []
        rows.append((row.label, str(own.seed.nunique()) if row.seeded and len(own) else ABSENT, *cells, quote))
    header, caption = (
        ["System", "Seeds", *(_METRICS[metric] for metric in metrics)],
        _caption(report, subject, shown, ours),
    )
    if any(gains.values()):
        header.append("Gain over extra steps")
        caption += f" The gain is in corpus F1, with {_coverage(ours)}."
    caption += (
        f" The last column is quoted from Wan et al. (2022), on {'MSCOCO' if benchmark == 'mscoco' else 'Flickr30k'}: "
        "its data, detector, reference trees and protocol are not those of this run."
    )
    return Table(caption, (*header, "Paper (quoted)"), tuple(rows))


def _own(report: Report) -> Table | None:
    """Each of the user's rows under the system that it is compared with, and its gain over that."""
    shown, metrics = _shown(report, "test"), ("corpus_f1", "grounding_accuracy", "ccrr")
    controls = {name: entry["control"] for name, entry in report.own.items() if len(report.rows([name], split=shown))}
    names = [
        name
        for control in dict.fromkeys(controls.values())
        for name in (control, *(n for n in controls if controls[n] == control))
    ]
    ours = report.rows(names, split=shown)
    ours = ours[ours.metric.isin(metrics)]
    if ours.empty:
        return None
    metrics = tuple(metric for metric in metrics if metric in set(ours.metric))  # type: ignore[assignment]
    rows = []
    for name, own in ours.groupby("name", sort=False):
        row, cells = report.row(name), []
        for metric in metrics:
            gain = report.gain(name, controls[name], shown, metric) if name in controls else None
            cells += [summary(own.value[own.metric == metric], not row.seeded), _interval(gain)]
        rows.append((row.label, *cells))
    caption = _caption(report, "Further systems, each under the one that it is compared with", shown, ours)
    header = [title for metric in metrics for title in (_METRICS[metric], "Gain")]
    return Table(f"{caption} Each gain has {_coverage(ours)}.", ("System", *header), tuple(rows))


def _interval(gain: dict[str, float] | None) -> str:
    return "{} [{}, {}]".format(*(number(value, signed=True) for value in gain.values())) if gain else ABSENT


def _coverage(rows: pd.DataFrame) -> str:
    several = rows.groupby("name").seed.nunique().max() > 1
    return f"a paired 95% interval over {'seeds and images' if several else 'images alone: one seed shows no spread'}"


def _ingredients(report: Report) -> Table | None:
    names = (
        *("diora_released", "to_pooled", "to_zero_scores", "to_averaging", "to_minimum_risk", "diora", "untrained"),
        *("cliora_released", "to_our_chart", "to_labels", "to_prior", "to_head_word", "cliora"),
    )
    ends = {"diora": "+ right-edge bonus: DIORA", "cliora": "+ unions for plurals: CLIORA"}
    shown, metrics = _shown(report, "test"), ("corpus_f1", "grounding_accuracy", "ccrr")
    ours = report.paired(report.rows(names, split=shown))
    if not ours.name.str.startswith("to_").any():
        return None
    rows = [
        (
            ends.get(name, report.row(name).label),
            str(own.seed.nunique()),
            *(summary(own.value[own.metric == m]) for m in metrics),
        )
        for name, own in ours.groupby("name", sort=False)
    ]
    subject = "From the release to the default, one change at a time, all at one size and for as many steps"
    return Table(
        _caption(report, subject, shown, ours), ("System", "Seeds", "Corpus F1", "Grounding", "CCRR"), tuple(rows)
    )


def _shown(report: Report, split: str) -> str:
    return split if (report.tables["results"].split == split).any() else "val"


def _caption(report: Report, subject: str, split: str, rows: pd.DataFrame) -> str:
    variant = report.variant("cliora")
    return (
        f"{subject}. Corpus {report.corpus}, {split} split{'' if variant == 'default' else f', variant {variant}'}; "
        f"{report.basis(rows)}; mean ± unbiased deviation over seeds. "
        f"Protocol: {protocol('keep_punctuation' in variant)}."
    )
