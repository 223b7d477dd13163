"""The rows of a results folder that belong together, and what a reader must be told of them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cliora.errors import InputError, unknown_name
from cliora.evaluation.intervals import gain_metric, seed_half_width
from cliora.evaluation.results import PART_METRICS, TABLES, read_config, read_results
from cliora.progress import log
from cliora.systems import System
from cliora.systems.catalogue import BUILT_IN, PART_SYSTEMS


class Row(NamedTuple):
    system: str
    variant: str
    label: str
    seeded: bool = True  # a baseline that draws nothing, a bound, a vote or another program's output is not


def plain_variant(name: str) -> str:
    """The variant of a built-in row when no setting departs from the preset."""
    return BUILT_IN[name].variant or "default"


@cache
def published() -> pd.DataFrame:
    """The paper's numbers. They are only ever shown as quoted, in columns of their own."""
    return pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False, na_values=[""])


def listed(seeds: Iterable[Any]) -> str:
    """``seed 0``, or ``seeds 0, 1``."""
    numbers = sorted({int(seed) for seed in seeds})
    return f"seed{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


class Report:
    """A results folder. `Settings.report` gives the one that a notebook's parameters ask for.

    Args:
        variant: the ``variant`` to show for each built-in system or ablation, such as `Settings.variant`.
        seeds, preset, categories: show only these; by default, all that the folder holds.
        hidden: names of rows to leave out.
        own: the names of the user's systems and predictions to show; by default, all.

    Attributes:
        own: those that were found, by name, each with its entry in ``config.json``.
    """

    def __init__(
        self,
        folder: str | Path,
        variant: Callable[[str], str] = plain_variant,
        *,
        seeds: Sequence[int] | None = None,
        preset: str | None = None,
        categories: Collection[str] | None = None,
        hidden: Collection[str] = (),
        own: Collection[str] | None = None,
    ) -> None:
        self.folder, self.variant, self.seeds, self.hidden = Path(folder), cache(variant), seeds, hidden
        if not (self.folder / "results.csv").exists():
            raise InputError(f"{folder}: holds no results yet. Run notebook 5 (`cliora run cliora`), or 4, 6, 7 or 8")
        self._config = read_config(self.folder)
        self.presets = {topic: self._config.get(topic, {}).get("preset") for topic in ("study", "parts")}
        entries = {tuple(key.split("/")[1:]): entry for key, entry in self._config.get("rows", {}).items()}
        self.own = {
            entry["name"]: entry | {"system": key[0], "variant": key[1]}
            for key, entry in entries.items()
            if "varies" in entry and self.variant(entry["varies"]) in entry["under"]
            if own is None or entry["name"] in own
        }
        self.tables = {table: read_results(folder, table) for table in TABLES}
        results = self.tables["results"]
        of_parts = results.metric.str.startswith(PART_METRICS).astype(bool)
        left_out = [PART_SYSTEMS[name] for name in PART_SYSTEMS if name in hidden]
        parts = results[of_parts & (categories is None or results.corpus.isin(categories or ()))]
        for system in left_out:
            suffix = parts.variant.map(lambda variant: "" if "=" in (last := variant.split("+")[-1]) else last)
            parts = parts[(parts.system != system.system) | (suffix.replace("default", "") != system.variant)]
        self.tables |= {"results": results[~of_parts], "parts": parts}  # VLGrammar's stand apart
        if seeds is not None:
            self._keep_seeds(seeds, entries)
        if preset is not None:
            self._keep_preset(preset)

    @property
    def corpus(self) -> str:
        return ", ".join(dict.fromkeys([*self.tables["results"].corpus, *self.rows(["diora"], "curves").corpus]))

    @property
    def objects_are_real(self) -> bool:
        """Whether VLGrammar's results are from a folder of the user's, and not from the generator."""
        return not self._config.get("parts", {}).get("objects", "generated/").startswith("generated/")

    def row(self, name: str | System) -> Row:
        """Where a system's lines stand in the files, and its label."""
        name = name if isinstance(name, str) else name.name
        if entry := self.own.get(name):
            return Row(entry["system"], entry["variant"], entry["label"], "file" not in entry)
        if name not in BUILT_IN:
            raise unknown_name("row", name, [*BUILT_IN, *self.own])
        seeded = isinstance(BUILT_IN[name], System) or name in ("random", "diora_maf_star")
        return Row(BUILT_IN[name].system, self.variant(name), BUILT_IN[name].label, seeded)

    def own_systems(self, starts_from: str | None = None) -> list[str]:
        """The names of the user's trained systems on captions; or of those only that go on from this system."""
        found = {name: entry for name, entry in self.own.items() if "starts_from" in entry}
        found = {name: entry for name, entry in found.items() if entry["varies"] not in PART_SYSTEMS}
        return [name for name, entry in found.items() if starts_from in (None, entry["starts_from"])]

    def rows(self, names: Iterable[str | System], table: str = "results", **equal: str) -> pd.DataFrame:
        """The rows of these systems or ablations, in order, with a ``name`` and a ``label`` column."""
        frame = self.tables[table]
        for column, value in equal.items():
            frame = frame[frame[column] == value]
        parts = [frame[:0].assign(name="", label="")]
        for name in dict.fromkeys(name if isinstance(name, str) else name.name for name in names):
            row = self.row(name)
            own = frame[(frame.system == row.system) & (frame.variant == row.variant) & (name not in self.hidden)]
            parts.append(own.assign(name=name, label=row.label))
        return pd.concat(parts, ignore_index=True)

    def model(self, name: str) -> dict[str, Any]:
        """A row's model configuration as it was recorded, with that of its formulation; empty if it has none."""
        found: dict[str, Any] = self._record(name).get("model", {})
        return found | found.get("formulation", {})

    def epochs(self, name: str) -> int | None:
        """Those of a row's schedule, without its warm start's; None if it has none."""
        return self._record(name).get("schedule", {}).get("epochs")

    def _record(self, name: str) -> dict[str, Any]:
        prefix, runs = "{}/{}/".format(*self.row(name)), self._config.get("runs", {})
        return next((run for key, run in runs.items() if key.startswith(prefix)), {})

    def paired(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`rows` on one set of seeds, or an ablation would be one of seeds.

        If seeds were asked for, a system that lacks one is left out. Otherwise they are the seeds that all share or,
        if there are none, the first system's.
        """
        having = rows.groupby("name", sort=False).seed.agg(frozenset)
        seeds = set(self.seeds or ()) or (frozenset.intersection(*having) or having.iloc[0] if len(having) else set())
        if short := [name for name, own in having.items() if not seeds <= own]:
            log.info("leaving out %s, for want of %s", ", ".join(short), listed(seeds))
        return rows[~rows.name.isin(short) & rows.seed.isin(seeds)]

    def gain(self, name: str, control: str, split: str, metric: str = "corpus_f1") -> dict[str, float] | None:
        """The ``gain`` of a row over `control`, and its interval ``low``, ``high``, if it is of the scores shown."""
        found = self.rows([name], "gains", split=split, control=control).set_index("metric").value
        gains = self._differences(name, control, split, metric)
        if gain_metric(metric, "gain") not in found or gains.empty:
            return None
        seeds = set(found[found.index.str.startswith("seed_")])
        gain, low, high = (found[gain_metric(metric, part)] for part in ("gain", "low", "high"))
        same = set(gains.index) == seeds if seeds else len(gains) == found.get("seeds")
        if not same or abs(gains.mean() - gain) > 0.01:  # they are of other runs
            return None
        if not seeds:  # version 1 stored an interval over the images alone
            half = (((high - low) / 2) ** 2 + seed_half_width(gains.to_numpy()) ** 2) ** 0.5
            low, high = gain - half, gain + half
        return {"gain": gain, "low": low, "high": high}

    def seed_gain(self, name: str, control: str, split: str, metric: str = "corpus_f1") -> dict[str, float] | None:
        """`gain` from the scores alone, without the models: Student's interval over two seeds or more."""
        if name == control or len(gains := self._differences(name, control, split, metric)) < 2:
            return None
        gain, half = float(gains.mean()), seed_half_width(gains.to_numpy())
        return {"gain": gain, "low": gain - half, "high": gain + half}

    def _differences(self, name: str, control: str, split: str, metric: str) -> pd.Series:
        """By seed, of those that both rows have. A row that needs no seed stands for each."""
        scores = [self.rows([own], split=split, metric=metric).set_index("seed").value for own in (name, control)]
        if any(own.empty for own in scores):
            return pd.Series(dtype=float)
        ours, theirs = (
            x if self.row(own).seeded else x.iloc[0] for own, x in zip((name, control), scores, strict=True)
        )
        return pd.Series(ours - theirs).dropna()

    def basis(self, rows: pd.DataFrame, topic: str = "study") -> str:
        """What a caption must say of `rows`: their preset and seeds, and which are an earlier release's."""
        seeded = rows[rows.name.map(lambda name: self.row(name).seeded).astype(bool)] if "name" in rows else rows
        words = [f"preset {self.presets[topic]}"] * bool(self.presets[topic]) + [listed(seeded.seed)] * bool(
            len(seeded)
        )
        if "name" not in rows:
            return "; ".join(words)
        having = seeded.groupby("label", sort=False).seed.agg(frozenset)
        words += [f"{label} has only {listed(own)}" for label, own in having.items() if own != set(seeded.seed)]
        runs = self._config.get("runs", {})
        made = [(own.label, runs.get(f"{own.system}/{own.variant}/{int(own.seed)}")) for own in seeded.itertuples()]
        dated = {(label, "date" in record): None for label, record in made if record}
        if len({new for _, new in dated}) > 1:
            words.append(f"made by an earlier release: {', '.join(label for label, new in dated if not new)}")
        return "; ".join(words)

    def _keep_seeds(self, seeds: Sequence[int], entries: dict[tuple, dict]) -> None:
        """A row that needs no seed stays, unless it is a vote of other seeds."""
        fixed = [("left",), ("right",), *(key[:1] for key, entry in entries.items() if "file" in entry)]
        votes = [key for key, entry in entries.items() if set(entry.get("seeds", seeds)) != set(seeds)]
        for table in ("results", "parts", "curves", "steps"):
            frame = self.tables[table]
            kept = frame.seed.isin(seeds) | frame.system.isin([system for (system,) in fixed])
            self.tables[table] = frame[kept & ~frame.set_index(["system", "variant"]).index.isin(votes)]

    def _keep_preset(self, preset: str) -> None:
        others = {topic: held for topic, held in self.presets.items() if held not in (None, preset)}
        for topic, held in others.items():
            tables = ["parts"] if topic == "parts" else TABLES
            self.tables |= {table: self.tables[table][:0] for table in tables}
            what = "VLGrammar's results" if topic == "parts" else "the results on captions"
            message = f"{self.folder}: {what} are of the preset {held}, not {preset}. Set preset to {held} to see them"
            if self.tables["results"].empty and self.tables["parts"].empty:
                raise InputError(message)
            log.warning("%s", message)
