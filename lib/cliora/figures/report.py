"""The rows of a results folder that belong together, and what a reader must be told of them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cliora.errors import InputError, unknown_name
from cliora.evaluation.intervals import gain_metric, seed_half_width
from cliora.evaluation.results import PART_METRICS, TABLES, read_config, read_results, seeds_cell
from cliora.progress import log
from cliora.systems import System
from cliora.systems.catalogue import BUILT_IN, JOINED, PART_SYSTEMS, SYSTEMS


class Row(NamedTuple):
    system: str
    variant: str
    label: str
    seeded: bool = True  # a baseline that draws nothing, a bound, a vote or another program's output is not


def plain_variant(name: str) -> str:
    """The variant of a built-in row when no setting departs from the preset."""
    return BUILT_IN[name].variant or "default"


def published() -> pd.DataFrame:
    """The paper's numbers. They are only ever shown as quoted, in columns of their own."""
    return pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False, na_values=[""])


def listed(seeds: Iterable[Any]) -> str:
    """``seed 0``, or ``seeds 0, 1``; nothing for none."""
    numbers = sorted({int(seed) for seed in seeds if pd.notna(seed)})
    return f"{'seeds' if len(numbers) > 1 else 'seed'} {', '.join(map(str, numbers))}" if numbers else ""


