"""The rows that have no model of their own: baselines, bounds, combinations, and other programs' predictions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from cliora.apply.predictions import read_corpus_predictions
from cliora.comparison import vote
from cliora.evaluation import ceilings, evaluate, largest_box, read_results, trivial_parses
from cliora.evaluation.attachment import attachment_scores
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.metrics import reference_spans
from cliora.evaluation.recording import as_rows
from cliora.storage import file_fingerprint, fingerprint
from cliora.structure import Parse
from cliora.systems.catalogue import UNTRAINED
from cliora.workbook.caption_run import CaptionRun, scored
from cliora.workbook.engine import Engine, control_of
from cliora.workbook.ensemble import choose_members
from cliora.workbook.provenance import provenance


class Side(NamedTuple):
    """One side of a comparison."""

    name: str
    system: str
    variant: str
    seeds: list[dict[str, dict[str, Any]]]  # what `scored` gives for each split, of every seed or of one for all


def joined(trees: CaptionRun, boxes: CaptionRun, split: str, *, pairs: bool = False) -> list[Parse]:
    both = zip(trees.trees(split, pairs=pairs), boxes.parse(split, pairs=pairs), strict=True)
    return [tree.grounded_by(own) for tree, own in both]


def record_joined(engine: Engine, trees: Sequence[CaptionRun], boxes: Sequence[CaptionRun]) -> Side:
    name, inputs = "diora_maf_star", engine.inputs
    seeds = [
        {
            split: scored(
                inputs.captions(split),
                joined(first, second, split),
                inputs.pairs(split),
                first.trees(split, pairs=True),
            )
            for split in second.scored
        }
        for first, second in zip(trees, boxes, strict=True)
    ]
    entry = engine.describe(name, UNTRAINED[name].label, runs=[trees[0], boxes[0]])
    return _record(engine, Side(name, name, engine.settings.variant(name), seeds), entry, engine.settings.seeds)


def record_ensemble(engine: Engine, runs: Sequence[CaptionRun]) -> list[str]:
    inputs, seeds, named = engine.inputs, engine.settings.seeds, {f"{run.system.name}/{run.seed}": run for run in runs}
    if len(runs) < 2 or all(caption.tree is None for caption in inputs.captions("val")):
        return []
    members = choose_members(inputs.captions("val"), {key: run.trees("val") for key, run in named.items()})
    found = {}
    for split in inputs.held_out:
        trees, of_pairs = (vote([named[key].trees(split, pairs=own) for key in members]) for own in (False, True))
        found[split] = {
            "scores": evaluate(inputs.captions(split), trees) | attachment_scores(inputs.pairs(split), of_pairs)
        }
    side = Side("ensemble", "ensemble", engine.settings.variant("ensemble"), [found])
    entry = engine.describe("ensemble", UNTRAINED["ensemble"].label, runs=runs)
    entry["sources"][f"the seeds of ensemble/{side.variant}"] = fingerprint(seeds)
    _record(engine, side, entry | {"seeds": seeds}, seeds[:1], {"members": members, "chosen_from": [*named]})
    return members


def record_predictions(engine: Engine, name: str) -> Side:
    settings, corpus = engine.settings, engine.inputs.corpus
    file, options = settings.prediction_files()[name], ("keep_punctuation", "annotation_pixels")
    parses = read_corpus_predictions(file, corpus, **{option: getattr(settings, option) for option in options})
    found = {split: scored(corpus.splits[split], own) for split, own in parses.items()}
    side, entry = Side(name, name, settings.variant("right"), [found]), engine.describe(name, name)
    entry["sources"][f"the predictions {name}/{side.variant}"] = fingerprint(
        file_fingerprint(file), settings.annotation_pixels
    )
    entry |= {
        "varies": "right",
        "under": [side.variant],
        "file": str(file),
        "control": control_of(None, engine.inputs.has_images),
    }
    return _record(engine, side, entry, [0], {"predictions": str(file)})


def _record(engine: Engine, side: Side, entry: dict, seeds: Sequence[int], made: dict | None = None) -> Side:
    key, rows = (engine.inputs.corpus.name, side.system, side.variant), []
    for seed, splits in zip(seeds, side.seeds, strict=True):
        rows += [row for split, found in splits.items() for row in as_rows((*key, split, seed), found["scores"])]
    made = (made or {}) | provenance(engine.settings, engine.inputs.device)
    engine.record({"results": rows}, {key: entry}, {f"{side.system}/{side.variant}/{seed}": made for seed in seeds})
    return side


def record_baselines(engine: Engine) -> pd.DataFrame:
    rows: dict[str, list[tuple]] = {"results": [], "bounds": [], "constituents": []}
    inputs, settings, name = engine.inputs, engine.settings, engine.inputs.corpus.name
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
    inputs, variant, rows = engine.inputs, engine.settings.variant("best_region"), []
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
