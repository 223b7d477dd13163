"""Text in LaTeX: users' words stay words, and only `Typeset` carries source."""

import re
from html.entities import name2codepoint
from typing import Self

from cliora.figures.style import TIMES, text_width

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_MATHS = {"±": r"\pm", "−": "-", "×": r"\times", "≥": r"\geq", "≤": r"\leq", "→": r"\to", "≈": r"\approx"}
_MATHS |= {chr(name2codepoint[name]): "\\" + name for name in _GREEK.split()}
_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "†": r"\dag{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "\n": " ", "\r": " "}
_ESCAPES |= {mark: "\\" + mark for mark in "&%$#_{}"} | {"[": "{[}", "]": "{]}"}
_ESCAPES |= {sign: f"${source}$" for sign, source in _MATHS.items()}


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
    source = "".join(_ESCAPES.get(character, character) for character in text)
    return "{}" + source if source.startswith("*") else source  # after \\, a star would be its argument


def label_of(name: str) -> str:
    r"""A name that ``\label`` takes."""
    return re.sub(r"[^A-Za-z0-9_:.-]+", "-", name)


def printed_width(text: str, size: float, lines: int = 1) -> float:
    """An upper estimate of the points that `text` takes in Times, on one line or broken in two."""
    if isinstance(text, Typeset):
        text = re.sub(r"[{}$_^]", "", re.sub(r"\\[a-zA-Z]+", "m", text.latex))
    words = text.split(" ")
    cuts = range(len(words)) if lines > 1 else [0]
    halves = ((" ".join(words[:cut]), " ".join(words[cut:])) for cut in cuts)
    return 1.03 * min(max(text_width(half, size, TIMES) for half in pair) for pair in halves) + 1
