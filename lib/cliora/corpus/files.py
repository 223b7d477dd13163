"""Recognising one file of captions by its content."""

import re
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

from cliora.corpus.decoding import TextFile, inner_suffix
from cliora.corpus.json_captions import read_json_captions
from cliora.corpus.records import Record, find_fields, make_record
from cliora.corpus.segmenting import CJK
from cliora.corpus.tables import IMAGE_SUFFIX, SPREADSHEETS, read_spreadsheet, read_table
from cliora.corpus.text import UNSPACED
from cliora.corpus.trees import REMARKS, stream_trees
from cliora.errors import InputError
from cliora.progress import log

_SAMPLE = 200  # the lines or captions that a file is judged by
_ID = rf"-?\d[\d.]*+|(?=[^\s,;]*\d{{3}})[\w./\\#-]++|\S+{IMAGE_SUFFIX}"
_IDS = re.compile(rf"(?:(?:{_ID})(?:[\s,;]+|$))++", re.ASCII)
_NAMED_LINE = re.compile(rf"(\S+{IMAGE_SUFFIX})(?:#\d+)?(?:\s*:\s*| +)(?![,;|\s])(.*)")


class IdList(InputError):
    """The file lists images and holds no text."""


def read_caption_file(path: Path, *, encoding: str | None = None) -> tuple[str, list[Record]]:
    """The kind of file that `path` is, and its captions in order."""
    kind, records = stream_caption_file(path, encoding)
    return kind, list(records)


def stream_caption_file(path: Path, encoding: str | None) -> tuple[str, Iterator[Record]]:
    """As `read_caption_file`, but a file of lines is read as its captions are asked for."""
    if path.suffix.lower() in SPREADSHEETS:
        kind, records = "table", read_spreadsheet(path)
    else:
        kind, records = _recognise(TextFile(path, encoding))
    if not (sample := list(islice(records, _SAMPLE))):
        raise InputError(f"{path}: holds no captions")
    runs = [c for c, _ in sample if any(len(UNSPACED.findall(CJK.sub("", token))) > 6 for token in c.tokens)]
    if 2 * len(runs) > len(sample):  # Thai, for one, has no segmenter here
        log.warning("%s: the text has no spaces, so whole clauses count as words; segment it first", runs[0].place)
    return kind, chain(sample, records)


def _recognise(file: TextFile) -> tuple[str, Iterator[Record]]:
    path, lines = file.path, [line for _, line in islice(file.filled(), _SAMPLE)]
    start = " ".join(lines[:2])
    if not lines:
        raise InputError(f"{path}: holds no captions")
    if re.match(r'\{\s*["}]|\[\s*["{\[]', start) or inner_suffix(path) in (".json", ".jsonl"):
        return read_json_captions(file)
    if start.startswith(("<?xml", "<!DOCTYPE", "<html", "<annotation", "[/EN#")):
        raise InputError(f"{path}: is markup, not captions; for Flickr30k Entities, give the corpus's folder")
    if _are_trees(list(dropwhile(lambda line: line.startswith(REMARKS), lines))):
        return "bracketed trees", (Record(caption) for _, caption in stream_trees(file))
    headed = "caption" in find_fields(re.split(r"[,;\t|]", lines[0]))
    if 2 * sum(bool(_IDS.fullmatch(line[:200])) for line in lines) > len(lines) and not headed:
        raise IdList(
            f"{path}: holds ids or numbers, such as {lines[-1][:40]!r}, and no captions. "
            "Flickr30k Entities' lists of image ids need its Sentences/ folder beside them"
        )
    if 2 * sum(bool(_NAMED_LINE.match(line)) for line in lines) > len(lines):
        return "an image and its caption a line", _named_records(file)
    return read_table(path, file) or ("one caption a line", plain_records(file))


def plain_records(file: TextFile) -> Iterator[Record]:
    return (make_record(f"{file.path}, line {number}", line) for number, line in file.filled())


def _named_records(file: TextFile) -> Iterator[Record]:
    for number, line in file.filled():
        match = _NAMED_LINE.match(line)
        yield make_record(f"{file.path}, line {number}", *((match[2], match[1]) if match else (line, "")))


def _are_trees(lines: list[str]) -> bool:
    """Tells trees from captions of which the first happens to open with a remark in brackets."""
    if not lines or not lines[0].startswith("("):
        return False
    opened, ended = sum(line.count("(") for line in lines), sum(line.endswith(")") for line in lines)
    return opened > len(lines) or 2 * ended > len(lines)
