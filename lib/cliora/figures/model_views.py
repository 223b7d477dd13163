"""Looking into a model: a diagram of CLIORA, its matrices of scores, its chart, and what the geometry has learned."""

import textwrap
from collections.abc import Sequence
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike
from torch import Tensor

from cliora.chart import Cells, Chart, cell_spans
from cliora.corpus import Caption, Corpus, Picture
from cliora.figures.pictures import draw_boxes
from cliora.figures.style import GREY, INK, PALETTE, PLACED, SMALL, SMALLEST, fonts, page, png_of
from cliora.plus.geometry import DIRECTIONS, DISTANCES, Geometry
from cliora.structure import Box, Span

_TEXT, _LOSS, _IMAGE = PALETTE[:3]
_FIRST, _SECOND, _CURRENT = PALETTE[0], PALETTE[2], PALETTE[1]


def draw_model(tokens: Sequence[str], picture: Picture, boxes: Sequence[Box]) -> Figure:
    """CLIORA from its inputs to its three losses, after the paper's Figure 2."""
    width, height, top, middle, bottom = 7, 3.1, 2.55, 1.55, 0.55  # inches, like every place below
    figure = plt.figure(figsize=(width, height), layout=PLACED)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height))
    axes.set_axis_off()

    def write(x: float, y: float, text: str, colour: str = "", side: str = "center") -> None:
        plate = {"boxstyle": "round,pad=0.4", "fc": (colour, 0.2), "ec": colour} if colour else None
        axes.text(x, y, text, ha=side, va="center", size=SMALL, bbox=plate, parse_math=True)

    def arrow(*points: tuple[float, float], colour: str = INK) -> None:
        axes.plot(*zip(*points[:-1], strict=True), color=colour, linewidth=0.9)
        style = {"arrowstyle": "-|>", "color": colour, "linewidth": 0.9, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", points[-1], points[-2], arrowprops=style)

    draw_boxes(axes.inset_axes((0.02, top - 0.5, 1, 1), transform=axes.transData), picture, boxes)
    caption = textwrap.fill(" ".join(tokens), 18, max_lines=4, placeholder=" …")
    axes.text(0.52, bottom, caption, ha="center", va="center", size=SMALL, style="italic", parse_math=False)
    write(1.85, top, "regions\n$v_1 \\ldots v_M$", _IMAGE)
    write(1.85, bottom, "words\n$w_1 \\ldots w_n$", _TEXT)
    write(1.85, middle, "word loss\nEq. 11", _LOSS)
    write(4.85, top, "best region of\neach span, Eq. 6", _IMAGE)
    write(6.45, top, "span loss\nEq. 10", _LOSS)
    write(6.45, middle, "span weight\n$q$, Eq. 20", _TEXT)
    write(6.45, bottom, "reconstruction\nloss, Eq. 9", _LOSS)
    for left, name in ((2.6, "inside pass ↑, Eq. 2 and 3"), (4.2, "outside pass ↓, Eq. 4 and 5")):
        for i, j in cell_spans(5):
            corner = left + 0.13 * (i + j - 1), bottom - 0.11 + 0.26 * (j - i - 1)
            axes.add_patch(Rectangle(corner, 0.23, 0.23, facecolor=(_TEXT, 0.2), edgecolor=_TEXT, lw=0.7))
            if left < 3:  # every inside cell takes in some of the image
                axes.add_patch(Rectangle(corner, 0.23, 0.07, facecolor=_IMAGE, linewidth=0))
        write(left + 0.64, 0.25, name)
    for y in (top, bottom):
        arrow((1.08, y), (1.5, y))
    arrow((1.85, top - 0.24), (1.85, middle + 0.24))
    arrow((1.85, bottom + 0.24), (1.85, middle - 0.24))
    arrow((2.19, bottom), (2.56, bottom))
    arrow((2.19, top), (4.36, top))
    arrow((3.235, top), (3.235, 1.76), colour=_IMAGE)
    write(3.3, 2.17, "feature-level\nfusion, Eq. 1", side="left")
    arrow((3.68, 1.08), (4.4, 1.08))
    arrow((4.835, 1.76), (4.835, top - 0.24))
    write(4.9, 2.0, "$\\hat h + o$", side="left")
    arrow((5.34, top), (6.12, top))
    arrow((5.03, middle), (6.04, middle))
    write(5.55, middle + 0.12, "scores $s$, $t$")
    arrow((6.45, middle + 0.24), (6.45, top - 0.24), colour=_IMAGE)
    write(6.39, 2.05, "score-level\nfusion", side="right")
    arrow((5.52, bottom), (6.0, bottom))
    write(5.74, bottom + 0.12, "$o_i$")
    return figure


def draw_scores(axes: Axes, values: ArrayLike, rows: Sequence[str], columns: Sequence[str] = ()) -> None:
    """A matrix with a dot on each row's largest entry. Padding, at −∞, is left blank."""
    scores = np.ma.masked_invalid(np.asarray(values, float))
    mesh = axes.imshow(scores, cmap="Blues", aspect="auto", interpolation="nearest")
    axes.plot(scores.argmax(1), range(len(scores)), "o", color=_LOSS, markersize=3.5, markeredgewidth=0)
    axes.set_yticks(range(len(rows)), rows)
    if columns:
        axes.set_xticks(range(len(columns)), columns, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.figure.colorbar(mesh, ax=axes, aspect=25, pad=0.02)


def draw_matches(values: ArrayLike, corpus: Corpus, captions: Sequence[Caption]) -> Figure:
    """Scores [B, B] of each caption, down the side, against each caption's picture, along the top."""
    count = len(captions)
    figure, (above, axes) = plt.subplots(
        2, figsize=(2.6 + 0.55 * count, 0.7 + 0.27 * count), height_ratios=(2, count), sharex=True
    )
    draw_scores(axes, values, [textwrap.shorten(" ".join(own.tokens), 48, placeholder=" …") for own in captions])
    axes.tick_params(labelsize=SMALLEST, bottom=False, labelbottom=False)
    above.set_axis_off()
    for k, caption in enumerate(captions):
        draw_boxes(above.inset_axes((k / count, 0, 0.96 / count, 1)), corpus.pictures[caption.image or ""], [])
        axes.add_patch(Rectangle((k - 0.5, k - 0.5), 1, 1, fill=False, edgecolor=INK, linewidth=0.9, clip_on=False))
    return figure


def draw_layouts(geometry: Geometry, words: Sequence[str], count: int = 7) -> Figure:
    """For the `count` words that say most of the layout: where the second thing is expected, seen from the first."""
    expected = geometry.expected(torch.arange(len(geometry.refers))).detach().cpu()  # [V, BINS]
    chosen = torch.special.entr(expected).sum(1).argsort()[:count].tolist()
    size = page().text, 1.3 * page().text / (count + 1)
    figure, panels = plt.subplots(1, len(chosen), figsize=size, subplot_kw={"projection": "polar"}, squeeze=False)
    angles = (np.arange(DIRECTIONS + 1) - 0.5) * 2 * np.pi / DIRECTIONS
    for axes, word in zip(panels[0], chosen, strict=True):
        shares = expected[word].view(DISTANCES, DIRECTIONS)
        axes.grid(False)
        mesh = axes.pcolormesh(angles, range(DISTANCES + 1), shares, cmap="Blues", vmin=0, vmax=expected.max().item())
        axes.set(theta_direction=-1, xticks=[], yticks=[])  # y grows downwards, as in the picture
        axes.set_title(words[word], family=fonts(), parse_math=False)
    figure.colorbar(mesh, ax=panels[0], shrink=0.7, aspect=10, label="Probability")
    return figure


def _pyramid(axes: Axes, tokens: Sequence[str], fills: dict[Span, Any], texts: dict[Span, str]) -> None:
    n = len(tokens)
    for i, j in cell_spans(n):
        x, y = (i + j) / 2, j - i - 1
        fill = fills.get((i, j), "white")
        axes.add_patch(Rectangle((x - 0.46, y + 0.06), 0.92, 0.88, facecolor=fill, edgecolor=GREY, linewidth=0.5))
        axes.text(x, y + 0.5, texts.get((i, j), ""), ha="center", va="center", size=6.5, color=INK)
    for i, token in enumerate(tokens):
        tilt = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if n > 8 else {"ha": "center"}
        axes.text(i + 0.5, -0.1, token, va="top", size=7.5, parse_math=False, **tilt)
    axes.set(xlim=(0, n), ylim=(-0.6, n))
    axes.set_axis_off()


def draw_chart(axes: Axes, tokens: Sequence[str], values: Tensor) -> None:
    """One number for each cell, [C]: words at the bottom, the whole caption at the top."""
    numbers = dict(zip(cell_spans(len(tokens)), values.tolist(), strict=True))
    low, high = min(numbers.values()), max(numbers.values())
    fills = {span: (_FIRST, 0.65 * (x - low) / (high - low or 1)) for span, x in numbers.items()}
    _pyramid(axes, tokens, fills, {span: f"{x:.1f}" for span, x in numbers.items()})


def _steps(n: int) -> list[tuple[str, Span]]:
    top_down = sorted(cell_spans(n), key=lambda span: span[0] - span[1])
    return [("inside", span) for span in cell_spans(n)] + [("outside", span) for span in top_down]


def _pairs(cells: Cells, chart: Chart | None, n: int, direction: str, span: Span) -> dict[tuple[Span, Span], float]:
    """The score of each split, or of each sibling and parent. Only the `chart` can give the second kind; else NaN."""
    (i, j), at = span, cell_spans(n).index
    if direction == "inside":
        return {((i, k), (k, j)): cells.split_scores[j - i - 2][0, i, k - i - 1].item() for k in range(i + 1, j)}

    def score(sibling: int, parent: int) -> float:
        if chart is None:
            return np.nan
        a, b = cells.inside_vector[0, sibling], cells.outside_vector[0, parent]
        fit = a @ chart.bilinear @ b if chart.sibling_first else b @ chart.bilinear @ a
        return (fit + cells.inside_score[0, sibling] + cells.outside_score[0, parent]).item()

    contexts = [((k, i), (k, j)) for k in range(i)] + [((j, k), (i, k)) for k in range(j + 1, n + 1)]
    return {(sibling, parent): score(at(sibling), at(parent)) for sibling, parent in contexts}


def draw_step(tokens: Sequence[str], cells: Cells, step: int, chart: Chart | None = None) -> Figure:
    """The first caption's chart while it computes its `step`-th cell: C inside steps, then C outside steps.

    Under it are the score and the weight of each pair that the cell mixes; of an outside cell, only with the `chart`.
    """
    if cells.outside_score is None:
        raise ValueError("the chart was filled without its outside pass")
    n, steps = len(tokens), _steps(len(tokens))
    direction, (i, j) = steps[step]
    fills: dict[str, dict[Span, Any]] = {"inside": {}, "outside": {}}
    for name, span in steps[: step + 1]:
        fills[name][span] = "#ececec"
    pairs, lines = _pairs(cells, chart, n, direction, (i, j)), []
    for (both, score), weight in zip(pairs.items(), torch.tensor([*pairs.values()]).softmax(0).tolist(), strict=True):
        shade = 0.15 + 0.6 * np.nan_to_num(weight, nan=0.5)
        fills["inside"][both[0]], fills[direction][both[1]] = (_FIRST, shade), (_SECOND, shade)
        if not np.isnan(score):
            words = (" with " if direction == "inside" else " within ").join(
                f"“{' '.join(tokens[slice(*span)])}”" for span in both
            )
            lines.append(f"weight {weight:.2f}    score {score:+.2f}    ".replace("-", "−") + words)
    fills[direction][i, j] = _CURRENT
    if direction == "inside":
        reads = "left (blue) and right (green) children" if pairs else "its word"
    else:
        reads = "siblings (blue) and parents (green)" if pairs else "the learned root vector"

    heights = max(2.3, 0.28 * n), 0.15 * n  # the same at every step
    size = max(7.5, 0.8 * n), sum(heights) + 0.7
    figure, panels = plt.subplot_mosaic([[*fills], ["pairs"] * 2], figsize=size, height_ratios=heights)
    panels["pairs"].text(0.25, 1, "\n".join(lines), va="top", size=SMALL, parse_math=False, in_layout=False)
    panels["pairs"].set_axis_off()
    for name, scores in zip(fills, (cells.inside_score, cells.outside_score), strict=True):
        values = dict(zip(cell_spans(n), scores[0].tolist(), strict=True))
        _pyramid(panels[name], tokens, fills[name], {span: f"{values[span]:.1f}" for span in fills[name]})
        panels[name].set_title(f"{name.capitalize()} scores")
    title = f"{direction.capitalize()} pass: “{' '.join(tokens[i:j])}”\nreads {reads}"
    figure.suptitle(title, size=9, parse_math=False)
    return figure


def chart_stepper(tokens: Sequence[str], cells: Cells, chart: Chart | None = None) -> ipywidgets.Widget:
    """A slider with play, back and next buttons over `draw_step`."""
    last = len(_steps(len(tokens))) - 1
    slider = ipywidgets.IntSlider(0, 0, last, description="Step", continuous_update=False)
    play = ipywidgets.Play(max=last, interval=900, show_repeat=False)
    ipywidgets.link((play, "value"), (slider, "value"))
    back, forward = (ipywidgets.Button(description=text, layout={"width": "5em"}) for text in ("Back", "Next"))
    back.on_click(lambda _: slider.set_trait("value", slider.value - 1))
    forward.on_click(lambda _: slider.set_trait("value", slider.value + 1))
    picture = ipywidgets.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"})

    def redraw(_: object = None) -> None:
        picture.value = png_of(figure := draw_step(tokens, cells, slider.value, chart))
        plt.close(figure)

    slider.observe(redraw, "value")
    redraw()
    return ipywidgets.VBox([ipywidgets.HBox([play, back, forward, slider]), picture])
