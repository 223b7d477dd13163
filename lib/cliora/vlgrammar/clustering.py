"""Clustering part images: SimCLR (Chen et al., 2020), then SCAN (Van Gansbeke et al., 2020)."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.models.base import Losses, Model


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*_layer(inputs, outputs, 3, stride), nn.ReLU(), *_layer(outputs, outputs, 3, 1))
        self.shortcut = nn.Sequential(*_layer(inputs, outputs, 1, 1)) if stride > 1 else nn.Identity()
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        # The shortcut's stride is a slice. On few channels, oneDNN's strided 1×1 convolution corrupts memory.
        return F.relu(self.body(x) + self.shortcut(x[..., :: self.stride, :: self.stride]))


def _layer(inputs: int, outputs: int, size: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def resnet18(width: int) -> nn.Module:
    """ψ: [P, 1, side, side] → [P, 8·`width`]. The published network has a width of 64."""
    layers = [*_layer(1, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    layers += [_Block(width, width, 1), _Block(width, width, 1)]
    for inputs in (width, 2 * width, 4 * width):
        layers += [_Block(inputs, 2 * inputs, 2), _Block(2 * inputs, 2 * inputs, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


@dataclass(frozen=True, kw_only=True)
class ClusteringConfig:
    """The defaults are the published ones."""

    stage: Literal["simclr", "scan"]
    clusters: int
    width: int = 64
    temperature: float = 0.1
    entropy_weight: float = 5.0  # pushes the clusters towards equal sizes
    heads: int = 1  # SCAN trains this many side by side, and keeps the one of lowest loss


class PartClusters(Model):
    kind, config_type = "clustering", ClusteringConfig
    config: ClusteringConfig

    def __init__(self, config: ClusteringConfig) -> None:
        super().__init__()
        self.config, dim = config, 8 * config.width
        self.backbone = resnet18(config.width)
        if config.stage == "simclr":
            self.head: nn.Module = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim // 4))
        else:
            self.head = nn.Linear(dim, config.heads * config.clusters)

    def outputs(self, images: Tensor) -> Tensor:
        """SimCLR's unit vectors [P, D], or SCAN's logits s(v), [P, heads, clusters]."""
        found = self.head(self.backbone(images))
        if self.config.stage == "simclr":
            return F.normalize(found, dim=-1)
        return found.unflatten(1, (self.config.heads, -1))

    def forward(self, pairs: Tensor) -> Losses:
        """`pairs` [2, P, 1, side, side] should match: two views of each part, or each part and a neighbour."""
        both, count = self.outputs(pairs.flatten(0, 1)), pairs.shape[1]
        if self.config.stage == "scan":
            loss = self.scan_losses(both[:count], both[count:]).mean()
        else:  # each first view must find its second among all the other views
            own = torch.arange(count, device=both.device)
            logits = (both[:count] @ both.T / self.config.temperature).scatter(1, own[:, None], -torch.inf)
            loss = F.cross_entropy(logits, own + count)
        return Losses(loss, {self.config.stage: loss})

    def scan_losses(self, anchors: Tensor, neighbours: Tensor) -> Tensor:
        """[heads], from logits [P, heads, clusters]: neighbours should agree, and all clusters be used."""
        agreement = (anchors.log_softmax(-1) + neighbours.log_softmax(-1)).logsumexp(-1).mean(0)
        shares = anchors.softmax(-1).mean(0)
        return -agreement + self.config.entropy_weight * (shares * shares.clamp_min(1e-8).log()).sum(-1)
