"""Trees over words, and a grounded parse: its phrases, marked alike under the tree and in the picture."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from math import radians, sin, tan
from typing import Any, NamedTuple, Self

from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch
from matplotlib.transforms import Affine2D, ScaledTranslation, Transform, blended_transform_factory
from PIL import Image

from cliora.corpus import Caption, Picture
from cliora.errors import InputError
from cliora.figures.marks import Mark, crossing, marks_of
from cliora.figures.pictures import DASHED, draw_boxes
from cliora.figures.style import INK, SMALL, SMALLEST, WRONG, fonts, text_width
from cliora.structure import Parse, Span

_BRANCH = "#707070"
CROSS: dict[str, Any] = {"marker": "X", "markersize": 6, "color": WRONG, "markeredgecolor": "white", "mew": 0.5}
LEVEL = 9  # points from a node to its parent
_UPRIGHT = ((SMALL, 4.5, 11), (SMALLEST, 4, 10), (SMALLEST, 3, 7))  # type size, gap and narrowest slot, in points
_SLANTS = (40, 55, 70, 90)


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
    labels: Mapping[Span, str] | None = None,
    colours: Mapping[Span, str] | None = None,
    crossed: Collection[Span] = (),
    width: float | None = None,
) -> dict[Span, tuple[float, float]]:
    """A tree, binary or not, over its words. Nodes may have labels, a cross, or a colour that their branches share.

    Args:
        width: the inches that the axes have. Words that would not fit upright are then slanted.

    Returns:
        Where each node was drawn.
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


def tree_width(tokens: Sequence[str]) -> float:
    """The inches that a tree needs for its words to stand upright."""
    return max(3.0, 1.1 * Leaves.of(tokens).width / 72)


def draw_parse(
    left: Axes | None,
    right: Axes,
    caption: Caption,
    parse: Parse,
    picture: Picture | Image.Image | None,
    *,
    phrases: Sequence[Span] | None = None,
    labels: dict[Span, str] | None = None,
    width: float | None = None,
) -> dict[Span, tuple[float, float]]:
    """The picture with each phrase's labelled box, and the tree with those phrases shaded. Returns the nodes' places.

    If the caption has references, mistakes are marked. `labels` and `width` are those of `draw_tree`.
    """
    tokens, marks = caption.tokens, marks_of(caption, parse, phrases)
    colours = {mark.span: mark.colour for mark in marks if mark.is_node and mark.span[1] - mark.span[0] > 1}
    crossed = crossing(caption, parse)
    places = draw_tree(right, tokens, parse.spans, labels=labels, colours=colours, crossed=crossed, width=width)
    for line in list(right.lines) if not parse.spans else ():  # a system that only grounds has no tree
        line.remove()
    leaves = Leaves.of(tokens, width and 72 * width)
    for mark in marks:
        _shade(right, tokens, leaves, mark)
    if left is not None and picture is None:
        left.set_axis_off()
    elif left is not None and picture is not None:
        boxed = [(mark.box, mark) for mark in marks if mark.box is not None]
        texts = [_name(tokens[slice(*mark.span)]) + (" ✗" if mark.missed else "") for _, mark in boxed]
        references = [(mark.missed, tokens[mark.span[1] - 1], mark.colour) for mark in marks if mark.missed]
        draw_boxes(left, picture, [box for box, _ in boxed], texts, [m.colour for _, m in boxed], references=references)
    return places


def _name(words: Sequence[str]) -> str:
    whole = " ".join(words)
    return whole if len(words) < 3 or text_width(whole, SMALLEST) < 75 else f"{words[0]} … {words[-1]}"


def _shade(axes: Axes, tokens: Sequence[str], leaves: Leaves, mark: Mark) -> None:
    """A plate behind the phrase's words, with a broken edge if the tree does not have the phrase."""
    (i, j), depth, shear = mark.span, leaves.size + 3.5, 0.0
    if leaves.slant:
        depth, shear = Leaves.reach(tokens[i:j], leaves.slant) - 1, 1 / tan(radians(leaves.slant))
    corner, width = (leaves.edges[i] + 0.6 - 1.9 * shear, -depth - 1.5), leaves.edges[j] - leaves.edges[i] - 1.2
    plate = FancyBboxPatch(corner, width, depth, "round,pad=0,rounding_size=2", clip_on=False, zorder=0, lw=0.6)
    plate.set(facecolor=(mark.colour, 0.24), edgecolor="none" if mark.is_node else "black", linestyle=DASHED)
    plate.set_transform(Affine2D.from_values(1, 0, -shear, 1, 0, 0) + under_tree(axes))
    axes.add_artist(plate)


def under_tree(axes: Axes) -> Transform:
    """x as in the tree, and y in points from its leaves, however the axes are stretched."""
    points = Affine2D().scale(1 / 72) + axes.figure.dpi_scale_trans + ScaledTranslation(0, 0, axes.transData)  # type: ignore[arg-type]
    return blended_transform_factory(axes.transData, points)
