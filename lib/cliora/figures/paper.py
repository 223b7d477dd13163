"""``paper.tex``: a folder's tables and figures as floats, on the page that they were sized for.

It compiles with pdflatex in any script, by one rule: what pdflatex has no font for is drawn, as a figure's words are.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from cliora.errors import InputError
from cliora.figures.latex import FOREIGN, fitted, floated
from cliora.figures.style import PLACED, fonts, page, save_figure, save_text, text_width
from cliora.figures.table import Table
from cliora.storage import own_file, require

_WORDS = "paper_words"  # a PDF, with a page for each piece of text that is drawn
_PHRASE = re.compile(f"(?:{FOREIGN.pattern})(?: ?(?:{FOREIGN.pattern}))*")
_DRAWN = (
    r"\DeclareRobustCommand{\drawn}[1]{\raisebox{-.5em}[.7em][.2em]"
    rf"{{\includegraphics[page=#1,height=1.7em]{{{_WORDS}.pdf}}}}}}"
)


class Paper:
    """Saves tables and figures in `folder`, and writes the document that includes them all."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._floats: dict[str, str] = {}

    def add(self, name: str, item: Table | Figure, caption: str | None = None) -> None:
        """Save a table or a figure under `name`. A figure's caption defaults to the one that it was drawn with."""
        if isinstance(item, Table):
            item.save(self.folder, _checked(name))
            source = (self.folder / f"{name}.tex").read_text("utf-8")
            self._floats[name] = source.strip() if FOREIGN.search(source) else rf"\input{{{name}.tex}}"
        else:
            save_figure(item, self.folder, _checked(name))
            caption, wide = caption or str(item.get_label()), item.get_figwidth() > page().column + 0.01
            self._floats[name] = floated("figure", rf"\includegraphics{{{name}.pdf}}", caption, name, wide=wide)

    def include(self, file: str, caption: str) -> None:
        """Add a file that is in the folder: the ``.tex`` of `save_tree`, or a PDF, which shrinks if it is too wide."""
        name = _checked(require(self.folder / file).stem)
        if file.endswith(".tex") and FOREIGN.search((self.folder / file).read_text("utf-8")):
            file = require(self.folder / f"{name}.pdf").name
        body = rf"\input{{{name}.tex}}" if file.endswith(".tex") else fitted(rf"\includegraphics{{{name}.pdf}}")
        self._floats[name] = floated("figure", body, caption, name, wide=True)

    def write(self) -> Path:
        """Write ``paper.tex``. What was added is not scaled, so type prints at the size that it was drawn at."""
        text, gap = page().text, page().text - 2 * page().column
        columns = f",twocolumn,columnsep={gap:.4f}in" if gap > 0 else ""
        pages: dict[str, int] = {}

        def drawn(phrase: re.Match) -> str:
            pieces = textwrap.wrap(phrase[0], 18)  # so that a long caption can break
            if unicodedata.bidirectional(phrase[0][0]) in ("R", "AL"):  # pdflatex sets them from left to right
                pieces.reverse()
            return " ".join(rf"\drawn{{{pages.setdefault(piece, len(pages) + 1)}}}" for piece in pieces)

        floats = [_PHRASE.sub(drawn, source) for source in self._floats.values()]
        if pages:
            _draw_words(pages, self.folder / f"{_WORDS}.pdf")
        lines = [
            f"% venue: {page().venue}",
            "% Compile with pdflatex, in this folder. To use a float, copy its lines and its file.",
            r"\documentclass[10pt]{article}",
            rf"\usepackage[paperwidth={max(8.5, text + 1.5):.2f}in,paperheight=11in,textwidth={text:.4f}in,"
            rf"textheight=9in,centering{columns}]{{geometry}}",
            r"\usepackage[T1]{fontenc}",
            r"\usepackage{times,booktabs,graphicx,forest}",
            r"\extrafloats{200}\sloppy",
            *[_DRAWN] * bool(pages),
            r"\begin{document}",
            *floats,
            r"\mbox{}\end{document}",
        ]
        return save_text("\n".join(lines) + "\n", self.folder, "paper.tex")


def venue_of(folder: Path) -> str | None:
    """The venue that the folder's ``paper.tex`` is set for, if it has one."""
    path = folder / "paper.tex"
    found = re.match(r"% venue: (.+)", path.read_text("utf-8", "replace")) if path.is_file() else None
    return found[1] if found else None


def _draw_words(pieces: Iterable[str], path: Path) -> None:
    """In type of 10 pt, on pages that are 17 pt tall, 5 of them under the baseline."""
    with own_file(path) as file, PdfPages(file, metadata={"CreationDate": None}) as pdf:
        for piece in pieces:
            figure = Figure(((text_width(piece, 10) + 0.5) / 72, 17 / 72), layout=PLACED)
            figure.text(0, 5 / 17, piece, size=10, color="black", family=fonts())
            pdf.savefig(figure, transparent=True)


def _checked(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name) or name in ("paper", _WORDS):
        raise InputError(
            f"{name!r} cannot name a file of paper.tex: use letters, digits, _ and -, and not 'paper' or {_WORDS!r}"
        )
    return name
