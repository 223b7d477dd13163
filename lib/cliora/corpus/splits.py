"""The splits that a corpus gives, and those that must be drawn for it."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cliora.corpus.decoding import read_lines
from cliora.corpus.pictures import image_key
from cliora.corpus.records import SPLIT_NAMES, Record
from cliora.corpus.types import Caption
from cliora.errors import InputError

_MOST_HELD_OUT = 1000


def listed_splits(folder: Path, images: set[str], caption_files: set[Path]) -> dict[str, str]:
    """The split of each of `images` that a list in `folder` names: ``test.txt``, or Flickr8k's ``*.testImages.txt``."""
    keys = {image_key(image) for image in images}
    found: dict[str, str] = {}
    for name, split in SPLIT_NAMES.items() if images else ():
        for listing in {*folder.glob(f"{name}.txt"), *folder.glob(f"*.{name}Images.txt")} - caption_files:
            for number, line in read_lines(listing):
                if (key := image_key(line)) in keys and found.setdefault(key, split) != split:
                    raise InputError(f"{listing}, line {number}: image {line} is also listed for {found[key]}")
    return {image: found[key] for image in images if (key := image_key(image)) in found}


def assign_splits(records: Sequence[Record]) -> tuple[list[str], list[str]]:
    """Each record's split, and warnings. A record that has none is for training.

    Validation and test records never move. Training needs a validation split, so without one a tenth of the
    training images is held out; and another for test, if there are only training images. Whole images are drawn,
    up to 1,000 a split, by a fixed hash of their names: the order of the file plays no part.
    """
    splits = [record.split or "train" for record in records]
    wanted = ["val", "test"] if set(splits) == {"train"} else [] if "val" in splits else ["val"]
    if not wanted:
        return splits, []
    groups = [record.caption.image or " ".join(record.caption.without_punctuation().tokens) for record in records]
    free = sorted(
        {group for group, split in zip(groups, splits, strict=True) if split == "train"},
        key=lambda group: hashlib.sha256(group.encode(errors="replace")).digest(),
    )
    size = min(max(len(free) // 10, 1), _MOST_HELD_OUT) if len(free) > len(wanted) else 0
    drawn = {group: split for index, split in enumerate(wanted) for group in free[index * size :][:size]}
    splits = [drawn.get(group, own) if own == "train" else own for group, own in zip(groups, splits, strict=True)]
    if drawn and any(record.split for record in records):
        held = sum(group in drawn for group in groups)
        return splits, [f"no {' or '.join(wanted)} split is given, so {held} training caption(s) are held out for that"]
    return splits, []


def leaks(splits: dict[str, list[Caption]]) -> list[str]:
    """A warning if any image is in two splits, for then held-out scores are too high."""
    homes: dict[str, dict[str, str]] = defaultdict(dict)
    for split, captions in splits.items():
        for caption in captions:
            if caption.image:
                homes[caption.image].setdefault(split, caption.place)
    if not (shared := [image for image, own in homes.items() if len(own) > 1]):
        return []
    places = " and ".join(f"{split} ({place})" for split, place in homes[shared[0]].items())
    return [f"{len(shared)} image(s) are in two splits or more; the first, {shared[0]}, is in {places}"]
