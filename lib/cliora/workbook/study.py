"""One corpus under one set of settings: the systems that it can train, and their models, parses and rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from cliora.corpus import Caption, Corpus, Vocabulary
from cliora.errors import InputError
from cliora.evaluation.recording import stale_rows
from cliora.evaluation.results import read_config
from cliora.models import Checkpoint, Model, Parser
from cliora.progress import log
from cliora.regions import RegionStore
from cliora.structure import Parse
from cliora.systems import SYSTEMS, System
from cliora.systems.catalogue import COMPARISONS, JOINED, PART_SYSTEMS
from cliora.training import Examples
from cliora.workbook import untrained
from cliora.workbook.captions import Captions
from cliora.workbook.engine import Engine, control_of, list_skipped
from cliora.workbook.run import Run
from cliora.workbook.settings import Settings

if TYPE_CHECKING:
    from cliora.figures import Report

_MAIN = ("cliora", "diora", "cliora_plus", "diora_plus")


class Study(Engine):
    """Opening a study reads and checks its corpus. Every later stage is made on demand, and then reused.

    Wherever a method takes a system's name, it takes a `System` too.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(Captions(settings), {name: own for name, own in SYSTEMS.items() if name not in PART_SYSTEMS})

    def announce(self) -> None:
        """Log which scores this corpus cannot give, and list what was skipped of it in ``skipped.txt``."""
        for notice in self.task.notices():
            log.warning("%s", notice)
        list_skipped(self.settings.out_folder / "skipped.txt", self.corpus.skipped)

    @property
    def corpus(self) -> Corpus:
        return self.task.corpus

    @property
    def has_images(self) -> bool:
        """Whether the corpus has pictures or region features."""
        return self.task.has_images

    @property
    def vocabulary(self) -> Vocabulary:
        return self.task.vocabulary

    @property
    def regions(self) -> RegionStore:
        return self.task.regions_by()

    @property
    def example(self) -> Caption:
        """The validation caption that the parameter `example` numbers."""
        captions, index = self.corpus.splits["val"], self.settings.example
        if index >= len(captions):
            raise InputError(f"parameter example = {index}: the validation split has {len(captions)} captions")
        return captions[index]

    def examples(self, split: str, *, regions: bool = False) -> Examples:
        """A split as a model may see it: word ids and, if asked for, regions."""
        examples = self.task.examples(split, self.regions if regions else None)
        examples.words = self.vocabulary.words
        return examples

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

        The `system` is by default CLIORA, or else the first that the parameters act on. Returns the result rows, with
        a column for each parameter.
        """
        settings = self.settings.replace(sweep=grid) if grid else self.settings
        chosen = settings.swept_system(self.has_images, self.system(system) if system else None)
        points = [settings.replace(**point) for point in settings.sweep_points()]
        self.complete([Run(self.task, chosen, seed, own) for seed in settings.seeds for own in points])
        return settings.sweep_rows(chosen)

    def is_trained(self, name: str | System, seed: int | None = None) -> bool:
        """Whether `model` and `parses` would find their model without training it."""
        return self._run(name, seed).is_trained()

    def parsers(self, seed: int | None = None) -> list[str]:
        """The systems that give trees and are trained already, the user's among them."""
        names = [*_MAIN, *COMPARISONS, *self.own]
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
            return untrained.joined(trees, boxes, split, pairs=pairs)
        run = self._trained(name, seed)
        parses = run.task.parse(run, split, pairs=pairs)
        if run.task.settings.mirror == self.settings.mirror:
            return parses
        both = zip(parses, self.pairs(split) if pairs else run.task.captions(split), strict=True)
        return [parse.mirrored(len(caption.tokens)) for parse, caption in both]

    def report(self) -> "Report":
        """The rows that the settings ask for, and those of the user's systems that this study has been given."""
        return self.settings.report(own=[*self.own])

    def stale(self) -> dict[str, str]:
        """The rows of the results folder that today's files or code would not give, each with what has changed."""
        config = read_config(self.settings.out_folder)
        if config.get("study", self.task.study) != self.task.study:
            return {"every row": "the captions, their references or the preset"}
        return {"/".join(key[1:]): source for key, source in stale_rows(config, self.current()).items()}

    def record_ccrr_baseline(self, name: str = "diora_maf_star") -> None:
        """Score each seed's DIORA trees, or under ``diora_plus_maf_star`` its DIORA+'s, with its MAF*'s regions."""
        self._side(name)

    def record_ensemble(self) -> list[str]:
        """Score one ensemble of the parsers trained so far, under the first seed. Returns its members.

        They are chosen by validation F1, so without reference trees there is no ensemble. The parameter
        `comparisons` limits the candidates, and a user's own systems are never among them.
        """
        asked, seeds = (*_MAIN, *self.settings.comparisons), self.settings.seeds
        runs = [self._run(name, seed) for seed in seeds for name in self.parsers(seed) if name in asked]
        return untrained.record_ensemble(self, runs)

    def record_predictions(self) -> None:
        """Score the files of the parameter `predictions`, each as a row."""
        for name in self.settings.prediction_files():
            untrained.record_predictions(self, name)

    def compare(self, *systems: str | System) -> pd.DataFrame:
        """`train` a user's systems, and record each one's gains over the system that it varies. Returns their rows.

        By default they are all of `own_systems`, and the files of the parameter `predictions`.
        """
        own = self.systems(systems) or self.own_systems()
        controls = {system.name: control_of(system, self.has_images) for system in own}
        controls |= dict.fromkeys(
            () if systems else self.settings.prediction_files(), control_of(None, self.has_images)
        )
        results = self.train(*controls.values(), *own)
        for control in dict.fromkeys(controls.values()):
            self.record_gains([name for name in controls if controls[name] == control], control)
        return results

    def record_gains(self, names: Sequence[str | System], control: str | System) -> None:
        """Each system's gain over `control` in every metric, on the same seeds, with its 95% interval.

        ``diora_maf_star`` and the names of `predictions` may stand on either side.
        """
        sides = [self._side(name) for name in (control, *names)]
        untrained.record_gains(self, sides[1:], sides[0])

    def record_baselines(self) -> pd.DataFrame:
        """Score the trivial trees with and without punctuation, the best binary tree, and count constituents."""
        return untrained.record_baselines(self)

    def record_region_bounds(self) -> pd.DataFrame:
        """Score the largest box and the best region of each phrase."""
        return untrained.record_region_bounds(self)

    def _obstacle(self, name: str) -> str | None:
        reads = self.system(name).inputs
        if "image_captions" in reads and not self.has_images:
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

    def _side(self, name: str | System) -> untrained.Side:
        if isinstance(name, str) and name in JOINED:
            trees, boxes = map(self._runs, JOINED[name].members)
            return untrained.record_joined(self, name, trees, boxes)
        if isinstance(name, str) and name in self.settings.prediction_files():
            return untrained.record_predictions(self, name)
        first, *_ = runs = self._runs(name)
        return untrained.Side(first.system.name, first.system.system, first.variant, [run.scored for run in runs])
