"""Captions in tables: delimited text or spreadsheets with a caption column, and the known tables without a header."""

import ast
import csv
import io
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from cliora.corpus.decoding import inner_suffix
from cliora.corpus.pictures import ADDRESS, SUFFIXES
from cliora.corpus.records import SPLIT_NAMES, Record, find_fields, make_records
from cliora.errors import InputError

SPREADSHEETS = (".xlsx", ".xls", ".ods")
IMAGE_SUFFIX = rf"\.(?i:{'|'.join(suffix[1:] for suffix in SUFFIXES)})"
_DELIMITERS, _TITLE_LINES = ",;\t|", 30
_TOKEN_ROW = re.compile(r'"?(?:\S+|[^\t,;|]+\.\w+)#\d+"?([\t,;|])')  # <image>#<number>, then a delimiter
_FILE_FIRST = re.compile(rf'"?\S+{IMAGE_SUFFIX}"?\s*[,;\t|]')
_FILE_ANYWHERE = re.compile(rf'\S{IMAGE_SUFFIX}(#\d|"?\s*[,;\t|])|[,;\t|]\s*\S+{IMAGE_SUFFIX}"?$')
_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_LIST = re.compile(rf"\[\s*(?:{_STRING}[\s,]*)+\]")  # as JSON, Python or NumPy writes it
_KAGGLE = ["image_name", "comment_number", "comment"]
Lines = Iterable[tuple[int, str]]  # numbered; each iteration starts at the first


def read_table(path: Path, lines: Lines) -> tuple[str, Iterator[Record]] | None:
    """The table's kind and its records, which are read as they are asked for; or None if `lines` are no table."""
    # A leading tab stays: it is an unnamed column, such as a data frame's index.
    filled = list(islice(((number, line.rstrip().lstrip(" ")) for number, line in lines if line.strip()), _TITLE_LINES))
    named_table = inner_suffix(path) in (".csv", ".tsv", *SPREADSHEETS)
    # In a plain file, only the pair of columns tells a header from a caption that begins "Text, ...".
    for needed in ({"caption", "image"}, {"caption"})[: 1 + named_table]:
        for number, line in filled:
            headers = {
                mark: next(csv.reader([line[:10_000]], delimiter=mark, skipinitialspace=True)) for mark in _DELIMITERS
            }
            delimiter = max(_DELIMITERS, key=lambda mark: (len(find_fields(headers[mark])), len(headers[mark])))
            if needed <= find_fields(headers[delimiter]).keys():
                return "table", _records(path, number, headers[delimiter], delimiter, lines)
            if _FILE_FIRST.match(line):  # rows above a header would be lost as its title
                break
    for number, line in filled:
        if (match := _TOKEN_ROW.match(line)) and (match[1] == "\t" or _FILE_ANYWHERE.search(line)):
            records = _records(path, number - 1, ["image", "caption"], match[1], lines)
            return "Flickr token file", map(_without_number, records)
        cells = line.split("\t")  # Conceptual Captions' labelled files have further columns
        header = ["image" if ADDRESS.fullmatch(cell.strip(' "')) else "caption" for cell in cells[:2]]
        if sorted(header) == ["caption", "image"]:
            header += ["other"] * len(cells[2:])
            return "captions with addresses", _records(path, number - 1, header, "\t", lines)
        if _FILE_ANYWHERE.search(line):  # a row, so neither a title nor a plain caption
            break
    else:
        if not named_table:
            return None
    raise InputError(
        f"{path}, line {filled[0][0]}: a table needs a header that names its columns, such as 'image' and "
        f"'caption'; found {filled[0][1][:80]!r}"
    )


