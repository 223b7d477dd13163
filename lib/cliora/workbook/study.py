"""One corpus under one set of settings: trains what is missing, and keeps the results folder up to date."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cliora.corpus import Caption, Corpus, Vocabulary
from cliora.errors import InputError
from cliora.evaluation import ceilings, evaluate, largest_box, read_results, trivial_parses
from cliora.evaluation.baselines import TRIVIAL_TREES
from cliora.evaluation.metrics import reference_spans
from cliora.evaluation.results import record
from cliora.models import Cliora, load_checkpoint
from cliora.progress import log
from cliora.regions import RegionStore
from cliora.storage import atomic, write_text
from cliora.structure import Parse
from cliora.training import Examples
from cliora.workbook import launch
from cliora.workbook.artefacts import ensure
from cliora.workbook.inputs import Inputs
from cliora.workbook.run import Run
from cliora.workbook.settings import Settings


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

    def train(self, *names: str) -> pd.DataFrame:
        """Train and score ``diora``, ``cliora`` or ablations for every seed. Returns their result rows."""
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

    def model(self, name: str, seed: int | None = None) -> Cliora:
        """A model on the CPU, trained first if need be. The seed defaults to the first of `seeds`."""
        return load_checkpoint(self._trained(name, seed).model_path).model

    def parses(self, name: str, split: str = "val", seed: int | None = None) -> list[Parse]:
        """A trained model's parse of each caption of a split."""
        run = self._trained(name, seed)
        return run.parse(run.place(load_checkpoint(run.model_path).model), split)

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
                        rows["results"] += _rows((name, kind, variant, split, seed), scores)
                rows["bounds"] += _rows((name, "best_binary", variant, split), ceilings(captions))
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
                rows += _rows((self.corpus.name, system, variant, split), scores)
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
        warm_starts = {run.seed: run.parent or run for run in runs}
        for stage in (list(warm_starts.values()), [run for run in runs if run.parent]):
            missing = [run for run in stage if not run.model_path.exists()]
            if self.settings.jobs > 1 and len(missing) > 1:
                launch.in_parallel(missing)
            for run in stage:
                self._finish(run)

    def _finish(self, run: Run) -> None:
        if self.settings.uses_torchrun:
            launch.under_torchrun(run)
        made = load_checkpoint(ensure(run.model_path, lambda _: run.train())).record
        system, variant, seed = self._identity(run)
        rows: dict[str, list[tuple]] = {"results": [], "curves": []}
        for split, scores in run.scores().items():
            rows["results"] += _rows((self.corpus.name, system, variant, split, seed), scores)
        for epoch in made.pop("history"):
            rows["curves"] += _rows((self.corpus.name, system, variant, seed, epoch.pop("epoch")), epoch)
        self._record(rows, {f"{system}/{variant}/{seed}": made})
        if run.name == system:  # DIORA and CLIORA proper, under names that a person can type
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


def _rows(key: tuple, scores: Mapping[str, float]) -> list[tuple]:
    return [(*key, metric, value) for metric, value in scores.items()]
