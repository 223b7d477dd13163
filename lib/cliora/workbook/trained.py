"""The systems that a corpus allows, and their models and parses."""

from collections.abc import Sequence

import pandas as pd

from cliora.corpus import Caption, Corpus
from cliora.models import Checkpoint, Model, Parser
from cliora.progress import log
from cliora.regions import RegionStore
from cliora.structure import Parse
from cliora.systems import SYSTEMS, System
from cliora.systems.catalogue import COMPARISONS, JOINED, MAIN, PART_SYSTEMS
from cliora.workbook.engine import Engine
from cliora.workbook.inputs import Inputs
from cliora.workbook.run import Run
from cliora.workbook.settings import Settings
from cliora.workbook.sweeps import Sweep


class TrainedSystems(Engine):
    """The part of a `Study` that trains."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(Inputs(settings), {name: own for name, own in SYSTEMS.items() if name not in PART_SYSTEMS})
        self.corpus: Corpus = self.task.corpus
        self.has_images: bool = self.task.has_images  # pictures, or region features

    def pairs(self, split: str = "val") -> list[Caption]:
        """What ``attachment_accuracy`` is counted on. Neighbours have the same words, and another scene and tree."""
        return self.task.pairs(split)

    def regions_of(self, name: str | System) -> RegionStore:
        """The regions that a system reads, which may be its own extractor's."""
        return self._run(name, None).task.regions_by(self.system(name).extractor)

    def own_systems(self) -> list[System]:
        """The user's systems that this corpus allows: those of the parameter `systems`, and those given here."""
        return [self.system(name) for name in self.allowed(list(self.own))]

    def comparisons(self) -> list[str]:
        """Those of the parameter `comparisons` that this corpus and these settings allow. The rest are logged."""
        return self.allowed(self.settings.comparisons)

    def allowed(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that this corpus and these settings can train. The rest are logged."""
        for name in names:
            if obstacle := self._obstacle(name):
                log.info("leaving out %s: %s", name, obstacle)
        return [name for name in names if not self._obstacle(name)]

    def train(self, *names: str | System) -> pd.DataFrame:
        """Train and score systems for every seed. Returns their result rows."""
        systems = self.systems(names)
        return self.complete([self._run(own, seed) for seed in self.settings.seeds for own in systems])

    def sweep(self, grid: str | None = None, system: str | System | None = None) -> pd.DataFrame:
        """Train a row at each point of `grid`, such as ``gamma=0,0.5,1``; by default, of the parameter `sweep`.

        The `system` is by default CLIORA, or else the first that the parameters act on. The grid may also name fields
        of a system's configuration. Returns the result rows, with a column for each name.
        """
        given = self.system(system) if system else None
        sweep = Sweep(self.settings, grid or self.settings.sweep, lambda: [given] if given else self.own.values())
        points = sweep.runs(chosen := sweep.system(self.has_images, given))
        self.complete([Run(self.task, own, seed, there) for seed in self.settings.seeds for own, there in points])
        return sweep.rows(chosen)

    def is_trained(self, name: str | System, seed: int | None = None) -> bool:
        """Whether `model` and `parses` would find their model without training it."""
        return self._run(name, seed).is_trained()

    def parsers(self, seed: int | None = None) -> list[str]:
        """The systems that give trees and are trained already, the user's among them."""
        names = [*MAIN, *COMPARISONS, *self.own]
        names = [name for name in names if issubclass(self.system(name).model, Parser) and not self._obstacle(name)]
        return [name for name in names if self.is_trained(name, seed)]

    def checkpoint(self, name: str | System, seed: int | None = None) -> Checkpoint:
        """`model`, with its vocabulary and its record."""
        return self._trained(name, seed).load()

    def model(self, name: str | System, seed: int | None = None) -> Model:
        """A model on the CPU, trained first if need be. The seed defaults to the first of `seeds`."""
        return self.checkpoint(name, seed).model

    def parses(
        self, name: str | System, split: str = "val", seed: int | None = None, *, pairs: bool = False
    ) -> list[Parse]:
        """A trained model's parse of each caption of a split, or of its `pairs`, in the direction of `corpus`."""
        if isinstance(name, str) and name in JOINED:
            trees, boxes = (self._trained(member, seed) for member in JOINED[name].members)
            return joined(trees, boxes, split, pairs=pairs)
        run = self._trained(name, seed)
        parses = run.task.parse(run, split, pairs=pairs)
        if run.task.settings.mirror == self.settings.mirror:
            return parses
        both = zip(parses, self.pairs(split) if pairs else run.task.captions(split), strict=True)
        return [parse.mirrored(len(caption.tokens)) for parse, caption in both]

    def _obstacle(self, name: str) -> str | None:
        system = self.system(name)
        reads = system.inputs
        if "image_captions" in reads and not (self.has_images or "regions" in system.fields):
            return "the corpus has no images"
        if "phrases" in reads and not any(caption.phrases for caption in self.task.captions("train")):
            return "the training captions have no marked phrases"
        if "encoder" in reads and self.settings.text_encoder is None:
            return "set text_encoder to a Hugging Face model for it"
        return None

    def _run(self, name: str | System, seed: int | None) -> Run:
        return Run(self.task, self.system(name), self.settings.seeds[0] if seed is None else seed, self.settings)

    def _trained(self, name: str | System, seed: int | None) -> Run:
        return self.trained(self._run(name, seed))

    def _runs(self, name: str | System) -> list[Run]:
        self.complete(runs := [self._run(name, seed) for seed in self.settings.seeds])
        return runs


def stored_trees(run: Run, split: str, *, pairs: bool = False) -> list[Parse]:
    """A trained run's trees of a held-out split, or of its `pairs`, without boxes."""
    return [Parse(tuple(map(tuple, spans))) for spans in run.scored[split]["pair_trees" if pairs else "trees"]]


def joined(trees: Run, boxes: Run, split: str, *, pairs: bool = False) -> list[Parse]:
    """One run's trees with another's boxes."""
    both = zip(stored_trees(trees, split, pairs=pairs), boxes.task.parse(boxes, split, pairs=pairs), strict=True)
    return [tree.grounded_by(own) for tree, own in both]