def read_spreadsheet(path: Path) -> Iterator[Record]:
    """The records of the one sheet with captions, or of a sheet for each split."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except (CalamineError, OSError) as error:
        raise InputError(f"{path}: truncated, or not a spreadsheet ({error})") from error
    tables, failures = {}, []
    for name, rows in sheets.items():
        lines = list(enumerate(map(_as_line, rows), start=1))
        try:
            if any(line.strip() for _, line in lines) and (table := read_table(path, lines)):
                tables[name] = table[1]
        except InputError as error:  # a sheet of notes
            failures.append(error)
    if not tables and failures:
        raise failures[0]
    splits = {name: SPLIT_NAMES.get(name.strip().lower()) for name in tables}
    if len(tables) > 1 and not all(splits.values()):
        raise InputError(f"{path}: the sheets {list(tables)} all hold captions; keep one, or name them by split")
    return (Record(caption, split or splits[name]) for name, own in tables.items() for caption, split in own)


def _as_line(row: list) -> str:
    cells = (int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row)
    line = io.StringIO()
    csv.writer(line, delimiter="\t", lineterminator="").writerow(" ".join(str(cell).splitlines()) for cell in cells)
    return line.getvalue()


def _without_number(record: Record) -> Record:
    if not (match := re.fullmatch(r"(.+)#\d+", record.caption.image or "")):
        raise InputError(f"{record.caption.place}: expected <image>#<number>, a tab and the caption")
    return Record(replace(record.caption, image=match[1]))


def _records(path: Path, header_line: int, header: list[str], delimiter: str, lines: Lines) -> Iterator[Record]:
    header = _trimmed(header)
    names, fields = [name.lower() for name in header], find_fields(header)
    for index in fields.values():
        if names.count(names[index]) > 1:
            raise InputError(f"{path}, line {header_line}: two columns are named {header[index]!r}")
    for number, raw in _rows(path, islice(lines, header_line, None), delimiter, len(header), fields.get("image")):
        place, row = f"{path}, line {number}", _trimmed(raw)
        if not row or [cell.lower() for cell in row] == names:  # tables joined end to end repeat their header
            continue
        if names == _KAGGLE and len(row) == 2:  # one row of Kaggle's results.csv lacks its second pipe
            row = [row[0], *row[1].split(maxsplit=1)]
        if len(row) > len(header):
            if fields["caption"] != len(header) - 1 or delimiter == "\t":
                raise InputError(
                    f"{place}: {len(row)} cells under {len(header)} columns; put a caption with {delimiter!r} in quotes"
                )
            row[len(header) - 1 :] = [f"{delimiter} ".join(row[len(header) - 1 :])]  # an unquoted delimiter
        row += [""] * (len(header) - len(row))
        cells = {field: row[index] for field, index in fields.items()}
        yield from make_records(place, _listed(cells["caption"], place), cells.get("image"), cells.get("split"))


def _listed(cell: str, place: str) -> list[str] | str:
    """The captions of a cell that holds a list of them, or else the cell."""
    if not _LIST.fullmatch(cell):
        return "" if cell == "[]" else cell
    try:
        return json.loads(cell)
    except ValueError:
        try:  # one string at a time, for NumPy leaves out the commas
            return [ast.literal_eval(text.replace("\n", " ")) for text in re.findall(_STRING, cell)]
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{place}: the list of captions has a bad escape ({error})") from error


def _rows(
    path: Path, lines: Iterator[tuple[int, str]], delimiter: str, width: int, image: int | None
) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line that it starts on. A line whose quotation mark is only text is split as it stands."""
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line[1] + "\n"

    while True:
        taken.clear()
        try:
            row = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True), None)
            if len(taken) > 1 and _are_rows([line for _, line in taken], delimiter, width, image):
                raise csv.Error("it swallows the rows below")
        except csv.Error as error:
            number, line = taken[0]
            # Tables with tabs or pipes are often written with no quoting at all.
            if delimiter not in "\t|" and (len(taken) > 1 or line.count('"') % 2):
                raise InputError(f"{path}, line {number}: a quotation mark is out of place ({error})") from error
            row = line.split(delimiter)
            again.extendleft(reversed(taken[1:]))
        if row is None:
            return
        yield taken[0][0], row


def _are_rows(lines: list[str], delimiter: str, width: int, image: int | None) -> bool:
    """Whether lines that quotation marks join are rows each: the first and the last have every column, alike."""
    if any(map(_FILE_FIRST.match, lines[1:])):
        return True
    first, last = lines[0].split(delimiter), lines[-1].split(delimiter)
    if width == 1 or min(len(first), len(last)) < width:
        return False
    if image is None:
        return len(first) == len(last) == width
    shapes = {re.sub(r"\w+", lambda run: "a" if run[0].isalpha() else "0", row[image].strip()) for row in (first, last)}
    return len(shapes) == 1


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
