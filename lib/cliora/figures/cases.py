"""The case study of Figures 5 and 10: trees and boxes of several systems, beside the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.textpath import TextPath
from PIL import Image

from cliora.boxes import merge
from cliora.corpus import Caption, Corpus, Picture
from cliora.errors import InputError
from cliora.figures.marks import crossing, marks_of
from cliora.figures.pictures import DASHED, frame_of
from cliora.figures.style import INK, NORMAL, PLACED, SMALLEST, page
from cliora.figures.tree_layout import LEVEL, Leaves, levels
from cliora.figures.trees import CROSS, WRONG_BOX, draw_parse
from cliora.progress import log
from cliora.structure import Parse, Span, top_down

# In points.
_MARGIN, _GUTTER, _TITLE, _KEY_LINE = 2, 9, 13, 11
_PICTURE_BESIDE, _PICTURE_ABOVE = (132, 112), (200, 120)  # the most that a picture takes, across and down
_LEAST_PER_WORD = 8
_TALLEST = 8.3  # inches: a page, less a caption


@dataclass(frozen=True)
class _Panel:
    """One system's parse of one caption."""

    title: str
    caption: Caption
    parse: Parse
    picture: Picture | Image.Image | None
    labels: dict[Span, str] | None = None

    @property
    def levels(self) -> float:
        n = len(self.caption.tokens)
        return levels(n, self.parse.spans)[0, n] + 0.5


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
    groups = []
    for index, (caption, parses) in enumerate(cases):
        picture = corpus.pictures.get(caption.image or "")
        named = {"": parses} if isinstance(parses, Parse) else parses
        panels = [_Panel(name, caption, parse, picture) for name, parse in named.items()]
        if reference and (caption.tree is not None or caption.phrases):
            panels.append(_reference(caption, picture))
        letter = f"({ascii_lowercase[index % 26]})" if len(cases) > 1 else ""
        groups.append((f"{letter} {titles[index] if titles else ''}".strip(), panels))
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
    return _draw(Figure(layout=PLACED), [("", [_Panel("", caption, parse, picture)])], width, phrases)


def _reference(caption: Caption, picture: Picture | None) -> _Panel:
    labels = {span: label for span, label in caption.tree or () if span[1] - span[0] > 1}  # the lowest of a chain
    boxes = {phrase.span: tuple(merge(phrase.boxes)) for phrase in caption.phrases}
    spans = top_down([*labels, (0, len(caption.tokens))]) if caption.tree is not None else ()
    return _Panel("Reference", caption, Parse(spans, phrase_boxes=boxes or None), picture, labels)


