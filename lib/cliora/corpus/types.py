"""The one corpus type, whatever files it came from."""

from collections import Counter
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
        files = sum(picture.path.is_file() for picture in self.pictures.values())
        return _count(everything) | {
            "splits": {name: _count(split) for name, split in self.splits.items()},
            "layout": self.layout,
            **({"language": self.language} if self.language else {}),
            "image_files": files,
            # A corpus with no image files at all has features instead, or is used for its text.
            "unreadable_images": self.unreadable_images() if files else [],
            "captions_also_in_train": self.recurring(),
            "skipped": list(self.skipped),
            "warnings": [*self.warnings, *self.leaks()],
        }

    def unreadable_images(self, images: Iterable[str] | None = None) -> list[str]:
        """Each of `images`, or of all, that is absent, empty, cut off or too large: a caption's place, and why."""
        places = {c.image: c.place for split in self.splits.values() for c in reversed(split)}
        found = []
        for image in self.pictures if images is None else images:
            try:
                self.pictures[image].check()
            except InputError as error:
                why = error if self.pictures[image].path.is_file() else f"there is no image file {image!r}"
                found.append(f"{places.get(image, self.folder)}: {why}")
        return found

    def recurring(self) -> dict[str, int]:
        """How many captions of each held-out split have the very words of a training caption."""
        trained, held_out = set(self._texts("train")), (name for name in self.splits if name != "train")
        return {name: sum(text in trained for text in self._texts(name)) for name in held_out}

    def leaks(self) -> list[str]:
        """Why held-out scores would be too high, if they would. Training refuses a corpus that has any."""
        homes: dict[str | None, dict[str, str]] = {}
        for split, captions in self.splits.items():
            for caption in captions:
                homes.setdefault(caption.image, {}).setdefault(split, caption.place)
        found = []
        if shared := [image for image, own in homes.items() if image and len(own) > 1]:
            places = " and ".join(f"{split} ({place})" for split, place in homes[shared[0]].items())
            found.append(f"{len(shared)} image(s) are in two splits or more; the first, {shared[0]}, is in {places}")
        # A new caption repeats a training caption by chance as often as these repeat one another. Without images
        # there is nothing else new in it, so then most must differ in any case.
        counts = Counter(self._texts("train"))
        chance = min(sum(n for n in counts.values() if n > 1) / max(counts.total(), 1), 1 if self.pictures else 0.4)
        for split, count in self.recurring().items():
            if (size := len(self.splits[split])) and count / size > chance + 0.1 + 0.5 / size**0.5:
                found.append(f"{count} of the {size} {split} captions are training captions, too many for chance")
        return found

    def mirrored(self) -> Self:
        """The corpus with every caption read backwards. Its pictures and boxes stay as they are."""
        return replace(self, splits={name: [c.mirrored() for c in split] for name, split in self.splits.items()})

    def unseen(self, captions: Iterable[Caption]) -> list[Caption]:
        """The bare words of those `captions` that are not here already, and that describe no held-out image."""
        texts = {text for split in self.splits for text in self._texts(split)}
        held_out = {image_key(c.image) for name in SPLITS[1:] for c in self.splits.get(name, ()) if c.image}
        return [
            Caption(caption.tokens, place=caption.place)
            for caption in captions
            if caption.without_punctuation().tokens not in texts and image_key(caption.image or "") not in held_out
        ]

    def _texts(self, split: str) -> list[tuple[str, ...]]:
        return [caption.without_punctuation().tokens for caption in self.splits.get(split, ())]


def _count(captions: list[Caption]) -> dict[str, Any]:
    return {
        "images": len({caption.image for caption in captions} - {None}),
        "captions": len(captions),
        "boxed_phrases": sum(len(caption.phrases) for caption in captions),
        "trees": sum(caption.tree is not None for caption in captions),
    }
