"""The explorer's view as a Matplotlib figure. It is drawn from the rows that explorer.js draws, with the same marks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from cliora.corpus import Picture
from cliora.figures.pictures import DASHED, draw_attention, draw_boxes
from cliora.figures.style import GREY, INK, NORMAL, PLACED, SMALLEST, axes_at, fonts, page
from cliora.figures.trees import Leaves, draw_tree, levels, under_tree
from cliora.structure import Box, Span

Row = dict[str, Any]  # what `describe` makes, or one of its nodes or mistakes
_WRONG, _REFERENCE, _PLAIN, _RING = "#d7303a", "#19d36b", "#ffc400", "#ffd84d"  # as in explorer.css
_PICTURE, _TITLE, _LEVEL, _LANE, _GUTTER = (140, 150), 26, 12, 8, 10  # in points


def draw_rows(rows: Sequence[Row], picture: Picture | Image.Image | None, span: Span, wrong_box: bool) -> Figure:
    """Each system's picture and tree. `span` is selected: its `wrong_box`, or else its node or its missing bracket."""
    tokens, frame, top = rows[0]["tokens"], rows[0]["frame"] or rows[-1]["frame"], 0.0
    across, down = np.array(frame) * min(np.divide(_PICTURE, frame)) if frame else (0, 0)
    left = across + _GUTTER * bool(frame)
    leaves = Leaves.of(tokens, max(72 * page().text - left, 15 * len(tokens)))
    branches = [_LEVEL * (max(levels(len(tokens), [x["span"] for x in row["nodes"]]).values()) + 1) for row in rows]
    brackets = [_LANE * max((x["lane"] + 1 for x in row["mistakes"]), default=0) for row in rows]
    heights = _TITLE + np.maximum(np.add(branches, brackets) + leaves.depth, down) + _GUTTER
    figure = Figure(((left + leaves.width) / 72, heights.sum() / 72), layout=PLACED)
    for row, height, tree_height in zip(rows, heights, branches, strict=True):
        alike = [item for item in (*row["nodes"], *row["mistakes"]) if item["span"] == span]
        selected = (alike[-1 if wrong_box else 0]) if alike else {}
        title = f"{row['title']} (selected: “{' '.join(tokens[slice(*span)]):.40}”)"
        for text, below, look in (
            (title, 0, {"size": NORMAL, "weight": "bold"}),
            (row["summary"], 12, {"size": SMALLEST}),
        ):
            figure.text(0, 1 - (top + below) / heights.sum(), text, va="top", family=fonts(), parse_math=False, **look)
        if row["frame"]:
            _draw_picture(axes_at(figure, 0, top + _TITLE, across, down), row, picture, selected)
        _draw_tree(axes_at(figure, left, top + _TITLE, leaves.width, tree_height), row, leaves, selected)
        top += height
    return figure


def _draw_picture(axes: Axes, row: Row, picture: Picture | Image.Image | None, selected: Row) -> None:
    def outline(box: Box, colour: str, width: float, line: Any = "solid") -> None:
        axes.add_patch(Rectangle(box[:2], box[2] - box[0], box[3] - box[1], fill=False, ec=colour, lw=width, ls=line))

    if picture is not None:
        draw_boxes(axes, picture, [])
    axes.set(xlim=(0, row["frame"][0]), ylim=(row["frame"][1], 0))
    axes.set_axis_off()
    if selected.get("attention") and not selected["guess"]:
        draw_attention(axes, np.array(row["regions"]), selected["attention"])
    for node in {node["box"]: node for node in row["nodes"] if node["colour"]}.values():
        outline(node["box"], node["colour"], 0.8, ":" if node["guess"] else "solid")
    for box in filter(None, (mistake["box"] for mistake in row["mistakes"])):
        outline(box, _WRONG, 0.8, DASHED)
    if box := selected.get("box"):
        outline(box, "white", 4)
        outline(
            box,
            _WRONG if "lane" in selected else selected["colour"] or _PLAIN,
            2.8,
            ":" if selected.get("guess") else "-",
        )
    if reference := selected.get("reference"):
        outline(reference, "black", 1.1)
        outline(reference, _REFERENCE, 1.1, DASHED)


def _draw_tree(axes: Axes, row: Row, leaves: Leaves, selected: Row) -> None:
    places = draw_tree(axes, row["tokens"], [node["span"] for node in row["nodes"]], width=leaves.width / 72)
    axes.set_ylim(bottom=0)
    for position in row["unknown"]:
        axes.texts[position].set_color("#b36b00")
    for node in row["nodes"]:
        (i, j), place, colour = node["span"], places[node["span"]], node["colour"] or GREY
        if node is selected:
            axes.plot(*place, "o", ms=9, mfc=_RING, mec=INK, mew=0.8, clip_on=False)
        axes.plot(
            *place,
            "o",
            ms=5 if j - i > 1 else 3,
            mfc="white" if node["guess"] else colour,
            mec=colour,
            mew=1,
            clip_on=False,
        )
        if node["crosses"]:
            axes.plot(*place, "x", ms=3, color="black", mew=0.8, clip_on=False)
        if node["confidence"]:
            axes.annotate(node["confidence"], place, (4, 2), textcoords="offset points", size=SMALLEST - 1, color=INK)
    under: dict[str, Any] = {"color": _WRONG, "transform": under_tree(axes), "clip_on": False, "scaley": False}
    for mistake in row["mistakes"]:
        (i, j), y = mistake["span"], -leaves.depth - 3 - _LANE * mistake["lane"]
        x1, x2, line = leaves.edges[i] + 2, leaves.edges[j] - 2, "solid" if mistake["box"] else DASHED
        axes.plot([x1, x1, x2, x2], [y + 3, y, y, y + 3], ls=line, lw=1.6 if mistake is selected else 0.8, **under)
        if mistake["box"]:
            axes.plot((x1 + x2) / 2, y, "s", ms=4, mew=0, **under)
