"""VLGrammar's study: objects of several categories under one set of settings."""

from itertools import product
from typing import Any

import pandas as pd

from cliora.evaluation import trivial_parses
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.recording import as_rows
from cliora.systems import System
from cliora.systems.catalogue import PART_SYSTEMS, scan
from cliora.vlgrammar.partit import PartObject
from cliora.vlgrammar.scores import tree_scores
from cliora.workbook.engine import Engine, list_skipped
from cliora.workbook.objects import Objects
from cliora.workbook.run import Run
from cliora.workbook.settings import Settings


class PartStudy(Engine):
    """Opening it reads and checks the objects, which are generated unless the parameter `parts` names a folder."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(Objects(settings), PART_SYSTEMS)
        self.objects = self.task.splits  # by category and split
        list_skipped(settings.out_folder / "skipped_objects.txt", self.task.skipped)

    def serve(self, category: str, things: list[PartObject]) -> Any:
        """Objects as the models of `category` see them: word ids and pixels."""
        return self.task.under(self.settings.replace(categories=category)).serve(things)

    def clusters(self, category: str, things: list[PartObject], seed: int | None = None) -> list[int]:
        """SCAN's cluster for each part of `things`, before any grammar is trained."""
        run = self.trained(self._run(scan, category, seed))
        return run.task.clusters(run, things)

    def model(self, name: str | System, category: str, seed: int | None = None) -> Any:
        """A `VlGrammar` on the CPU, trained first if need be. The seed defaults to the first of `seeds`."""
        return self.trained(self._run(self.system(name), category, seed)).load().model

    def train(self, *names: str | System) -> pd.DataFrame:
        """Train and score these systems and the trivial trees, for every category and seed. Returns their rows."""
        systems, cases, rows = self.systems(names), list(product(self.settings.categories, self.settings.seeds)), []
        for (category, seed), split, kind in product(cases, ("val", "test"), TRIVIAL_TREES):
            things = self.objects[category][split]
            for side, own in (("vision", [t.parts for t in things]), ("language", [t.words for t in things])):
                scores = tree_scores(side, own, trivial_parses(own, kind, seed))
                rows += as_rows((category, kind, "default", split, seed), scores)
        self.record({"results": rows}, {row[:3]: self.describe(row[1], row[1], [f"objects {row[0]}"]) for row in rows})
        return self.complete([self._run(system, *case) for case in cases for system in systems])

    def _run(self, system: System, category: str, seed: int | None) -> Run:
        seed = self.settings.seeds[0] if seed is None else seed
        return Run(self.task, system, seed, self.settings.replace(categories=category))
