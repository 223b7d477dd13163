"""Chairs, tables, beds and bags, sampled from the production rules in VLGrammar's supplement (its Table 1).

The rules are repaired where our copy is garbled: every recursive list has a base case, back bars are vertical bars
and then horizontal ones, a headboard comes before its sleeping area, and a bag may lack handles. Lists branch to
the left, as printed. Each function returns a binary tree of nested pairs, whose leaves are `Part`s.

An object stands on the floor y = 0, within about a unit of the origin, and faces the viewer at +z.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from random import Random
from typing import Any

Point = tuple[float, float, float]
Solid = tuple[Point, Point, float, float, int]  # a prism: its two ends, its two half-widths, and how many sides
Tree = Any  # a leaf, or a pair of trees


@dataclass(frozen=True)
class Part:
    name: str
    solids: tuple[Solid, ...]
    looks: str = ""  # an adjective that its shape earns


def chain(items: Iterable[Tree | None]) -> Tree | None:
    """The items that are there, joined from the left."""
    present = [item for item in items if item is not None]
    return reduce(lambda left, right: (left, right), present) if present else None


def leaves(tree: Tree) -> list[Any]:
    return [leaf for child in tree for leaf in leaves(child)] if isinstance(tree, tuple) else [tree]


def _block(x: float, y0: float, y1: float, z: float, half_x: float, half_z: float, sides: int = 4) -> Solid:
    return (x, y0, z), (x, y1, z), half_x, half_z, sides


def _rod(a: Point, b: Point, radius: float) -> Solid:
    return a, b, radius, radius, 4


def _arch(half: float, y: float, height: float, z: float, radius: float) -> tuple[Solid, ...]:
    points = [(half * math.cos(k * math.pi / 8), y + height * math.sin(k * math.pi / 8), z) for k in range(9)]
    return tuple(_rod(a, b, radius) for a, b in pairwise(points))


def _legs(rng: Random, count: int, top: float, w: float, d: float) -> Tree:
    thick, splay = rng.choice((0.035, 0.06)), rng.choice((1, 1, 1.2))
    places = {2: [(-1, 0), (1, 0)], 3: [(-1, 1), (1, 1), (0, -1)], 4: [(-1, 1), (1, 1), (-1, -1), (1, -1)]}[count]
    looks = "slanted" if splay > 1 else "thin" if thick < 0.05 else "thick"
    rods = (_rod((x * w * splay, 0, z * d * splay), (x * w, top, z * d), thick) for x, z in places)
    return chain(Part("leg", (rod,), looks) for rod in rods)


def _base(rng: Random, top: float, w: float, d: float, shelves: bool) -> Tree:
    """Base → LegBase | PedestalBase."""
    kind = rng.choices(("legs", "pedestal", "column"), (5, 4.5, 0.5))[0]
    low = 0.3 * top if kind == "column" else 0.08
    support = Part("central_support", (_block(0, low, top, 0, (r := rng.uniform(0.11, 0.15)), r, 8),))
    if kind == "pedestal":
        sides, size = rng.choice((4, 12)), rng.uniform(0.75, 0.95)
        looks = "square" if sides == 4 else "round"
        return support, Part("pedestal", (_block(0, 0, low, 0, size * w, size * d, sides),), looks)
    if kind == "column":
        return support, _legs(rng, 3, low, 0.6 * w, 0.6 * d)
    tree, height = _legs(rng, rng.choice((2, 3, 4, 4)), top, 0.85 * w, 0.85 * d), rng.uniform(0.25, 0.4) * top
    if shelves and rng.random() < 0.5:
        levels = (height, height + 0.2 * top)[: rng.randint(1, 2)]
        return tree, chain(Part("shelf", (_block(0, y, y + 0.03, 0, 0.55 * w, 0.6 * d),)) for y in levels)
    rods = [_rod((-0.85 * w, height, z * d), (0.85 * w, height, z * d), 0.025) for z in (0.85, -0.85)]
    bars = [Part("leg_bar", (rod,)) for rod in rods[: rng.choice((0, 1, 2, 2))]]
    return chain([tree, chain(bars)] if shelves else [tree, *bars])  # a table's bars are a list of their own


def chair(rng: Random) -> Tree:
    w, d, seat, tall = rng.uniform(0.42, 0.5), rng.uniform(0.4, 0.46), rng.uniform(0.7, 0.8), rng.uniform(0.7, 0.85)
    thick, sides, top = rng.choice((0.06, 0.14)), rng.choice((4, 4, 12)), seat + tall
    looks = "round" if sides > 4 else "thick" if thick > 0.1 else "flat"
    cushion = Part("chair_seat", (_block(0, seat - thick, seat, 0, w, d, sides),), looks)

    uprights = [x * w for x in rng.choice(((-0.9, 0.9), (-0.9, 0.9), (0,)))]
    rails = [top - 0.03, top - 0.2][: rng.randint(1, 2)]
    bars = (
        chain(Part("back_frame_vertical_bar", (_rod((x, seat, -d), (x, top, -d), 0.035),)) for x in uprights),
        chain(Part("back_frame_horizontal_bar", (_rod((-w, y, -d), (w, y, -d), 0.035),)) for y in rails),
    )
    surface = Part("back_surface", (_block(0, seat + 0.1, top, -d, w, 0.04),), "tall" if tall > 0.78 else "low")
    back = rng.choices((bars, surface, (bars, surface)), (3, 5, 1.5))[0]
    head = Part("chair_head", (_block(0, top + 0.08, top + rng.uniform(0.25, 0.32), -d, 0.22, 0.05),))
    upper = None if rng.random() < 0.05 else chain([head if rng.random() < 0.6 else None, back])

    rest, both = seat + rng.uniform(0.3, 0.36), (-w - 0.06, w + 0.06)
    posts = chain(Part("arm_near_vertical_bar", (_rod((x, seat, d), (x, rest, d), 0.03),)) for x in both)
    tops = chain(Part("arm_horizontal_bar", (_rod((x, rest, -d), (x, rest, d), 0.035),)) for x in both)
    sofa = chain(Part("arm_sofa_style", (_block(x, seat - 0.15, rest, 0, 0.1, d),)) for x in both)
    loops = ([(x, rest + 0.1, -d), (x, rest + 0.1, d), (x, seat - 0.1, d), (x, seat - 0.1, -d)] for x in both)
    bent = chain(Part("chair_arm", tuple(_rod(*ends, 0.025) for ends in pairwise(loop))) for loop in loops)
    arms = rng.choices((None, (posts, tops), sofa, bent), (1, 3.3, 3, 3))[0]
    return chain([upper, (chain([cushion, arms]), _base(rng, seat - thick, w, d, shelves=False))])


def table(rng: Random) -> Tree:
    w, d, top, sides = rng.uniform(0.75, 0.9), rng.uniform(0.45, 0.55), rng.uniform(1.5, 1.65), rng.choice((4, 4, 12))
    boards = [Part("tabletop", (_block(0, top, top + 0.06, 0, w, d, sides),), "round" if sides > 4 else "rectangular")]
    if rng.random() < 0.1:
        boards.append(Part("tabletop", (_block(0, top + 0.15, top + 0.2, 0, 0.9 * w, 0.9 * d, sides),)))
    floor, places = top - rng.uniform(0.6, 0.68), rng.choice(((-0.42,), (0.42,), (-0.42, 0.42)))
    drawers = chain(Part("drawer", (_block(x * w, top - 0.16, top - 0.03, 0.7 * d, 0.38 * w, 0.1),)) for x in places)
    doors = chain(Part("cabinet_door", (_block(x * w, floor, top - 0.22, d, 0.25 * w, 0.015),)) for x in places)
    storage = rng.choices((None, drawers, doors, (drawers, doors)), (2, 3, 3, 2))[0]
    walls = chain(Part("side_panel", (_block(x * w, floor - 0.1, top, 0, 0.025, d),)) for x in (-0.95, 0.95))
    bottom = Part("bottom_panel", (_block(0, floor - 0.05, floor, 0, 0.95 * w, 0.95 * d),))
    panels = rng.choices((None, walls, bottom, (walls, bottom)), (2, 1, 4, 3))[0]
    height = top if panels is None and storage is None else floor - 0.05
    return chain([chain([chain(boards), storage]), panels]), _base(rng, min(height, 1.2), w, d, shelves=True)


def bed(rng: Random) -> Tree:
    w, d, low = rng.uniform(0.45, 0.6), rng.uniform(0.8, 0.9), rng.uniform(0.25, 0.6)

    def berth(y: float) -> Tree:
        thick, tall = rng.uniform(0.2, 0.28), rng.uniform(0.5, 0.7)
        area: Tree = Part("bed_sleep_area", (_block(0, y + 0.05, y + thick, 0, 0.85 * w, 0.85 * d, 12),))
        if rng.random() < 0.65:
            area = area, Part("bed_frame_horizontal_surface", (_block(0, y, y + 0.02, 0, 1.1 * w, 1.1 * d),))
        if rng.random() < 0.7:
            area = Part("headboard", (_block(0, y, y + tall, -d, w, 0.04),), "tall" if tall > 0.6 else "low"), area
        panels = [Part("bed_side_surface_panel", (_block(x, y, y + 0.14, 0, 0.02, d),)) for x in (-w, w)]
        return chain([area, chain(panels[: rng.choice((0, 0, 1, 2))])])

    upper = None
    if rng.random() < 0.6:
        high = low + rng.uniform(0.4, 0.5)
        posts = chain(Part("bed_post", (_rod((x, 0, d), (x, high + 0.75, d), 0.04),)) for x in (-w, w))
        rails = [_rod((x, 0.1, d + 0.1), (x, high, d), 0.025) for x in (-0.22, 0.22)]
        rungs = [_rod((-0.22, k * high / 5, d + 0.05), (0.22, k * high / 5, d + 0.05), 0.025) for k in range(1, 5)]
        upper = berth(high), posts if rng.random() < 0.4 else Part("ladder", (*rails, *rungs))
    plinth = Part("surface_base", (_block(0, -0.1, low, 0, w, d),))
    return chain([upper, berth(low)]), plinth if rng.random() < 0.55 else _legs(rng, rng.choice((2, 4)), low, w, d)


def bag(rng: Random) -> Tree:
    w, d, top, sides = rng.uniform(0.45, 0.75), rng.uniform(0.15, 0.3), rng.uniform(0.6, 0.95), rng.choice((4, 4, 12))
    looks = "round" if sides > 4 else "wide" if w > 0.6 else "narrow"
    body = Part("bag_body", (_block(0, 0, top, 0, w, d, sides),), looks)
    reach, length = rng.uniform(0.25, 0.35), rng.uniform(0.85, 1.1)
    handles = [Part("handle", _arch(0.25, top, reach, z, 0.04)) for z in (0.8 * d, -0.8 * d)]
    looks = "long" if length > 0.98 else "short"
    straps = [Part("shoulder_strap", _arch(w, top, length, z, 0.03), looks) for z in (0.4 * d, -0.4 * d)]
    counts = {(1, 0): 1, (2, 0): 2, (0, 1): 1, (0, 2): 1, (1, 1): 2, (2, 1): 3, (1, 2): 1, (2, 2): 1}  # and their odds
    held, worn = rng.choices(list(counts), list(counts.values()))[0]
    return chain([chain([body, chain(handles[:held])]), chain(straps[:worn])])


SAMPLERS = {"chair": chair, "table": table, "bed": bed, "bag": bag}
