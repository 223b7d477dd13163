"""Captions in named fields, and the tables whose header names them: delimited text, or spreadsheets."""

import ast
import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice, takewhile, zip_longest
from pathlib import Path

from cliora.corpus.decoding import TextFile, inner_suffix, reading
from cliora.corpus.pictures import SUFFIXES
from cliora.corpus.segmenting import CJK
from cliora.corpus.splits import SPLIT_NAMES
from cliora.corpus.text import tokenise
from cliora.corpus.types import Caption
from cliora.errors import InputError

SAMPLE = 200  # the lines or captions that a file is judged by
SPREADSHEETS = (".xlsx", ".xls", ".ods")
IMAGE_SUFFIX = rf"\.(?i:{'|'.join(suffix[1:] for suffix in SUFFIXES)})"
# The names that a column or a key may have, likeliest first.
_NAMES = {
    "caption": "caption captions captiontext comment sentence sentences description text raw phrase title",
    "image": "filename imagename imagefile imagefilename imagepath image img file photo picture filepath path imageid "
    "imgid photoid",
    "split": "split splitname splitid partition setname istrain isval isvalid istest",
}
# One empty cell turns a data frame's column of ids into floats, and is itself written as NaN.
_DISGUISED_ID = re.compile(r"^(?:(\d+)\.0|nan|#?n/a)$", re.IGNORECASE)
_TITLE_LINES = 30
_SWALLOWED_ROW = re.compile(rf"\n(?:\S+{IMAGE_SUFFIX}|\w*\d)[,;\t|]")
_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_LIST = re.compile(rf"\[\s*(?:{_STRING}[\s,]*)*\]")  # as JSON, Python or NumPy writes it
Rows = Iterable[tuple[int, list[str]]]  # each with the line that it starts on


def find_fields(names: Iterable[str]) -> dict[str, str]:
    """Which of `names` is the ``caption``, the ``image`` and the ``split``. Case and spacing do not matter."""
    plain = {_plain(name): name for name in names}
    found = {field: [plain[name] for name in known.split() if name in plain] for field, known in _NAMES.items()}
    return {field: matches[0] for field, matches in found.items() if matches}


@lru_cache
def _plain(name: str) -> str:
    """``Caption 2`` is ``caption``, but ``image2`` is not ``image``."""
    return re.sub(r"[\W_]", "", re.sub(r"^(caption|sentence)[\W_]*\d+$", r"\1", name.strip().lower()))


def captions_of_records(records: Iterable[tuple[str, dict]]) -> Iterator[Caption]:
    """The captions of rows or objects, each given with its place.

    A field of any name gives the split, if most of its values are names of splits.
    """
    records = iter(records)
    first = list(islice(records, SAMPLE))
    votes: Counter[str] = Counter()
    for name, value in (item for _, record in first for item in record.items() if item[1] not in ("", None)):
        votes[name] += 1 if isinstance(value, str) and value.strip().lower() in SPLIT_NAMES else -1
    for place, record in chain(first, records):
        if "caption" not in (fields := find_fields(record)):
            raise InputError(f"{place}: expected a 'caption', and perhaps an 'image'; found {list(record)}")
        others = (name for name in +votes if name not in fields.values())
        image, split = record.get(fields.get("image")), record.get(fields.get("split") or next(others, None))
        texts = [text for name, text in record.items() if _plain(name) == _plain(fields["caption"])]
        for text in [text for text in texts if text] or texts[:1]:
            yield from make_captions(place, text, image, split)


def make_captions(place: str, caption: object, image: object = None, split: object = None) -> Iterator[Caption]:
    """Check and tokenise a caption, a list of captions, or one caption as a list of words.

    `image` is None if the file has no images, and empty if this row has none.
    """
    if not isinstance(image, str | int | float | None):
        raise InputError(f"{place}: the image must be a name or a number, not {image!r:.60}")
    name = None if image is None else _DISGUISED_ID.sub(r"\1", str(image).strip())
    if name and re.fullmatch(r"\d[.,]\d+E\+\d+", name):
        raise InputError(f"{place}: a spreadsheet has rounded the image id to {name}; format the column as text")
    named = SPLIT_NAMES.get(str(split).strip().lower())
    if split is not None and not named and (split or caption):
        raise InputError(f"{place}: the split must be train, val or test, not {split!r}")
    empty = caption in (None, []) or caption != caption  # pandas writes an empty cell as NaN, which differs from itself
    texts: list = [""] if empty else caption if isinstance(caption, list) else [caption]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{place}: the caption must be text, not {caption!r:.60}")
    if all(len(text.split()) == 1 and not CJK.search(text) for text in texts):
        texts = [" ".join(texts)]
    return (Caption(tokenise(text), name, place=place, split=named) for text in texts)


