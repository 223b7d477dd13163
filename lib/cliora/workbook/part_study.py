"""VLGrammar's study, and the task of its runs: SimCLR, SCAN, and the grammars that start from them."""

from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from cliora.corpus import Vocabulary
from cliora.evaluation import trivial_parses
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.recording import as_rows
from cliora.models import Checkpoint, Model
from cliora.storage import ensure_folder, file_fingerprint, fingerprint
from cliora.systems import System
from cliora.systems.catalogue import PART_SYSTEMS, scan
from cliora.vlgrammar import batches
from cliora.vlgrammar.batches import PartPairs, nearest_neighbours, outputs, unit_range
from cliora.vlgrammar.clustering import PartClusters
from cliora.vlgrammar.model import VlGrammar
from cliora.vlgrammar.objects import write_objects
from cliora.vlgrammar.partit import CLASSES, PartObject, read_partit
from cliora.vlgrammar.scores import clustering_accuracy, retrieval, tree_scores
from cliora.workbook.code import code_fingerprint
from cliora.workbook.engine import Engine, list_skipped
from cliora.workbook.run import Run, Scored, Task
from cliora.workbook.settings import Settings


class Sizes(NamedTuple):
    objects: tuple[int, int]  # to generate in each category, for training and for test
    side: int  # of a part's image
    smallest_crop: float = 0.2
    neighbours: int = 20  # SCAN's


_SMALL = Sizes((600, 200), 32, smallest_crop=0.5)
SIZES = {"quick": Sizes((24, 8), 16), "laptop": _SMALL, "overnight": _SMALL, "paper": Sizes((4000, 1000), 256)}
_METRICS = "the code of VLGrammar's metrics"