class Report:
    """A results folder. `Settings.report` gives the one that a notebook's parameters ask for.

    Args:
        variant: the ``variant`` to show for each built-in system or ablation, such as `Settings.variant`.
        seeds, preset, categories: show only these; by default, all that the folder holds.
        hidden: names of rows to leave out.
        own: the names of the user's systems and predictions to show; by default, all.

    Attributes:
        own: those that were found, by name, each with its entry in ``config.json``.
        corpus: the name of the corpus of captions.
        objects_are_real: whether VLGrammar's results are from a folder of the user's, and not from the generator.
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
        self.objects_are_real = not self._config.get("parts", {}).get("objects", "generated/").startswith("generated/")
        entries = {tuple(key.split("/")[1:]): entry for key, entry in self._config.get("rows", {}).items()}
        self.own = {
            entry["name"]: entry | {"system": key[0], "variant": key[1]}
            for key, entry in entries.items()
            if "varies" in entry and self.variant(entry["varies"]) in entry["under"]
            if own is None or entry["name"] in own
        }
        self.tables = {table: read_results(folder, table) for table in TABLES}
        self._set_parts_apart(categories)
        if seeds is not None:
            self._keep_seeds(seeds, entries)
        if preset is not None:
            self._keep_preset(preset)
        self.corpus = ", ".join(
            dict.fromkeys([*self.tables["results"].corpus, *self.rows(["diora", "diora_plus"], "curves").corpus])
        )

    def row(self, name: str) -> Row:
        """Where a system's lines stand in the files, and its label."""
        if entry := self.own.get(name):
            return Row(entry["system"], entry["variant"], entry["label"], "file" not in entry)
        if name not in BUILT_IN:
            raise unknown_name("row", name, [*BUILT_IN, *self.own])
        seeded = isinstance(BUILT_IN[name], System) or name in ("random", *JOINED)
        return Row(BUILT_IN[name].system, self.variant(name), BUILT_IN[name].label, seeded)

    def own_systems(self, starts_from: str | None = None) -> list[str]:
        """The names of the user's trained systems on captions; or of those only that go on from this system."""
        starts = {name: entry["starts_from"] for name, entry in self.own.items() if "starts_from" in entry}
        on_captions = [name for name in starts if self.own[name]["varies"] not in PART_SYSTEMS]
        return [name for name in on_captions if starts_from in (None, starts[name])]

    def shown_split(self, split: str = "test") -> str:
        """`split`, or ``val`` for a corpus without it."""
        return split if split in {*self.tables["results"].split, *self.tables["bounds"].split} else "val"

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

    def scores(self, names: Sequence[str], split: str, metrics: Collection[str] | None = None) -> pd.DataFrame:
        """The `rows` of results and of bounds. One that needs no seed stands once, and its ``seed`` is missing."""
        rows = pd.concat([self.rows(names, table, split=split) for table in ("results", "bounds")], ignore_index=True)
        rows["seed"] = rows.seed.where(rows.name.isin([name for name in names if self.row(name).seeded])).astype(float)
        rows = rows.drop_duplicates(["corpus", "name", "seed", "metric"])
        return rows if metrics is None else rows[rows.metric.isin(metrics)]

    def help(self, name: str) -> list[tuple[str, str]]:
        """`System.help` of a row, by its configuration as it was recorded."""
        if name in self.own:
            return [tuple(own) for own in self.own[name].get("help", ())]
        if name in JOINED:
            return [own for member in JOINED[name].members for own in self.help(member.name)]
        prefix, runs = "{}/{}/".format(*self.row(name)), self._config.get("runs", {})
        config: dict = next((run.get("model", {}) for key, run in runs.items() if key.startswith(prefix)), {})
        if name == "ensemble":
            return [("trees", "members chosen by the validation split's reference trees")]
        return SYSTEMS[name].help(config) if name in SYSTEMS else []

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
        gains = self._differences(name, control, split, metric)
        stored = self.rows([name], "gains", split=split, control=control, seeds=seeds_cell(gains.index))
        found = stored.set_index("metric").value
        if gain_metric(metric, "gain") not in found:
            return None
        gain = {part: found[gain_metric(metric, part)] for part in ("gain", "low", "high")}
        return gain if abs(gains.mean() - gain["gain"]) <= 0.01 else None

    def seed_gain(self, name: str, control: str, split: str, metric: str = "corpus_f1") -> dict[str, float] | None:
        """`gain` from the scores alone, without the models: Student's interval over two seeds or more."""
        if name == control or len(gains := self._differences(name, control, split, metric)) < 2:
            return None
        gain, half = float(gains.mean()), seed_half_width(gains.to_numpy())
        return {"gain": gain, "low": gain - half, "high": gain + half}

    def basis(self, rows: pd.DataFrame, topic: str = "study") -> str:
        """What a caption must say of `rows`: their preset and seeds, and which of them lack a seed."""
        words = [self.presets[topic] and f"preset {self.presets[topic]}", listed(rows.seed)]
        if "label" in rows:
            having = rows.groupby("label", sort=False).seed.agg(listed)
            words += [f"{label} has only {own}" for label, own in having.items() if own not in ("", listed(rows.seed))]
        return "; ".join(filter(None, words))

    def _differences(self, name: str, control: str, split: str, metric: str) -> pd.Series:
        """By seed, of those that both rows have. A row that needs no seed stands for each."""
        scores = {own: self.rows([own], split=split, metric=metric).set_index("seed").value for own in (name, control)}
        ours, theirs = (scores[own] if self.row(own).seeded else scores[own].mean() for own in (name, control))
        return pd.Series(ours - theirs).dropna()

    def _set_parts_apart(self, categories: Collection[str] | None) -> None:
        """VLGrammar's results become the table ``parts``."""
        results = self.tables["results"]
        of_parts = results.metric.str.startswith(PART_METRICS).astype(bool)
        parts = results[of_parts & (categories is None or results.corpus.isin(categories or ()))]
        for name in PART_SYSTEMS.keys() & self.hidden:  # a variant lists the settings, and then the system's own name
            last = parts.variant.map(lambda variant: "default" if "=" in (own := variant.split("+")[-1]) else own)
            parts = parts[(parts.system != PART_SYSTEMS[name].system) | (last != plain_variant(name))]
        self.tables |= {"results": results[~of_parts], "parts": parts}

    def _keep_seeds(self, seeds: Sequence[int], entries: dict[tuple, dict]) -> None:
        """A row that needs no seed stays, unless it is a vote of other seeds."""
        fixed = ["left", "right", "counts", *(key[0] for key, entry in entries.items() if "file" in entry)]
        votes = [key for key, entry in entries.items() if set(entry.get("seeds", seeds)) != set(seeds)]
        for table in ("results", "parts", "curves", "steps"):
            frame = self.tables[table]
            kept = frame.seed.isin(seeds) | frame.system.isin(fixed)
            self.tables[table] = frame[kept & ~frame.set_index(["system", "variant"]).index.isin(votes)]

    def _keep_preset(self, preset: str) -> None:
        topics = ("study", "the results on captions", list(TABLES)), ("parts", "VLGrammar's results", ["parts"])
        for topic, what, tables in topics:
            if (held := self.presets[topic]) not in (None, preset):
                self.tables |= {table: self.tables[table][:0] for table in tables}
                message = f"{what} are of the preset {held}, not {preset}. Set preset to {held} to see them"
                if self.tables["results"].empty and self.tables["parts"].empty:
                    raise InputError(f"{self.folder}: {message}")
                log.warning("%s: %s", self.folder, message)