def read_table(file: TextFile) -> Iterator[Caption] | None:
    """The captions of delimited text, or None if it has no header."""
    top = file.lines[:_TITLE_LINES]
    # In a plain file, only the pair of columns tells a header from a caption that begins "Text, ...".
    needed = {"caption"} if inner_suffix(file.path) in (".csv", ".tsv") else {"caption", "image"}
    headers = {mark: _header([_cells(line, mark) for line in top], needed) for mark in ",;\t|"}
    if not (found := {mark: header for mark, header in headers.items() if header}):
        return None
    delimiter = max(found, key=lambda mark: (len(find_fields(found[mark][1])), len(found[mark][1])))
    number, header = found[delimiter]
    rows = _rows(file, number, delimiter, len(header))
    return captions_of_records(_records(file.path, number, header, rows, delimiter))


def read_spreadsheet(path: Path) -> Iterator[Caption]:
    """The captions of the one sheet with captions, or of a sheet for each split."""
    from python_calamine import CalamineWorkbook

    with reading(path, "a spreadsheet"), CalamineWorkbook.from_path(path) as book:
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    tables = {}
    for name, sheet in sheets.items():
        rows = [[str(cell) for cell in row] for row in sheet]
        if header := _header(rows[:_TITLE_LINES], {"caption"}):
            below = islice(enumerate(rows, start=1), header[0], None)
            tables[name] = captions_of_records(_records(path, *header, below, "\t"))
    splits = {name: SPLIT_NAMES.get(name.strip().lower()) for name in tables}
    if len(tables) != 1 and not (tables and all(splits.values())):
        raise InputError(f"{path}: needs a 'caption' column in one sheet, or one for each split, not in {list(tables)}")
    return (replace(caption, split=caption.split or splits[name]) for name, own in tables.items() for caption in own)


def _header(rows: list[list[str]], needed: set[str]) -> tuple[int, list[str]] | None:
    """The line and the cells of the row that names most fields. Above it may stand a title, but no image's row."""
    above = takewhile(lambda row: not re.search(f"{IMAGE_SUFFIX}$", "".join(row[:1])), rows)
    headers = [(number, row) for number, row in enumerate(above, start=1) if needed <= find_fields(row).keys()]
    return max(headers, key=lambda header: len(find_fields(header[1])), default=None)


def _cells(line: str, delimiter: str) -> list[str]:
    """The cells of a row of one line, in which a stray quotation mark is text."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return line.split(delimiter)


def _rows(file: TextFile, start: int, delimiter: str, width: int) -> Rows:
    """The rows below line `start`."""
    lines, number = file.lines[start:], start + 1
    # Tables with tabs or pipes are often written with no quoting at all. Then every line has every column.
    if delimiter in "\t|" and all(line.count(delimiter) >= width - 1 for line in lines if line.strip()):
        yield from enumerate((_cells(line, delimiter) for line in lines), start=number)
        return
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(map(_SWALLOWED_ROW.search, row)) or (width == 1 and "\n" in "".join(row)):
                raise csv.Error("it swallows the rows below")
            yield number, row
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file.path}, line {number}: a quotation mark is out of place ({error})") from error


def _records(path: Path, header_line: int, header: list[str], rows: Rows, delimiter: str) -> Iterator[tuple[str, dict]]:
    names = [name.lower() for name in _trimmed(header)]
    fields = find_fields(names)
    if twice := [name for name in fields.values() if names.count(name) > 1]:
        raise InputError(f"{path}, line {header_line}: two columns are named {twice[0]!r}")
    for number, raw in rows:
        place, row = f"{path}, line {number}", _trimmed(raw)
        if not row or [cell.lower() for cell in row] == names:  # tables joined end to end repeat their header
            continue
        if len(row) > len(names):
            if fields["caption"] != names[-1] or delimiter == "\t":
                raise InputError(f"{place}: {len(row)} cells under {len(names)} columns; put the caption in quotes")
            row[len(names) - 1 :] = [f"{delimiter} ".join(row[len(names) - 1 :])]  # an unquoted delimiter
        cells = dict(zip_longest(names, row, fillvalue=""))
        yield place, cells | {fields["caption"]: _listed(cells[fields["caption"]], place)}


def _listed(cell: str, place: str) -> list[str] | str:
    """The captions of a cell that holds a list of them, or else the cell."""
    if not _LIST.fullmatch(cell):
        return cell
    strings = re.findall(_STRING, cell.replace("\n", " "))  # one at a time, for NumPy leaves out the commas
    with reading(place, "a list of captions"):
        return [json.loads(text) if text[0] == '"' else ast.literal_eval(text) for text in strings]


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
