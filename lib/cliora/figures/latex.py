"""Text in LaTeX: users' words stay words, and only `Typeset` carries source."""

import re
import unicodedata
from html.entities import name2codepoint
from typing import Self

from cliora.figures.style import page

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_MATHS = {"±": r"\pm", "−": "-", "×": r"\times", "≥": r"\geq", "≤": r"\leq", "→": r"\to", "≈": r"\approx"}
_MATHS |= {chr(name2codepoint[name]): "\\" + name for name in _GREEK.split()}
_GREEK_WORD = r"[\u0370-\u03ff\u1f00-\u1fff]{2,}"  # only a letter that stands alone is a symbol
_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "†": r"\dag{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--"} | dict.fromkeys("\n\r\t", " ")
_ESCAPES |= {mark: "\\" + mark for mark in "&%$#_{}"} | {"[": "{[}", "]": "{]}"}
_ESCAPES |= {sign: f"${source}$" for sign, source in _MATHS.items()}
# A character that pdflatex's Times lacks: all but most Latin letters and some punctuation.
FOREIGN = re.compile(r"[^\t\n\r -~\xa0-\u017e–—‘’“”„†‡•…€]|[ĦħĵĸĿŀŉŊŋŦŧ]")


class Typeset(str):
    r"""Plain text that has its own LaTeX source, such as ``Typeset("Corpus F1", r"Corpus $F_1$")``."""

    latex: str

    def __new__(cls, text: str, latex: str = "") -> Self:
        self = super().__new__(cls, text)
        self.latex = latex
        return self


def escape(text: str) -> str:
    """The source that prints `text`."""
    if isinstance(text, Typeset):
        return text.latex
    pieces = re.findall(f"{_GREEK_WORD}|.", unicodedata.normalize("NFC", text), re.DOTALL)
    source = "".join(_ESCAPES.get(piece, piece) for piece in pieces)
    return "{}" + source if source.startswith("*") else source  # after \\, a star would be its argument


def fitted(source: str) -> str:
    """`source` at its own size, or shrunk to the line's width if it is wider."""
    return rf"\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{{source}}}"


def floated(kind: str, body: str, caption: str, name: str, *, wide: bool) -> str:
    """A ``table`` or ``figure`` environment, with a label if it has a `name`. A `wide` one spans both columns."""
    label = rf"\label{{{kind[:3]}:{re.sub(r'[^A-Za-z0-9_:.-]+', '-', name)}}}" if name else ""
    caption = rf"\caption{{{escape(caption)}}}{label}"
    parts = [caption, r"\medskip", body] if kind == "table" and page().captions_above_tables else [body, caption]
    kind += "*" if wide and page().text > page().column else ""
    return "\n".join([rf"\begin{{{kind}}}[tp]", r"\centering", *parts, rf"\end{{{kind}}}"])
