"""The one corpus type, whatever files it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress
from pathlib import Path
from typing import Any, NamedTuple, Self

from cliora.corpus.pictures import Picture, image_key
from cliora.corpus.text import is_punctuation
from cliora.errors import InputError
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
    # Parallel to `phrases`, if the corpus gives types: ("people",), ("clothing", "other"), …
    phrase_types: tuple[tuple[str, ...], ...] = field(default=(), compare=False, repr=False)
    split: str | None = field(default=None, compare=False, repr=False)  # as its file gives it, or as it was drawn

    def without_punctuation(self) -> Self:
        """The same caption without its punctuation tokens, its spans moved to match."""
        keep = [not is_punctuation(token) for token in self.tokens]
        if all(keep):
            return self
        at = list(accumulate(keep, initial=0))  # each position, once punctuation is gone
        tree = self.tree and tuple(Constituent((at[i], at[j]), name) for (i, j), name in self.tree if at[i] < at[j])
        left = [at[i] < at[j] for (i, j), _ in self.phrases]
        phrases = tuple(Phrase((at[i], at[j]), boxes) for (i, j), boxes in compress(self.phrases, left))
        types = tuple(compress(self.phrase_types, left))
        return replace(self, tokens=tuple(compress(self.tokens, keep)), tree=tree, phrases=phrases, phrase_types=types)

    def mirrored(self) -> Self:
        """The same caption read backwards, its spans moved to match."""
        n = len(self.tokens)
        nodes = (Constituent((n - j, n - i), label) for (i, j), label in self.tree or ())
        tree = self.tree and tuple(sorted(nodes, key=lambda node: (node.span[0], -node.span[1])))
        phrases = tuple(Phrase((n - j, n - i), boxes) for (i, j), boxes in reversed(self.phrases))
        return replace(self, tokens=self.tokens[::-1], tree=tree, phrases=phrases, phrase_types=self.phrase_types[::-1])


@dataclass(frozen=True)
class Corpus:
    """Captions by split (``train``, ``val``, ``test``), and their pictures by image id."""

    name: str
    folder: Path
    splits: dict[str, list[Caption]]
    pictures: dict[str, Picture] = field(default_factory=dict)
    layout: str = ""  # the kind of files that it was read from
    skipped: tuple[str, ...] = ()  # what the files hold that is not here, each with its place and the reason
    warnings: tuple[str, ...] = ()  # what was read, but may not be what the user meant
    language: str | None = None  # ``japanese`` or ``chinese``: how to cut a new caption that has no spaces

    def summary(self) -> dict[str, Any]:
        """Counts of images, captions, boxed phrases and trees, in all and under ``splits``, and what is amiss."""
        everything = [caption for captions in self.splits.values() for caption in captions]
        sizes = {image: p.path.stat().st_size for image, p in self.pictures.items() if p.path.is_file()}
        # A corpus with no image files at all has features instead, or is used for its text.
        _, skipped = self._unusable(image for image in self.pictures if sizes and not sizes.get(image))
        return _count(everything) | {
            "splits": {name: _count(split) for name, split in self.splits.items()},
            "layout": self.layout,
            **({"language": self.language} if self.language else {}),
            "image_files": len(sizes),
            "skipped": [*self.skipped, *skipped],
            "warnings": list(self.warnings),
        }

    def mirrored(self) -> Self:
        """The corpus with every caption read backwards. Its pictures and boxes stay as they are."""
        return replace(self, splits={name: [c.mirrored() for c in split] for name, split in self.splits.items()})

    def unseen(self, captions: Iterable[Caption]) -> list[Caption]:
        """The bare words of those `captions` that are not here already, and that describe no held-out image."""
        texts = {caption.without_punctuation().tokens for split in self.splits.values() for caption in split}
        held_out = {image_key(c.image) for name in SPLITS[1:] for c in self.splits.get(name, ()) if c.image}
        return [
            Caption(caption.tokens, place=caption.place)
            for caption in captions
            if caption.without_punctuation().tokens not in texts and image_key(caption.image or "") not in held_out
        ]

    def without_missing_pictures(self) -> Self:
        """The corpus less the captions whose image is absent, empty, truncated or too large, which join `skipped`."""
        gone, skipped = self._unusable(self.pictures)
        splits = {name: [c for c in split if c.image not in gone] for name, split in self.splits.items()}
        pictures = {image: picture for image, picture in self.pictures.items() if image not in gone}
        return replace(self, splits=splits, pictures=pictures, skipped=(*self.skipped, *skipped))

    def _unusable(self, images: Iterable[str]) -> tuple[set[str], list[str]]:
        """Those of `images` that cannot be used, and each of their captions' place with the reason."""
        why = {}
        for image in images:
            try:
                self.pictures[image].check()
            except InputError as error:
                why[image] = error if self.pictures[image].path.is_file() else f"there is no image file {image!r}"
        return set(why), [f"{c.place}: {why[c.image]}" for own in self.splits.values() for c in own if c.image in why]


def _count(captions: list[Caption]) -> dict[str, Any]:
    return {
        "images": len({caption.image for caption in captions} - {None}),
        "captions": len(captions),
        "boxed_phrases": sum(len(caption.phrases) for caption in captions),
        "trees": sum(caption.tree is not None for caption in captions),
    }
