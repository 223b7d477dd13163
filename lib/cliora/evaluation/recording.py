"""Writing a results folder, so that rows which no longer belong together never stand side by side."""

import json
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cliora.evaluation.results import (
    KIND,
    PART_METRICS,
    TABLES,
    VERSION,
    read_config,
    read_results,
    stored_config,
    write_table,
)
from cliora.migration import earlier_outputs, renamed_runs
from cliora.progress import log
from cliora.storage import claim, fingerprint, is_own, note_own, write_text, written_files

Key = tuple[str, str, str]  # a row's corpus, system and variant
Current = Callable[[str], str | None]  # today's fingerprint of a source, if it is known


def as_rows(key: tuple, scores: Mapping[str, float]) -> list[tuple]:
    return [(*key, metric, value) for metric, value in scores.items()]


def record(
    folder: Path,
    study: dict[str, Any],
    rows: Mapping[str, Sequence[tuple]],
    runs: dict[str, Any] | None = None,
    topic: str = "study",
    described: Mapping[Key, dict[str, Any]] | None = None,
    current: Current = lambda source: None,
) -> None:
    """Add `rows` to the folder's tables, in place of those of the same runs. Parallel callers take turns.

    A folder holds one `study` (corpus and preset) of each `topic`: captions are the default, and objects are ``parts``.
    `described` gives each row's ``name``, ``label`` and ``sources``, the fingerprints of what it was made from. Rows
    of another study of this topic, and rows whose sources have changed, move to ``earlier/`` first.
    """
    open_for_writing(folder)
    with claim(folder / "results"):
        config: dict[str, Any] = {"format": KIND, "version": VERSION, topic: study, "runs": {}, "rows": {}}
        config |= read_config(folder) | {"version": VERSION}
        if config[topic] != study:
            _set_aside(folder, config, _keys_of(folder, topic), "of another corpus or preset")
        fresh = {name: value for entry in (described or {}).values() for name, value in entry["sources"].items()}
        if stale := stale_rows(config, lambda source: fresh.get(source) or current(source)):
            _set_aside(folder, config, {*stale}, f"made before a change to {', '.join(sorted({*stale.values()}))}")
        for key, entry in (described or {}).items():
            under = {*config["rows"].get("/".join(key), {}).get("under", ()), *entry.get("under", ())}
            config["rows"]["/".join(key)] = entry | ({"under": sorted(under)} if under else {})
        config |= {topic: study, "runs": dict(sorted((config["runs"] | (runs or {})).items()))}
        _write_config(folder, config)
        for table, new in rows.items():
            columns, depth = TABLES[table]
            old = read_results(folder, table).itertuples(index=False) if (folder / f"{table}.csv").exists() else ()
            replaced = {row[:depth] for row in new}
            frame = pd.DataFrame([*(row for row in old if row[:depth] not in replaced), *new], columns=columns)
            write_table(folder, table, frame.sort_values(list(columns[:depth]), kind="stable"))


def stale_rows(config: dict[str, Any], current: Current) -> dict[Key, str]:
    """The rows of which some source has changed since they were made, each with the first such source."""
    return {
        tuple(key.split("/")): source
        for key, entry in config.get("rows", {}).items()
        for source, then in reversed(entry["sources"].items())
        if current(source) not in (None, then)
    }


def model_copy(folder: Path, system: str, variant: str, seed: int | str) -> Path:
    """Where a results folder keeps a model under a name that a person can type."""
    name = "-".join(part for part in (system, variant, f"seed{seed}") if part != "default")
    return folder / "models" / f"{name}.safetensors"


def open_for_writing(folder: Path) -> None:
    """Refuse a folder whose tables are not ours, and rewrite an earlier version's as it is read.

    If that is cut short, it can be done again.
    """
    if not (stored := stored_config(folder)):
        _tables(folder)  # without our config.json, only their headers can vouch for them
    if stored.get("version", VERSION) == VERSION:
        return
    with claim(folder / "results"):
        if (stored := stored_config(folder))["version"] == VERSION:  # another process came first
            return
        for table, frame in _tables(folder).items():
            write_table(folder, table, frame)
        for old, new in renamed_runs(stored).items():
            if (model := model_copy(folder, *old.split("/")[-3:])).exists():
                note_own(model.rename(model_copy(folder, *new.split("/")[-3:])))
        _move(earlier_outputs(folder), folder, folder / "earlier" / f"version-{stored['version']}")
        _write_config(folder, read_config(folder) | {"version": VERSION})


def _write_config(folder: Path, config: dict[str, Any]) -> None:
    write_text(folder / "config.json", json.dumps(config, indent=1) + "\n")


def _keys(frame: pd.DataFrame) -> pd.Series:
    """Each line's `Key`. Reference constituents belong to no system."""
    keys = frame.reindex(columns=["corpus", "system", "variant"], fill_value="").itertuples(index=False, name=None)
    return pd.Series(list(keys), frame.index, dtype=object)


def _tables(folder: Path) -> dict[str, pd.DataFrame]:
    return {table: read_results(folder, table) for table in TABLES if (folder / f"{table}.csv").exists()}


def _keys_of(folder: Path, topic: str) -> set[Key]:
    tables = _tables(folder)
    results = tables.get("results", pd.DataFrame(columns=TABLES["results"][0]))
    parts = set(_keys(results[results.metric.str.startswith(PART_METRICS).astype(bool)]))
    return parts if topic == "parts" else {key for frame in tables.values() for key in _keys(frame)} - parts


def _set_aside(folder: Path, config: dict[str, Any], keys: set[Key], reason: str) -> None:
    """Move these rows, the gains over them and their models to a folder in ``earlier/``.

    The tables and figures go with a built-in row. They stay for a user's own, which is edited again and again.
    """
    if not keys:
        return
    tables, parts = _tables(folder), _keys_of(folder, "parts")
    shelf = folder / "earlier" / fingerprint(config, [frame.to_csv() for frame in tables.values()])
    _write_config(shelf, config)
    entries = {key: config["rows"].pop("/".join(key), {}) for key in keys}
    names = {entry.get("name") for entry in entries.values()}
    built_in = {key for key, entry in entries.items() if "varies" not in entry}
    for table, frame in tables.items():
        gone = _keys(frame).map(keys.__contains__).astype(bool) | (
            frame.control.isin(names) if table == "gains" else False
        )
        write_table(shelf, table, frame[gone])
        write_table(folder, table, frame[~gone])
    drawn = [file for file in written_files(folder) if file.suffix != ".txt" and is_own(file)]
    files = [file for file in drawn if (built_in & parts if "parts" in file.stem else built_in - parts)]
    prefixes = {"/".join(key if key in parts else key[1:]) for key in keys}
    for run in [run for run in config["runs"] if run.rpartition("/")[0] in prefixes]:
        del config["runs"][run]
        files.append(model_copy(folder, *run.split("/")[-3:]))
    _move(files, folder, shelf)
    advice = ". Draw again any table or figure that shows it" if drawn and not built_in else ""
    log.warning("moved to %s what was %s: %s%s", shelf, reason, ", ".join(sorted(map("/".join, keys))), advice)


def _move(files: Iterable[Path], folder: Path, shelf: Path) -> None:
    for file in filter(Path.exists, files):
        (target := shelf / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, target)
