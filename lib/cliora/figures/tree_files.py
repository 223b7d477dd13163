"""A tree for a paper: as source for LaTeX's forest, and as PDF and SVG."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from cliora.figures.latex import escape
from cliora.figures.style import PLACED, SMALL, TIMES, page, save_figure, save_text, text_width
from cliora.figures.trees import LEVEL, Leaves, children_of, draw_tree, levels
from cliora.structure import Span

Labels = Mapping[Span, str]


def forest(tokens: Sequence[str], spans: Iterable[Span], labels: Labels | None = None) -> str:
    """The tree as a ``forest`` environment. Words that would not fit the page's text side by side are turned."""
    children, names = children_of(len(tokens), spans), labels or {}

    def node(span: Span, indent: str) -> str:
        label = f"{{{escape(names[span])}}}" if names.get(span) else ""
        if span not in children:
            word = f"[{{{escape(tokens[span[0]])}}}]"
            return indent + (f"[{label} {word}]" if label else word)
        return "\n".join([f"{indent}[{label}", *(node(child, indent + " ") for child in children[span])]) + "]"

    leaves = ((token, names.get((i, i + 1), "")) for i, token in enumerate(tokens))
    needed = sum(max(text_width(text, SMALL, TIMES) for text in leaf) + 6 for leaf in leaves)
    turned = ", rotate=-90, anchor=west, child anchor=west, inner ysep=0" if needed > 72 * page().text else ""
    gap = min(max(72 * page().text / len(tokens) - 8.5, 0), 4) if turned else 3
    options = [
        rf"for tree={{font=\fontsize{{8}}{{9}}\selectfont, inner sep=1pt, s sep={gap:.1f}pt, l sep=7pt, l=0,",
        "  parent anchor=south, child anchor=north, edge={line cap=rect},",
        r"  edge path'={(!u.parent anchor) -- ++(0,-3pt) -| (.child anchor)}},",
        rf"where n children=0{{tier=word, text height=6pt, text depth=1.5pt{turned}}}{{}},",
        "delay={where content={}{shape=coordinate}{}}",
    ]
    return "\n".join([r"\begin{forest}", *options, node((0, len(tokens)), ""), r"\end{forest}", ""])


def save_tree(
    tokens: Sequence[str], spans: Iterable[Span], folder: str | Path, name: str, labels: Labels | None = None
) -> None:
    """Write the tree as ``<name>.tex`` (forest), ``<name>.pdf`` and ``<name>.svg``, no wider than the page's text."""
    spans, n = list(spans), len(tokens)
    width = min(Leaves.of(tokens).width + 4 * n, 72 * page().text - 4)
    leaves, height = Leaves.of(tokens, width), 1.3 * LEVEL * (levels(n, spans)[0, n] + 1.3)
    figure = Figure(figsize=(leaves.width / 72, height / 72), layout=PLACED)
    draw_tree(figure.add_axes((0, 0, 1, 1)), tokens, spans, labels=labels, width=width / 72)
    save_figure(figure, folder, name, ("pdf", "svg"))
    save_text(forest(tokens, spans, labels), folder, f"{name}.tex")
