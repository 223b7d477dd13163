"""Objects and their part images, served to the trainer. Reference trees and part classes never get this far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cliora.models import Model
from cliora.storage import fingerprint
from cliora.training.schedule import Schedule
from cliora.vlgrammar.clustering import PartClusters
from cliora.vlgrammar.model import ObjectBatch


def _plan(indices: Sequence[int], size: int, rng: np.random.Generator) -> list[list[int]]:
    """Equally full batches. Batch normalisation needs two items, so none is left with one while another has more."""
    count = max(min(-(-len(indices) // size), len(indices) // 2), 1)
    return [part.tolist() for part in np.array_split(rng.permutation(indices), count)] if len(indices) else []


def unit_range(pixels: Tensor) -> Tensor:
    """[P, side, side] uint8 → [P, 1, side, side] in [0, 1]."""
    return pixels[:, None] / 255


@dataclass(frozen=True)
class Objects:
    """Each object's word ids, and its parts' pixels [parts, side, side] as uint8."""

    tokens: Sequence[Sequence[int]]
    parts: Sequence[Tensor]

    def plan(self, size: int, max_length: int, rng: np.random.Generator) -> list[list[int]]:
        return _plan([index for index, words in enumerate(self.tokens) if len(words) <= max_length], size, rng)

    def batch(self, indices: Sequence[int]) -> ObjectBatch:
        words, parts = [torch.tensor(self.tokens[i]) for i in indices], [self.parts[i] for i in indices]
        lengths, counts = (torch.tensor([len(item) for item in side]) for side in (words, parts))
        tokens = torch.nn.utils.rnn.pad_sequence(words, batch_first=True)
        return ObjectBatch(tokens, lengths, unit_range(torch.cat(parts)), counts)

    def batches(self, size: int = 32) -> Iterator[ObjectBatch]:
        """All objects, in order."""
        return (self.batch(range(len(self.tokens))[start : start + size]) for start in range(0, len(self.tokens), size))

    def draw(self, indices: list[int], training: Any, schedule: Schedule, rng: np.random.Generator) -> ObjectBatch:
        return self.batch(indices)

    def key(self, model: Model) -> str:
        return fingerprint(self.tokens, [int(pixels.sum()) for pixels in self.parts])


@dataclass(frozen=True)
class PartPairs:
    """Two views of each of `pixels` [P, side, side] or, given `neighbours` [P, k], views of it and of a neighbour."""

    pixels: Tensor
    smallest_crop: float  # as a share of the area
    neighbours: Tensor | None = None

    def plan(self, size: int, max_length: int, rng: np.random.Generator) -> list[list[int]]:
        return _plan(range(len(self.pixels)), size, rng)

    def draw(self, indices: list[int], training: Any, schedule: Schedule, rng: np.random.Generator) -> Tensor:
        others, strong = indices, self.neighbours is not None
        if self.neighbours is not None:
            others = self.neighbours[indices, rng.integers(self.neighbours.shape[1], size=len(indices))].tolist()
        sides = (unit_range(self.pixels[own]) for own in (indices, others))
        return torch.stack([augment(images, self.smallest_crop, rng, strong) for images in sides])

    def key(self, model: Model) -> str:
        return fingerprint(self.pixels.sum((1, 2)).tolist(), self.smallest_crop)


def augment(images: Tensor, smallest_crop: float, rng: np.random.Generator, strong: bool = False) -> Tensor:
    """A random crop and mirror image of each of `images` [P, 1, side, side].

    If `strong`, as for SCAN, also a small rotation and shear, another contrast, and a square cut out.
    """
    count, side = len(images), images.shape[-1]

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.from_numpy(rng.uniform(low, high, (count, *shape))).float()

    aspect = uniform(-0.14, 0.14, 1) * torch.tensor([1, -1])
    sides = (uniform(smallest_crop, 1, 1).sqrt() * aspect.exp()).clamp_max(1)  # [P, 2]
    linear = torch.diag_embed(sides * torch.stack([uniform(-1, 1).sign(), torch.ones(count)], 1))
    if strong:
        linear = linear + uniform(-0.1, 0.1, 2, 2) * (1 - torch.eye(2))
    maps = torch.cat([linear, (uniform(-1, 1, 2) * (1 - sides))[..., None]], 2)
    views = F.grid_sample(images, F.affine_grid(maps, list(images.shape), align_corners=False), align_corners=False)
    if not strong:
        return views
    near = (torch.arange(side) - uniform(0, side, 2, 1)).abs() < side / 32  # 16 pixels of 256
    return (views * uniform(0.7, 1.3, 1, 1, 1)).clamp_max(1) * ~(near[:, :1, :, None] & near[:, 1:, None])


@torch.no_grad()
def outputs(model: PartClusters, pixels: Tensor) -> Tensor:
    """`model.outputs` of each of `pixels`, on the CPU."""
    device = next(model.eval().parameters()).device
    return torch.cat([model.outputs(unit_range(some).to(device)).cpu() for some in pixels.split(256)])


def nearest_neighbours(vectors: Tensor, count: int) -> Tensor:
    """[P, count]: the others that are closest to each of the unit `vectors` [P, D]."""
    found = []
    for own in torch.arange(len(vectors)).split(1024):
        similarity = (vectors[own] @ vectors.T).scatter(1, own[:, None], -torch.inf)
        found.append(similarity.topk(max(min(count, len(vectors) - 1), 1)).indices)
    return torch.cat(found)
