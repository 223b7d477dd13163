"""Generated objects in PartIt's layout: each part drawn where it stands, from a varied view, behind the others."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from cliora.errors import unknown_name
from cliora.vlgrammar.descriptions import describe
from cliora.vlgrammar.furniture import SAMPLERS, Part, Solid, Tree, leaves
from cliora.vlgrammar.partit import FOLDERS

_SIDE = 64
_HIDDEN = 170  # the grey of what lies behind another part
_LIGHT = np.array([0.3, 0.8, 0.52])


def write_objects(folder: str | Path, category: str, train: int, test: int, seed: int = 0) -> None:
    """Write so many objects of a category. An object depends on the seed, its split and its number alone."""
    if category not in SAMPLERS:
        raise unknown_name("category", category, SAMPLERS)
    for split, count in (("train", train), ("test", test)):
        for number in range(count):
            rng = Random(f"{seed} {category} {split} {number}")
            own = Path(folder, FOLDERS[category], split, str(number))
            own.mkdir(parents=True)
            tree = SAMPLERS[category](rng)
            parts = leaves(tree)
            sentence = describe(category, parts, rng)
            for key, image in enumerate(_render(parts, rng)):
                image.save(own / f"{key}occluded.png")
            names = [part.name for part in parts]
            files = {
                "idx2cat.json": json.dumps(dict(enumerate(names))),
                "cat2idx.json": json.dumps({name: [k for k, n in enumerate(names) if n == name] for name in names}),
                "image_text.txt": " ".join(names),
                "utterance.txt": " ".join(leaves(sentence)).replace(" ,", ",").capitalize() + ".",
                "vis_spans.txt": json.dumps(_spans(tree, 0)),
                "lan_spans.txt": json.dumps(_spans(sentence, 0)),
            }
            for name, text in files.items():
                (own / name).write_text(text + "\n")


def _spans(tree: Tree, start: int) -> list[tuple[int, int]]:
    """Inclusive, with the root last."""
    if not isinstance(tree, tuple):
        return []
    left, right = tree
    return [*_spans(left, start), *_spans(right, start + len(leaves(left))), (start, start + len(leaves(tree)) - 1)]


def _faces(solid: Solid) -> list[np.ndarray]:
    """Each face's corners, [corners, 3]."""
    start, end, half_u, half_v, sides = np.array(solid[0]), np.array(solid[1]), *solid[2:]
    axis = (end - start) / np.linalg.norm(end - start)
    u = np.cross(axis, (0, 0, 1) if abs(axis[2]) < 0.9 else (0, 1, 0))
    u /= np.linalg.norm(u)
    angles = (np.arange(sides)[:, None] + 0.5) * 2 * math.pi / sides
    ring = (half_u * np.cos(angles) * u + half_v * np.sin(angles) * np.cross(u, axis)) / math.cos(math.pi / sides)
    low, high = start + ring, end + ring
    return [low, high, *np.stack([low, np.roll(low, 1, 0), np.roll(high, 1, 0), high], 1)]


def _render(parts: list[Part], rng: Random) -> Iterator[Image.Image]:
    turn, tilt = rng.choice((-1, 1)) * rng.uniform(0.4, 0.65), rng.uniform(0.3, 0.45)
    (a, b), (c, d) = ((math.cos(angle), math.sin(angle)) for angle in (turn, tilt))
    view = np.array([[1, 0, 0], [0, c, -d], [0, d, c]]) @ np.array([[a, 0, b], [0, 1, 0], [-b, 0, a]])
    scale = _SIDE * rng.uniform(0.38, 0.42)
    centre = _SIDE * np.array([rng.uniform(0.48, 0.52), rng.uniform(0.82, 0.86)])
    faces = [(k, face @ view.T) for k, part in enumerate(parts) for solid in part.solids for face in _faces(solid)]
    faces.sort(key=lambda pair: pair[1][:, 2].mean())  # far first
    normals = np.cross(*np.array([(face[1] - face[0], face[2] - face[0]) for _, face in faces]).swapaxes(0, 1))
    greys = 90 * np.abs(normals @ _LIGHT) / np.linalg.norm(normals, axis=1)
    front, *alone = (Image.new("L", (_SIDE, _SIDE), 255) for _ in range(len(parts) + 1))
    for (k, face), grey in zip(faces, greys, strict=True):
        corners = (centre + scale * face[:, :2] * (1, -1)).flatten().tolist()
        ImageDraw.Draw(front).polygon(corners, fill=k)
        ImageDraw.Draw(alone[k]).polygon(corners, fill=int(grey))
    for k, pixels in enumerate(map(np.asarray, alone)):
        yield Image.fromarray(np.where(np.asarray(front) == k, pixels, np.maximum(pixels, _HIDDEN)))
