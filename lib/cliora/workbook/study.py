"""One corpus under one set of settings: the systems that it can train, and their models, parses and rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from cliora import analysis
from cliora.apply.predictions import read_corpus_predictions
from cliora.comparison import vote
from cliora.comparison.counts import counted_parses
from cliora.comparison.ensemble import choose_members
from cliora.corpus import Caption, Vocabulary
from cliora.errors import InputError, unknown_name
from cliora.evaluation import ceilings, evaluate, largest_box, read_results, trivial_parses
from cliora.evaluation.attachment import attachment_scores
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.intervals import gain_interval, gain_metric
from cliora.evaluation.metrics import reference_spans
from cliora.evaluation.recording import as_rows, stale_rows
from cliora.evaluation.results import read_config, seeds_cell
from cliora.progress import log
from cliora.regions import RegionStore
from cliora.storage import file_fingerprint, fingerprint
from cliora.structure import Parse
from cliora.systems import System
from cliora.systems.catalogue import JOINED, MAIN, UNTRAINED
from cliora.training import Examples
from cliora.workbook.engine import control_of, list_skipped
from cliora.workbook.inputs import scored
from cliora.workbook.provenance import provenance
from cliora.workbook.run import Run, Scored
from cliora.workbook.trained import TrainedSystems, joined, stored_trees

if TYPE_CHECKING:
    from cliora.figures import Report

_READING = {"keep_punctuation", "annotation_pixels", "box_grid"}  # the parameters that predictions are read by


class Side(NamedTuple):
    """One side of a comparison."""

    name: str
    system: str
    variant: str
    seeds: list[Scored]  # of every seed, or one for all


class Study(TrainedSystems):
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

    def record_ccrr_baseline(self, name: str = "diora_maf_star") -> None:
        """Score each seed's DIORA trees, or under ``diora_plus_maf_star`` its DIORA+'s, with its MAF*'s regions."""
        self._side(name)

    def record_ensemble(self) -> list[str]:
        """Score one ensemble of the parsers trained so far, under the first seed. Returns its members.

        They are chosen by validation F1, so without reference trees there is no ensemble. The parameter
        `comparisons` limits the candidates, and a user's own systems are never among them.
        """
        asked, seeds = (*MAIN, *self.settings.comparisons), self.settings.seeds
        runs = [self._run(name, seed) for seed in seeds for name in self.parsers(seed) if name in asked]
        inputs, named = self.task, {f"{run.system.name}/{run.seed}": run for run in runs}
        if len(runs) < 2 or all(caption.tree is None for caption in inputs.captions("val")):
            return []
        members = choose_members(inputs.captions("val"), {key: stored_trees(run, "val") for key, run in named.items()})
        found = {}
        for split in inputs.held_out:
            trees, of_pairs = (
                vote([stored_trees(named[key], split, pairs=own) for key in members]) for own in (False, True)
            )
            found[split] = scored(inputs.captions(split), trees, inputs.pairs(split), of_pairs)
        side = Side("ensemble", "ensemble", self.settings.variant("ensemble"), [found])
        entry = self.describe("ensemble", UNTRAINED["ensemble"].label, runs=runs) | {"seeds": seeds}
        entry["sources"][f"the seeds of ensemble/{side.variant}"] = fingerprint(seeds)
        self._record_side(side, entry, seeds[:1], members=members, chosen_from=[*named])
        return members

    def record_predictions(self) -> None:
        """Score the files of the parameter `predictions`, each as a row."""
        for name in self.settings.prediction_files():
            self._predicted(name)

    def compare(self, *systems: str | System) -> pd.DataFrame:
        """`train` a user's systems, and record each one's gains over the system that it varies. Returns their rows.

        By default they are all of `own_systems`, and the files of the parameter `predictions`.
        """
        own = self.systems(systems) or self.own_systems()
        controls = {system.name: control_of(system, self.has_images) for system in own}
        if not systems:
            controls |= dict.fromkeys(self.settings.prediction_files(), control_of(None, self.has_images))
        results = self.train(*controls.values(), *own)
        for control in dict.fromkeys(controls.values()):
            self.record_gains([name for name in controls if controls[name] == control], control)
        return results

    def record_gains(self, names: Sequence[str | System], control: str | System) -> None:
        """Each system's gain over `control` in every metric, on the same seeds, with its 95% interval.

        ``diora_maf_star`` and the names of `predictions` may stand on either side.
        """
        base, sides = self._side(control), {side.name: side for side in map(self._side, names)}
        rows, seeds = [], seeds_cell(self.settings.seeds)
        for side in (side for side in sides.values() if side.name != base.name):
            for split in sorted(side.seeds[0].keys() & base.seeds[0].keys()):
                key = self.corpus.name, side.system, side.variant, split, base.name, seeds
                rows += as_rows(key, _gains(side, base, split))
        self.record({"gains": rows}, {})

    def _side(self, name: str | System) -> Side:
        """Any row that can stand in a comparison, trained and recorded."""
        if isinstance(name, str) and name in JOINED:
            return self._combined(name, *map(self._runs, JOINED[name].members))
        if isinstance(name, str) and name in self.settings.prediction_files():
            return self._predicted(name)
        first, *_ = runs = self._runs(name)
        return Side(first.system.name, first.system.system, first.variant, [run.scored for run in runs])

    def _combined(self, name: str, trees: Sequence[Run], boxes: Sequence[Run]) -> Side:
        def scores(first: Run, second: Run, split: str) -> dict:
            of_pairs = stored_trees(first, split, pairs=True)
            return scored(self.corpus.splits[split], joined(first, second, split), self.pairs(split), of_pairs)

        seeds = [{split: scores(*both, split) for split in both[1].scored} for both in zip(trees, boxes, strict=True)]
        entry = self.describe(name, UNTRAINED[name].label, runs=[trees[0], boxes[0]])
        return self._record_side(Side(name, name, self.settings.variant(name), seeds), entry, self.settings.seeds)

    def _read_predictions(self, name: str) -> Mapping[str, list[Parse]]:
        options = self.settings.model_dump(include=_READING)
        return read_corpus_predictions(self.settings.prediction_files()[name], self.corpus, **options)

    def _predicted(self, name: str) -> Side:
        file, variant = self.settings.prediction_files()[name], self.settings.variant("right")
        options, parses = self.settings.model_dump(include=_READING), self._read_predictions(name)
        found = {split: scored(self.corpus.splits[split], own) for split, own in parses.items()}
        entry = self.describe(name, name)
        entry |= {
            "file": str(file),
            "varies": "right",
            "under": [variant],
            "control": control_of(None, self.has_images),
        }
        entry["sources"][f"the predictions {name}/{variant}"] = fingerprint(file_fingerprint(file), options)
        return self._record_side(Side(name, name, variant, [found]), entry, [0], predictions=str(file))

    def _record_side(self, side: Side, entry: dict, seeds: Sequence[int], **made: object) -> Side:
        key, rows = (self.corpus.name, side.system, side.variant), []
        for seed, splits in zip(seeds, side.seeds, strict=True):
            rows += [row for split, found in splits.items() for row in as_rows((*key, split, seed), found["scores"])]
        made |= provenance(self.settings, self.task.device)
        self.record({"results": rows}, {key: entry}, {f"{side.system}/{side.variant}/{seed}": made for seed in seeds})
        return side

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


def _gains(side: Side, control: Side, split: str) -> dict[str, float]:
    """In every metric that both sides have, if the split has two images or more."""
    ours, theirs = ([found[split]["tallies"] for found in own.seeds] for own in (side, control))
    gains: dict[str, float] = {}
    for metric in side.seeds[0][split]["scores"]:
        if metric in theirs[0] and len(ours[0][metric]) == len(theirs[0][metric]) > 1:
            interval = gain_interval([own[metric] for own in ours], [own[metric] for own in theirs])
            gains |= {gain_metric(metric, part): value for part, value in interval.items()}
    return gains