class Objects(Task):
    """Scores on the first of `categories`, and trains on that or on `trained_on`. `parts` names a folder of them."""

    topic = "parts"

    def __init__(self, settings: Settings, shared: dict[Any, Any] | None = None) -> None:
        super().__init__(settings, shared)
        self._sizes = SIZES[settings.preset]
        self.splits: dict[str, dict[str, list[PartObject]]] = self.once("splits", dict)  # by category
        self.skipped: list[str] = self.once("skipped", list)
        for category in (*settings.categories, *settings.trained_on):
            if category not in self.splits:
                self.splits[category], left_out = read_partit(settings.parts or self._generated(category), category)
                self.skipped += left_out
        self.name, self.trained_on = settings.categories[0], settings.trained_on or settings.categories[:1]
        self.built_in = "+".join(self.trained_on)

    @property
    def study(self) -> dict[str, str]:
        source = Path(self.settings.parts).expanduser().resolve().name if self.settings.parts else "generated/"
        return {"objects": source, "preset": self.settings.preset}

    def shape(self, settings: Settings) -> tuple:
        return settings.categories[0], settings.trained_on

    def source_names(self, system: System | None) -> list[str]:
        return [f"objects {name}" for name in self.trained_on] if system else [f"objects {self.name}", _METRICS]

    def source(self, name: str) -> str | None:
        if name == _METRICS:
            return code_fingerprint(tree_scores, clustering_accuracy, retrieval)
        category = name.removeprefix("objects ")
        return self.once(name, lambda: self._fingerprint(category)) if category in self.splits else None

    def _fingerprint(self, category: str) -> str:
        things = [thing for split in self.splits[category].values() for thing in split]
        sides = [(side.tokens, side.tree) for thing in things for side in (thing.words, thing.parts)]
        files = [file_fingerprint(picture.path) for thing in things for picture in thing.pictures]
        return fingerprint(sides, files, self._sizes)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.build(thing.words for name in self.trained_on for thing in self.splits[name]["train"])

    def serve(self, things: list[PartObject]) -> batches.Objects:
        """Objects as a model may see them: word ids and pixels."""
        tokens = [self.vocabulary.encode(thing.words.tokens) for thing in things]
        return batches.Objects(tokens, [torch.from_numpy(thing.pixels(self._sizes.side)) for thing in things])

    @cached_property
    def _served(self) -> list[batches.Objects]:
        """The training split and the validation split."""
        return [
            self.serve([thing for name in self.trained_on for thing in self.splits[name][split]])
            for split in ("train", "val")
        ]

    def sizes(self, run: Run) -> dict[str, Any]:
        words = run.plan.config.get("words", {}) | {"vocabulary_size": len(self.vocabulary)}
        return {"clusters": len({name for own in self.trained_on for name in CLASSES[own]}), "words": words}

    def prepare(self, run: Run) -> tuple[Model, Any, Any]:
        model: Any = run.system.model.build(run.config, None, ())
        if start := run.start and run.start.load():
            model.backbone.load_state_dict(start.model.backbone.state_dict())
        if isinstance(model, VlGrammar):
            if start and run.config.vision == "grammar":
                own = slice(k := start.record["head"] * run.config.clusters, k + run.config.clusters)
                model.clusters.load_state_dict({key: x[own] for key, x in start.model.head.state_dict().items()})
            return model, self._served[0], self._served[1]
        pixels, pairs = [torch.cat(list(split.parts)) for split in self._served], []
        for parts in pixels:
            count = round(self._sizes.neighbours * len(parts) / len(pixels[0]))  # the same share of each split
            neighbours = start and nearest_neighbours(outputs(start.model.to(self.device), parts), count)
            pairs.append(PartPairs(parts, self._sizes.smallest_crop, neighbours))
        return model, pairs[0], pairs[1]

    def finish(self, run: Run, model: Model, data: Any, record: dict[str, Any]) -> Checkpoint:
        if isinstance(model, VlGrammar) and run.config.vision == "grammar":
            model.fix_normaliser(unit_range(torch.cat(list(data.parts))))
        if isinstance(model, PartClusters) and run.start:  # SCAN keeps the head of lowest loss on the training parts
            logits = outputs(model, data.pixels)
            losses = torch.stack([model.scan_losses(logits, logits[column]) for column in data.neighbours.T])
            record["head"] = int(losses.mean(0).argmin())
        record |= {"side": self._sizes.side, "data": self.settings.parts}
        return Checkpoint(model, self.vocabulary.words, record=record)

    def clusters(self, scan: Run, things: list[PartObject]) -> list[int]:
        """The cluster that a run of SCAN gives each part of `things`."""
        stored: Any = scan.load()
        logits = outputs(stored.model.to(self.device), torch.cat(list(self.serve(things).parts)))
        return logits[:, stored.record["head"]].argmax(1).tolist()

    def score(self, run: Run, model: Model) -> Scored:
        if not isinstance(model, VlGrammar):
            return {}
        return {split: {"scores": self._scores(run, model, self.splits[self.name][split])} for split in ("val", "test")}

    def _scores(self, run: Run, model: VlGrammar, things: list[PartObject]) -> dict[str, float]:
        config, served, scores = model.config, self.serve(things), dict[str, float]()
        groups = [batch.to(self.device) for batch in served.batches()]
        if config.language == "grammar":
            parses = [parse for batch in groups for parse in model.parse_words(batch.tokens, batch.lengths)]
            scores |= tree_scores("language", [thing.words for thing in things], parses)
        if config.vision == "grammar":
            parses = [parse for batch in groups for parse in model.parse_parts(batch.parts, batch.counts)]
            scores |= tree_scores("vision", [thing.parts for thing in things], parses)
            classes = [token for thing in things for token in thing.parts.tokens]
            clusters = model.cluster_scores(unit_range(torch.cat(list(served.parts)))).argmax(1).tolist()
            scores["clustering_accuracy"] = clustering_accuracy(clusters, classes)
            if run.start:
                scores["clustering_accuracy_before"] = clustering_accuracy(self.clusters(run.start, things), classes)
        if "none" not in (config.language, config.vision):
            sides = zip(*map(model.constituents, groups), strict=True)
            objects, sentences = (torch.cat([part.summed() for part in side]).cpu() for side in sides)
            scores |= retrieval((objects @ sentences.T).numpy())
        return scores

    def _generated(self, category: str) -> Path:
        key = fingerprint(self._sizes.objects, code_fingerprint(write_objects))
        folder = self.settings.artefact_folder / f"objects-{key}" / category
        return ensure_folder(folder, lambda partial: write_objects(partial, category, *self._sizes.objects))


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
        systems, categories, seeds = self.systems(names), self.settings.categories, self.settings.seeds
        for category in categories:
            rows = []
            for seed, split, kind in product(seeds, ("val", "test"), TRIVIAL_TREES):
                things = self.objects[category][split]
                for side, own in (("vision", [t.parts for t in things]), ("language", [t.words for t in things])):
                    scores = tree_scores(side, own, trivial_parses(own, kind, seed))
                    rows += as_rows((category, kind, "default", split, seed), scores)
            self.record_untrained({"results": rows}, [f"objects {category}"])
        return self.complete([self._run(own, *case) for case in product(categories, seeds) for own in systems])

    def _run(self, system: System, category: str, seed: int | None) -> Run:
        seed = self.settings.seeds[0] if seed is None else seed
        return Run(self.task, system, seed, self.settings.replace(categories=category))
