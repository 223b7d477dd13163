"""A folder of results: CSV tables, and ``config.json``, which holds their format version and what made them."""

import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cliora.errors import InputError
from cliora.migration import upgraded_config, upgraded_table
from cliora.storage import check_format, require, write_text

KIND, VERSION = "cliora-results", 3
PART_METRICS = ("vision_", "language_", "clustering_", "retrieval_")  # how VLGrammar's metrics begin
# Each table's columns, and how many of the first identify a group of rows that is replaced together.
TABLES = {
    "results": (("corpus", "system", "variant", "split", "seed", "metric", "value"), 5),
    "curves": (("corpus", "system", "variant", "seed", "epoch", "metric", "value"), 4),
    "steps": (("corpus", "system", "variant", "seed", "epochs", "metric", "value"), 4),
    "bounds": (("corpus", "system", "variant", "split", "metric", "value"), 4),
    "gains": (("corpus", "system", "variant", "split", "control", "seeds", "metric", "value"), 6),
    "constituents": (("corpus", "variant", "split", "label", "length", "value"), 3),
}
_NUMBERS = {"seed": int, "epoch": int, "length": int, "epochs": float, "value": float}
# A spreadsheet would run a corpus's name such as "=1+1" as a formula, unless an apostrophe stands before it.
_FORMULA, _ESCAPED = re.compile(r"'*[=+@-]"), re.compile(r"^'(?='*[=+@-])")


def read_results(folder: str | Path, table: str = "results") -> pd.DataFrame:
    """A results folder's table: ``results``, ``curves``, ``steps``, ``bounds``, ``gains`` or ``constituents``.

    ``results.csv`` must exist; another table that does not is empty.
    """
    config = stored_config(Path(folder))
    frame = _stored_table(Path(folder), table)
    if config.get("version", VERSION) == VERSION:
        return frame
    return upgraded_table(table, frame, config, read_results(folder) if table == "gains" else frame)


def _stored_table(folder: Path, table: str) -> pd.DataFrame:
    path, columns = folder / f"{table}.csv", list(TABLES[table][0])
    if table != "results" and not path.exists():
        return pd.DataFrame(columns=columns)
    try:
        frame = pd.read_csv(require(path), dtype=str, keep_default_na=False, skip_blank_lines=False)
    except (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a UTF-8 CSV table ({str(error).strip()})") from error
    if table == "gains" and "seeds" not in frame:  # `upgraded_table` fills it in
        frame["seeds"] = ""
    if sorted(frame.columns) != sorted(columns):
        raise InputError(f"{path}, line 1: expected a comma-separated file with the header {','.join(columns)}")
    frame = frame[columns].map(cache(lambda cell: _ESCAPED.sub("", cell.strip())))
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


def seeds_cell(seeds: Iterable[int]) -> str:
    """The seeds of a gain, as ``gains.csv`` lists them."""
    return " ".join(map(str, sorted(seeds)))


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """The ``mean``, the unbiased deviation ``std`` (NaN for one seed) and the number of ``seeds``."""
    groups = results.groupby(["corpus", "system", "variant", "split", "metric"], sort=False)["value"]
    return groups.agg(mean="mean", std="std", seeds="count").reset_index()


def write_table(folder: Path, table: str, frame: pd.DataFrame) -> None:
    write_text(
        folder / f"{table}.csv", frame.map(_as_text).to_csv(index=False, float_format="%.6g", lineterminator="\n")
    )


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def read_config(folder: Path) -> dict[str, Any]:
    config = stored_config(folder)
    return config if config.get("version", VERSION) == VERSION else upgraded_config(config)


def stored_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    if not path.exists():
        return {}
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}, line {getattr(error, 'lineno', 1)}: not JSON ({error})") from error
    check_format(path, config if isinstance(config, dict) else {}, KIND, VERSION)
    return config
