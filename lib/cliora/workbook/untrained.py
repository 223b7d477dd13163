"""The rows that have no model of their own: baselines, bounds, combinations, gains, and others' predictions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from cliora.apply.predictions import read_corpus_predictions
from cliora.comparison import vote
from cliora.corpus import Caption
from cliora.evaluation import ceilings, evaluate, largest_box, read_results, trivial_parses
from cliora.evaluation.attachment import attachment_scores
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.intervals import gain_interval, gain_metric
from cliora.evaluation.metrics import f1_scores, reference_spans, span_counts
from cliora.evaluation.recording import as_rows
from cliora.evaluation.results import seeds_cell
from cliora.storage import file_fingerprint, fingerprint
from cliora.structure import Parse
from cliora.systems.catalogue import UNTRAINED
from cliora.workbook.captions import scored, stored_trees
from cliora.workbook.engine import Engine, control_of
from cliora.workbook.provenance import provenance
from cliora.workbook.run import Run, Scored

_MOST_MEMBERS = 7  # of an ensemble


class Side(NamedTuple):
    """One side of a comparison."""

    name: str
    system: str
    variant: str
    seeds: list[Scored]  # of every seed, or one for all


def joined(trees: Run, boxes: Run, split: str, *, pairs: bool = False) -> list[Parse]:
    both = zip(stored_trees(trees, split, pairs=pairs), boxes.task.parse(boxes, split, pairs=pairs), strict=True)
    return [tree.grounded_by(own) for tree, own in both]


def record_joined(engine: Engine, name: str, trees: Sequence[Run], boxes: Sequence[Run]) -> Side:
    def scores(first: Run, second: Run, split: str) -> dict:
        of_pairs = stored_trees(first, split, pairs=True)
        return scored(engine.task.captions(split), joined(first, second, split), engine.task.pairs(split), of_pairs)

    seeds = [{split: scores(*both, split) for split in both[1].scored} for both in zip(trees, boxes, strict=True)]
    entry = engine.describe(name, UNTRAINED[name].label, runs=[trees[0], boxes[0]])
    return _record(engine, Side(name, name, engine.settings.variant(name), seeds), entry, engine.settings.seeds)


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


def record_ensemble(engine: Engine, runs: Sequence[Run]) -> list[str]:
    inputs, seeds, named = engine.task, engine.settings.seeds, {f"{run.system.name}/{run.seed}": run for run in runs}
    if len(runs) < 2 or all(caption.tree is None for caption in inputs.captions("val")):
        return []
    members = choose_members(inputs.captions("val"), {key: stored_trees(run, "val") for key, run in named.items()})
    found = {}
    for split in inputs.held_out:
        trees, of_pairs = (
            vote([stored_trees(named[key], split, pairs=own) for key in members]) for own in (False, True)
        )
        found[split] = {
            "scores": evaluate(inputs.captions(split), trees) | attachment_scores(inputs.pairs(split), of_pairs)
        }
    side = Side("ensemble", "ensemble", engine.settings.variant("ensemble"), [found])
    entry = engine.describe("ensemble", UNTRAINED["ensemble"].label, runs=runs)
    entry["sources"][f"the seeds of ensemble/{side.variant}"] = fingerprint(seeds)
    _record(engine, side, entry | {"seeds": seeds}, seeds[:1], {"members": members, "chosen_from": [*named]})
    return members


def record_predictions(engine: Engine, name: str) -> Side:
    settings, corpus = engine.settings, engine.task.corpus
    file, options = settings.prediction_files()[name], ("keep_punctuation", "annotation_pixels", "box_grid")
    parses = read_corpus_predictions(file, corpus, **{option: getattr(settings, option) for option in options})
    found = {split: scored(corpus.splits[split], own) for split, own in parses.items()}
    side, entry = Side(name, name, settings.variant("right"), [found]), engine.describe(name, name)
    entry["sources"][f"the predictions {name}/{side.variant}"] = fingerprint(
        file_fingerprint(file), settings.annotation_pixels, settings.box_grid
    )
    entry |= {
        "varies": "right",
        "under": [side.variant],
        "file": str(file),
        "control": control_of(None, engine.task.has_images),
    }
    return _record(engine, side, entry, [0], {"predictions": str(file)})


def _record(engine: Engine, side: Side, entry: dict, seeds: Sequence[int], made: dict | None = None) -> Side:
    key, rows = (engine.task.corpus.name, side.system, side.variant), []
    for seed, splits in zip(seeds, side.seeds, strict=True):
        rows += [row for split, found in splits.items() for row in as_rows((*key, split, seed), found["scores"])]
    made = (made or {}) | provenance(engine.settings, engine.task.device)
    engine.record({"results": rows}, {key: entry}, {f"{side.system}/{side.variant}/{seed}": made for seed in seeds})
    return side


def record_baselines(engine: Engine) -> pd.DataFrame:
    rows: dict[str, list[tuple]] = {"results": [], "bounds": [], "constituents": []}
    inputs, settings, name = engine.task, engine.settings, engine.task.corpus.name
    for keep in (False, True):
        variant, corpus = settings.replace(keep_punctuation=keep).variant("right"), inputs.corpus_with(keep)
        for split in inputs.held_out:
            captions, pairs = corpus.splits[split], inputs.pairs(split)
            for kind in TRIVIAL_TREES:
                for seed in settings.seeds:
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
    keys = {row[:3] for row in rows["results"] + rows["bounds"]}
    engine.record(rows, {key: engine.describe(key[1], UNTRAINED[key[1]].label) for key in sorted(keys)})
    results = read_results(settings.out_folder)
    return results[results.system.isin(TRIVIAL_TREES) & (results.corpus == name) & results.seed.isin(settings.seeds)]


def record_region_bounds(engine: Engine) -> pd.DataFrame:
    inputs, variant, rows = engine.task, engine.settings.variant("best_region"), []
    for split in inputs.held_out:
        captions, regions = inputs.captions(split), inputs.regions_by()
        best = {metric: x for metric, x in ceilings(captions, regions).items() if metric == "grounding_accuracy"}
        for system, scores in (("largest_box", largest_box(captions, regions)), ("best_region", best)):
            rows += as_rows((inputs.corpus.name, system, variant, split), scores)
    sources = inputs.region_sources()
    engine.record(
        {"bounds": rows}, {row[:3]: engine.describe(row[1], UNTRAINED[row[1]].label, sources) for row in rows}
    )
    bounds = read_results(engine.settings.out_folder, "bounds")
    return bounds[(bounds.metric == "grounding_accuracy") & (bounds.variant == variant)]


def record_gains(engine: Engine, sides: Sequence[Side], control: Side) -> None:
    """In every metric that both sides have, on every held-out split of two images or more."""
    rows, seeds = [], seeds_cell(engine.settings.seeds)
    for side in {side.name: side for side in sides if side.name != control.name}.values():
        for split in sorted(side.seeds[0].keys() & control.seeds[0].keys()):
            ours, theirs = ([found[split]["tallies"] for found in own.seeds] for own in (side, control))
            gains: dict[str, float] = {}
            for metric in side.seeds[0][split]["scores"]:
                if metric in theirs[0] and len(ours[0][metric]) == len(theirs[0][metric]) > 1:
                    interval = gain_interval([own[metric] for own in ours], [own[metric] for own in theirs])
                    gains |= {gain_metric(metric, part): value for part, value in interval.items()}
            rows += as_rows((engine.task.name, side.system, side.variant, split, control.name, seeds), gains)
    engine.record({"gains": rows}, {})
