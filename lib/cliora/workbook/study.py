"""One corpus under one set of settings: the systems that it can train, and their models, parses and rows."""

from collections import Counter
from itertools import product
from typing import TYPE_CHECKING

import pandas as pd

from cliora import analysis
from cliora.comparison.counts import counted_parses
from cliora.corpus import Caption, Vocabulary
from cliora.errors import InputError, unknown_name
from cliora.evaluation import ceilings, evaluate, largest_box, read_results, trivial_parses
from cliora.evaluation.attachment import attachment_scores
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.metrics import reference_spans
from cliora.evaluation.recording import as_rows, stale_rows
from cliora.evaluation.results import read_config
from cliora.progress import log
from cliora.regions import RegionStore
from cliora.structure import Parse
from cliora.systems import System
from cliora.training import Examples
from cliora.workbook.comparing import Comparisons
from cliora.workbook.engine import list_skipped

if TYPE_CHECKING:
    from cliora.figures import Report


class Study(Comparisons):
    """Opening a study reads and checks its corpus. Every later stage is made on demand, and then reused.

    Wherever a method takes a system's name, it takes a `System` too.
    """

    def announce(self) -> None:
        """Log which scores this corpus cannot give, and list what was skipped of it in ``skipped.txt``."""
        for notice in self.task.notices():
            log.warning("%s", notice)
        list_skipped(self.settings.out_folder / "skipped.txt", self.corpus.skipped)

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

    def by_caption(self, *names: str | System, split: str = "val", seed: int | None = None) -> pd.DataFrame:
        """A row for each caption, with each system's tree and F1 side by side; see `analysis.by_caption`."""
        return analysis.by_caption(*self._side_by_side(names, split, seed))

    def by_phrase(self, *names: str | System, split: str = "val", seed: int | None = None) -> pd.DataFrame:
        """A row for each boxed phrase, with each system's box, right or wrong; see `analysis.by_phrase`."""
        return analysis.by_phrase(*self._side_by_side(names, split, seed))

    def report(self) -> "Report":
        """The rows that the settings ask for, and those of the user's systems that this study has been given."""
        return self.settings.report(own=[*self.own])

    def stale(self) -> dict[str, str]:
        """The rows of the results folder that today's files or code would not give, each with what has changed."""
        config = read_config(self.settings.out_folder)
        if config.get("study", self.task.study) != self.task.study:
            return {"every row": "the captions, their references or the preset"}
        return {"/".join(key[1:]): source for key, source in stale_rows(config, self.current()).items()}

    def record_baselines(self) -> pd.DataFrame:
        """With and without punctuation: score the untrained trees and the best binary one, and count constituents."""
        rows: dict[str, list[tuple]] = {"results": [], "bounds": [], "constituents": []}
        name, seeds = self.corpus.name, self.settings.seeds
        for keep, split in product((False, True), self.task.held_out):
            variant = self.settings.replace(keep_punctuation=keep).variant("right")
            splits, pairs = self.task.corpus_with(keep).splits, self.pairs(split)
            captions = splits[split]
            for kind, seed in product(TRIVIAL_TREES, seeds):
                scores = evaluate(captions, trivial_parses(captions, kind, seed))
                scores |= attachment_scores(pairs, trivial_parses(pairs, kind, seed))
                rows["results"] += as_rows((name, kind, variant, split, seed), scores)
            trees = counted_parses(splits["train"], [*captions, *pairs])
            scores = evaluate(captions, trees[: len(captions)]) | attachment_scores(pairs, trees[len(captions) :])
            rows["results"] += as_rows((name, "counts", variant, split, 0), scores)
            rows["bounds"] += as_rows((name, "best_binary", variant, split), ceilings(captions))
            counts = Counter(
                (label, span[1] - span[0])
                for caption in captions
                for span, label in set(caption.tree or ())
                if span in reference_spans(caption)
            )
            rows["constituents"] += [(name, variant, split, *key, n) for key, n in sorted(counts.items())]
        self.record_untrained(rows)
        results = read_results(self.settings.out_folder)
        asked = (results.system.isin(TRIVIAL_TREES) & results.seed.isin(seeds)) | (results.system == "counts")
        return results[asked & (results.corpus == name)]

    def record_region_bounds(self) -> pd.DataFrame:
        """Score the largest box and the best region of each phrase."""
        variant, regions, rows = self.settings.variant("best_region"), self.regions, []
        for split in self.task.held_out:
            captions = self.corpus.splits[split]
            best = {metric: x for metric, x in ceilings(captions, regions).items() if metric == "grounding_accuracy"}
            for system, scores in (("largest_box", largest_box(captions, regions)), ("best_region", best)):
                rows += as_rows((self.corpus.name, system, variant, split), scores)
        self.record_untrained({"bounds": rows}, self.task.region_sources())
        bounds = read_results(self.settings.out_folder, "bounds")
        return bounds[(bounds.metric == "grounding_accuracy") & (bounds.variant == variant)]

    def _side_by_side(self, names: tuple, split: str, seed: int | None) -> tuple[list[Caption], dict[str, list[Parse]]]:
        if split not in self.task.held_out:
            raise unknown_name("held-out split", split, self.task.held_out)
        return self.corpus.splits[split], {getattr(x, "name", x): self._any_parses(x, split, seed) for x in names}

    def _any_parses(self, name: str | System, split: str, seed: int | None) -> list[Parse]:
        """Of a trained system, an untrained baseline, or one of the `predictions`."""
        splits = self.corpus.splits
        if name == "counts":
            return counted_parses(splits["train"], splits[split])
        if isinstance(name, str) and name in TRIVIAL_TREES:
            return trivial_parses(splits[split], name, self.settings.seeds[0] if seed is None else seed)
        if isinstance(name, System) or name not in self.settings.prediction_files():
            return self.parses(name, split, seed)
        if not (parses := self._read_predictions(name).get(split)):
            raise InputError(f"the predictions {name} do not cover the {split} split")
        return parses
