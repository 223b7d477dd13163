"""The case study of Figures 5 and 10: trees and boxes of several systems, beside the reference."""

from collections.abc import Mapping, Sequence
from math import ceil, radians, tan
from string import ascii_lowercase
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Patch
from matplotlib.transforms import Affine2D
from PIL import Image

from cliora.boxes import merge
from cliora.corpus import Caption, Corpus, Picture
from cliora.errors import InputError
from cliora.figures.marks import Mark, crossing, marks_of
from cliora.figures.pictures import DASHED, GUESS, draw_boxes, scaled
from cliora.figures.style import INK, NORMAL, PLACED, SMALLEST, axes_at, page, text_width
from cliora.figures.trees import CROSS, LEVEL, Leaves, draw_tree, levels, under_tree
from cliora.progress import log
from cliora.structure import Parse, Span, top_down

# In points.
_MARGIN, _GUTTER, _LINE = 2, 9, 12
_PICTURE_BESIDE, _PICTURE_ABOVE = (132, 112), (200, 120)  # the most that a picture takes, across and down
_LEAST_PER_WORD = 8
_TALLEST = 8.3  # inches: a page, less a caption


class Panel(NamedTuple):
    """One system's parse of one caption."""

    caption: Caption
    parse: Parse
    picture: Picture | Image.Image | None
    title: str = ""
    labels: dict[Span, str] | None = None  # of its nodes
    phrases: Sequence[Span] | None = None  # to mark, if not the default ones


def case_study(
    corpus: Corpus,
    cases: Sequence[tuple[Caption, Parse | Mapping[str, Parse]]],
    *,
    titles: Sequence[str] = (),
    reference: bool = False,
    width: float | None = None,
) -> Figure:
    """Each caption's tree with its picture. Each phrase is shaded and its box is labelled; mistakes are marked.

    Args:
        cases: each caption with one parse, or with several systems' parses by name.
        titles: one for each case, after its letter.
        reference: add the reference tree and boxes to each case that has them.
        width: in inches; by default that of the page's text.
    """
    if not cases or len(titles) not in (0, len(cases)):
        raise InputError(f"a case study needs a case, and no titles or one each; got {len(cases)} and {len(titles)}")
    panels = []
    for index, (caption, parses) in enumerate(cases):
        picture = corpus.pictures.get(caption.image or "")
        named = {"": parses} if isinstance(parses, Parse) else parses
        first, *others = (Panel(caption, parse, picture, name) for name, parse in named.items())
        letter = f"({ascii_lowercase[index % 26]})" if len(cases) > 1 else ""
        title = f"{letter} {titles[index] if titles else ''}\n{first.title}".strip()
        panels += [first._replace(title=title), *others]
        if reference and (caption.tree is not None or caption.phrases):
            panels.append(_reference(caption, picture))
    return draw_panels(plt.figure(layout=PLACED), panels, width)


def choose_examples(captions: Sequence[Caption], examples: Sequence[int] = (), start: int = 0) -> list[int]:
    """`examples`, or else the first three of 7 to 13 words from `start` on, one a picture. No parse has a say."""
    for index in examples or [start]:
        if not 0 <= index < len(captions):
            raise InputError(f"example {index}: the split has {len(captions)} captions, numbered from 0")
    firsts: dict[object, int] = {}
    for index in sorted(range(start, len(captions)), key=lambda index: not 7 <= len(captions[index].tokens) <= 13):
        firsts.setdefault(captions[index].image or index, index)
    return list(examples) or list(firsts.values())[:3]


def parse_figure(
    caption: Caption,
    parse: Parse,
    picture: Picture | Image.Image | None = None,
    *,
    phrases: Sequence[Span] | None = None,
    width: float | None = None,
) -> Figure:
    """One case, outside any corpus and unknown to pyplot. `phrases` are the spans whose boxes to show."""
    return draw_panels(Figure(layout=PLACED), [Panel(caption, parse, picture, phrases=phrases)], width)


