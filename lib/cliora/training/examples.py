"""Captions as word ids, served in batches of one length. Reference trees and boxes never get this far."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from cliora.errors import InputError
from cliora.models import Batch, Cliora
from cliora.structure import Parse

_PARSED_CELLS = 1 << 14  # chart cells in a batch that is only parsed


class RegionSource(Protocol):
    """What training needs of a `RegionStore`."""

    def read(self, images: Sequence[str], field: str) -> np.ndarray: ...


class Examples:
    """Each caption's word ids and, with `regions`, the id of its image."""

    def __init__(
        self,
        tokens: Sequence[Sequence[int]],
        images: Sequence[str] | None = None,
        regions: RegionSource | None = None,
    ) -> None:
        if regions is not None and (images is None or len(images) != len(tokens)):
            raise InputError("with regions, every caption needs an image id")
        self.tokens, self.images, self.regions = tokens, images, regions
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
        return type(self)(self.tokens, [other[image] for image in self.images], self.regions)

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
        tokens = torch.tensor([self.tokens[index] for index in indices])
        if self.regions is None or self.images is None:
            return Batch(tokens, negatives)
        images = [self.images[index] for index in indices]
        counts = torch.from_numpy(self.regions.read(images, "counts"))
        used = int(counts.max())
        mask = torch.arange(used) < counts[:, None]
        return Batch(
            tokens,
            negatives,
            features=torch.from_numpy(self.regions.read(images, "features"))[:, :used].float().contiguous(),
            boxes=torch.from_numpy(self.regions.read(images, "boxes"))[:, :used] if boxes else None,
            mask=None if mask.all() else mask,
            images=torch.tensor([images.index(image) for image in images]),
        )


def predict(model: Cliora, examples: Examples) -> list[Parse]:
    """The parse of every caption, whatever its length, in the order of `examples`."""
    device = next(model.parameters()).device
    parses: dict[int, Parse] = {}
    for length, indices in examples._by_length.items():
        size = min(max(_PARSED_CELLS // (length * (length + 1) // 2), 2), 256)
        for start in range(0, len(indices), size):
            part = indices[start : start + size]
            parses.update(zip(part, model.parse(examples.batch(part, boxes=True).to(device)), strict=True))
    return [parses[index] for index in range(len(examples))]
