"""Regions from photographs with OWL-ViT (Minderer et al., 2022), an open-vocabulary detector.

The detector is asked for a fixed list of object names and never sees a caption. It was trained on boxes with
names, as the paper's Faster R-CNN was.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliora.boxes import suppress
from cliora.hub import DETECTOR, named_source, pretrained
from cliora.regions.store import Regions
from cliora.storage import fingerprint

_SIDE = 384  # a quarter of the patches of the model's own 768; at 256, small things are missed
_MEAN, _STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)  # CLIP's


def object_names() -> list[str]:
    lines = Path(__file__).with_name("object_names.txt").read_text().splitlines()
    return [name.strip() for line in lines if not line.startswith("#") for name in line.split(",") if name]


class OwlVitExtractor:
    """Ranks the detector's boxes by their best score over the object names. The model loads on first use.

    A region's 512 features are its class embedding, scaled to a mean square of one.

    Args:
        weights: a folder that holds the detector, in place of the hub. A copy of the default has the default's name.
    """

    def __init__(self, device: str = "cpu", weights: str | Path | None = None) -> None:
        self._device, self._names = device, object_names()
        self._source, model = named_source(DETECTOR, weights, "owlvit")
        self.name = f"{model}@{_SIDE}/{fingerprint(self._names)[:8]}"

    @cached_property
    def _model(self) -> Any:
        return pretrained("OwlViTForObjectDetection", self._source, "owlvit").to(self._device).eval()

    @cached_property
    def _queries(self) -> Tensor:
        """[names, 512]."""
        prompts = [f"a photo of a {name}" for name in self._names]
        text = pretrained("AutoTokenizer", self._source)(prompts, padding=True, return_tensors="pt").to(self._device)
        encoder = self._model.owlvit
        return encoder.text_projection(encoder.text_model(text["input_ids"], text["attention_mask"])[1])

    def __call__(self, images: Sequence[Image.Image], count: int) -> list[Regions]:
        found = []
        for (boxes, features, labels, _), scores in self.propose(images):
            kept = suppress(boxes, scores, count)
            found.append(Regions(boxes[kept], features[kept], tuple(labels[index] for index in kept)))
        return found

    @torch.no_grad()
    def propose(self, images: Sequence[Image.Image]) -> list[tuple[Regions, np.ndarray]]:
        """For each image, a region for every patch, in the patches' order, and each one's best logit [P]."""
        resized = np.stack([np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)) for image in images])
        pixels = torch.tensor((resized / 255 - _MEAN) / _STD, dtype=torch.float32, device=self._device)
        grid = self._model.image_embedder(pixels.permute(0, 3, 1, 2), interpolate_pos_encoding=True)[0]
        patches = grid.flatten(1, 2)  # [B, P, 768]
        centre, size = self._model.box_predictor(patches, grid, interpolate_pos_encoding=True).chunk(2, -1)
        logits, embeddings = self._model.class_predictor(patches, self._queries.expand(len(images), -1, -1))
        boxes = torch.cat([centre - size / 2, centre + size / 2], -1).clamp(0, 1).cpu().numpy()
        features = torch.nn.functional.normalize(embeddings, dim=-1) * embeddings.shape[-1] ** 0.5
        scores, names = logits.cpu().max(-1)
        labels = [tuple(self._names[index] for index in own) for own in names.tolist()]
        return list(zip(map(Regions, boxes, features.half().cpu().numpy(), labels), scores.numpy(), strict=True))
