"""One corpus under one set of settings: trains what is missing, and keeps the results folder up to date."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cliora.corpus import Caption, Corpus, Vocabulary
from cliora.errors import InputError
from cliora.evaluation import ceilings, evaluate, largest_box, paired_gain, read_results, trivial_parses
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.metrics import reference_spans
from cliora.evaluation.results import as_rows, record
from cliora.models import Checkpoint, Model, load_checkpoint, vote
from cliora.progress import log
from cliora.regions import RegionStore
from cliora.storage import atomic, write_text
from cliora.structure import Parse
from cliora.training import Examples
from cliora.workbook import launch
from cliora.workbook.artefacts import ensure
from cliora.workbook.ensemble import choose_members
from cliora.workbook.inputs import Inputs
from cliora.workbook.run import Run
from cliora.workbook.settings import Settings
from cliora.workbook.systems import COMPARISONS, INGREDIENTS, RECIPES


class Study:
    """Opening a study reads and checks its corpus. Every later stage is made on demand, and then reused."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._inputs = Inputs(settings)

    def announce(self) -> None:
        """Log which scores this corpus cannot give, and list what was skipped of it in ``skipped.txt``."""
        for notice in self._inputs.notices():
            log.warning("%s", notice)
        listing = self.settings.out_folder / "skipped.txt"
        if skipped := self.corpus.skipped:
            write_text(listing, "".join(f"{entry}\n" for entry in skipped))
            log.warning("skipped %d, all listed in %s; the first is %s", len(skipped), listing, skipped[0])
        else:
            listing.unlink(missing_ok=True)

    @property
    def corpus(self) -> Corpus:
        return self._inputs.corpus

    @property
    def has_images(self) -> bool:
        """Whether the corpus has pictures or region features."""
        return self._inputs.has_images

    @property
    def vocabulary(self) -> Vocabulary:
        return self._inputs.vocabulary

    @property
    def regions(self) -> RegionStore:
        return self._inputs.regions

    @property
    def example(self) -> Caption:
        """The validation caption that the parameter `example` numbers."""
        captions, index = self.corpus.splits["val"], self.settings.example
        if index >= len(captions):
            raise InputError(f"parameter example = {index}: the validation split has {len(captions)} captions")
        return captions[index]

    def examples(self, split: str, *, regions: bool = False) -> Examples:
        """A split as a model may see it: word ids and, if asked for, regions."""
        return self._inputs.examples(split, regions=regions)

    def comparisons(self) -> list[str]:
        """Those of the parameter `comparisons` that this corpus and these settings allow. The rest are logged."""
        phrases = any(caption.phrases for caption in self._inputs.captions("train"))
        allowed = []
        for name in self.settings.comparisons:
            if RECIPES[name].uses_regions and not self.has_images:
                log.info("leaving out %s: the corpus has no images", name)
            elif name == "maf" and not phrases:
                log.info("leaving out maf: the training captions have no marked phrases")
            elif RECIPES[name].reads_encoder and self.settings.text_encoder is None:
                log.info("leaving out %s: set text_encoder to a Hugging Face model for it", name)
            else:
                allowed.append(name)
        return allowed

    def ingredients(self) -> list[str]:
        """Those of the parameter `ingredients` that this corpus allows."""
        names = INGREDIENTS if "all" in self.settings.ingredients else self.settings.ingredients
        return [name for name in names if self.has_images or not RECIPES[name].uses_regions]

    def train(self, *names: str) -> pd.DataFrame:
        """Train and score systems, ablations or ingredients for every seed. Returns their result rows."""
        runs = [Run(self._inputs, name, seed) for seed in self.settings.seeds for name in dict.fromkeys(names)]
        self._complete(runs)
        if not runs:
            return pd.DataFrame(columns=["corpus", "system", "variant", "split", "seed", "metric", "value"])
        results = read_results(self.settings.out_folder)
        wanted = {self._identity(run) for run in runs}
        keys = zip(results.system, results.variant, results.seed, strict=True)
        return results.loc[[key in wanted for key in keys]]

    def is_trained(self, name: str, seed: int | None = None) -> bool:
        """Whether `model` and `parses` would find their model without training it."""
        return self._run(name, seed).model_path.exists()

    def parsers(self, seed: int | None = None) -> list[str]:
        """The systems that give trees and are trained already."""
        names = [name for name in ("cliora", "diora", *COMPARISONS) if not RECIPES[name].kind.startswith("maf")]
        names = [name for name in names if self.has_images or not RECIPES[name].uses_regions]
        names = [name for name in names if self.settings.text_encoder or not RECIPES[name].reads_encoder]
        return [name for name in names if self.is_trained(name, seed)]

    def checkpoint(self, name: str, seed: int | None = None) -> Checkpoint:
        """`model`, with its vocabulary and its record."""
        return self._trained(name, seed).load()

    def model(self, name: str, seed: int | None = None) -> Model:
        """A model on the CPU, trained first if need be. The seed defaults to the first of `seeds`."""
        return self.checkpoint(name, seed).model

    def parses(self, name: str, split: str = "val", seed: int | None = None) -> list[Parse]:
        """A trained model's parse of each caption of a split."""
        if name == "diora_maf_star":
            pairs = zip(self.parses("diora", split, seed), self.parses("maf_star", split, seed), strict=True)
            return [tree.grounded_by(boxes) for tree, boxes in pairs]
        return self._trained(name, seed).parse(split)

    def record_ccrr_baseline(self) -> None:
        """Score ``diora_maf_star``: each seed's DIORA trees, with its MAF*'s regions."""
        name, rows = "diora_maf_star", []
        for split in self._inputs.held_out:
            captions = self._inputs.captions(split)
            for seed in self.settings.seeds if any(caption.phrases for caption in captions) else ():
                scores = evaluate(captions, self.parses(name, split, seed))
                rows += as_rows((self.corpus.name, name, self.settings.variant(name), split, seed), scores)
        self._record({"results": rows})

    def record_ensemble(self) -> list[str]:
        """Score one ensemble of the parsers trained so far, under the first seed. Returns its members.

        They are chosen by validation F1, so without reference trees there is no ensemble.
        """
        captions = self._inputs.captions("val")
        runs = {f"{name}/{seed}": self._run(name, seed) for seed in self.settings.seeds for name in self.parsers(seed)}
        trees = {key: run.trees("val") for key, run in runs.items()}
        if len(trees) < 2 or all(caption.tree is None for caption in captions):
            return []
        members = choose_members(captions, trees)
        variant, seed, rows = self.settings.variant("ensemble"), self.settings.seeds[0], []
        for split in self._inputs.held_out:
            scores = evaluate(self._inputs.captions(split), vote([runs[key].trees(split) for key in members]))
            rows += as_rows((self.corpus.name, "ensemble", variant, split, seed), scores)
        self._record({"results": rows}, {f"ensemble/{variant}/{seed}": {"members": members, "chosen_from": [*trees]}})
        return members

    def record_gains(self, names: Sequence[str], control: str) -> None:
        """Each system's gain in corpus F1 over `control`, on the same seeds, with its bootstrap interval."""
        runs = {name: [self._trained(name, seed) for seed in self.settings.seeds] for name in {*names, control}}
        rows = []
        for split in self._inputs.held_out:
            captions = self._inputs.captions(split)
            images = {caption.image or index for index, caption in enumerate(captions)}
            if len(images) < 2 or any(caption.tree is None for caption in captions):
                continue
            trees = {name: [run.trees(split) for run in own] for name, own in runs.items()}
            for name in sorted(set(names) - {control}):
                gain = paired_gain(captions, trees[name], trees[control]) | {"seeds": len(self.settings.seeds)}
                rows += as_rows((self.corpus.name, *self._identity(runs[name][0])[:2], split, control), gain)
        self._record({"gains": rows})

    def record_baselines(self) -> pd.DataFrame:
        """Score the trivial trees with and without punctuation, the best binary tree, and count constituents."""
        rows: dict[str, list[tuple]] = {"results": [], "bounds": [], "constituents": []}
        name = self.corpus.name
        for keep in (False, True):
            settings = self.settings.model_copy(update={"keep_punctuation": keep})
            corpus = self._inputs.corpus_with(keep)
            variant = settings.variant("right")
            for split in self._inputs.held_out:
                captions = corpus.splits[split]
                for kind in TRIVIAL_TREES:
                    for seed in settings.seeds:
                        scores = evaluate(captions, trivial_parses(captions, kind, seed))
                        rows["results"] += as_rows((name, kind, variant, split, seed), scores)
                rows["bounds"] += as_rows((name, "best_binary", variant, split), ceilings(captions))
                counts = Counter(
                    (label, span[1] - span[0])
                    for caption in captions
                    for span, label in set(caption.tree or ())
                    if span in reference_spans(caption)
                )
                rows["constituents"] += [(name, variant, split, *key, n) for key, n in sorted(counts.items())]
        self._record(rows)
        results = read_results(self.settings.out_folder)
        return results[results.system.isin(TRIVIAL_TREES)]

    def record_region_bounds(self) -> pd.DataFrame:
        """Score the largest box and the best region of each phrase."""
        rows, variant = [], self.settings.variant("best_region")
        for split in self._inputs.held_out:
            captions = self.corpus.splits[split]
            best = {k: v for k, v in ceilings(captions, self.regions).items() if k == "grounding_accuracy"}
            for system, scores in (
                ("largest_box", largest_box(captions, self.regions)),
                ("best_region", best),
            ):
                rows += as_rows((self.corpus.name, system, variant, split), scores)
        self._record({"bounds": rows})
        bounds = read_results(self.settings.out_folder, "bounds")
        return bounds[(bounds.metric == "grounding_accuracy") & (bounds.variant == variant)]

    def _run(self, name: str, seed: int | None) -> Run:
        return Run(self._inputs, name, self.settings.seeds[0] if seed is None else seed)

    def _trained(self, name: str, seed: int | None) -> Run:
        run = self._run(name, seed)
        self._complete([run])
        return run

    def _complete(self, runs: Sequence[Run]) -> None:
        owners = {(run.owner.name, run.seed): run.owner for run in runs}
        first = {((run.parent or run).name, run.seed): run.parent or run for run in owners.values()}
        for stage in (list(first.values()), [run for run in owners.values() if run.parent]):
            missing = [run for run in stage if not run.model_path.exists()]
            if self.settings.jobs > 1 and len(missing) > 1:
                launch.in_parallel(missing)
            for run in stage:
                self._finish(run)
        for run in runs:
            if run.owner is not run:
                self._finish(run)

    def _finish(self, run: Run) -> None:
        if self.settings.uses_torchrun and run.recipe.kind == "cliora":  # the others train in one process
            launch.under_torchrun(run)
        made = load_checkpoint(ensure(run.model_path, lambda _: run.train())).record
        system, variant, seed = self._identity(run)
        rows: dict[str, list[tuple]] = {"results": [], "curves": []}
        for split, scores in run.scores().items():
            rows["results"] += as_rows((self.corpus.name, system, variant, split, seed), scores)
        history = made.pop("history")
        if run.owner is not run:
            history, made = [], {"weights": run.model_path.parent.name, "decoding": run.recipe.decoding}
        for epoch in history:
            rows["curves"] += as_rows((self.corpus.name, system, variant, seed, epoch.pop("epoch")), epoch)
        self._record(rows, {f"{system}/{variant}/{seed}": made})
        if run.name == system:  # each system proper, under names that a person can type
            name = "-".join(part for part in (system, variant, f"seed{seed}") if part != "default")
            with atomic(self.settings.out_folder / "models" / f"{name}.safetensors") as copy:
                shutil.copyfile(run.model_path, copy)

    def _identity(self, run: Run) -> tuple[str, str, int]:
        return run.recipe.system, self.settings.variant(run.name), run.seed

    def _record(self, rows: Mapping[str, Sequence[tuple]], runs: dict[str, Any] | None = None) -> None:
        study = {
            "corpus": self.corpus.name,
            "fingerprint": self._inputs.corpus_key,
            "preset": self.settings.preset,
        }
        record(self.settings.out_folder, study, rows, runs)
