"""Captions in delimited text: any table with a caption column, both Kaggle tables, and Flickr's token files."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cliora.corpus.records import Record, find_fields, make_record
from cliora.errors import InputError

_DELIMITERS, _TITLE_LINES = ",;\t|", 30
_TOKEN_ROW = re.compile(r'"?(?:\S+|[^\t,;|]+\.\w+)#\d+"?([\t,;|])')  # <image>#<number>, then a delimiter
_FILE_FIRST = re.compile(r'"?\S+\.(jpe?g|png)"?\s*[,;\t|]', re.IGNORECASE)
_FILE_ANYWHERE = re.compile(r'\S\.(jpe?g|png)(#\d|"?\s*[,;\t|])|[,;\t|]\s*\S+\.(jpe?g|png)"?$', re.IGNORECASE)
_KAGGLE = ["image_name", "comment_number", "comment"]


def read_table(path: Path, text: str) -> tuple[str, list[Record]] | None:
    """The table's kind and its records, or None if `text` is no table."""
    lines = text.split("\n")
    filled = [(number, line.strip()) for number, line in enumerate(lines, start=1) if line.strip()]
    named_table = path.suffix.lower() in (".csv", ".tsv")
    # In a plain file, only the pair of columns tells a header from a caption that begins "Text, ...".
    for needed in ({"caption", "image"}, {"caption"})[: 1 + named_table]:
        for number, line in filled[:_TITLE_LINES]:
            headers = {
                mark: next(csv.reader([line[:10_000]], delimiter=mark, skipinitialspace=True)) for mark in _DELIMITERS
            }
            delimiter = max(_DELIMITERS, key=lambda mark: (len(find_fields(headers[mark])), len(headers[mark])))
            if needed <= find_fields(headers[delimiter]).keys():
                return "table", list(_records(path, number, headers[delimiter], delimiter, lines[number:]))
            if _FILE_FIRST.match(line):  # rows above a header would be lost as its title
                break
    for number, line in filled[:_TITLE_LINES]:
        if (match := _TOKEN_ROW.match(line)) and (match[1] == "\t" or _FILE_ANYWHERE.search(line)):
            records = _records(path, number - 1, ["image", "caption"], match[1], lines[number - 1 :])
            return "Flickr token file", list(map(_without_number, records))
        if _FILE_ANYWHERE.search(line):  # a row, so neither a title nor a plain caption
            break
    else:
        if not named_table:
            return None
    raise InputError(
        f"{path}, line {filled[0][0]}: a table needs a header that names its columns, such as 'image' and "
        f"'caption'; found {filled[0][1][:80]!r}"
    )


def _without_number(record: Record) -> Record:
    if not (match := re.fullmatch(r"(.+)#\d+", record.caption.image or "")):
        raise InputError(f"{record.caption.place}: expected <image>#<number>, a tab and the caption")
    return Record(replace(record.caption, image=match[1]))


def _records(path: Path, header_line: int, header: list[str], delimiter: str, lines: list[str]) -> Iterator[Record]:
    header = _trimmed(header)
    names, fields = [name.lower() for name in header], find_fields(header)
    for index in fields.values():
        if names.count(names[index]) > 1:
            raise InputError(f"{path}, line {header_line}: two columns are named {header[index]!r}")
    for offset, raw in _rows(path, header_line, delimiter, lines):
        place, row = f"{path}, line {header_line + offset}", _trimmed(raw)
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
        yield make_record(place, cells["caption"], cells.get("image"), cells.get("split"))


def _rows(path: Path, header_line: int, delimiter: str, lines: list[str]) -> list[tuple[int, list[str]]]:
    """Each row, with the line that it starts on, counted from the header."""
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, start = [], 1
    try:
        for row in reader:
            if any(_FILE_FIRST.match(line) for cell in row for line in cell.split("\n")[1:]):
                raise csv.Error("it swallows the rows below")
            rows.append((start, row))
            start = reader.line_num + 1
    except csv.Error as error:
        if delimiter in "\t|":  # such files are often written with no quoting at all
            return [(offset, line.split(delimiter)) for offset, line in enumerate(lines, start=1)]
        raise InputError(f"{path}, line {header_line + start}: a quotation mark is out of place ({error})") from error
    return rows


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
