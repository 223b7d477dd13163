"""PartIt's folder layout (Hong et al., 2021): objects with an image of each part, a sentence, and a tree over each.

This reader follows the layout's description. It has been tried on generated folders only.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from cliora.corpus.decoding import read_text
from cliora.corpus.json_captions import parse_json
from cliora.corpus.pictures import Picture
from cliora.corpus.trees import checked_spans
from cliora.corpus.types import Caption, Constituent
from cliora.errors import InputError, unknown_name
from cliora.structure import top_down

_CLASSES = {
    "chair": "chair_head back_surface back_frame_vertical_bar back_frame_horizontal_bar chair_seat chair_arm "
    "arm_sofa_style arm_near_vertical_bar arm_horizontal_bar central_support leg leg_bar pedestal",
    "table": "tabletop drawer cabinet_door side_panel bottom_panel leg leg_bar central_support pedestal shelf",
    "bed": "headboard bed_sleep_area bed_frame_horizontal_surface bed_side_surface_panel bed_post leg surface_base "
    "ladder",
    "bag": "bag_body handle shoulder_strap",
}
CLASSES = {category: tuple(names.split()) for category, names in _CLASSES.items()}
FOLDERS = {category: f"{number}.{category}" for number, category in enumerate(CLASSES)}
_MOST_WORDS, _MOST_PARTS = 45, 60  # the release's limits


@dataclass(frozen=True)
class PartObject:
    """Two sequences, each a `Caption` with its reference tree, so that one set of metrics scores both."""

    words: Caption
    parts: Caption  # its tokens are the parts' classes, for evaluation only
    pictures: tuple[Picture, ...]  # of each part

    def pixels(self, side: int) -> np.ndarray:
        """[parts, side, side] uint8: grey and inverted, so that the background is zero."""
        grey = (picture.open().convert("L") for picture in self.pictures)
        return 255 - np.stack([np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)) for image in grey])


class _Unusable(InputError):
    """An object that the release drops too."""


def read_partit(folder: str | Path, category: str) -> tuple[dict[str, list[PartObject]], list[str]]:
    """A category's objects by split, and those that were left out, each with the reason.

    PartIt has no validation split, so the last tenth of ``train`` becomes ``val``.
    """
    if category not in FOLDERS:
        raise unknown_name("category", category, FOLDERS)
    root = Path(folder).expanduser()
    root = (root / "partit_data" if (root / "partit_data").is_dir() else root) / FOLDERS[category]
    splits: dict[str, list[PartObject]] = {"train": [], "test": []}
    skipped = []
    for split, objects in splits.items():
        if not (root / split).is_dir():
            raise InputError(f"{root / split}: no such folder")
        folders = [path for path in (root / split).iterdir() if path.is_dir() and not path.name.startswith(".")]
        for own in sorted(folders, key=lambda path: (len(path.name), path.name)):
            try:
                objects.append(_read_object(own))
            except _Unusable as reason:
                skipped.append(str(reason))
        if len(objects) < 2:
            cause = f"; {skipped[-1]}" if skipped else ""
            raise InputError(f"{root / split}: has {len(objects)} usable object folders, and needs two{cause}")
    kept = len(splits["train"]) - max(len(splits["train"]) // 10, 1)
    return {"train": splits["train"][:kept], "val": splits["train"][kept:], "test": splits["test"]}, skipped


def _read_object(folder: Path) -> PartObject:
    listing = folder / "idx2cat.json"
    classes = parse_json(read_text(listing), listing)
    if not isinstance(classes, dict) or not all(k.isdecimal() and isinstance(c, str) for k, c in classes.items()):
        raise InputError(f"{listing}: expected an object that gives each part's number its class")
    files = {key: path for key in classes if (path := folder / f"{key}occluded.png").is_file()}
    sentence = re.sub(r"[,:;]", r" \g<0> ", read_text(folder / "utterance.txt").replace(".", "").replace("/", " "))
    words = tuple(re.sub(r"""['"]""", r" \g<0>", sentence).split())
    # What the release drops is dropped first, whatever else is wrong with it.
    if not (0 < len(words) <= _MOST_WORDS and 0 < len(files) <= _MOST_PARTS):
        limits = f"expected 1 to {_MOST_WORDS} and 1 to {_MOST_PARTS}"
        raise _Unusable(f"{folder}: {len(words)} words and {len(files)} part images; {limits}")
    parts, pictures = tuple(classes[key] for key in files), tuple(map(Picture, files.values()))
    sides = []
    for name, tokens, what in (("lan_spans.txt", words, "words"), ("vis_spans.txt", parts, "part images")):
        pairs = parse_json(read_text(path := folder / name), path)
        if isinstance(pairs, list) and len(pairs) != len(tokens) - 1:
            raise _Unusable(f"{path}: {len(pairs)} spans for {len(tokens)} {what}; a binary tree has one fewer")
        sides.append((tokens, path, pairs))
    for picture in pictures:
        picture.check()
    return PartObject(_with_tree(*sides[0]), _with_tree(*sides[1]), pictures)


def _with_tree(tokens: tuple[str, ...], path: Path, pairs: object) -> Caption:
    spans = top_down(checked_spans(pairs, len(tokens), str(path), inclusive=True))
    if sum(j - i > 1 for i, j in spans) != len(tokens) - 1:
        raise InputError(f"{path}: a span is repeated or covers one item, so they are not a binary tree")
    return Caption(tokens, tree=tuple(Constituent(span, "") for span in spans), place=str(path.parent))
