"""The one engine: it trains what is missing, and keeps the results folder up to date."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from cliora.errors import InputError, unknown_name
from cliora.evaluation.recording import Current, Key, as_rows, model_copy, open_for_writing, record
from cliora.evaluation.results import TABLES, read_results
from cliora.models import Checkpoint, Cliora, save_checkpoint
from cliora.progress import log
from cliora.storage import check_own, claim, ensure, is_own, own_file
from cliora.systems import SYSTEMS, System
from cliora.systems.catalogue import UNTRAINED
from cliora.systems.own import check_distinct, is_built_in
from cliora.systems.system import lineage
from cliora.workbook import launch
from cliora.workbook.run import Run, code_name, code_of

_UNLISTED = ("history", "decoded_as", "sources")  # of a model's record, in config.json


class Engine:
    """For runs on one kind of `Task`. `built_in` are the systems that can read it."""

    def __init__(self, task: Any, built_in: Mapping[str, System]) -> None:
        self.task, self.settings, self._built_in = task, task.settings, built_in
        self.own: dict[str, System] = {}
        self.systems(own for own in self.settings.own_systems() if self._can_read(own))

    def system(self, name: str | System) -> System:
        """A system by name, or as it is. A user's own is known by its name from then on."""
        if isinstance(name, System):
            return self._admit(name)
        known = {own.variant: own for own in self.own.values() if own.variant} | self.own | dict(self._built_in)
        if name not in known:
            raise unknown_name("system or ablation", name, known)
        return known[name]

    def systems(self, names: Iterable[str | System]) -> list[System]:
        names = list(names)
        check_distinct(name for name in names if isinstance(name, System))
        return list({system.name: system for system in map(self.system, names)}.values())

    def own_systems(self) -> list[System]:
        """The user's systems: those of the parameter `systems`, and those given here."""
        return list(self.own.values())

    def trained(self, run: Run) -> Run:
        if not run.is_trained():
            self.complete([run])
        return run

    def complete(self, runs: Sequence[Run]) -> pd.DataFrame:
        """Train, score and record `runs`, after those that they start from. Returns the result rows of `runs`."""
        open_for_writing(self.settings.out_folder)
        stages: dict[int, dict[tuple, Run]] = defaultdict(dict)
        for run in runs:
            for depth, own in enumerate(lineage(run)):
                _ = own.config  # so that bad input is refused before any training
                check_own(self._copies(own))
                stages[depth].setdefault((*own.row, own.seed), own)
        waiting: list[Run] = []
        for _, stage in sorted(stages.items()):
            missing = list({run.identity: run for run in reversed(stage.values()) if not run.is_trained()}.values())
            if self.settings.jobs > 1 and len(missing) > 1:
                launch.in_parallel(self.task, missing[::-1])
            for run in stage.values():
                waiting.append(run)
                if not run.is_trained():
                    if self.settings.uses_torchrun and issubclass(run.system.model, Cliora):  # others take one process
                        launch.under_torchrun(self.task, run)
                    ensure(run.model_path, run.train)
                    self._record_runs(waiting)  # as it arrives
                    waiting = []
        self._record_runs(waiting)
        if not any(run.scored for run in runs):
            return pd.DataFrame(columns=list(TABLES["results"][0]))
        with claim(self.settings.out_folder / "results"):  # over NFS, reading fails if a file is replaced meanwhile
            results, wanted = read_results(self.settings.out_folder), {(*run.row, run.seed) for run in runs}
        return results[results.set_index(["corpus", "system", "variant", "seed"]).index.isin(wanted)]

    def describe(self, name: str, label: str, sources: Iterable[str] = (), runs: Iterable[Run] = ()) -> dict[str, Any]:
        """A row's entry in ``config.json``. It goes stale with any of `sources`, or of those of `runs`."""
        found = {source: self.task.source(source) for source in sources}
        for run in runs:
            found |= run.row_sources
        return {"name": name, "label": label, "sources": found}

    def record(
        self, rows: Mapping[str, Sequence[tuple]], described: Mapping[Key, dict], runs: dict[str, Any] | None = None
    ) -> None:
        record(self.settings.out_folder, self.task.study, rows, runs, self.task.topic, described, self.current())

    def record_untrained(self, rows: Mapping[str, Sequence[tuple]], sources: Sequence[str] = ()) -> None:
        """`record` baselines and bounds, which go stale with any of `sources`."""
        keys = sorted({row[:3] for table in ("results", "bounds") for row in rows.get(table, ())})
        self.record(rows, {key: self.describe(key[1], UNTRAINED[key[1]].label, sources) for key in keys})

    def current(self) -> Current:
        """Today's fingerprint of each source that is known here."""
        systems = {
            code_name(own): own for last in (*self._built_in.values(), *self.own.values()) for own in lineage(last)
        }
        return cache(
            lambda name: code_of(type(self.task), systems[name]) if name in systems else self.task.source(name)
        )

    def _admit(self, system: System) -> System:
        """A user's system may replace an earlier version of itself, as when a cell is edited and run again."""
        if not self._can_read(system):
            raise InputError(f"system {system.name}: VLGrammar's systems are for a PartStudy, and others for a Study")
        if is_built_in(system):
            return system
        inherited = SYSTEMS[system.system].fields if system.system in SYSTEMS else {}
        if idle := [name for name in system.idle_fields(self.settings) if name not in inherited]:
            # Its row would show a gain of exactly zero, for an idea that was never tried.
            raise InputError(f"system {system.name}: {', '.join(idle)} cannot act under its other settings")
        new = {(own.system, own.variant): own for own in lineage(system)}
        rest = [own for own in self.own.values() if all(new.get((x.system, x.variant), x) == x for x in lineage(own))]
        check_distinct([*rest, system])
        self.own = {own.name: own for own in (*rest, system)}
        return system

    def _can_read(self, system: System) -> bool:
        return ("objects" in system.reads) == (self.task.topic == "parts")

    def _record_runs(self, runs: Sequence[Run]) -> None:
        rows: dict[str, list[tuple]] = {"results": [], "curves": [], "steps": []}
        described, records, copies = {}, {}, dict[Path, Checkpoint]()
        for run in (run for run in runs if run.scored):  # a clustering has no rows
            key, system, checkpoint = run.row, run.system, run.load()
            for split, found in run.scored.items():
                rows["results"] += as_rows((*key, split, run.seed), found["scores"])
            made = {name: value for name, value in checkpoint.record.items() if name not in _UNLISTED}
            for epoch in map(dict, checkpoint.record["history"]):
                for point in map(dict, epoch.pop("within", ())):
                    rows["steps"] += as_rows((*key, run.seed, point.pop("epoch")), point)
                rows["curves"] += as_rows((*key, run.seed, epoch.pop("epoch")), epoch)
            parts = self.task.topic == "parts"
            records["/".join((*key[not parts :], str(run.seed)))] = made
            described[key] = self.describe(system.name, system.label, runs=[run])
            if not is_built_in(system):
                described[key] |= self._place_in_tables(run)
            copies |= dict.fromkeys(self._copies(run), checkpoint)
        if described:
            self.record({table: own for table, own in rows.items() if own or table == "results"}, described, records)
        for path, checkpoint in copies.items():
            with claim(path.parent), own_file(path) as file:  # over NFS, two additions to one ledger may lose one
                save_checkpoint(checkpoint, file)

    def _copies(self, run: Run) -> list[Path]:
        """Where the results folder keeps the run's model. It keeps none of a built-in ablation."""
        system = run.system
        kept = self.task.topic != "parts" and (system.name == system.system or not is_built_in(system))
        return [model_copy(self.settings.out_folder, *run.row[1:], run.seed)] if kept else []

    def _place_in_tables(self, run: Run) -> dict[str, Any]:
        """A user's row is shown wherever the system that it varies has the variant that it had beside this run."""
        system = run.system
        base = system.system if system.system in SYSTEMS else "ensemble"  # on which nearly every parameter acts
        return {
            "varies": base,
            "under": [run.settings.variant(base)],
            "control": control_of(system, getattr(self.task, "has_images", True)),
            "starts_from": system.start and system.start.name,
            "images": system.uses_regions,
            "help": system.help(run.plan.config | run.plan.help),
        }


def control_of(system: System | None, images: bool) -> str:
    """What a user's row is compared with: the system that it varies, or else CLIORA or, without images, DIORA."""
    if system and system.system in SYSTEMS:
        continued = {"diora": "continued", "diora_plus": "plus_continued"}
        return continued.get(system.system, system.system) if system.start else system.system
    return "cliora" if images else "diora"


def list_skipped(listing: Path, skipped: Sequence[str]) -> None:
    open_for_writing(listing.parent)
    if skipped:
        with own_file(listing) as file:
            file.write_text("".join(f"{entry}\n" for entry in skipped), "utf-8")
        log.warning("skipped %d, all listed in %s; the first is %s", len(skipped), listing, skipped[0])
    elif is_own(listing):
        listing.unlink()
