"""Trees over words, and the case study of Figures 5 and 10."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from cliora.corpus import Caption, Corpus, Picture
from cliora.evaluation.metrics import hits, reference_spans
from cliora.figures.pictures import draw_boxes
from cliora.figures.style import GREY, INK, PALETTE, WRONG
from cliora.structure import Box, Parse, Span

_BOX_COLOURS = [PALETTE[index] for index in (0, 1, 2, 4, 9, 5, 8, 3, 6, 7)]


def draw_tree(
    axes: Axes,
    tokens: Sequence[str],
    spans: Iterable[Span],
    *,
    labels: Mapping[Span, str] | None = None,
    colours: Mapping[Span, str] | None = None,
    crossed: Collection[Span] = (),
) -> dict[Span, tuple[float, float]]:
    """A tree, binary or not, over its words. Nodes may have labels, colours or a cross.

    Returns:
        Where each node was drawn.
    """
    edges = [0, *accumulate(len(token) + 2 for token in tokens)]
    tops = {(i, i + 1): ((edges[i] + edges[i + 1]) / 2, 0.0) for i in range(len(tokens))}  # still without a parent
    places = dict(tops)
    for (i, _), (x, _) in tops.items():
        axes.annotate(
            tokens[i],
            (x, 0),
            (0, -6),
            textcoords="offset points",
            ha="center",
            va="top",
            size=8,
            parse_math=False,
        )
    for i, j in sorted({*spans, (0, len(tokens))} - tops.keys(), key=lambda span: span[1] - span[0]):
        children = [tops.pop(span) for span in sorted(tops) if i <= span[0] and span[1] <= j]
        x, y = (children[0][0] + children[-1][0]) / 2, max(height for _, height in children) + 1
        tops[i, j] = places[i, j] = (x, y)
        for child_x, child_y in children:
            axes.plot([x, child_x, child_x], [y, y, child_y], color=GREY, linewidth=1, zorder=1)
    for span, (x, y) in places.items():
        if labels and labels.get(span):
            plate = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.text(x, y, labels[span], ha="center", va="center", size=7, color=INK, bbox=plate, parse_math=False)
        if colours and span in colours:
            axes.plot(x, y, "o", color=colours[span], markersize=9 if y else 5, markeredgewidth=0)
        if span in crossed:
            axes.plot(x, y, "x", markeredgecolor=INK, markersize=4, markeredgewidth=1.1)
    axes.set(xlim=(0, edges[-1]), ylim=(-0.8, max(y for _, y in places.values()) + 0.5))
    axes.set_axis_off()
    return places


def tree_width(tokens: Sequence[str]) -> float:
    """The inches that a tree needs for its words."""
    return max(3.5, 0.068 * sum(len(token) + 2 for token in tokens))


def draw_parse(
    left: Axes, right: Axes, caption: Caption, parse: Parse, picture: Picture | Image.Image | None
) -> dict[Span, tuple[float, float]]:
    """The picture with its boxes, and the tree with each node in its box's colour. Returns the nodes' places.

    If the caption has references, mistakes are marked.
    """
    n, nodes = len(caption.tokens), dict(zip(parse.spans, parse.boxes or (), strict=False))
    phrases = {phrase.span: phrase for phrase in caption.phrases}
    nodes = {(i, j): box for (i, j), box in nodes.items() if j - i > 1 or n == 1 or (i, j) in phrases}
    boxes: list[Box] = list(dict.fromkeys(nodes.values()))
    colours = {span: _BOX_COLOURS[boxes.index(box) % len(_BOX_COLOURS)] for span, box in nodes.items()}
    reference = reference_spans(caption)
    crossed = [(i, j) for i, j in parse.spans if any(i < a < j < b or a < i < b < j for a, b in reference)]
    places = draw_tree(right, caption.tokens, parse.spans, colours=colours, crossed=crossed)
    for span in nodes.keys() & phrases.keys():
        if not hits(nodes[span], phrases[span]):
            right.plot(*places[span], "s", markersize=13, fillstyle="none", markeredgecolor=WRONG, markeredgewidth=1.1)
    if picture is None:
        left.set_axis_off()
    else:
        draw_boxes(left, picture, boxes, colours=_BOX_COLOURS)
    return places


def case_study(corpus: Corpus, cases: Sequence[tuple[Caption, Parse]]) -> Figure:
    """Each caption's tree beside its picture. A node has the colour of its box; mistakes are marked."""
    width = max(tree_width(caption.tokens) for caption, _ in cases)
    figure, panels = plt.subplots(
        len(cases), 2, figsize=(width + 2.4, 2.2 * len(cases) + 0.3), width_ratios=(2.4, width), squeeze=False
    )
    for (left, right), (caption, parse) in zip(panels, cases, strict=True):
        draw_parse(left, right, caption, parse, corpus.pictures.get(caption.image or ""))
    marks = {"linestyle": "", "fillstyle": "none", "markeredgewidth": 1.1}
    key = [
        Line2D([], [], marker="x", markeredgecolor=INK, label="crosses a reference constituent", **marks),  # type: ignore[arg-type]
        Line2D([], [], marker="s", markeredgecolor=WRONG, markersize=8, label="phrase in the wrong box", **marks),  # type: ignore[arg-type]
    ]
    figure.legend(handles=key, loc="outside lower center", ncols=2, fontsize=8)
    return figure
