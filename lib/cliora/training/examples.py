"""Captions as word ids, served in batches of one length. Reference trees and boxes never get this far."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cliora.errors import InputError
from cliora.models import Batch, Cliora, Grounder, Model, Parser
from cliora.storage import fingerprint
from cliora.structure import Parse, Span
from cliora.training.host import share_busy_cores
from cliora.training.schedule import Schedule

_PARSED_CELLS = 1 << 14  # chart cells in a batch that is only parsed


class RegionSource(Protocol):
    """What training needs of a `RegionStore`."""

    def read(self, images: Sequence[str], field: str) -> np.ndarray: ...


class Examples:
    """Each caption's word ids and, with `regions`, the id of its image.

    Args:
        label_words: for each of the regions' names, the id of its word, or −1.
        sentences: [N, E], a pretrained encoder's vector of each caption.
        contextual: [n, K] for each caption, a vector of each of its words.
        phrases: each caption's reference phrases. Only MAF may be given them.
    """

    words: Sequence[str] = ()  # the vocabulary that the ids are of, if it is known

    def __init__(
        self,
        tokens: Sequence[Sequence[int]],
        images: Sequence[str] | None = None,
        regions: RegionSource | None = None,
        *,
        label_words: Sequence[int] = (),
        sentences: np.ndarray | None = None,
        contextual: Sequence[np.ndarray] | None = None,
        phrases: Sequence[Sequence[Span]] | None = None,
    ) -> None:
        if regions is not None and (images is None or len(images) != len(tokens)):
            raise InputError("with regions, every caption needs an image id")
        self.tokens, self.images, self.regions = tokens, images, regions
        self.sentences, self.contextual, self.phrases = sentences, contextual, phrases
        self._label_words = torch.tensor([*label_words, -1])  # a region without a name has the index −1
        self._by_length: dict[int, list[int]] = defaultdict(list)
        for index, caption in enumerate(tokens):
            self._by_length[len(caption)].append(index)
        if 0 in self._by_length:
            raise InputError(f"caption {self._by_length[0][0] + 1} has no words")

    def __len__(self) -> int:
        return len(self.tokens)

    def with_shuffled_images(self, seed: int) -> Self:
        """The control: each image's captions get one other image, so that no pair is right."""
        distinct = list(dict.fromkeys(self.images or ()))
        if self.images is None or len(distinct) < 2:
            raise InputError("shuffling needs at least two images")
        cycle = [distinct[index] for index in np.random.default_rng(seed).permutation(len(distinct))]
        other = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
        return self.with_images([other[image] for image in self.images])

    def with_images(self, images: Sequence[str]) -> Self:
        changed = copy(self)
        changed.images = images
        return changed

    def plan(self, size: int, max_length: int, rng: np.random.Generator) -> list[list[int]]:
        """One epoch: the indices in each batch, in random order. A length's batches are equally full."""
        batches = []
        for length, indices in sorted(self._by_length.items()):
            if length <= max_length:
                parts = np.array_split(rng.permutation(indices), -(-len(indices) // size))
                batches += [part.tolist() for part in parts]
        return [batches[index] for index in rng.permutation(len(batches))]

    def batch(self, indices: Sequence[int], negatives: Tensor | None = None, *, boxes: bool = False) -> Batch:
        """The captions at `indices`, which must be equally long, with their regions."""
        batch = Batch(torch.tensor([self.tokens[index] for index in indices]), negatives)
        if self.sentences is not None:
            batch = replace(batch, sentences=torch.from_numpy(self.sentences[list(indices)]).float())
        if self.contextual is not None:
            batch = replace(batch, contextual=torch.tensor(np.stack([self.contextual[k] for k in indices])).float())
        if self.phrases is not None:
            spans = [torch.tensor(self.phrases[index] or [(0, 0)]) for index in indices]
            batch = replace(batch, phrases=pad_sequence(spans, batch_first=True))
        if self.regions is None or self.images is None:
            return batch
        images, regions = [self.images[index] for index in indices], self.regions
        counts = torch.from_numpy(regions.read(images, "counts"))
        used = int(counts.max())
        mask = torch.arange(used) < counts[:, None]

        def read(field: str) -> Tensor:
            return torch.from_numpy(regions.read(images, field))[:, :used]

        return replace(
            batch,
            features=read("features").float().contiguous(),
            boxes=read("boxes") if boxes else None,
            mask=None if mask.all() else mask,
            images=torch.tensor([images.index(image) for image in images]),
            labels=self._label_words[read("labels")] if len(self._label_words) > 1 else None,
        )

    def draw(self, indices: list[int], training: Self, schedule: Schedule, rng: np.random.Generator) -> Batch:
        """A batch with negative words, drawn by their frequency in `training` to the power 0.75."""
        noise = training._counts**0.75
        count = min(schedule.negatives, int(np.count_nonzero(noise)))
        negatives = torch.from_numpy(rng.choice(len(noise), count, False, noise / noise.sum()))
        groups = -(-len(indices) // schedule.group_size) if schedule.group_size else 1
        as_tested = schedule.unit_validation and self is not training
        return replace(self.batch(indices, negatives, boxes=True), groups=groups, as_tested=as_tested)

    def check_words(self, model: Model) -> None:
        """Refuse a model whose ids stand for other words."""
        for number, (ours, its) in enumerate(zip(self.words, model.known_words, strict=False)):
            if ours != its:
                raise InputError(f"the model has another vocabulary: its word {number} is {its!r}, and not {ours!r}")
        if isinstance(model, Cliora) and model.config.vocabulary_size < len(self.words):
            raise InputError(
                f"the model has {model.config.vocabulary_size} words, and these captions {len(self.words)}"
            )

    def key(self, model: Model) -> str:
        self.check_words(model)
        unseen = [0] * (model.config.vocabulary_size - len(self._counts))
        return fingerprint(self._counts.tolist() + unseen, list(self.images or ()))

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.bincount(np.concatenate(list(self.tokens)))


def predict(model: Model, examples: Examples) -> list[Parse]:
    """The parse of every caption, whatever its length, in the order of `examples`.

    From a model that only grounds, the parses have `phrase_boxes` and no tree.
    """
    examples.check_words(model)
    device = next(model.parameters()).device
    parses: dict[int, Parse] = {}
    for length, indices in examples._by_length.items():
        size = min(max(_PARSED_CELLS // (length * (length + 1) // 2), 2), model.parsed_together)
        for start in range(0, len(indices), size):
            share_busy_cores()
            part = indices[start : start + size]
            batch = examples.batch(part, boxes=True).to(device)
            if isinstance(model, Parser):
                found = model.parse(batch)
            else:
                assert isinstance(model, Grounder)
                found = [Parse((), phrase_boxes=boxes) for boxes in model.ground(batch)]
            parses.update(zip(part, found, strict=True))
    unknown = ([k for k, word in enumerate(tokens) if word == 0] for tokens in examples.tokens)
    return [replace(parses[index], unknown=tuple(own)) for index, own in enumerate(unknown)]
