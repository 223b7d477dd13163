"""What tables and plots call each metric, and how a caption names the runs behind them."""

from collections.abc import Collection, Mapping

import pandas as pd

from cliora.evaluation.metrics import MIN_IOU
from cliora.figures.latex import Typeset
from cliora.figures.report import Report

HEADLINE = ("corpus_f1", "grounding_accuracy", "ccrr")
SPLITS = ("val", "test")
CHOOSING = "Bold is the best on validation, which is the split to choose by."
_TITLES = {
    "corpus_f1": Typeset("Corpus F1", "Corpus $F_1$"),
    "sentence_f1": Typeset("Sentence F1", "Sentence $F_1$"),
    "grounding_accuracy": "Grounding",
    "grounding_accuracy_any_box": "Any-box accuracy",
    "ccrr": "CCRR",
    "attachment_accuracy": "Attachment",
    "long_subject_recall": "Long subjects",
    "reconstruction": "Reconstruction loss",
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


def table_caption(report: Report, subject: str, split: str, rows: pd.DataFrame, helped: Collection[str] = ()) -> str:
    """`caption_of`, with the protocol of the `rows`' metrics, and the `priors` of all rows or of the `helped` ones."""
    trees = f"Punctuation is {'kept' if 'keep_punctuation' in report.variant('right') else 'removed'}."
    boxes, metrics = f"A box is right at IoU ≥ {MIN_IOU}.", sorted(set(rows.metric), key=_of_boxes)
    protocol = dict.fromkeys(boxes if _of_boxes(metric) else trees for metric in metrics)
    declared = priors(report, {name: report.row(name).label for name in helped or rows.name}, metrics)
    return " ".join([caption_of(report, subject, split, rows), *protocol, declared]).strip()


def priors(report: Report, labels: Mapping[str, str], metrics: Collection[str]) -> str:
    """The help and the supervision that the rows of these names declare, as far as it bears on these metrics."""
    kinds = {"boxes" for metric in metrics if _of_boxes(metric)}
    kinds |= {"trees" for metric in metrics if "grounding" not in metric}
    having: dict[str, list[str]] = {}
    for name, label in labels.items():
        if found := [words for kind, words in report.help(name) if kind in kinds]:
            having.setdefault(_listed([*dict.fromkeys(found)]), []).append(label)
    said = "; ".join(f"{_listed(own)}: {words}" for words, own in having.items())
    return f"Extra help and supervision. {said}." if said else ""


def dagger(names: Collection[str]) -> str:
    return "†: random word vectors." if any(name.endswith("_random_words") for name in names) else ""


def _of_boxes(metric: str) -> bool:
    return "grounding" in metric or metric == "ccrr"


def _listed(words: list[str]) -> str:
    return " and ".join(words) if len(words) < 3 else f"{', '.join(words[:-1])}, and {words[-1]}"
