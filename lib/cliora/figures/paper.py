"""``paper.tex``: a folder's tables and figures as floats, on the page that they were sized for."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from cliora.corpus.segmenting import CJK
from cliora.errors import InputError
from cliora.figures.latex import fitted, floated
from cliora.figures.style import page, save_figure, save_text
from cliora.figures.table import Table
from cliora.storage import require


class Paper:
    """Saves tables and figures in `folder`, and writes the document that includes them all."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._floats: dict[str, str] = {}

    def add(self, name: str, item: Table | Figure, caption: str | None = None) -> None:
        """Save a table or a figure under `name`. A figure's caption defaults to the one that it was drawn with."""
        if isinstance(item, Table):
            item.save(self.folder, _checked(name))
            self._floats[name] = rf"\input{{{name}.tex}}"
        else:
            save_figure(item, self.folder, _checked(name))
            caption, wide = caption or str(item.get_label()), item.get_figwidth() > page().column + 0.01
            self._floats[name] = floated("figure", rf"\includegraphics{{{name}.pdf}}", caption, name, wide=wide)

    def include(self, file: str, caption: str) -> None:
        """Add a file that is in the folder: the ``.tex`` of `save_tree`, or a PDF, which shrinks if it is too wide."""
        name = _checked(require(self.folder / file).stem)
        if file.endswith(".tex") and CJK.search((self.folder / file).read_text("utf-8")):
            file = require(self.folder / f"{name}.pdf").name  # pdflatex has no font for it
        body = rf"\input{{{name}.tex}}" if file.endswith(".tex") else fitted(rf"\includegraphics{{{name}.pdf}}")
        self._floats[name] = floated("figure", body, caption, name, wide=True)

    def write(self) -> Path:
        """Write ``paper.tex``. What was added is not scaled, so type prints at the size that it was drawn at."""
        text, gap = page().text, page().text - 2 * page().column
        columns = f",twocolumn,columnsep={gap:.4f}in" if gap > 0 else ""
        lines = [
            "% Compile with pdflatex, in this folder. To use a float, copy its lines and its file.",
            r"\documentclass[10pt]{article}",
            rf"\usepackage[paperwidth={max(8.5, text + 1.5):.2f}in,paperheight=11in,textwidth={text:.4f}in,"
            rf"textheight=9in,centering{columns}]{{geometry}}",
            r"\usepackage[T1]{fontenc}",
            r"\usepackage{times,booktabs,graphicx,forest}",
            r"\extrafloats{200}\sloppy",
            r"\begin{document}",
            *self._floats.values(),
            r"\mbox{}\end{document}",
        ]
        return save_text("\n".join(lines) + "\n", self.folder, "paper.tex")


def _checked(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name) or name == "paper":
        raise InputError(f"{name!r} cannot name a file of paper.tex: use letters, digits, _ and -, and not 'paper'")
    return name
