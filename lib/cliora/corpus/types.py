"""The one corpus type, whatever files it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

from cliora.corpus.pictures import Picture
from cliora.corpus.text import is_punctuation
from cliora.structure import Box, Span

SPLITS = ("train", "val", "test")


class Constituent(NamedTuple):
    span: Span
    label: str  # empty in an unlabelled tree


class Phrase(NamedTuple):
    """A phrase that refers to one or more boxes of its picture."""

    span: Span
    boxes: tuple[Box, ...]


@dataclass(frozen=True, slots=True)
class Caption:
    """Lowercase tokens and, for evaluation only, a reference tree and boxed phrases."""

    tokens: tuple[str, ...]
    image: str | None = None
    tree: tuple[Constituent, ...] | None = None  # parents first; part-of-speech tags are not constituents
    phrases: tuple[Phrase, ...] = ()
    place: str = field(default="", compare=False, repr=False)  # its file and line, for messages

    def without_punctuation(self) -> Self:
        """The same caption without its punctuation tokens, its spans moved to match."""
        keep = [not is_punctuation(token) for token in self.tokens]
        at = list(accumulate(keep, initial=0))  # each position, once punctuation is gone
        tree = self.tree and tuple(Constituent((at[i], at[j]), label) for (i, j), label in self.tree if at[i] < at[j])
        return replace(
            self,
            tokens=tuple(token for token, kept in zip(self.tokens, keep, strict=True) if kept),
            tree=tree,
            phrases=tuple(Phrase((at[i], at[j]), boxes) for (i, j), boxes in self.phrases if at[i] < at[j]),
        )


@dataclass(frozen=True)
class Corpus:
    """Captions by split (``train``, ``val``, ``test``), and their pictures by image id."""

    name: str
    folder: Path
    splits: dict[str, list[Caption]]
    pictures: dict[str, Picture] = field(default_factory=dict)
    layout: str = ""  # the kind of files that it was read from
    skipped: tuple[str, ...] = ()  # what the files hold that is not here, each with its place and the reason

    def summary(self) -> dict[str, Any]:
        """Counts of images, captions, boxed phrases and trees, in all and under ``splits``, and what is amiss."""
        everything = (caption for captions in self.splits.values() for caption in captions)
        return _count(everything) | {
            "splits": {name: _count(split) for name, split in self.splits.items()},
            "layout": self.layout,
            "image_files": sum(picture.path.is_file() for picture in self.pictures.values()),
            "skipped": list(self.skipped),
        }

    def without_missing_pictures(self) -> Self:
        """The corpus less the captions whose image file is absent, which join `skipped`."""
        missing = {image for image, picture in self.pictures.items() if not picture.path.is_file()}
        gone = [caption for split in self.splits.values() for caption in split if caption.image in missing]
        return replace(
            self,
            splits={name: [c for c in split if c.image not in missing] for name, split in self.splits.items()},
            pictures={image: picture for image, picture in self.pictures.items() if image not in missing},
            skipped=(*self.skipped, *(f"{c.place}: there is no image file {c.image!r}" for c in gone)),
        )


def _count(captions: Iterable[Caption]) -> dict[str, Any]:
    captions = list(captions)
    return {
        "images": len({caption.image for caption in captions} - {None}),
        "captions": len(captions),
        "boxed_phrases": sum(len(caption.phrases) for caption in captions),
        "trees": sum(caption.tree is not None for caption in captions),
    }
