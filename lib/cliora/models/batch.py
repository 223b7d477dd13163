"""What a model is given: captions of one length, and their images' regions."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor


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
    """B captions of n words each. It has no place for a tree, a phrase or a reference box."""

    tokens: Tensor  # [B, n] word ids
    negatives: Tensor | None = None  # [N] word ids that reconstruction ranks against; for losses only
    features: Tensor | None = None  # [B, M, F]
    boxes: Tensor | None = None  # [B, M, 4] the proposals; for parsing only
    mask: Tensor | None = None  # [B, M], False on padding; None if nothing is padded
    images: Tensor | None = None  # [B] ids; captions with equal ids are not each other's negatives

    def to(self, device: torch.device | str) -> Self:
        tensors = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: x.to(device) for name, x in tensors.items() if x is not None})
