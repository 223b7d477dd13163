"""The built-in corpus: seeded scenes with exact trees and boxes, written in Flickr30k Entities' layout.

Its minimal pairs are further captions: each is true of two scenes, with another tree in each.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from cliora.corpus.papers import marked_caption
from cliora.corpus.trees import parse_tree
from cliora.corpus.types import Caption
from cliora.errors import InputError
from cliora.synthetic.grammar import Describer, Reading, article, readings, words_of
from cliora.synthetic.shapes import COLOURS, OUTLINES, SIDE, Thing, render

CAPTIONS_PER_SCENE = 3


def write_scenes(folder: str | Path, train: int = 1500, held_out: int = 200, seed: int = 0) -> None:
    """Write `train` training scenes, and `held_out` each for validation and test, into a new or empty folder.

    A scene depends only on the seed, its split and its number, so a larger corpus extends a smaller one.
    """
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: is not empty")
    for name in ("images", "Sentences", "Annotations", "trees"):
        (folder / name).mkdir(parents=True)
    for split, count in (("train", train), ("val", held_out), ("test", held_out)):
        images = [f"{split}{number:05d}" for number in range(count)]
        trees: list[str] = []
        for image in images:
            things = sample_scene(rng := Random(f"{seed}/{image}"))
            captions = [Describer(things, rng).caption() for _ in range(CAPTIONS_PER_SCENE)]
            render(things, np.random.default_rng(rng.getrandbits(32))).save(folder / "images" / f"{image}.png")
            _write_lines(folder / "Sentences" / f"{image}.txt", map(_marked, captions))
            (folder / "Annotations" / f"{image}.xml").write_text(_annotation(things))
            trees += map(_bracketed, captions)
        _write_lines(folder / f"{split}.txt", images)
        if split != "train":
            _write_lines(folder / "trees" / f"{split}.txt", trees)


def sample_scene(rng: Random) -> list[Thing]:
    """Three to five things that do not touch, each of another shape, so that a noun has one referent."""
    things: list[Thing] = []
    for shape in rng.sample(list(OUTLINES), rng.randint(3, 5)):
        # As in the world, each kind of thing has its usual colours.
        usual = list(OUTLINES).index(shape)
        weights = [8 if (k - 3 * usual) % len(COLOURS) < 2 else 1 for k in range(len(COLOURS))]
        (colour,) = rng.choices(list(COLOURS), weights)
        for _attempt in range(1000):
            radius = rng.uniform(9, 21)
            x, y = (rng.uniform(radius + 2, SIDE - radius - 2) for _ in range(2))
            if all(max(abs(x - t.x), abs(y - t.y)) > radius + t.radius + 3 for t in things):
                things.append(Thing(shape, colour, rng.random() < 0.2, rng.random() < 0.25, x, y, radius))
                break
    return things


def minimal_pairs(images: Iterable[str], seed: int = 0) -> list[Caption]:
    """New captions for the `images` that `write_scenes` drew with `seed`; at most as many pairs as there are images.

    The two captions of a pair are neighbours and have the same words. The first attaches its last phrase high, to
    the subject, and the second low.
    """
    images, rng = list(dict.fromkeys(images)), Random(seed)
    found: dict[tuple[str, ...], tuple[list[tuple[str, Reading]], ...]] = defaultdict(lambda: ([], []))
    for image in images:
        things = sample_scene(Random(f"{seed}/{image}"))
        for subject in things:
            for reading in readings(subject, [thing for thing in things if thing != subject]):
                words = (*(thing.shape for thing in reading.things), *reading.relations)
                found[words][reading.low].append((image, reading))
    ambiguous, captions = [sides for sides in found.values() if all(sides)], []
    for sides in rng.sample(ambiguous, min(len(ambiguous), len(images))):
        pair = [rng.choice(side) for side in sides]
        phrases = list(map(_true_of_both, (1, 2, 3), *(reading.things for _, reading in pair)))
        for image, reading in pair:
            tree = reading.tree(*phrases)
            boxes = {str(chain): [thing.box] for chain, thing in enumerate(reading.things, start=1)}
            captions.append(replace(marked_caption(_marked(tree), image, boxes), tree=parse_tree(tree).tree))
    return captions


def _true_of_both(chain: int, a: Thing, b: Thing) -> str:
    colour = f"(JJ {a.colour}) " if a.colour == b.colour and not (a.dark or b.dark) else ""
    return f"(NP={chain} (DT {article(a.shape, words_of(colour) or a.shape)}) {colour}(NN {a.shape}))"


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines))


def _bracketed(tree: str) -> str:
    """A line of ``trees/``."""
    return re.sub(r"=\d", "", tree)


def _marked(tree: str) -> str:
    """A line of ``Sentences/``. A noun phrase that holds the full stop is not marked."""
    return words_of(re.sub(r"\(NP=(\d) (.*?\(NN \w+\))\)", r"[/EN#\1/other \2]", tree))


def _annotation(things: list[Thing]) -> str:
    parts = [f"<size><width>{SIDE}</width><height>{SIDE}</height></size>"]
    for chain, thing in enumerate(things, start=1):
        sides = zip(("xmin", "ymin", "xmax", "ymax"), thing.box, strict=True)
        box = "".join(f"<{side}>{value + 1}</{side}>" for side, value in sides)
        parts.append(f"<object><name>{chain}</name><bndbox>{box}</bndbox></object>")
    return f"<annotation>{''.join(parts)}</annotation>\n"
