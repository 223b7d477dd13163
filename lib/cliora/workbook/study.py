"""One corpus under one set of settings: the systems that it can train, and their models, parses and rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from cliora.apply.predictions import read_corpus_predictions
from cliora.comparison import vote
from cliora.corpus import Caption, Corpus, Vocabulary
from cliora.errors import InputError
from cliora.evaluation import ceilings, evaluate, largest_box, read_results, trivial_parses
from cliora.evaluation.attachment import attachment_scores
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.intervals import gain_interval, gain_metric
from cliora.evaluation.metrics import f1_scores, reference_spans, span_counts
from cliora.evaluation.recording import as_rows, stale_rows
from cliora.evaluation.results import read_config, seeds_cell
from cliora.models import Checkpoint, Model, Parser
from cliora.progress import log
from cliora.regions import RegionStore
from cliora.storage import file_fingerprint, fingerprint
from cliora.structure import Parse
from cliora.systems import SYSTEMS, System
from cliora.systems.catalogue import COMPARISONS, JOINED, MAIN, PART_SYSTEMS, UNTRAINED
from cliora.training import Examples
from cliora.workbook.engine import Engine, control_of, list_skipped
from cliora.workbook.inputs import Inputs, scored, stored_trees
from cliora.workbook.provenance import provenance
from cliora.workbook.run import Run, Scored
from cliora.workbook.settings import Settings

if TYPE_CHECKING:
    from cliora.figures import Report

_MOST_MEMBERS = 7  # of an ensemble


class Side(NamedTuple):
    """One side of a comparison."""

    name: str
    system: str
    variant: str
    seeds: list[Scored]  # of every seed, or one for all


class Study(Engine):
    """Opening a study reads and checks its corpus. Every later stage is made on demand, and then reused.

    Wherever a method takes a system's name, it takes a `System` too.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(Inputs(settings), {name: own for name, own in SYSTEMS.items() if name not in PART_SYSTEMS})
        self.corpus: Corpus = self.task.corpus
        self.has_images: bool = self.task.has_images  # pictures, or region features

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
            return _joined(trees, boxes, split, pairs=pairs)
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

    def record_baselines(self) -> pd.DataFrame:
        """Score the trivial trees with and without punctuation, the best binary tree, and count constituents."""
        rows: dict[str, list[tuple]] = {"results": [], "bounds": [], "constituents": []}
        name, seeds = self.corpus.name, self.settings.seeds
        for keep, split in product((False, True), self.task.held_out):
            variant = self.settings.replace(keep_punctuation=keep).variant("right")
            captions, pairs = self.task.corpus_with(keep).splits[split], self.pairs(split)
            for kind, seed in product(TRIVIAL_TREES, seeds):
                scores = evaluate(captions, trivial_parses(captions, kind, seed))
                scores |= attachment_scores(pairs, trivial_parses(pairs, kind, seed))
                rows["results"] += as_rows((name, kind, variant, split, seed), scores)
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
        return results[results.system.isin(TRIVIAL_TREES) & (results.corpus == name) & results.seed.isin(seeds)]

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
            return scored(self.corpus.splits[split], _joined(first, second, split), self.pairs(split), of_pairs)

        seeds = [{split: scores(*both, split) for split in both[1].scored} for both in zip(trees, boxes, strict=True)]
        entry = self.describe(name, UNTRAINED[name].label, runs=[trees[0], boxes[0]])
        return self._record_side(Side(name, name, self.settings.variant(name), seeds), entry, self.settings.seeds)

    def _predicted(self, name: str) -> Side:
        file, variant = self.settings.prediction_files()[name], self.settings.variant("right")
        options = self.settings.model_dump(include={"keep_punctuation", "annotation_pixels", "box_grid"})
        parses = read_corpus_predictions(file, self.corpus, **options)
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


def _joined(trees: Run, boxes: Run, split: str, *, pairs: bool = False) -> list[Parse]:
    both = zip(stored_trees(trees, split, pairs=pairs), boxes.task.parse(boxes, split, pairs=pairs), strict=True)
    return [tree.grounded_by(own) for tree, own in both]


def _gains(side: Side, control: Side, split: str) -> dict[str, float]:
    """In every metric that both sides have, if the split has two images or more."""
    ours, theirs = ([found[split]["tallies"] for found in own.seeds] for own in (side, control))
    gains: dict[str, float] = {}
    for metric in side.seeds[0][split]["scores"]:
        if metric in theirs[0] and len(ours[0][metric]) == len(theirs[0][metric]) > 1:
            interval = gain_interval([own[metric] for own in ours], [own[metric] for own in theirs])
            gains |= {gain_metric(metric, part): value for part, value in interval.items()}
    return gains
