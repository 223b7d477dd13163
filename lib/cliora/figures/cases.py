"""The case study of Figures 5 and 10: trees and boxes of several systems, beside the reference."""

from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from PIL import Image

from cliora.boxes import merge
from cliora.corpus import Caption, Corpus, Picture
from cliora.errors import InputError
from cliora.figures.marks import crossing, marks_of
from cliora.figures.pictures import DASHED, GUESS, scaled
from cliora.figures.style import INK, NORMAL, PLACED, SMALLEST, axes_at, page
from cliora.figures.trees import CROSS, LEVEL, Leaves, draw_parse, levels
from cliora.progress import log
from cliora.structure import Parse, Span, top_down

# In points.
_MARGIN, _GUTTER, _LINE = 2, 9, 12
_PICTURE_BESIDE, _PICTURE_ABOVE = (132, 112), (200, 120)  # the most that a picture takes, across and down
_LEAST_PER_WORD = 8
_TALLEST = 8.3  # inches: a page, less a caption


class _Panel(NamedTuple):
    """One system's parse of one caption."""

    title: str
    caption: Caption
    parse: Parse
    picture: Picture | Image.Image | None
    labels: dict[Span, str] | None = None
    heading: str = ""  # of its case, if it is the first


class _Row(NamedTuple):
    """The sizes, in points, that the panels of one row share."""

    title: float
    picture: Sequence[float]  # across and down
    indent: float  # of the tree, where the picture is beside it
    drop: float  # of the tree, where the picture is over it
    tree: float  # its height, with its words
    limits: tuple[float, float]  # of its axes, in levels

    @classmethod
    def of(cls, panels: Sequence[_Panel], width: float, beside: bool) -> Self:
        tokens, picture = panels[0].caption.tokens, panels[0].picture
        room = _PICTURE_BESIDE if beside else (min(width, _PICTURE_ABOVE[0]), _PICTURE_ABOVE[1])
        across, down = (0, 0) if picture is None else scaled(picture, *room)
        indent, drop = (across + _GUTTER, 0) if beside and across else (0, down + 4)
        title = _LINE * (bool(panels[0].heading) + any(panel.title for panel in panels))
        highest = max(max(levels(len(tokens), panel.parse.spans).values()) for panel in panels) + 0.5
        words = Leaves.of(tokens, width - indent).depth
        level = LEVEL if any(panel.labels for panel in panels) else 7  # labels need more room
        branches = max(np.clip(11 * level, 5.5 * highest, level * highest), down - drop - title - words)
        return cls(title, (across, down), indent, drop, branches + words, (-highest * words / branches, highest))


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
    groups: list[list[_Panel]] = []
    for index, (caption, parses) in enumerate(cases):
        picture = corpus.pictures.get(caption.image or "")
        named = {"": parses} if isinstance(parses, Parse) else parses
        panels = [_Panel(name, caption, parse, picture) for name, parse in named.items()]
        if reference and (caption.tree is not None or caption.phrases):
            panels.append(_reference(caption, picture))
        letter = f"({ascii_lowercase[index % 26]})" if len(cases) > 1 else ""
        heading = f"{letter} {titles[index] if titles else ''}".strip()
        groups.append([panels[0]._replace(heading=heading), *panels[1:]])
    return _draw(plt.figure(layout=PLACED), groups, width, None)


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
    return _draw(Figure(layout=PLACED), [[_Panel("", caption, parse, picture)]], width, phrases)


def _reference(caption: Caption, picture: Picture | None) -> _Panel:
    labels = {span: label for span, label in caption.tree or () if span[1] - span[0] > 1}  # the lowest of a chain
    boxes = {phrase.span: tuple(merge(phrase.boxes)) for phrase in caption.phrases}
    spans = top_down([*labels, (0, len(caption.tokens))]) if caption.tree is not None else ()
    return _Panel("Reference", caption, Parse(spans, phrase_boxes=boxes or None), picture, labels)


def _draw(figure: Figure, cases: list[list[_Panel]], inches: float | None, phrases: Sequence[Span] | None) -> Figure:
    """A row for each case or for each panel. A panel has a title, a tree, and a picture beside the tree or over it."""
    panels, asked = [panel for case in cases for panel in case], 72 * (inches or page().text)
    longest = max((panel.caption.tokens for panel in panels), key=len)
    width = Leaves.of(longest, asked - 2 * _MARGIN).width
    if width > asked:
        log.warning("%d words need %.1f in, so the figure is wider than %.1f in", len(longest), width / 72, asked / 72)
    # Systems stand side by side if every caption's words then stay upright, and otherwise one under another.
    cell = (width + _GUTTER) / max(map(len, cases)) - _GUTTER
    if any(Leaves.of(panel.caption.tokens, cell).slant for panel in panels):
        cases, cell = [[panel] for panel in panels], width
    beside = cell == width and width - _PICTURE_BESIDE[0] - _GUTTER > max(_LEAST_PER_WORD * len(longest), 170)
    rows, key = [_Row.of(case, cell, beside) for case in cases], _key(panels, phrases)
    tops = np.cumsum([0, *(row.title + row.drop + row.tree + _GUTTER for row in rows)])
    key_columns = 4 if width > 380 else 2 if width > 230 else 1
    total = tops[-1] + _LINE * -(-len(key) // key_columns) - _GUTTER / 2
    figure.set_size_inches(width / 72, total / 72)
    if total > 72 * _TALLEST:
        log.warning("the case study is %.1f in tall, more than a page holds; draw fewer cases at a time", total / 72)

    def write(x: float, y: float, text: str, **style: Any) -> None:
        if text:
            figure.text(x / width, 1 - y / total, text, size=NORMAL, parse_math=False, **style)

    for case, row, y in zip(cases, rows, tops, strict=False):
        for column, panel in enumerate(case):
            x, tokens = column * (cell + _GUTTER), panel.caption.tokens
            own = min(cell - row.indent, 1.6 * Leaves.of(tokens).width)  # a few words do not spread over the page
            place = (x, y, *row.picture) if beside else (x, y + row.title, cell, row.picture[1])
            left = None if panel.picture is None else axes_at(figure, *place)
            right = axes_at(figure, x + (cell + row.indent - own) / 2, y + row.title + row.drop, own, row.tree)
            options: dict[str, Any] = {"phrases": phrases, "labels": panel.labels, "width": own / 72}
            draw_parse(left, right, panel.caption, panel.parse, panel.picture, **options)
            right.set_ylim(row.limits)
            at, side = (x + row.indent, "left") if beside else (x + cell / 2, "center")
            write(x + row.indent, y + NORMAL, panel.heading, weight="bold")
            write(at, y + row.title - 3, panel.title, ha=side)
    if key:
        spacing = {"borderpad": 0, "borderaxespad": 0, "handlelength": 1.4, "handletextpad": 0.4, "columnspacing": 1}
        figure.legend(handles=key, loc="lower center", ncols=key_columns, fontsize=SMALLEST, frameon=False, **spacing)
    boxed = any(panel.picture is not None and (panel.parse.boxes or panel.parse.phrase_boxes) for panel in panels)
    figure.set_label("Induced trees." + (" Each shaded phrase has its labelled box in the picture." if boxed else ""))
    return figure


def _key(panels: Sequence[_Panel], phrases: Sequence[Span] | None) -> list[Any]:
    """The marks for those kinds of mistake that occur."""
    marks = [(mark, panel) for panel in panels for mark in marks_of(panel.caption, panel.parse, phrases)]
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
