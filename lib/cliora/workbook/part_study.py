"""VLGrammar's study: objects of several categories under one set of settings."""

import pandas as pd

from cliora.evaluation import trivial_parses
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.recording import as_rows
from cliora.systems import System
from cliora.systems.catalogue import PART_SYSTEMS, scan
from cliora.vlgrammar.batches import Objects
from cliora.vlgrammar.model import VlGrammar
from cliora.vlgrammar.partit import PartObject
from cliora.vlgrammar.scores import tree_scores
from cliora.workbook.engine import Engine, list_skipped
from cliora.workbook.part_inputs import PartInputs
from cliora.workbook.part_run import PartRun
from cliora.workbook.settings import Settings


class PartStudy:
    """Opening it reads and checks the objects, which are generated unless the parameter `parts` names a folder."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._inputs = settings, PartInputs(settings)
        self.objects = self._inputs.objects  # by category and split
        self._engine = Engine(self._inputs, PartRun, PART_SYSTEMS)
        list_skipped(settings.out_folder / "skipped_objects.txt", self._inputs.skipped)

    def own_systems(self) -> list[System]:
        """The user's systems that read objects: those of the parameter `systems`, and those given to `train`."""
        return list(self._engine.own.values())

    def serve(self, category: str, things: list[PartObject]) -> Objects:
        """Objects as the models of `category` see them: word ids and pixels."""
        return self._inputs.training_set(self.settings.trained_on or (category,)).serve(things)

    def clusters(self, category: str, things: list[PartObject], seed: int | None = None) -> list[int]:
        """SCAN's cluster for each part of `things`, before any grammar is trained."""
        return self._engine.trained(self._run(scan, category, seed)).clusters(things)

    def model(self, name: str | System, category: str, seed: int | None = None) -> VlGrammar:
        """A model on the CPU, trained first if need be. The seed defaults to the first of `seeds`."""
        model = self._engine.trained(self._run(self._engine.system(name), category, seed)).load().model
        assert isinstance(model, VlGrammar)
        return model

    def train(self, *names: str | System) -> pd.DataFrame:
        """Train and score these systems and the trivial trees, for every category and seed. Returns their rows."""
        systems, trivial = self._engine.systems(names), []
        cases = [(category, seed) for category in self.settings.categories for seed in self.settings.seeds]
        for category, seed in cases:
            trivial += self._trivial_rows(category, seed)
        sources = {category: [f"objects {category}"] for category in self.settings.categories}
        described = {row[:3]: self._engine.describe(row[1], row[1], sources[row[0]]) for row in trivial}
        self._engine.record({"results": trivial}, described)
        return self._engine.complete([self._run(system, *case) for case in cases for system in systems])

    def _run(self, system: System, category: str, seed: int | None) -> PartRun:
        return PartRun(self._inputs, system, self.settings.seeds[0] if seed is None else seed, self.settings, category)

    def _trivial_rows(self, category: str, seed: int) -> list[tuple]:
        rows = []
        for split in ("val", "test"):
            things = self.objects[category][split]
            for kind in TRIVIAL_TREES:
                for side, own in (("vision", [t.parts for t in things]), ("language", [t.words for t in things])):
                    scores = tree_scores(side, own, trivial_parses(own, kind, seed))
                    rows += as_rows((category, kind, "default", split, seed), scores)
        return rows