def draw_panels(figure: Figure, panels: Sequence[Panel], inches: float | None = None, spare: float = 0) -> Figure:
    """A row for each panel, and a key. The picture stands beside the tree or, on a narrow page, over it.

    The figure gets axes for each picture and each tree, in order, and then empty ones that are `spare` points tall.
    """
    longest, asked = max((panel.caption.tokens for panel in panels), key=len), 72 * (inches or page().text)
    width = Leaves.of(longest, asked - 2 * _MARGIN).width
    beside = width - _PICTURE_BESIDE[0] - _GUTTER > max(_LEAST_PER_WORD * len(longest), 170)
    rows, key, columns = [_row(panel, width, beside) for panel in panels], _key(panels), max(int(width) // 96, 1)
    tops = np.cumsum([0, *(height + _GUTTER for *_, height in rows)])
    total = tops[-1] + spare + _LINE * ceil(len(key) / columns) - _GUTTER / 2
    figure.set_size_inches(width / 72, total / 72)
    if width > asked or total > 72 * _TALLEST:
        log.warning("the figure needs %.1f by %.1f in, more than the page has; draw less", *figure.get_size_inches())
    for panel, (picture, tree, indent, _), top in zip(panels, rows, tops, strict=False):
        if panel.picture is not None:
            _draw_picture(axes_at(figure, *np.add(picture, (0, top, 0, 0))), panel, panel.picture)
        _draw_phrases(axes_at(figure, *np.add(tree, (0, top, 0, 0))), panel, tree[2])
        title = figure.text(indent / width, 1 - top / total, panel.title, va="top", parse_math=False)
        title.set(size=NORMAL, weight="bold")
    if spare:
        axes_at(figure, 0, tops[-1], width, spare)
    if key:
        spacing = {"borderpad": 0, "borderaxespad": 0, "handlelength": 1.4, "handletextpad": 0.4, "columnspacing": 1}
        figure.legend(handles=key, loc="lower center", ncols=columns, fontsize=SMALLEST, frameon=False, **spacing)
    boxed = any(panel.picture is not None and (panel.parse.boxes or panel.parse.phrase_boxes) for panel in panels)
    figure.set_label("Induced trees." + (" Each shaded phrase has its labelled box in the picture." if boxed else ""))
    return figure


def _reference(caption: Caption, picture: Picture | None) -> Panel:
    labels = {span: label for span, label in caption.tree or () if span[1] - span[0] > 1}  # the lowest of a chain
    boxes = {phrase.span: tuple(merge(phrase.boxes)) for phrase in caption.phrases}
    spans = top_down([*labels, (0, len(caption.tokens))]) if caption.tree is not None else ()
    return Panel(caption, Parse(spans, phrase_boxes=boxes or None), picture, "Reference", labels)


def _row(panel: Panel, width: float, beside: bool) -> tuple[tuple, tuple, float, float]:
    """In points: the (left, top, width, height) of the picture and of the branches; the title's indent; the height."""
    tokens, title = panel.caption.tokens, _LINE * len(panel.title.splitlines())
    room = _PICTURE_BESIDE if beside else (min(width, _PICTURE_ABOVE[0]), _PICTURE_ABOVE[1])
    across, down = (0, 0) if panel.picture is None else scaled(panel.picture, *room)
    picture = (0, 0, across, down) if beside else (0, title, width, down)
    indent, top = (across + _GUTTER, title) if beside and across else (0, title + down + 4)
    own = min(width - indent, 1.6 * Leaves.of(tokens).width)  # a few words do not spread over the page
    words, highest = Leaves.of(tokens, own).depth, max(levels(len(tokens), panel.parse.spans).values()) + 0.5
    level = LEVEL if panel.labels else 7  # labels need more room
    branches = max(np.clip(11 * level, 5.5 * highest, level * highest), down - top - words)
    return picture, ((width + indent - own) / 2, top, own, branches), indent, top + branches + words


def _draw_phrases(axes: Axes, panel: Panel, width: float) -> None:
    """The tree, `width` points wide, with its phrases shaded and its crossing nodes marked. Words hang under `axes`."""
    caption, parse, marks = panel.caption, panel.parse, marks_of(panel.caption, panel.parse, panel.phrases)
    colours = {mark.span: mark.colour for mark in marks if mark.is_node and mark.span[1] - mark.span[0] > 1}
    tokens, crossed = caption.tokens, crossing(caption, parse)
    draw_tree(axes, tokens, parse.spans, labels=panel.labels, colours=colours, crossed=crossed, width=width / 72)
    axes.set_ylim(bottom=0)
    for line in list(axes.lines) if not parse.spans else ():  # a system that only grounds has no tree
        line.remove()
    for mark in marks:
        _shade(axes, tokens, Leaves.of(tokens, width), mark)


def _draw_picture(axes: Axes, panel: Panel, picture: Picture | Image.Image) -> None:
    """Each phrase's labelled box, and the reference box of each that is wrong."""
    tokens, marks = panel.caption.tokens, marks_of(panel.caption, panel.parse, panel.phrases)
    boxed = [(mark.box, mark) for mark in marks if mark.box is not None]
    texts = [_name(tokens[slice(*mark.span)]) + (" ✗" if mark.missed else "") for _, mark in boxed]
    references = [(mark.missed, tokens[mark.span[1] - 1], mark.colour) for mark in marks if mark.missed]
    draw_boxes(axes, picture, [box for box, _ in boxed], texts, [m.colour for _, m in boxed], references=references)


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


def _key(panels: Sequence[Panel]) -> list[Any]:
    """The marks for those kinds of mistake that occur."""
    marks = [(mark, panel) for panel in panels for mark in marks_of(panel.caption, panel.parse, panel.phrases)]
    key: list[Any] = []
    if any(crossing(panel.caption, panel.parse) for panel in panels):
        key.append(Line2D([], [], linestyle="", label="crosses a reference constituent", **CROSS))
    if not all(mark.is_node for mark, _ in marks):
        key.append(Patch(facecolor="#dddddd", edgecolor="black", linestyle=DASHED, lw=0.6, label="phrase is no node"))
    if any(mark.colour == GUESS for mark, _ in marks):
        key.append(Line2D([], [], color=GUESS, linestyle=":", linewidth=1.4, label="? a guess: unknown word"))
    if any(mark.missed and panel.picture is not None for mark, panel in marks):
        key.append(Line2D([], [], linestyle="", marker="x", markersize=4, color=INK, mew=1, label="wrong box"))
        key.append(Line2D([], [], color=INK, linestyle=DASHED, linewidth=1.1, label="its reference box"))
    return key
