"""Training on objects: one clustering for each seed, and the grammars that start from it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from cliora.corpus import Vocabulary
from cliora.corpus.partit import PartObject
from cliora.models import Checkpoint, Model, PcfgConfig, load_checkpoint, save_checkpoint
from cliora.models.base import defined_models
from cliora.models.clustering import ClusteringConfig, PartClusters
from cliora.models.vlgrammar import VlGrammar, VlGrammarConfig
from cliora.storage import fingerprint, remove_leftovers
from cliora.training import Schedule, train
from cliora.training.parts import Objects, PartPairs, nearest_neighbours, outputs, unit_range
from cliora.training.trainer import Data
from cliora.workbook.artefacts import ensure, training_fingerprint
from cliora.workbook.run import environment
from cliora.workbook.sizes import PartSizes
from cliora.workbook.systems import PART_RECIPES


@dataclass(frozen=True)
class PartModels:
    """The models of one training set, which may join several categories. Each is trained once, when asked for."""

    name: str
    splits: dict[str, list[PartObject]]
    clusters: int
    sizes: PartSizes
    folder: Path
    device: torch.device

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.build(thing.words for thing in self.splits["train"])

    def serve(self, things: list[PartObject]) -> Objects:
        """Objects as a model may see them: word ids and pixels."""
        tokens = [self.vocabulary.encode(thing.words.tokens) for thing in things]
        return Objects(tokens, [torch.from_numpy(thing.pixels(self.sizes.side)) for thing in things])

    @cached_property
    def _served(self) -> tuple[Objects, Objects]:
        return self.serve(self.splits["train"]), self.serve(self.splits["val"])

    @cached_property
    def _pixels(self) -> list[torch.Tensor]:
        return [torch.cat(list(objects.parts)) for objects in self._served]

    @cached_property
    def _key(self) -> str:
        pixels = [fingerprint(own.numpy().tobytes().hex()) for split in self._served for own in split.parts]
        return fingerprint([split.tokens for split in self._served], self.vocabulary.words, pixels)

    def clustering(self, seed: int) -> tuple[Path, Checkpoint]:
        """SimCLR and then SCAN. The record names the ``head`` of lowest loss on the training parts."""
        sizes = self.sizes

        def config(stage: Any) -> ClusteringConfig:
            return ClusteringConfig(stage=stage, clusters=self.clusters, width=sizes.width, **sizes.clustering)

        def views(_: Model) -> list[Data]:
            return [PartPairs(own, sizes.smallest_crop) for own in self._pixels]

        made = self._trained("simclr", "clustering", config("simclr"), sizes.simclr, seed, views, sizes.smallest_crop)
        neighbours: list[torch.Tensor] = []

        def pairs(model: Any) -> list[Data]:
            simclr = made[1].model
            assert isinstance(simclr, PartClusters)
            model.backbone.load_state_dict(simclr.backbone.state_dict())
            for own in self._pixels:  # the same share of each split
                count = round(sizes.neighbours * len(own) / len(self._pixels[0]))
                neighbours.append(nearest_neighbours(outputs(simclr.to(self.device), own), count))
            return [
                PartPairs(own, sizes.smallest_crop, near) for own, near in zip(self._pixels, neighbours, strict=True)
            ]

        def choose_head(model: Any) -> dict[str, Any]:
            logits = outputs(model, self._pixels[0])
            losses = torch.stack([model.scan_losses(logits, logits[column]) for column in neighbours[0].T]).mean(0)
            return {"head": int(losses.argmin())}

        before = made[0].parent.name, sizes.neighbours
        return self._trained("scan", "clustering", config("scan"), sizes.scan, seed, pairs, before, choose_head)

    def grammars(self, name: str, seed: int) -> tuple[Path, Checkpoint]:
        """VLGrammar, or one of its ablations."""
        recipe, sizes = PART_RECIPES[name], self.sizes
        words = PcfgConfig(vocabulary_size=len(self.vocabulary), **sizes.words)
        config = VlGrammarConfig(
            words=words, clusters=self.clusters, width=sizes.width, **sizes.joint | recipe.switches
        )
        start = self.clustering(seed) if recipe.parent else None

        def objects(model: Any) -> list[Data]:
            if start:
                scan, own = start[1].model, slice(k := start[1].record["head"] * self.clusters, k + self.clusters)
                assert isinstance(scan, PartClusters)
                model.backbone.load_state_dict(scan.backbone.state_dict())
                if config.vision == "grammar":
                    model.clusters.load_state_dict({key: x[own] for key, x in scan.head.state_dict().items()})
            return [*self._served]

        def finish(model: VlGrammar) -> dict[str, Any]:
            if config.vision == "grammar":
                model.fix_normaliser(unit_range(self._pixels[0]))
            return {"side": sizes.side}

        before = start and start[0].parent.name
        return self._trained(name, "vlgrammar", config, sizes.grammars, seed, objects, before, finish)

    def _trained(
        self,
        name: str,
        kind: str,
        config: Any,
        timing: dict[str, Any],
        seed: int,
        prepare: Callable[[Any], list[Data]],
        starts_from: object,
        finish: Callable[[Any], dict[str, Any]] = lambda model: {},
    ) -> tuple[Path, Checkpoint]:
        """`prepare` gives a new model its first weights, and returns its two splits. `finish` adds to the record."""
        schedule = Schedule(seed=seed, **timing)
        record = {"model": asdict(config), "schedule": asdict(schedule), "objects": self._key, "start": starts_from}
        record["code"] = training_fingerprint(kind)

        def make(path: Path) -> None:
            torch.manual_seed(seed)
            model = next(m for m in defined_models() if m.kind == kind).build(config, None, ())
            training, validation = prepare(model)
            remove_leftovers(state := path.with_name("state.safetensors"))
            label = f"{self.name}, {name}, seed {seed}"
            history = train(model.to(self.device), training, validation, schedule, state=state, name=label)
            made = record | finish(model) | {"environment": environment(self.device), "history": history}
            save_checkpoint(Checkpoint(model, self.vocabulary.words, record=made), path)

        path = self.folder / f"{self.name}-{name}-seed{seed}-{fingerprint(record)}" / "model.safetensors"
        return path, load_checkpoint(ensure(path, make))
