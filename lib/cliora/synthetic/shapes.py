"""The things that the built-in scenes show, and how they are drawn."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from cliora.structure import Box

SIDE = 128
_OVERSAMPLING = 3
Outline = list[tuple[float, float]]


def _polar(radii: list[float]) -> Outline:
    angles = (2 * math.pi * k / len(radii) for k in range(len(radii)))
    return [(r * math.sin(a), -r * math.cos(a)) for r, a in zip(radii, angles, strict=True)]


def _mirrored(right: Outline) -> Outline:
    return right + [(-x, y) for x, y in reversed(right)]


_CIRCLE = _polar([1.0] * 32)
OUTLINES: dict[str, Outline] = {
    "ball": _CIRCLE,
    "ring": [*_CIRCLE, _CIRCLE[0], (0, -0.5), *reversed(_polar([0.5] * 32))],
    "box": _mirrored([(1, -1), (1, 1)]),
    "star": _polar([1.0, 0.45] * 5),
    "kite": _mirrored([(0, -1), (0.75, -0.3), (0, 1)]),
    "tree": _mirrored([(0, -1), (0.85, 0.55), (0.2, 0.55), (0.2, 1)]),
    "house": _mirrored([(0, -1), (1, -0.1), (0.7, -0.1), (0.7, 1)]),
    "cross": _mirrored([(0.33, -1), (0.33, -0.33), (1, -0.33), (1, 0.33), (0.33, 0.33), (0.33, 1)]),
    "boat": _mirrored([(0, -1), (0.5, 0.1), (0.15, 0.1), (0.15, 0.35), (1, 0.35), (0.6, 0.9)]),
    "heart": _mirrored([(0, -0.45), (0.3, -0.9), (0.7, -0.9), (1, -0.5), (0.9, 0.05), (0, 1)]),
}
COLOURS = {
    "red": (220, 45, 45),
    "orange": (245, 140, 20),
    "yellow": (230, 210, 20),
    "green": (45, 170, 65),
    "teal": (20, 180, 185),
    "blue": (45, 90, 225),
    "purple": (140, 60, 205),
    "pink": (240, 100, 180),
}


@dataclass(frozen=True)
class Thing:
    shape: str
    colour: str
    dark: bool
    striped: bool
    x: float
    y: float
    radius: float

    @property
    def outline(self) -> Outline:
        return [(self.x + self.radius * x, self.y + self.radius * y) for x, y in OUTLINES[self.shape]]

    @property
    def box(self) -> Box:
        xs, ys = zip(*self.outline, strict=True)
        return (round(min(xs)), round(min(ys)), round(max(xs)), round(max(ys)))


def render(things: list[Thing], rng: np.random.Generator) -> Image.Image:
    """The things on a pale ground, with a little variation in each colour."""
    side = SIDE * _OVERSAMPLING
    canvas = Image.new("RGB", (side, side), tuple(rng.integers(232, 250, 3)))
    stripes = Image.fromarray(np.tile(np.arange(side)[:, None] // (2 * _OVERSAMPLING) % 2 == 1, side))
    for thing in things:
        stencil = Image.new("1", (side, side))
        ImageDraw.Draw(stencil).polygon([(x * _OVERSAMPLING, y * _OVERSAMPLING) for x, y in thing.outline], 1)
        colour = (COLOURS[thing.colour] + rng.integers(-10, 11, 3)) * (0.55 if thing.dark else 1)
        canvas.paste(tuple(colour.astype(int)), mask=stencil)
        if thing.striped:
            canvas.paste(tuple((0.5 * colour + 100).astype(int)), mask=ImageChops.logical_and(stencil, stripes))
    return canvas.reduce(_OVERSAMPLING)
