"""The paper's kind of extractor: Faster R-CNN's boxes, with RoI-Align and average pooling (Section 4.1).

This is torchvision's ResNet-50 detector, not the ResNet-101 trained on Visual Genome whose features the authors
took from MAF. It has only been run with seeded random weights, so its accuracy is unmeasured.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from cliora.boxes import suppress
from cliora.errors import InputError
from cliora.regions.store import Regions
from cliora.storage import file_fingerprint

_STRIDE, _BINS = 32, 7  # of the last residual stage, and of RoI-Align


class FasterRcnnExtractor:
    """A region's 2,048 features are the mean of the backbone's last stage within its box. Needs torchvision.

    Args:
        weights: a state dict of ``fasterrcnn_resnet50_fpn``, with any number of classes. Without it,
            torchvision downloads its COCO weights.
    """

    def __init__(self, weights: str | Path | None = None, device: str = "cpu") -> None:
        self._weights, self._device = weights and Path(weights).expanduser(), device
        self.name = f"faster-rcnn-resnet50-fpn/{file_fingerprint(self._weights) if self._weights else 'coco-v1'}"

    @cached_property
    def _model(self) -> Any:
        try:
            from torchvision.models import detection
        except (ImportError, RuntimeError) as error:
            raise InputError("Faster R-CNN needs a torchvision that matches torch: pip install '.[frcnn]'") from error
        try:
            if self._weights:
                state = torch.load(self._weights, map_location="cpu", weights_only=True)
            else:
                state = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.get_state_dict(check_hash=True)
            every_box = {"box_score_thresh": 0.0, "box_detections_per_img": 300}
            classes = len(state["roi_heads.box_predictor.cls_score.weight"])
            model = detection.fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=classes, **every_box)
            for layer in model.modules():
                if isinstance(layer, torch.nn.BatchNorm2d) and not self._weights:
                    layer.eps = 1e-12  # the COCO weights were trained with none
            model.load_state_dict(state)
        except Exception as error:  # the loader, the network and a mismatch each raise their own kinds
            source = self._weights or "torchvision's model hub (give detector_weights to work offline)"
            raise InputError(f"cannot load fasterrcnn_resnet50_fpn weights from {source}: {error!r:.200}") from error
        return model.to(self._device).eval()

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image], count: int) -> list[Regions]:
        return [self._regions(image, count) for image in images]  # one at a time: padding would change the features

    def _regions(self, image: Image.Image, count: int) -> Regions:
        model = self._model
        from torchvision.ops import roi_align

        pixels = torch.tensor(np.array(image), device=self._device).permute(2, 0, 1) / 255
        batch, _ = model.transform([pixels])
        stages = model.backbone.body(batch.tensors)
        pyramid = model.backbone.fpn(stages)
        proposals, _ = model.rpn(batch, pyramid)
        (found,), _ = model.roi_heads(pyramid, proposals, batch.image_sizes)
        height, width = batch.image_sizes[0]
        frame = pixels.new_tensor([width, height, width, height])
        kept = suppress(found["boxes"].cpu().numpy(), found["scores"].cpu().numpy(), count)
        boxes = found["boxes"][kept] if kept else frame[None] * frame.new_tensor([0, 0, 1, 1])
        features = roi_align(stages["3"], [boxes], _BINS, 1 / _STRIDE, aligned=True).mean((2, 3))
        return Regions((boxes / frame).cpu().numpy(), features.cpu().numpy())
