"""The splits that a corpus gives, and those that must be drawn for it."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

from cliora.corpus.decoding import TextFile
from cliora.corpus.pictures import image_key
from cliora.corpus.types import Caption
from cliora.errors import InputError

SPLIT_NAMES = {"train": "train", "training": "train", "restval": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "dev", "valid", "validation"), "val")
_MOST_HELD_OUT = 1000


def split_in_name(path: Path) -> str | None:
    """The split of ``captions_val2017.json``."""
    return next((SPLIT_NAMES[word] for word in re.findall("[a-z]+", path.stem.lower()) if word in SPLIT_NAMES), None)


def split_in_folders(name: str) -> str | None:
    """The split of ``test/0.png``, as in a Hugging Face image folder."""
    folders = name.lower().replace("\\", "/").split("/")[:-1] if "://" not in name else ()
    return next((SPLIT_NAMES[folder] for folder in reversed(folders[-2:]) if folder in SPLIT_NAMES), None)


def with_given_splits(files: dict[Path, list[Caption]]) -> list[Caption]:
    """The files' captions, each with its own split, or else that of a list of ids, its file's name or its image's."""
    first, captions = next(iter(files)), []
    folder = first if first.is_dir() else first.parent
    keys = {image_key(caption.image) for own in files.values() for caption in own if caption.image}
    listed: dict[str, str] = {}
    for name, split in SPLIT_NAMES.items() if keys else ():
        for listing in {*folder.glob(f"{name}.txt"), *folder.glob(f"*.{name}Images.txt")} - files.keys():
            for number, line in TextFile(listing).filled():
                if (key := image_key(line)) in keys and listed.setdefault(key, split) != split:
                    raise InputError(f"{listing}, line {number}: image {line} is also listed for {listed[key]}")
    for path, own in files.items():
        # A lone file's name gives no split: COCO's captions_val2017.json is often all that there is to train on.
        by_name = split_in_name(path) if len(files) > 1 else None
        for caption in own:
            if keys and caption.image is None:
                raise InputError(f"{caption.place}: names no image, though other captions do")
            given = caption.split or (listed and listed.get(image_key(caption.image or ""))) or by_name
            captions.append(replace(caption, split=given or split_in_folders(caption.image or "")))
    return captions


def draw_splits(captions: list[Caption]) -> list[str]:
    """Each caption's split. A caption that has none is for training.

    Validation and test captions never move. Training needs a validation split, so without one a tenth of the
    training images is held out; and another for test, if there are only training images. Whole images are drawn,
    up to 1,000 a split, by a fixed hash of their names: the order of the file plays no part.
    """
    splits = [caption.split or "train" for caption in captions]
    if "val" in splits:
        return splits
    wanted = ["val"] if "test" in splits else ["val", "test"]
    groups = [caption.image or " ".join(caption.without_punctuation().tokens) for caption in captions]
    free = {group for group, split in zip(groups, splits, strict=True) if split == "train"}
    order = sorted(free, key=lambda group: hashlib.sha256(group.encode(errors="replace")).digest())
    size = min(max(len(free) // 10, 1), _MOST_HELD_OUT) if len(free) > len(wanted) else 0
    drawn = {group: split for index, split in enumerate(wanted) for group in order[index * size :][:size]}
    return [drawn.get(group, own) if own == "train" else own for group, own in zip(groups, splits, strict=True)]


def leaks(splits: dict[str, list[Caption]]) -> list[str]:
    """A warning if any image is in two splits, for then held-out scores are too high."""
    homes: dict[str | None, dict[str, str]] = {}
    for split, captions in splits.items():
        for caption in captions:
            homes.setdefault(caption.image, {}).setdefault(split, caption.place)
    if not (shared := [image for image, own in homes.items() if image and len(own) > 1]):
        return []
    places = " and ".join(f"{split} ({place})" for split, place in homes[shared[0]].items())
    return [f"{len(shared)} image(s) are in two splits or more; the first, {shared[0]}, is in {places}"]
