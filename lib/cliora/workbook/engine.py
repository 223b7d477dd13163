"""The one engine: it trains what is missing, and keeps the results folder up to date."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from cliora.errors import InputError, unknown_name
from cliora.evaluation.recording import Current, Key, as_rows, model_copy, record
from cliora.evaluation.results import TABLES, read_results
from cliora.models import Cliora, save_checkpoint
from cliora.models.base import is_ours
from cliora.progress import log
from cliora.storage import fingerprint, write_text
from cliora.systems import SYSTEMS, System
from cliora.systems.own import check_distinct, is_built_in
from cliora.systems.system import lineage
from cliora.workbook import launch
from cliora.workbook.artefacts import ensure
from cliora.workbook.region_inputs import extractor_key
from cliora.workbook.run import Run

AnyRun = TypeVar("AnyRun", bound=Run)
_UNLISTED = ("history", "watched", "decoded_as")  # of a model's record, in config.json


class Engine:
    """For runs of one `run_type` on `inputs`. `built_in` are the systems that can read them."""

    def __init__(self, inputs: Any, run_type: type[Run], built_in: Mapping[str, System]) -> None:
        self.inputs, self.settings, self._run_type, self._built_in = inputs, inputs.settings, run_type, built_in
        self.own = {system.name: system for system in self.settings.own_systems() if self._can_read(system)}

    def system(self, name: str | System) -> System:
        """A system by name, or as it is. A user's own is known by its name from then on."""
        if isinstance(name, System):
            if not self._can_read(name):
                raise InputError(f"system {name.name}: VLGrammar's systems are for a PartStudy, and others for a Study")
            if not is_built_in(name):
                replaced = {(own.system, own.variant): own for own in lineage(name)}
                rest = [
                    own
                    for own in self.own.values()
                    if all(replaced.get((x.system, x.variant), x) == x for x in lineage(own))
                ]
                check_distinct([*rest, name])  # it may replace itself, as when a cell is edited and run again
                self.own = {own.name: own for own in (*rest, name)}
            return name
        known = {own.variant: own for own in self.own.values() if own.variant} | self.own | dict(self._built_in)
        if name not in known:
            raise unknown_name("system or ablation", name, known)
        return known[name]

    def systems(self, names: Iterable[str | System]) -> list[System]:
        names = list(names)
        check_distinct(name for name in names if isinstance(name, System))
        return list({system.name: system for system in map(self.system, names)}.values())

    def trained(self, run: AnyRun) -> AnyRun:
        if not run.is_trained():
            self.complete([run])
        return run

    def complete(self, runs: Sequence[Run]) -> pd.DataFrame:
        """Train, score and record `runs`, after those that they start from. Returns the result rows of `runs`."""
        stages: dict[int, dict[tuple, Run]] = defaultdict(dict)
        for run in runs:
            for depth, own in enumerate(lineage(run)):
                stages[depth].setdefault((*_key(own), own.seed), own)
        waiting: list[Run] = []
        for _, stage in sorted(stages.items()):
            missing = list({run.key: run for run in reversed(stage.values()) if not run.is_trained()}.values())
            if self.settings.jobs > 1 and len(missing) > 1:
                launch.in_parallel(self.inputs, missing[::-1])
            for run in stage.values():
                waiting.append(run)
                if not run.is_trained():
                    if self.settings.uses_torchrun and issubclass(run.system.model, Cliora):  # others take one process
                        launch.under_torchrun(self.inputs, run)
                    ensure(run.model_path, lambda _, run=run: run.train())  # type: ignore[misc]
                    self._record_runs(waiting)  # as it arrives
                    waiting = []
        self._record_runs(waiting)
        if not any(run.scored for run in runs):
            return pd.DataFrame(columns=list(TABLES["results"][0]))
        results, wanted = read_results(self.settings.out_folder), {(*_key(run), run.seed) for run in runs}
        return results[results.set_index(["corpus", "system", "variant", "seed"]).index.isin(wanted)]

    def describe(self, name: str, label: str, sources: Iterable[str] = (), runs: Iterable[Run] = ()) -> dict[str, Any]:
        """A row's entry in ``config.json``. It goes stale with any of `sources`, or of those of `runs`."""
        found = {source: self.inputs.source(source) for source in sources}
        for run in runs:
            found[f"the definition of {'/'.join(_key(run))}"] = run.definition
            for own in lineage(run):
                found |= {source: own.inputs.source(source) for source in own.inputs.source_names(own)}
                found[_code_name(own.system)] = self._code(own.system, own.code)
        return {"name": name, "label": label, "sources": found}

    def record(
        self, rows: Mapping[str, Sequence[tuple]], described: Mapping[Key, dict], runs: dict[str, Any] | None = None
    ) -> None:
        record(self.settings.out_folder, self.inputs.study, rows, runs, self.inputs.topic, described, self.current())

    def current(self) -> Current:
        """Today's fingerprint of each source that is known here."""
        systems = {
            _code_name(own): own for system in (*self._built_in.values(), *self.own.values()) for own in lineage(system)
        }

        @cache
        def find(source: str) -> str | None:
            if system := systems.get(source):
                return self._code(system, self._run_type.code_of(type(self.inputs), system.model))
            return self.inputs.source(source)

        return find

    def _can_read(self, system: System) -> bool:
        return ("objects" in system.reads) == (self.inputs.topic == "parts")

    def _code(self, system: System, of_training: str) -> str:
        """Names the code that a system's rows come from: of training, of its own extractor, and of the metrics."""
        return fingerprint(
            of_training, system.extractor and extractor_key(system.extractor), self._run_type.scoring_code()
        )

    def _record_runs(self, runs: Sequence[Run]) -> None:
        rows: dict[str, list[tuple]] = {"results": [], "curves": [], "steps": []}
        described, records, copies = {}, {}, {}
        for run in (run for run in runs if run.scored):  # a clustering has no rows
            key, system, checkpoint = _key(run), run.system, run.load()
            for split, found in run.scored.items():
                rows["results"] += as_rows((*key, split, run.seed), found["scores"])
            made = {name: value for name, value in checkpoint.record.items() if name not in _UNLISTED}
            for epoch in map(dict, checkpoint.record["history"]):
                for point in map(dict, epoch.pop("within", ())):
                    rows["steps"] += as_rows((*key, run.seed, point.pop("epoch")), point)
                rows["curves"] += as_rows((*key, run.seed, epoch.pop("epoch")), epoch)
            parts = self.inputs.topic == "parts"
            records["/".join((*key[not parts :], str(run.seed)))] = made
            described[key] = self.describe(system.name, system.label, runs=[run])
            if own := not is_built_in(system):
                described[key] |= self._place_in_tables(run)
            if not parts and (own or system.name == system.system):
                copies[model_copy(self.settings.out_folder, *key[1:], run.seed)] = checkpoint
        if described:
            self.record({table: own for table, own in rows.items() if own or table == "results"}, described, records)
        for path, checkpoint in copies.items():
            save_checkpoint(checkpoint, path)

    def _place_in_tables(self, run: Run) -> dict[str, Any]:
        """A user's row is shown wherever the system that it varies has the variant that it had beside this run."""
        system = run.system
        base = system.system if system.system in SYSTEMS else "ensemble"  # on which nearly every parameter acts
        return {
            "varies": base,
            "under": [run.settings.variant(base)],
            "control": control_of(system, getattr(self.inputs, "has_images", True)),
            "starts_from": system.start and system.start.name,
            "images": system.uses_regions,
        }


def control_of(system: System | None, images: bool) -> str:
    """What a user's row is compared with: the system that it varies, or else CLIORA or, without images, DIORA."""
    if system and system.system in SYSTEMS:
        return "continued" if system.system == "diora" and system.start else system.system
    return "cliora" if images else "diora"


def _code_name(system: System) -> str:
    ours = is_ours(system.model) and not system.extractor
    return f"the code of {system.model.__name__ if ours else system.name}"


def _key(run: Any) -> Key:
    return run.corpus_name, run.system.system, run.variant


def list_skipped(listing: Path, skipped: Sequence[str]) -> None:
    if skipped:
        write_text(listing, "".join(f"{entry}\n" for entry in skipped))
        log.warning("skipped %d, all listed in %s; the first is %s", len(skipped), listing, skipped[0])
    else:
        listing.unlink(missing_ok=True)
