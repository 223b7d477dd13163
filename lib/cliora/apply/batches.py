"""New captions and photographs, in the batches that a model and an extractor read."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from PIL import Image

from cliora.corpus import Caption, Picture, Vocabulary
from cliora.corpus.pictures import upright
from cliora.corpus.text import normalise
from cliora.corpus.vectors import sentence_vectors
from cliora.errors import InputError
from cliora.models import Checkpoint
from cliora.regions import Extractor, Regions
from cliora.regions.extract import regions_of
from cliora.training import Examples

_PHOTOGRAPHS = 8  # in a call of the extractor
Key = TypeVar("Key", bound=Hashable)


def region_count(checkpoint: Checkpoint) -> int:
    return checkpoint.record.get("region_count") or 36


def detect(
    photographs: Mapping[Key, Picture | Image.Image], extractor: Extractor, count: int
) -> Iterator[tuple[Key, Regions | str]]:
    """Each photograph's regions, or why it cannot be read."""
    problems: dict[Key, str] = {}

    def opened(keys: list[Key]) -> Iterator[tuple[Image.Image, tuple[int, int] | None]]:
        for key in keys:
            photograph = photographs[key]
            try:
                yield (
                    (photograph.open(), photograph.size)
                    if isinstance(photograph, Picture)
                    else (upright(photograph), None)
                )
            except (InputError, OSError) as error:
                problems[key] = str(error)

    pending = iter(photographs)
    while keys := list(islice(pending, _PHOTOGRAPHS)):
        images = opened(keys)  # one at a time, since eight at full size may not fit in memory
        first = next(images, None)
        found = iter(regions_of(chain([first], images), extractor, count) if first else ())
        yield from ((key, problems.get(key) or next(found)) for key in keys)


class _Regions:
    """Each caption's regions by its position, served as a store serves an image's."""

    def __init__(self, regions: Sequence[Regions], vocabulary: Vocabulary) -> None:
        self._regions, self._vocabulary = regions, vocabulary

    def read(self, images: Sequence[str], field: str) -> np.ndarray:
        chosen = [self._regions[int(image)] for image in images]
        counts = np.array([len(regions.boxes) for regions in chosen])
        if field == "counts":
            return counts
        if field == "labels":  # a name of several words, such as "tennis ball", counts as its last
            words = ([normalise(name).rpartition(" ")[2] for name in regions.labels] for regions in chosen)
            ids = [self._vocabulary.encode(own) + [-1] * (counts.max() - len(own)) for own in words]
            return np.array(ids)
        rows = [getattr(regions, field) for regions in chosen]
        padded = np.zeros((len(rows), counts.max(), rows[0].shape[1]), np.float32)
        for own, target in zip(rows, padded, strict=True):
            target[: len(own)] = own
        return padded


def grouped_examples(
    checkpoint: Checkpoint, captions: Mapping[int, Caption], regions: Mapping[int, Regions]
) -> Iterator[tuple[list[int], Examples]]:
    """The keys and the examples of the captions without `regions`, and then of those with them."""
    vocabulary, encoder = Vocabulary(checkpoint.words), checkpoint.record.get("text_encoder")
    for seen in (False, True):
        if not (keys := [key for key in captions if (key in regions) == seen]):
            continue
        words = [captions[key].tokens for key in keys]
        tokens, sentences = list(map(vocabulary.encode, words)), sentence_vectors(words, encoder) if encoder else None
        if not seen:
            yield keys, Examples(tokens, sentences=sentences)
            continue
        images, source = list(map(str, range(len(keys)))), _Regions([regions[key] for key in keys], vocabulary)
        label_words = [-1, *range(1, len(vocabulary))]  # <unk> is no name
        yield keys, Examples(tokens, images, source, label_words=label_words, sentences=sentences)
