"""Regions without supervision: the patches of DINOv2 (Oquab et al., 2023), merged into a tree.

The encoder was trained on images alone, with no box, label or caption.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from cliora.hub import PATCH_ENCODER, named_source, pretrained
from cliora.regions.store import Regions
from cliora.regions.tree import ImageTree, merge_patches

_SIDE = 224  # 16×16 patches; 280 takes half as long again, and covers few more phrases
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


class PatchExtractor:
    """An image's regions are the most distinct nodes of its tree, and have no names. The model loads on first use.

    Args:
        weights: a folder that holds a DINOv2, in place of the hub. A copy of the default has the default's name.
    """

    def __init__(self, device: str = "cpu", weights: str | Path | None = None) -> None:
        self._source, model = named_source(PATCH_ENCODER, weights, "dinov2")
        self._device, self.name = device, f"{model}@{_SIDE}/patches-1"

    @cached_property
    def _model(self) -> Any:
        return pretrained("AutoModel", self._source, "dinov2").to(self._device).eval()

    def __call__(self, images: Sequence[Image.Image], count: int) -> list[Regions]:
        # One at a time: a batch may round differently, and so merge in another order.
        return [patch_regions(self.encode(image), count) for image in images]

    @torch.no_grad()
    def encode(self, image: Image.Image) -> np.ndarray:
        """The last layer's vector of each patch, [16, 16, 384]."""
        resized = np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
        pixels = torch.tensor((resized / 255 - _MEAN) / _STD, dtype=torch.float32, device=self._device)
        vectors = self._model(pixels.permute(2, 0, 1)[None]).last_hidden_state[0, 1:]
        return vectors.unflatten(0, (_SIDE // self._model.config.patch_size, -1)).half().cpu().numpy()


def patch_regions(patches: np.ndarray, count: int) -> Regions:
    """Up to `count` nodes of the tree over `patches` [side, side, F], each described by the mean of its patches.

    A node ranks high if it was costly to merge with its sibling, and neither of the two is small. Overlapping
    nodes are not suppressed: they are a thing's alternative outlines, and grounding does better with all of them.
    """
    tree, costs = merge_patches(patches)
    masks = tree.masks().reshape(-1, len(patches) ** 2)
    scores = costs * np.sqrt(masks.sum(1)[tree.merges].min(1))
    nodes = tree.merges[np.argsort(-scores, kind="stable")].ravel()[:count]
    features = masks[nodes] @ patches.reshape(masks.shape[1], -1).astype(np.float64)
    features /= np.sqrt((features**2).mean(1, keepdims=True))
    return Regions(tree.boxes()[nodes], features.astype(np.float16), tree=ImageTree(tree.merges, nodes))
