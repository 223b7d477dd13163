"""The one corpus type, whatever files it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image, ImageOps

from cliora.corpus.text import is_punctuation
from cliora.errors import InputError
from cliora.storage import require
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

    def without_punctuation(self) -> Self:
        """The same caption without its punctuation tokens, its spans moved to match."""
        keep = [not is_punctuation(token) for token in self.tokens]
        at = [0, *accumulate(keep)]  # each position, once punctuation is gone
        tree = self.tree and tuple(
            Constituent((at[i], at[j]), label) for (i, j), label in self.tree if at[i] < at[j]
        )
        return replace(
            self,
            tokens=tuple(token for token, kept in zip(self.tokens, keep, strict=True) if kept),
            tree=tree,
            phrases=tuple(Phrase((at[i], at[j]), boxes) for (i, j), boxes in self.phrases if at[i] < at[j]),
        )


@dataclass(frozen=True, slots=True)
class Picture:
    """An image file. All its boxes are in a frame of `size`, even if the file has been resized since."""

    path: Path
    size: tuple[int, int] | None = None  # (width, height); None means the file's own

    def open(self) -> Image.Image:
        """The file's pixels: upright, RGB, with any transparency over white."""
        try:
            with Image.open(require(self.path)) as file:
                image = ImageOps.exif_transpose(file)
                if image.mode.startswith("I;16"):  # Pillow would clip these, not scale them
                    image = image.point(lambda value: value / 257)
                image = image.convert("RGBA")
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"{self.path}: cannot be read as an image ({error})") from error
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


@dataclass(frozen=True)
class Corpus:
    """Captions by split (``train``, ``val``, ``test``), and their pictures by image id."""

    name: str
    folder: Path
    splits: dict[str, list[Caption]]
    pictures: dict[str, Picture] = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        """Counts of images, captions, boxed phrases and trees: in all, and under ``splits``."""
        everything = (caption for captions in self.splits.values() for caption in captions)
        return _count(everything) | {"splits": {name: _count(split) for name, split in self.splits.items()}}


def _count(captions: Iterable[Caption]) -> dict[str, Any]:
    captions = list(captions)
    return {
        "images": len({caption.image for caption in captions} - {None}),
        "captions": len(captions),
        "boxed_phrases": sum(len(caption.phrases) for caption in captions),
        "trees": sum(caption.tree is not None for caption in captions),
    }
