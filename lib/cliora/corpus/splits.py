"""Splitting a corpus that comes without splits, or without enough of them."""

import hashlib
from collections.abc import Sequence

from cliora.corpus.records import Record
from cliora.corpus.types import SPLITS, Caption

_MOST_HELD_OUT = 1000


def assign_splits(records: Sequence[Record]) -> dict[str, list[Caption]]:
    """The records' own splits if they have at least two. Otherwise a tenth each is drawn for val and test.

    Whole images are drawn, up to 1,000 a split, by a fixed hash of their names: the order of the file plays no
    part. Where there is a test split but no validation split, that is drawn from the training images.
    """
    given = {record.split for record in records}
    kept = len(given - {None}) > 1 and "train" in given
    splits = [(record.split or "train") if kept else "train" for record in records]
    wanted = [split for split in (("val",) if kept else ("val", "test")) if split not in splits]
    groups = [record.caption.image or " ".join(record.caption.without_punctuation().tokens) for record in records]
    free = sorted(
        {group for group, split in zip(groups, splits, strict=True) if split == "train"},
        key=lambda group: hashlib.sha256(group.encode(errors="replace")).digest(),
    )
    size = min(max(len(free) // 10, 1), _MOST_HELD_OUT) if len(free) > len(wanted) else 0
    drawn = {group: split for index, split in enumerate(wanted) for group in free[index * size :][:size]}
    found: dict[str, list[Caption]] = {split: [] for split in SPLITS}
    for record, group, split in zip(records, groups, splits, strict=True):
        found[drawn.get(group, split) if split == "train" else split].append(record.caption)
    return {split: captions for split, captions in found.items() if captions}
