"""A folder of results: CSV tables, and ``config.json``, which holds their format version and what made them."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from cliora.corpus.text import read_text
from cliora.errors import InputError
from cliora.progress import log
from cliora.storage import check_format, fingerprint, require, write_text

_KIND, _VERSION = "cliora-results", 1
# Each table's columns, and how many of the first identify a group of rows that is replaced together.
TABLES = {
    "results": (("corpus", "system", "variant", "split", "seed", "metric", "value"), 5),
    "curves": (("corpus", "system", "variant", "seed", "epoch", "metric", "value"), 4),
    "bounds": (("corpus", "system", "variant", "split", "metric", "value"), 4),
    "gains": (("corpus", "system", "variant", "split", "control", "metric", "value"), 4),
    "constituents": (("corpus", "variant", "split", "label", "length", "value"), 3),
}
_NUMBERS = {"seed": int, "epoch": int, "length": int, "value": float}
# A spreadsheet would run a corpus's name such as "=1+1" as a formula, unless an apostrophe stands before it.
_FORMULA, _ESCAPED = re.compile(r"'*[=+@-]"), re.compile(r"^'(?='*[=+@-])")


def read_results(folder: str | Path, table: str = "results") -> pd.DataFrame:
    """One of a results folder's tables: ``results``, ``curves``, ``bounds``, ``gains`` or ``constituents``.

    ``results.csv`` must exist; another table that does not is empty.
    """
    folder, columns = Path(folder), list(TABLES[table][0])
    path = folder / f"{table}.csv"
    read_config(folder)
    if table != "results" and not path.exists():
        return pd.DataFrame(columns=columns)
    try:
        frame = pd.read_csv(require(path), dtype=str, keep_default_na=False, skip_blank_lines=False)
    except (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a UTF-8 CSV table ({str(error).strip()})") from error
    if sorted(frame.columns) != sorted(columns):
        raise InputError(f"{path}, line 1: expected a comma-separated file with the header {','.join(columns)}")
    frame = frame[columns].map(lambda cell: _ESCAPED.sub("", cell.strip()))
    frame = frame[(frame != "").any(axis=1)]
    unnamed = (frame[[column for column in ("system", "variant", "metric") if column in columns]] == "").any(axis=1)
    if unnamed.any():
        raise InputError(f"{path}, line {unnamed.idxmax() + 2}: the row lacks its system, variant or metric")
    for column in _NUMBERS.keys() & set(columns):
        numbers = pd.to_numeric(frame[column], errors="coerce").astype(float)
        wrong = ~np.isfinite(numbers) | ((numbers % 1 != 0) & (_NUMBERS[column] is int))
        if wrong.any():
            row = wrong.idxmax()
            raise InputError(f"{path}, line {row + 2}: {frame[column][row]!r} is not a valid {column}")
        frame[column] = numbers.astype(_NUMBERS[column])
    return frame.reset_index(drop=True)


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """The ``mean``, the unbiased deviation ``std`` (NaN for one seed) and the number of ``seeds``."""
    groups = results.groupby(["corpus", "system", "variant", "split", "metric"], sort=False)["value"]
    return groups.agg(mean="mean", std="std", seeds="count").reset_index()


def as_rows(key: tuple, scores: Mapping[str, float]) -> list[tuple]:
    return [(*key, metric, value) for metric, value in scores.items()]


def record(
    folder: Path,
    study: dict[str, Any],
    rows: Mapping[str, Sequence[tuple]],
    runs: dict[str, Any] | None = None,
    topic: str = "study",
) -> None:
    """Add `rows` to the folder's tables, in place of those of the same runs. Parallel callers take turns.

    Rows of different `study` (corpus and preset) are never mixed: the earlier files move to ``earlier/``.
    A folder holds one study of each `topic`: captions are the default, and objects are ``parts``.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".results.lock"):
        config = read_config(folder)
        if not config or config.setdefault(topic, study) != study:
            _set_aside(folder)
            config = {"format": _KIND, "version": _VERSION, topic: study, "runs": {}}
        config["runs"] = dict(sorted((config["runs"] | (runs or {})).items()))
        write_text(folder / "config.json", json.dumps(config, indent=1) + "\n")
        for table, new in rows.items():
            columns, depth = TABLES[table]
            path, key = folder / f"{table}.csv", list(columns[:depth])
            old = list(read_results(folder, table).itertuples(index=False)) if path.exists() else []
            replaced = {row[:depth] for row in new}
            frame = pd.DataFrame([*(row for row in old if row[:depth] not in replaced), *new], columns=columns)
            frame = frame.sort_values(key, kind="stable").map(_as_text)
            write_text(path, frame.to_csv(index=False, float_format="%.6g", lineterminator="\n"))


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    if not path.exists():
        return {}
    try:
        config = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not JSON ({error.msg})") from error
    check_format(path, config if isinstance(config, dict) else {}, _KIND, _VERSION)
    return config


def _set_aside(folder: Path) -> None:
    names = [*(f"{table}.csv" for table in TABLES), "config.json"]
    files = [folder / name for name in names if (folder / name).exists()]
    if files:
        shelf = folder / "earlier" / fingerprint([file.read_bytes().hex() for file in files])
        shelf.mkdir(parents=True, exist_ok=True)
        for file in files:
            file.replace(shelf / file.name)
        log.warning("%s held results of another corpus or preset; they are now in %s", folder, shelf)
