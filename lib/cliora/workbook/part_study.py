"""VLGrammar's study: objects of several categories under one set of settings."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from cliora.corpus.partit import CLASSES, PartObject, read_partit
from cliora.errors import unknown_name
from cliora.evaluation import read_results, trivial_parses
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.parts import clustering_accuracy, retrieval, tree_scores
from cliora.evaluation.results import as_rows, record
from cliora.models.clustering import PartClusters
from cliora.models.vlgrammar import VlGrammar
from cliora.progress import log
from cliora.storage import fingerprint, write_text
from cliora.synthetic.objects import write_objects
from cliora.training.distributed import pick_device
from cliora.training.parts import Objects, outputs, unit_range
from cliora.workbook.artefacts import code_fingerprint, ensure
from cliora.workbook.part_models import PartModels
from cliora.workbook.settings import Settings
from cliora.workbook.sizes import PART_SIZES
from cliora.workbook.systems import PART_RECIPES

_GENERATOR = ("synthetic/objects.py", "synthetic/furniture.py", "synthetic/descriptions.py")
_HELD_OUT = ("val", "test")


class PartStudy:
    """Opening it reads and checks the objects, which are generated unless the parameter `parts` names a folder."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._sizes = settings, PART_SIZES[settings.preset]
        self._device = pick_device(settings.device)
        self.objects: dict[str, dict[str, list[PartObject]]] = {}  # by category and split
        self._models: dict[tuple[str, ...], PartModels] = {}
        skipped = []
        for category in dict.fromkeys((*settings.categories, *settings.trained_on)):
            self.objects[category], left_out = read_partit(settings.parts or self._generated(category), category)
            skipped += left_out
        if skipped:
            write_text(listing := settings.out_folder / "skipped_objects.txt", "\n".join([*skipped, ""]))
            log.warning("skipped %d objects, all listed in %s; the first is %s", len(skipped), listing, skipped[0])

    def serve(self, category: str, things: list[PartObject]) -> Objects:
        """Objects as the models of `category` see them: word ids and pixels."""
        return self._models_of(category).serve(things)

    def clusters(self, category: str, things: list[PartObject], seed: int | None = None) -> list[int]:
        """SCAN's cluster for each part of `things`, before any grammar is trained."""
        _, scan = self._models_of(category).clustering(self.settings.seeds[0] if seed is None else seed)
        assert isinstance(scan.model, PartClusters)
        logits = outputs(scan.model.to(self._device), torch.cat(list(self.serve(category, things).parts)))
        return logits[:, scan.record["head"]].argmax(1).tolist()

    def model(self, name: str, category: str, seed: int | None = None) -> VlGrammar:
        """A model on the CPU, trained first if need be. The seed defaults to the first of `seeds`."""
        if name not in PART_RECIPES:
            raise unknown_name("system", name, PART_RECIPES)
        model = self._models_of(category).grammars(name, self.settings.seeds[0] if seed is None else seed)[1].model
        assert isinstance(model, VlGrammar)
        return model

    def train(self, *names: str) -> pd.DataFrame:
        """Train and score these systems and the trivial trees, for every category and seed. Returns their rows."""
        for category in self.settings.categories:
            for seed in self.settings.seeds:
                self._record({"results": self._trivial_rows(category, seed)})
                for name in dict.fromkeys(names):
                    self._finish(name, category, seed)
        results = read_results(self.settings.out_folder)
        wanted = {(PART_RECIPES[name].system, self.settings.variant(name)) for name in names}
        own = results.set_index(["system", "variant"]).index.isin(wanted)
        return results[own & results.corpus.isin(self.settings.categories) & results.seed.isin(self.settings.seeds)]

    def _trivial_rows(self, category: str, seed: int) -> list[tuple]:
        rows = []
        for split in _HELD_OUT:
            things = self.objects[category][split]
            for kind in TRIVIAL_TREES:
                for side, own in (("vision", [t.parts for t in things]), ("language", [t.words for t in things])):
                    scores = tree_scores(side, own, trivial_parses(own, kind, seed))
                    rows += as_rows((category, kind, "default", split, seed), scores)
        return rows

    def _finish(self, name: str, category: str, seed: int) -> None:
        model = self.model(name, category, seed).to(self._device)
        made = self._models_of(category).grammars(name, seed)[1].record
        key = category, PART_RECIPES[name].system, self.settings.variant(name)
        rows: dict[str, list[tuple]] = {"results": [], "curves": []}
        for split in _HELD_OUT:
            things = self.objects[category][split]
            scores = self._scores(model, things, self.serve(category, things))
            if "clustering_accuracy" in scores and PART_RECIPES[name].parent:
                classes = [token for thing in things for token in thing.parts.tokens]
                scores["clustering_accuracy_before"] = clustering_accuracy(
                    self.clusters(category, things, seed), classes
                )
            rows["results"] += as_rows((*key, split, seed), scores)
        for epoch in made.pop("history"):
            rows["curves"] += as_rows((*key, seed, epoch.pop("epoch")), epoch)
        self._record(rows, {"/".join((*key, str(seed))): made})

    def _scores(self, model: VlGrammar, things: list[PartObject], served: Objects) -> dict[str, float]:
        config, batches = model.config, [batch.to(self._device) for batch in served.batches()]
        scores: dict[str, float] = {}
        if config.language == "grammar":
            parses = [parse for batch in batches for parse in model.parse_words(batch.tokens, batch.lengths)]
            scores |= tree_scores("language", [thing.words for thing in things], parses)
        if config.vision == "grammar":
            parses = [parse for batch in batches for parse in model.parse_parts(batch.parts, batch.counts)]
            scores |= tree_scores("vision", [thing.parts for thing in things], parses)
            clusters = model.cluster_scores(unit_range(torch.cat(list(served.parts)))).argmax(1).tolist()
            classes = [token for thing in things for token in thing.parts.tokens]
            scores["clustering_accuracy"] = clustering_accuracy(clusters, classes)
        if "none" not in (config.language, config.vision):
            sides = zip(*map(model.constituents, batches), strict=True)
            objects, sentences = (torch.cat([part.summed() for part in side]).cpu() for side in sides)
            scores |= retrieval((objects @ sentences.T).numpy())
        return scores

    def _models_of(self, category: str) -> PartModels:
        if category not in self.objects:
            raise unknown_name("category", category, self.objects)
        sources = self.settings.trained_on or (category,)
        if sources not in self._models:
            splits = {split: [t for own in sources for t in self.objects[own][split]] for split in ("train", "val")}
            clusters = len({name for own in sources for name in CLASSES[own]})
            place = self.settings.artefact_folder, self._device
            self._models[sources] = PartModels("+".join(sources), splits, clusters, self._sizes.of(sources), *place)
        return self._models[sources]

    def _generated(self, category: str) -> Path:
        def make(folder: Path) -> None:
            partial = folder.with_name(f".{folder.name}")
            shutil.rmtree(partial, ignore_errors=True)
            write_objects(partial, category, *self._sizes.objects)
            partial.rename(folder)

        key = fingerprint(self._sizes.objects, code_fingerprint(*_GENERATOR))
        return ensure(self.settings.artefact_folder / f"objects-{key}" / category, make)

    def _record(self, rows: Mapping[str, Sequence[tuple]], runs: dict[str, Any] | None = None) -> None:
        folder = self.settings.parts
        source = Path(folder).expanduser().resolve().name if folder else f"generated/{code_fingerprint(*_GENERATOR)}"
        study = {"objects": source, "preset": self.settings.preset}
        record(self.settings.out_folder, study, rows, runs, topic="parts")
