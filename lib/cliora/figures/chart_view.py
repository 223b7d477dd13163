"""Looking into a chart: all its cells at once, or one cell of a pass at a time."""

from collections.abc import Sequence
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from cliora.chart import Cells, cell_spans
from cliora.figures.style import GREY, INK, PALETTE, png_of
from cliora.structure import Span

_FIRST, _SECOND, _CURRENT = PALETTE[0], PALETTE[2], PALETTE[1]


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


def draw_step(tokens: Sequence[str], cells: Cells, step: int) -> Figure:
    """The first caption's chart while it computes its `step`-th cell: C inside steps, then C outside steps."""
    n, steps = len(tokens), _steps(len(tokens))
    direction, (i, j) = steps[step]
    fills: dict[str, dict[Span, Any]] = {"inside": {}, "outside": {}}
    for name, span in steps[: step + 1]:
        fills[name][span] = "#ececec"
    if direction == "inside":
        weights = cells.split_scores[j - i - 2][0, i].softmax(-1).tolist() if j - i > 1 else []
        for k, weight in enumerate(weights, start=i + 1):
            fills["inside"][i, k] = (_FIRST, 0.15 + 0.6 * weight)
            fills["inside"][k, j] = (_SECOND, 0.15 + 0.6 * weight)
        reads = "left (blue) and right (green) children, darker for likelier splits" if weights else "its word"
    else:
        for sibling, parent in [((k, i), (k, j)) for k in range(i)] + [((j, k), (i, k)) for k in range(j + 1, n + 1)]:
            fills["inside"][sibling], fills["outside"][parent] = (_FIRST, 0.5), (_SECOND, 0.5)
        reads = "siblings (blue) and parents (green)" if j - i < n else "the learned root vector"
    fills[direction][i, j] = _CURRENT

    figure, panels = plt.subplots(1, 2, figsize=(max(7.5, 0.8 * n), max(3.0, 0.28 * n)), layout="constrained")
    for axes, name, scores in zip(panels, fills, (cells.inside_score, cells.outside_score), strict=True):
        if scores is None:
            raise ValueError("the chart was filled without its outside pass")
        values = dict(zip(cell_spans(n), scores[0].tolist(), strict=True))
        _pyramid(axes, tokens, fills[name], {span: f"{values[span]:.1f}" for span in fills[name]})
        axes.set_title(f"{name.capitalize()} scores")
    title = f"{direction.capitalize()} pass: “{' '.join(tokens[i:j])}”\nreads {reads}"
    figure.suptitle(title, size=9, parse_math=False)
    return figure


def chart_stepper(tokens: Sequence[str], cells: Cells) -> ipywidgets.Widget:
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
        picture.value = png_of(figure := draw_step(tokens, cells, slider.value))
        plt.close(figure)

    slider.observe(redraw, "value")
    redraw()
    return ipywidgets.VBox([ipywidgets.HBox([play, back, forward, slider]), picture])