def _draw(
    figure: Figure, groups: Sequence[tuple[str, list[_Panel]]], inches: float | None, phrases: Sequence[Span] | None
) -> Figure:
    """Places everything in points from the top left corner, since the words and the levels set the sizes."""
    asked = 72 * (inches or page().text)
    longest = max((panels[0].caption.tokens for _, panels in groups), key=len)
    width = max(asked - 2 * _MARGIN, Leaves.of(longest, asked - 2 * _MARGIN).width)
    if width > asked:
        log.warning("%d words need %.1f in, so the figure is wider than %.1f in", len(longest), width / 72, asked / 72)
    key = _key([panel for _, panels in groups for panel in panels], phrases)
    key_columns = len(key) if width > 380 else 2 if width > 230 else 1
    # Systems stand side by side if every caption's words then stay upright, and otherwise one under another.
    abreast = not any(
        Leaves.of(own[0].caption.tokens, (width + _GUTTER) / len(own) - _GUTTER).slant for _, own in groups
    )
    plans, texts, top = [], [], 0.0
    for heading, panels in groups:
        tokens, picture = panels[0].caption.tokens, panels[0].picture
        columns = len(panels) if abreast else 1
        across = (width + _GUTTER) / columns - _GUTTER
        beside = columns == 1 and width - _PICTURE_BESIDE[0] - _GUTTER > max(_LEAST_PER_WORD * len(tokens), 170)
        room = _PICTURE_BESIDE if beside else (min(across, _PICTURE_ABOVE[0]), _PICTURE_ABOVE[1])
        frame = (frame_of(picture) or (4, 3)) if picture is not None else None
        shown = [side * min(room[0] / frame[0], room[1] / frame[1]) for side in frame] if frame else [0.0, 0.0]
        indent = shown[0] + _GUTTER if beside and frame else 0
        leaves = Leaves.of(tokens, min(across - indent, 1.6 * Leaves.of(tokens).width))
        if heading and columns > 1:
            texts.append((0.0, top, heading, "left", "bold"))
            top += _TITLE
        for row in [panels] if columns > 1 else [[panel] for panel in panels]:
            highest, start = max(panel.levels for panel in row), top
            level = min(max(LEVEL * 11 / highest, 5.5), LEVEL)
            lead = heading if columns == 1 and row[0] is panels[0] else ""
            titled = _TITLE if lead or row[0].title else 0
            if beside:  # the tree takes the picture's height, under its title
                lowest = level if row[0].labels or not frame else min(level, 6.5)
                level = min(max(lowest, (shown[1] - titled - leaves.depth) / highest), 1.7 * LEVEL)
                top += max(shown[1], titled + level * highest + leaves.depth)
            else:
                top += titled + (shown[1] + 4 if frame else 0) + level * highest + leaves.depth
            for column, panel in enumerate(row):
                x, title = column * (across + _GUTTER), ": ".join(filter(None, (lead, panel.title)))
                title = title.replace("): ", ") ", 1) if len(lead) == 3 else title
                where = (x + indent, start, title, "left") if columns == 1 else (x + across / 2, start, title, "center")
                texts.append((*where, "bold" if columns == 1 else "normal"))
                photo = (x, start, *shown) if beside else (x + (across - shown[0]) / 2, start + titled, *shown)
                left, height = x + indent + (across - indent - leaves.width) / 2, level * highest + leaves.depth
                tree = left, top - height, leaves.width, height
                plans.append((panel, photo if frame else None, tree, (-leaves.depth / level, highest)))
            top += _GUTTER
    total = top - _GUTTER + (_KEY_LINE * -(-len(key) // key_columns) + 6 if key else 0)
    figure.set_size_inches(width / 72, total / 72)
    if total > 72 * _TALLEST:
        log.warning("the case study is %.1f in tall, more than a page holds; draw fewer cases at a time", total / 72)

    def axes_at(x: float, y: float, across: float, down: float) -> Any:
        return figure.add_axes((x / width, 1 - (y + down) / total, across / width, down / total))

    for x, y, text, side, weight in texts:
        figure.text(x / width, 1 - (y + NORMAL) / total, text, ha=side, weight=weight, size=NORMAL, parse_math=False)
    for own, photo_place, tree_place, heights in plans:
        left_axes, right = axes_at(*photo_place) if photo_place else None, axes_at(*tree_place)
        options = {"phrases": phrases, "labels": own.labels, "width": (tree_place[2] + 1e-6) / 72}
        draw_parse(left_axes, right, own.caption, own.parse, own.picture, **options)  # type: ignore[arg-type]
        right.set_ylim(heights)
    if key:
        spacing = {"borderpad": 0, "borderaxespad": 0, "handlelength": 1.4, "handletextpad": 0.4, "columnspacing": 1}
        figure.legend(handles=key, loc="lower center", ncols=key_columns, fontsize=SMALLEST, frameon=False, **spacing)
    boxed = any(own.picture is not None and (own.parse.boxes or own.parse.phrase_boxes) for own, *_ in plans)
    figure.set_label("Induced trees." + " Each shaded phrase has its labelled box in the picture." * boxed)
    return figure


def _key(panels: Sequence[_Panel], phrases: Sequence[Span] | None) -> list[Any]:
    """The marks for those kinds of mistake that occur."""
    marks = [(mark, panel) for panel in panels for mark in marks_of(panel.caption, panel.parse, phrases)]
    key: list[Any] = []
    if any(crossing(panel.caption, panel.parse) for panel in panels):
        key.append(Line2D([], [], linestyle="", label="crosses a reference constituent", **CROSS))
    if not all(mark.is_node for mark, _ in marks):
        key.append(Patch(facecolor="#dddddd", edgecolor="black", linestyle=DASHED, lw=0.6, label="phrase is no node"))
    if any(mark.missed and panel.picture is not None for mark, panel in marks):
        cross = TextPath((-3, -3), WRONG_BOX, size=8, prop=FontProperties(family=["DejaVu Sans"]))
        key.append(Line2D([], [], linestyle="", marker=cross, markersize=6, color=INK, mew=0, label="wrong box"))
        key.append(Line2D([], [], color=INK, linestyle=DASHED, linewidth=1.1, label="its reference box"))
    return key
