"""A run on objects: SimCLR, SCAN, or the grammars that start from them."""

from typing import Any, Self

import torch

from cliora.models import Checkpoint, Model
from cliora.systems import System
from cliora.training.trainer import Data
from cliora.vlgrammar.batches import PartPairs, nearest_neighbours, outputs, unit_range
from cliora.vlgrammar.clustering import PartClusters
from cliora.vlgrammar.model import VlGrammar
from cliora.vlgrammar.partit import PartObject
from cliora.vlgrammar.scores import clustering_accuracy, retrieval, tree_scores
from cliora.workbook.code import code_fingerprint
from cliora.workbook.part_inputs import PartInputs
from cliora.workbook.run import Run
from cliora.workbook.settings import Settings


class PartRun(Run):
    """It is scored on `category`, and trained on that or on the categories of `trained_on`."""

    def __init__(self, inputs: PartInputs, system: System, seed: int, settings: Settings, category: str) -> None:
        self.corpus_name, self.data = (
            category,
            inputs.training_set(system.plan(settings).parameters.trained_on or (category,)),
        )
        self.title, self._neighbours = (self.data.name,), list[torch.Tensor]()
        bags = {"laptop": "bags", "overnight": "overnight bags"} if self.data.name == "bag" else {}
        size = bags.get(settings.preset, settings.preset)
        super().__init__(inputs, system, seed, settings, size)

    def of(self, system: System, settings: Any) -> Self:
        return type(self)(self.inputs, system, self.seed, settings, self.corpus_name)

    @property
    def arguments(self) -> tuple:
        return self.system, self.seed, self.settings, self.corpus_name

    def sizes(self) -> dict[str, Any]:
        words = self.plan.config.get("words", {}) | {"vocabulary_size": len(self.data.vocabulary)}
        return {"clusters": self.data.clusters, "words": words}

    def reads(self) -> dict[str, Any]:
        return {"objects": self.data.key, "sizes": self.data.sizes}

    def references(self) -> str:
        return self.inputs.key_of(self.corpus_name)

    @staticmethod
    def scoring_code() -> str:
        return code_fingerprint(tree_scores, clustering_accuracy, retrieval)

    def prepare(self) -> tuple[Model, Data, Data, None]:
        model: Any = self.system.model.build(self.config, None, ())
        start = self.start.load() if self.start else None
        source: Any = start and start.model
        if source:
            model.backbone.load_state_dict(source.backbone.state_dict())
        if isinstance(model, VlGrammar):
            if start and self.config.vision == "grammar":
                own = slice(k := start.record["head"] * self.data.clusters, k + self.data.clusters)
                model.clusters.load_state_dict({key: x[own] for key, x in source.head.state_dict().items()})
            return model, *self.data.served, None
        pixels, sizes = self.data.pixels, self.data.sizes
        counts = [round(sizes.neighbours * len(own) / len(pixels[0])) for own in pixels]  # the same share of each split
        self._neighbours = [
            source and nearest_neighbours(outputs(source.to(self.inputs.device), own), count)
            for own, count in zip(pixels, counts, strict=True)
        ]
        training, validation = (
            PartPairs(own, sizes.smallest_crop, near) for own, near in zip(pixels, self._neighbours, strict=True)
        )
        return model, training, validation, None

    def finish(self, model: Model, record: dict[str, Any]) -> Checkpoint:
        if isinstance(model, VlGrammar) and self.config.vision == "grammar":
            model.fix_normaliser(unit_range(self.data.pixels[0]))
        if isinstance(model, PartClusters) and self.start:  # SCAN keeps the head of lowest loss on the training parts
            logits = outputs(model, self.data.pixels[0])
            losses = torch.stack([model.scan_losses(logits, logits[column]) for column in self._neighbours[0].T])
            record["head"] = int(losses.mean(0).argmin())
        record |= {"side": self.data.sizes.side, "data": self.settings.parts}
        return Checkpoint(model, self.data.vocabulary.words, record=record)

    def clusters(self, things: list[PartObject]) -> list[int]:
        """For a run of SCAN: the cluster of each part of `things`."""
        scan = self.load()
        assert isinstance(scan.model, PartClusters)
        logits = outputs(scan.model.to(self.inputs.device), torch.cat(list(self.data.serve(things).parts)))
        return logits[:, scan.record["head"]].argmax(1).tolist()

    def score(self, model: Model) -> dict[str, dict[str, Any]]:
        splits = self.inputs.objects[self.corpus_name]
        if not isinstance(model, VlGrammar):
            return {}
        return {split: {"scores": self._scores(model, splits[split])} for split in ("val", "test")}

    def _scores(self, model: VlGrammar, things: list[PartObject]) -> dict[str, float]:
        config, served, scores = model.config, self.data.serve(things), dict[str, float]()
        batches = [batch.to(self.inputs.device) for batch in served.batches()]
        classes = [token for thing in things for token in thing.parts.tokens]
        if config.language == "grammar":
            parses = [parse for batch in batches for parse in model.parse_words(batch.tokens, batch.lengths)]
            scores |= tree_scores("language", [thing.words for thing in things], parses)
        if config.vision == "grammar":
            parses = [parse for batch in batches for parse in model.parse_parts(batch.parts, batch.counts)]
            scores |= tree_scores("vision", [thing.parts for thing in things], parses)
            clusters = model.cluster_scores(unit_range(torch.cat(list(served.parts)))).argmax(1).tolist()
            scores["clustering_accuracy"] = clustering_accuracy(clusters, classes)
        if "none" not in (config.language, config.vision):
            sides = zip(*map(model.constituents, batches), strict=True)
            objects, sentences = (torch.cat([part.summed() for part in side]).cpu() for side in sides)
            scores |= retrieval((objects @ sentences.T).numpy())
        if config.vision == "grammar" and self.start:
            scores["clustering_accuracy_before"] = clustering_accuracy(self.start.clusters(things), classes)
        return scores
