"""A table of text, as Markdown and as booktabs LaTeX."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cliora.storage import write_text

ABSENT = "–"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", ABSENT: "--", "\n": " "}
_LATEX |= {"†": r"\dag{}", "−": "$-$"}
_LATEX |= {mark: "\\" + mark for mark in "&%$#_{}"} | {"[": "{[}", "]": "{]}"}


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


def spread(mean: float, deviation: float) -> str:
    return f"{mean:.1f}" if pd.isna(deviation) else f"{mean:.1f} ± {deviation:.1f}"


def summary(values: pd.Series, fixed: bool = False) -> str:
    """The mean over seeds and, unless the values are `fixed`, their unbiased deviation."""
    return spread(values.mean(), float("nan") if fixed else values.std()) if len(values) else ABSENT
