"""A tree over its words: drawn on any axes, saved for a paper, or as source for LaTeX's forest."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from math import radians, sin, tan
from pathlib import Path
from typing import Any, NamedTuple, Self

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D, ScaledTranslation, Transform, blended_transform_factory

from cliora.errors import InputError
from cliora.figures.latex import FOREIGN, escape
from cliora.figures.style import (
    INK,
    PLACED,
    SMALL,
    SMALLEST,
    TIMES,
    WRONG,
    characters,
    fonts,
    page,
    save_figure,
    save_text,
    text_width,
)
from cliora.structure import Span

_BRANCH = "#707070"
CROSS: dict[str, Any] = {"marker": "X", "markersize": 6, "color": WRONG, "markeredgecolor": "white", "mew": 0.5}
LEVEL = 9  # points from a node to its parent
_UPRIGHT = ((SMALL, 4.5, 11), (SMALLEST, 4, 10), (SMALLEST, 3, 7))  # type size, gap and narrowest slot, in points
_SLANTS = (40, 55, 70, 90)
Labels = Mapping[Span, str]


class Leaves(NamedTuple):
    """How a row of words is set. Lengths are in points."""

    edges: tuple[float, ...]  # of the n words' slots
    width: float
    size: float
    slant: float  # degrees; 0 is upright
    depth: float  # how far the words reach below the tree

    @classmethod
    def of(cls, tokens: Sequence[str], width: float | None = None) -> Self:
        """Upright if the words fit in `width`, or else slanted. If even that is too tight, they take more."""
        for size, gap, narrowest in _UPRIGHT:
            slots = [max(text_width(token, size) + gap, narrowest) for token in tokens]
            if width is None or sum(slots) <= width:
                spare = 0 if width is None else (width - sum(slots)) / len(slots)
                edges = tuple(accumulate((slot + spare for slot in slots), initial=0.0))
                return cls(edges, edges[-1], size, 0, size + 6)
        assert width is not None
        for slant in _SLANTS:
            overhang = cls.reach(tokens[-3:], slant) / tan(radians(slant))
            step, least = (width - overhang) / len(tokens), (SMALLEST + 0.6) / sin(radians(slant))
            if step >= least:
                break
        step = max(step, least)
        edges = tuple(k * step for k in range(len(tokens) + 1))
        return cls(edges, edges[-1] + overhang, SMALLEST, slant, cls.reach(tokens, slant) + 1)

    @staticmethod
    def reach(tokens: Sequence[str], slant: float) -> float:
        """How far below the tree the longest of these words ends, when slanted."""
        return 7 + max(text_width(token, SMALLEST) for token in tokens) * sin(radians(slant))


def children_of(n: int, spans: Iterable[Span]) -> dict[Span, list[Span]]:
    """The children of each node of two or more words, lowest nodes first. The root need not be in `spans`."""
    tops, children = {(i, i + 1) for i in range(n)}, {}  # still without a parent
    for i, j in sorted({*map(tuple, spans), (0, n)} - tops, key=lambda span: (span[1] - span[0], span)):
        own = children[i, j] = sorted(span for span in tops if i <= span[0] and span[1] <= j)
        if not own or (own[0][0], own[-1][1]) != (i, j):
            raise InputError(f"the span {(i, j)} crosses another, or is not within the {n} words")
        tops = tops.difference(own) | {(i, j)}
    return children


def levels(n: int, spans: Iterable[Span]) -> dict[Span, int]:
    """How high each node stands over the words."""
    heights = {(i, i + 1): 0 for i in range(n)}
    for span, children in children_of(n, spans).items():
        heights[span] = 1 + max(heights[child] for child in children)
    return heights


def draw_tree(
    axes: Axes,
    tokens: Sequence[str],
    spans: Iterable[Span],
    *,
    labels: Labels | None = None,
    colours: Mapping[Span, str] | None = None,
    crossed: Collection[Span] = (),
    width: float | None = None,
) -> dict[Span, tuple[float, float]]:
    """A tree, binary or not, over its words. Nodes may have labels, a cross, or a colour that their branches share.

    Args:
        width: the inches that the axes have. Words that would not fit upright are then slanted.

    Returns:
        Where each node is, in the axes' data coordinates.
    """
    n, spans, labels, colours = len(tokens), list(spans), labels or {}, colours or {}
    leaves, heights = Leaves.of(tokens, width and 72 * width), levels(n, spans)
    places = {(i, i + 1): ((leaves.edges[i] + leaves.edges[i + 1]) / 2, 0.0) for i in range(n)}
    setting: dict[str, Any] = {"ha": "center", "va": "baseline", "y": -leaves.size - 1.5}
    if leaves.slant:
        setting = {"ha": "left", "va": "center_baseline", "y": -3.5, "rotation": -leaves.slant}
    setting |= {"size": leaves.size, "color": INK, "family": fonts(), "transform": under_tree(axes)}
    for token, (span, (x, _)) in zip(tokens, places.items(), strict=True):
        axes.text(x, s=token, rotation_mode="anchor", parse_math=False, **setting)
        if labels.get(span):
            places[span] = x, 0.3
    for (i, j), children in children_of(n, spans).items():
        x, y = places[i, j] = (places[children[0]][0] + places[children[-1]][0]) / 2, float(heights[i, j])
        around = [span for span in colours if span[0] <= i and j <= span[1]]
        colour = colours[min(around, key=lambda span: span[1] - span[0])] if around else _BRANCH
        for child_x, child_y in map(places.__getitem__, children):
            line = [x, child_x, child_x], [y, y, child_y]
            axes.plot(*line, color=colour, linewidth=1.2 if around else 0.7, zorder=1 + bool(around), clip_on=False)
    for span, (x, y) in places.items():
        if labels.get(span):
            plate = {"fc": "white", "ec": "none", "pad": 0.6}
            axes.text(x, y, labels[span], ha="center", va="center", size=SMALLEST, bbox=plate, parse_math=False)
        elif span in crossed:
            axes.plot(x, y, clip_on=False, **CROSS)
        elif span in colours:
            axes.plot(x, y, "o", color=colours[span], markersize=4.5, markeredgewidth=0, clip_on=False)
    axes.set(xlim=(0, leaves.width), ylim=(-0.8, heights[0, n] + 0.5))
    axes.set_axis_off()
    return places


def under_tree(axes: Axes) -> Transform:
    """x as in the tree, and y in points from its leaves, however the axes are stretched."""
    points = Affine2D().scale(1 / 72) + axes.figure.dpi_scale_trans + ScaledTranslation(0, 0, axes.transData)  # type: ignore[arg-type]
    return blended_transform_factory(axes.transData, points)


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
    source = "\n".join([r"\begin{forest}", *options, node((0, len(tokens)), ""), r"\end{forest}", ""])
    return _engine_note(set(FOREIGN.findall(source))) + source


def _engine_note(letters: set[str]) -> str:
    """If there are `letters` that pdflatex lacks: the engine and the font to use, in the file and in pdflatex's log."""
    if not letters:
        return ""
    usable = [name for name in fonts() if name != TIMES and letters <= characters(name)]
    preamble = rf"\usepackage{{forest,fontspec}}\setmainfont{{{usable[0] if usable else 'a font that has them'}}}"
    return (
        f"% pdflatex has no font for these words. Compile with xelatex, and this in the preamble:\n% {preamble}\n"
        "\\ifdefined\\Umathchar\\else\\typeout{This tree needs xelatex: see the first lines of its file.}\\fi\n"
    )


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
