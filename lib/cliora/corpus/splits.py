"""The splits that a corpus gives, and those that must be drawn for it."""

import hashlib
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from cliora.corpus.decoding import TextFile
from cliora.corpus.pictures import image_key
from cliora.corpus.types import Caption
from cliora.errors import InputError

SPLIT_NAMES = {"train": "train", "training": "train", "restval": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "dev", "valid", "validation"), "val")
_MOST_HELD_OUT = 1000
# test.txt, val_ids.csv, Flickr_8k.devImages.txt
_LIST_NAME = re.compile(rf"(?:^|[._-])({'|'.join(SPLIT_NAMES)})(?:[._-]?(?:id|image|img|list|split|set|file)s?)*$")
_ID_LINE = re.compile(r"[^\s,]+(\s+\d+)*", re.ASCII)


def split_in_name(path: Path) -> str | None:
    """The split of ``captions_val2017.json``."""
    return next((SPLIT_NAMES[word] for word in re.findall("[a-z]+", path.stem.lower()) if word in SPLIT_NAMES), None)


def split_in_folders(name: str) -> str | None:
    """The split of ``test/0.png``, as in a Hugging Face image folder."""
    folders = name.lower().replace("\\", "/").split("/")[:-1] if "://" not in name else ()
    return next((SPLIT_NAMES[folder] for folder in reversed(folders[-2:]) if folder in SPLIT_NAMES), None)


def with_given_splits(files: dict[Path, list[Caption]], lists: Iterable[Path]) -> list[Caption]:
    """The files' captions, each with its own split, or else that of a list of ids, its file's name or its image's."""
    keys = {image_key(caption.image) for own in files.values() for caption in own if caption.image}
    (listed, strays), captions = _listed(lists, keys), []
    for path, own in files.items():
        # COCO's captions_val2017.json is often all that there is to train on, so a lone file's name gives only `test`.
        by_name = split_in_name(path) if len(files) > 1 or (split_in_name(path) == "test" and path.is_file()) else None
        for caption in own:
            if keys and caption.image is None:
                raise InputError(f"{caption.place}: names no image, though other captions do")
            by_list = listed.get(image_key(caption.image or "")) if listed else None
            if caption.split == "train" and by_list in ("val", "test"):
                raise InputError(f"{caption.place}: {caption.image} is for training here, but listed for {by_list}")
            given = caption.split or by_list or by_name or split_in_folders(caption.image or "")
            if strays and not (caption.split or by_list) and given in (None, "train"):  # a stray may mean this image
                raise InputError(
                    f"{strays[0]} is no image of {path.name}, so held-out images might be trained on. "
                    f"Correct or remove the {len(strays)} such line(s), or move the list away"
                )
            captions.append(replace(caption, split=given))
    return captions


def id_lists(*folders: Path) -> set[Path]:
    """The files in `folders`, or in their ``splits/``, that are named like a split's list of images."""
    found = (path for folder in folders for pattern in ("*", "*[sS]plit*/*") for path in folder.glob(pattern))
    return set(filter(is_list_name, found))


def is_list_name(path: Path) -> bool:
    return path.suffix.lower() in (".txt", ".lst", ".csv") and bool(_LIST_NAME.search(path.stem.lower()))


def _listed(lists: Iterable[Path], keys: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """The split of each listed image among `keys`, and the places of the held-out ids that are not among them."""
    listed: dict[str, str] = {}
    strays = []
    for path in sorted(lists):
        lines, split = list(TextFile(path).filled()), SPLIT_NAMES[_LIST_NAME.findall(path.stem.lower())[0]]
        ids = sum(image_key(line) in keys or (line.isascii() and bool(_ID_LINE.fullmatch(line))) for _, line in lines)
        for number, line in lines if 2 * ids > len(lines) else ():  # or else it holds captions
            if (key := image_key(line)) in keys:
                if listed.setdefault(key, split) != split:
                    raise InputError(f"{path}, line {number}: image {line} is also listed for {listed[key]}")
            elif split != "train" and not (number == 1 and path.suffix == ".csv"):  # a header
                strays.append(f"{path}, line {number}: {line[:60]!r}")
    return listed, strays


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
