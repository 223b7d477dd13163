"""The CLIORA paper's tables, and ours of what each ingredient adds."""

import pandas as pd

from cliora.evaluation.metrics import protocol
from cliora.figures.report import ROWS, Report, on_shared_seeds, plain_variant, published
from cliora.figures.table import ABSENT, Table, spread, summary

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
    """``table1`` to ``table4``, ``table6`` and ``ingredients``, less those that the results have nothing for."""
    tables = {name: _table(report, *layout) for name, layout in _TABLES.items()} | {"ingredients": _ingredients(report)}
    return {name: table for name, table in tables.items() if table is not None}


def _table(report: Report, subject: str, split: str, names: tuple[str, ...], metrics: tuple[str, ...]) -> Table | None:
    shown, ablation = _shown(report, split), "continued" in names
    ours = pd.concat([report.rows(names, table, split=shown) for table in ("results", "bounds")])
    ours = ours[ours.metric.isin(metrics)]
    if ablation:
        ours, subject = on_shared_seeds(ours), f"{subject}, on the seeds that the rows share"
    if ours.name.nunique() < 1 + ablation or set(ours.name) <= {"best_region", "largest_box"}:
        return None
    gains = report.rows(names, "gains", split=shown, control="continued")
    gains = gains.pivot(index="name", columns="metric", values="value")
    if not ablation or gains.empty or (gains.seeds != ours.seed.nunique()).any():  # or they are of other seeds
        gains = None
    benchmark = "mscoco" if "coco" in report.corpus.lower() else "flickr30k"
    quoted = published().set_index(["corpus", "split", "metric", "system", "variant"])
    rows = []
    for name in names:
        own, (system, label) = ours[ours.name == name], ROWS[name]
        key = (benchmark, split, metrics[0], system, plain_variant(name))
        quote = spread(*quoted.loc[key, ["mean", "std"]]) if key in quoted.index else ABSENT
        if own.empty and (ablation or quote == ABSENT):
            continue
        # Trees that do not depend on the seed have no spread to show, and an ensemble is one of many seeds.
        fixed = name in ("left", "right", "ensemble") or own.seed.isna().all()
        cells = [summary(own.value[own.metric == metric], fixed) for metric in metrics]
        if gains is not None:
            gain = "{gain:+.1f} [{low:+.1f}, {high:+.1f}]".format(**gains.loc[name]) if name in gains.index else ABSENT
            cells.append(gain.replace("-", "−"))
        rows.append((label, ABSENT if fixed else str(own.seed.nunique()), *cells, quote))
    header, caption = ["System", "Seeds", *(_METRICS[metric] for metric in metrics)], _caption(report, subject, shown)
    if gains is not None:
        header.append("Gain over extra steps")
        caption += " The gain is in corpus F1, with a paired 95% bootstrap interval over images."
    caption += (
        f" The last column is quoted from Wan et al. (2022), on {'MSCOCO' if benchmark == 'mscoco' else 'Flickr30k'}: "
        "its data, detector, reference trees and protocol are not those of this run."
    )
    return Table(caption, (*header, "Paper (quoted)"), tuple(rows))


def _ingredients(report: Report) -> Table | None:
    names = (
        *("diora_released", "to_pooled", "to_zero_scores", "to_averaging", "to_minimum_risk", "diora", "untrained"),
        *("cliora_released", "to_our_chart", "to_labels", "to_prior", "to_head_word", "cliora"),
    )
    ends = {"diora": "+ right-edge bonus: DIORA", "cliora": "+ unions for plurals: CLIORA"}
    shown, metrics = _shown(report, "test"), ("corpus_f1", "grounding_accuracy", "ccrr")
    ours = on_shared_seeds(report.rows(names, split=shown))
    if not ours.name.str.startswith("to_").any():
        return None
    rows = [
        (
            ends.get(name, ROWS[name][1]),
            str(own.seed.nunique()),
            *(summary(own.value[own.metric == m]) for m in metrics),
        )
        for name, own in ours.groupby("name", sort=False)
    ]
    subject = "From the release to the default, one change at a time, all at one size and for as many steps"
    return Table(_caption(report, subject, shown), ("System", "Seeds", "Corpus F1", "Grounding", "CCRR"), tuple(rows))


def _shown(report: Report, split: str) -> str:
    return split if (report.tables["results"].split == split).any() else "val"


def _caption(report: Report, subject: str, split: str) -> str:
    variant = report.variant("cliora")
    return (
        f"{subject}. Corpus {report.corpus}, {split} split{'' if variant == 'default' else f', variant {variant}'}; "
        f"mean ± unbiased deviation over seeds. Protocol: {protocol('keep_punctuation' in variant)}."
    )
