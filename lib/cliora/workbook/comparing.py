"""Rows that are made of others or by other programs, and the gains of one row over another."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from cliora.apply.predictions import read_corpus_predictions
from cliora.comparison import vote
from cliora.corpus import Caption
from cliora.evaluation.intervals import gain_interval, gain_metric
from cliora.evaluation.metrics import f1_scores, span_counts
from cliora.evaluation.recording import as_rows
from cliora.evaluation.results import seeds_cell
from cliora.storage import file_fingerprint, fingerprint
from cliora.structure import Parse
from cliora.systems import System
from cliora.systems.catalogue import JOINED, MAIN, UNTRAINED
from cliora.workbook.engine import control_of
from cliora.workbook.provenance import provenance
from cliora.workbook.run import Run, Scored
from cliora.workbook.scoring import joined, scored, stored_trees
from cliora.workbook.trained import TrainedSystems

_MOST_MEMBERS = 7  # of an ensemble
_READING = {"keep_punctuation", "annotation_pixels", "box_grid"}  # the parameters that predictions are read by


class Side(NamedTuple):
    """One side of a comparison."""

    name: str
    system: str
    variant: str
    seeds: list[Scored]  # of every seed, or one for all


class Comparisons(TrainedSystems):
    """The part of a `Study` that sets systems side by side."""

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


def choose_members(captions: Sequence[Caption], candidates: Mapping[str, Sequence[Parse]]) -> list[str]:
    """Add, one at a time, the candidate that raises corpus F1 most, and keep the best of those ensembles."""

    def f1(names: list[str]) -> float:
        parses = vote([candidates[name] for name in names])
        counts = [span_counts(*pair) for pair in zip(captions, parses, strict=True) if pair[0].tree is not None]
        return f1_scores(counts)["corpus_f1"]

    members, scores = list[str](), []
    for _ in range(min(_MOST_MEMBERS, len(candidates))):
        score, name = max((f1([*members, name]), name) for name in candidates if name not in members)
        members.append(name)
        scores.append(score)
    return members[: scores.index(max(scores)) + 1]


def _gains(side: Side, control: Side, split: str) -> dict[str, float]:
    """In every metric that both sides have, if the split has two images or more."""
    ours, theirs = ([found[split]["tallies"] for found in own.seeds] for own in (side, control))
    gains: dict[str, float] = {}
    for metric in side.seeds[0][split]["scores"]:
        if metric in theirs[0] and len(ours[0][metric]) == len(theirs[0][metric]) > 1:
            interval = gain_interval([own[metric] for own in ours], [own[metric] for own in theirs])
            gains |= {gain_metric(metric, part): value for part, value in interval.items()}
    return gains
