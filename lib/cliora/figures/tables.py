"""The paper's tables, as Markdown and as booktabs LaTeX."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cliora.evaluation.metrics import protocol
from cliora.figures.report import ROWS, Report, on_shared_seeds, plain_variant, published
from cliora.storage import write_text

_ABSENT = "–"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", _ABSENT: "--", "\n": " "}
_LATEX |= {mark: "\\" + mark for mark in "&%$#_{}"} | {"[": "{[}", "]": "{]}"}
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
        "Grammar induction",
        "test",
        ("left", "right", "random", "diora", "cliora", "best_binary"),
        _F1,
    ),
    "table2": (
        "Phrase grounding",
        "test",
        ("largest_box", "cliora", "best_region"),
        ("grounding_accuracy", "grounding_accuracy_any_box"),
    ),
    "table3": ("Critical concept recall", "test", ("cliora",), ("ccrr",)),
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


@dataclass(frozen=True)
class Table:
    """Plain text in cells, escaped on the way out. It draws itself in a notebook."""

    caption: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]

    def markdown(self) -> str:
        def text(cell: str) -> str:
            cell = cell.replace("&", "&amp;").replace("<", "&lt;").replace("\n", " ")
            return re.sub(r"([\\`*_|\[\]$~#])", r"\\\1", cell)

        lines = ["| " + " | ".join(map(text, row)) + " |" for row in (self.header, *self.rows)]
        lines.insert(1, "|:--|" + "--:|" * (len(self.header) - 1))
        return "\n".join([*lines, "", text(self.caption), ""])

    def latex(self) -> str:
        """A ``table`` environment; the document needs the package booktabs."""

        def text(cell: str) -> str:
            return "".join(_LATEX.get(character, character) for character in cell)

        header, *rows = (" & ".join(map(text, row)) + r" \\" for row in (self.header, *self.rows))
        opening = [r"\begin{table}", r"\centering", rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"]
        closing = [r"\end{tabular}", rf"\caption{{{text(self.caption)}}}", r"\end{table}", ""]
        return "\n".join([*opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", *closing])

    def save(self, folder: str | Path, name: str) -> None:
        """Write ``<name>.md`` and ``<name>.tex``."""
        write_text(Path(folder) / f"{name}.md", self.markdown())
        write_text(Path(folder) / f"{name}.tex", self.latex())

    def _repr_markdown_(self) -> str:
        return self.markdown()


def paper_tables(report: Report) -> dict[str, Table]:
    """``table1`` to ``table4`` and ``table6``, leaving out those that the results have nothing for."""
    tables = {name: _table(report, *layout) for name, layout in _TABLES.items()}
    return {name: table for name, table in tables.items() if table is not None}


def _table(report: Report, subject: str, split: str, names: tuple[str, ...], metrics: tuple[str, ...]) -> Table | None:
    shown = split if (report.tables["results"].split == split).any() else "val"
    ours = pd.concat([report.rows(names, table, split=shown) for table in ("results", "bounds")])
    ours = ours[ours.metric.isin(metrics)]
    if "continued" in names:
        ours, subject = on_shared_seeds(ours), f"{subject}, on the seeds that the rows share"
    present = [name for name in names if (ours.name == name).any()]
    if not present or (len(present) == 1 < len(names)):
        return None
    benchmark = "mscoco" if "coco" in report.corpus.lower() else "flickr30k"
    quoted = published().set_index(["corpus", "split", "metric", "system", "variant"])
    rows = []
    for name in present:
        own, (system, label) = ours[ours.name == name], ROWS[name]
        scores = [own.value[own.metric == metric] for metric in metrics]
        key = (benchmark, split, metrics[0], system, plain_variant(name))
        quote = _spread(*quoted.loc[key, ["mean", "std"]]) if key in quoted.index else _ABSENT
        # Trees that do not depend on the seed have no spread to show.
        fixed = name in ("left", "right") or own.seed.isna().all()
        cells = [_spread(s.mean(), float("nan") if fixed else s.std()) if len(s) else _ABSENT for s in scores]
        rows.append((label, _ABSENT if fixed else str(own.seed.nunique()), *cells, quote))
    variant = report.variant("cliora")
    caption = (
        f"{subject}. Corpus {report.corpus}, {shown} split{'' if variant == 'default' else f', variant {variant}'}; "
        f"mean ± unbiased deviation over seeds. Protocol: {protocol('keep_punctuation' in variant)}. "
        f"The last column is quoted from Wan et al. (2022), on {'MSCOCO' if benchmark == 'mscoco' else 'Flickr30k'}: "
        "its data, detector, reference trees and protocol are not those of this run."
    )
    header = ("System", "Seeds", *(_METRICS[metric] for metric in metrics), "Paper (quoted)")
    return Table(caption, header, tuple(rows))


def _spread(mean: float, deviation: float) -> str:
    return f"{mean:.1f}" if pd.isna(deviation) else f"{mean:.1f} ± {deviation:.1f}"
