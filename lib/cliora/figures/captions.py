"""What tables and plots call each metric, and how a caption names the runs behind them."""

import re
from collections.abc import Collection

import pandas as pd

from cliora.evaluation.metrics import MIN_IOU
from cliora.figures.latex import Typeset
from cliora.figures.report import Report

HEADLINE = ("corpus_f1", "grounding_accuracy", "ccrr")
_TITLES = {
    "corpus_f1": Typeset("Corpus F1", "Corpus $F_1$"),
    "sentence_f1": Typeset("Sentence F1", "Sentence $F_1$"),
    "grounding_accuracy": "Grounding",
    "grounding_accuracy_any_box": "Any-box accuracy",
    "ccrr": "CCRR",
    "attachment_accuracy": "Attachment",
    "reconstruction": "Reconstruction loss",
}
# By configuration field: the metrics that it acts on, its value when off, and its name.
_PRIORS = {
    "right_edge": ("f1", 0, "a right-edge bonus"),
    "teacher_weight": ("f1", 0, "an induced grammar as teacher"),
    "head_initial": ("f1", 0, "a right-branching start"),
    "region_prior": ("grounding", 0, "a box prior"),
    "relative_prior": ("grounding", 0, "a box prior"),
    "head_word": ("grounding", False, "the last word as head"),
    "plural_boxes": ("grounding", 1, "unions for plurals"),
    "label_weight": ("grounding", 0, "a loss on the names that a supervised detector gives its regions"),
    "lexicon": ("grounding", False, "learned heads and plurals"),
}


def headlines(rows: pd.DataFrame) -> list[str]:
    """Those of the three main metrics that `rows` have."""
    return [metric for metric in HEADLINE if metric in set(rows.metric)]


def title_of(metric: str) -> str:
    if metric.startswith("recall_length_"):
        return f"Recall, {metric.removeprefix('recall_length_')} words"
    return f"{metric.removeprefix('recall_')} recall" if metric.startswith("recall_") else _TITLES.get(metric, metric)


def caption(subject: str, runs: str, rows: pd.DataFrame, spread: str = "Mean ±") -> str:
    """The `subject`, the `runs` behind `rows` and, where they have several seeds, what the `spread` is."""
    text = f"{subject} ({runs})." if runs else f"{subject}."
    several = (rows.groupby("label").seed.nunique() > 1).any()
    return f"{text} {spread} one standard deviation." if spread and several else text


def caption_of(report: Report, subject: str, split: str, rows: pd.DataFrame, spread: str = "Mean ±") -> str:
    """The `caption` of a report's `rows`."""
    variant = "" if report.variant("cliora") == "default" else f"variant {report.variant('cliora')}"
    runs = f"{report.corpus}, {split} split", variant, report.basis(rows)
    return caption(subject, "; ".join(filter(None, runs)), rows, spread)


def protocol(report: Report, metrics: Collection[str]) -> str:
    """The choices of the protocol that bear on these metrics."""
    trees = f"Punctuation is {'kept' if 'keep_punctuation' in report.variant('right') else 'removed'}."
    return " ".join(dict.fromkeys(trees if "f1" in m else f"A box is right at IoU ≥ {MIN_IOU}." for m in metrics))


def priors(report: Report, names: Collection[str], metrics: Collection[str]) -> str:
    """Which of these rows have a prior or other help that their papers lack; or nothing."""
    names = [name.removesuffix("_maf_star") for name in names]
    models, clauses = {report.row(name).label: report.model(name) for name in names}, dict[str, list[str]]()
    for field, (on, neutral, words) in _PRIORS.items():
        having = [label for label, model in models.items() if model.get(field, neutral) != neutral]
        having = [label for label in having if on == "f1" or models[label].get("feature_dim")]  # DIORA has no boxes
        # VG-NSL+HI's is in its name. A system's variants go by the system.
        having = [re.split("[,†]", label)[0] for label in having if not label.endswith("+HI")]
        if having and any(on in metric or metric == "ccrr" for metric in metrics):
            clauses.setdefault(_listed([*dict.fromkeys(having)]), []).append(words)
    said = "; ".join(f"{_listed(words)} in {systems}" for systems, words in clauses.items())
    return f"Help that the papers' models lack: {said}." if said else ""


def dagger(names: Collection[str]) -> str:
    return "†: random word vectors." if any(name.endswith("_random_words") for name in names) else ""


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
