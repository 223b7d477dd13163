"""What a model is given: captions of one length, and their images' regions."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

from cliora.errors import InputError


class Shard:
    """The captions of a batch that this process encodes. Here, all of them; see `training.distributed`."""

    def take(self, rows: Tensor) -> Tensor:
        """This process's part of [B, …]."""
        return rows

    def join(self, rows: Tensor) -> Tensor:
        """[B, …], from every process's part."""
        return rows


@dataclass(frozen=True)
class Batch:
    """B captions of n words each. It has no place for a reference tree or a reference box."""

    tokens: Tensor  # [B, n] word ids
    negatives: Tensor | None = None  # [N] word ids that reconstruction ranks against; for losses only
    features: Tensor | None = None  # [B, M, F]
    boxes: Tensor | None = None  # [B, M, 4] the proposals
    mask: Tensor | None = None  # [B, M], False on padding; None if nothing is padded
    images: Tensor | None = None  # [B] ids; captions with equal ids are not each other's negatives
    labels: Tensor | None = None  # [B, M] the word id of the detector's name for each region; −1 for none
    sentences: Tensor | None = None  # [B, E] a pretrained encoder's vector of each caption
    phrases: Tensor | None = None  # [B, P, 2] reference phrases, padded with (0, 0); given to MAF alone

    def to(self, device: torch.device | str) -> Self:
        tensors = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: x.to(device) for name, x in tensors.items() if x is not None})

    def is_negative(self) -> Tensor:
        """[B, B]: True where an image may serve as a negative for a caption, which is everywhere but on its own."""
        images = torch.arange(len(self.tokens), device=self.tokens.device) if self.images is None else self.images
        return images[:, None] != images

    rivals = is_negative  # its released name

    def regions(self) -> Tensor:
        """The `features`, for a model that cannot do without them."""
        if self.features is None:
            raise InputError("this model needs a batch with region features")
        return self.features

    def mean_features(self) -> Tensor:
        """[B, F]: one vector for each whole image."""
        features = self.regions()
        real = torch.ones_like(features[..., :1]) if self.mask is None else self.mask[..., None]
        return (features * real).sum(1) / real.sum(1)

    def without_padding(self, scores: Tensor) -> Tensor:
        """`scores` [B, …, M], with −∞ on padded regions."""
        return scores if self.mask is None else scores.masked_fill(~self.mask[:, None], -torch.inf)
