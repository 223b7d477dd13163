"""Recognising one file of captions by its content."""

import re
from pathlib import Path

from cliora.corpus.json_captions import read_json_captions
from cliora.corpus.records import Record, make_record
from cliora.corpus.tables import read_table
from cliora.corpus.text import read_text
from cliora.corpus.trees import numbered_trees
from cliora.errors import InputError


def read_caption_file(path: Path) -> tuple[str, list[Record]]:
    """The kind of file that `path` is, and its captions in order."""
    text = read_text(path)
    start = text.strip()
    if not start:
        raise InputError(f"{path}: holds no captions")
    if re.match(r'\{\s*["}]|\[\s*["{\[]', start) or path.suffix.lower() in (".json", ".jsonl"):
        kind, records = read_json_captions(path, text)
    elif start.startswith(("<?xml", "<!DOCTYPE", "<html", "<annotation", "[/EN#")):
        raise InputError(f"{path}: is markup, not captions; for Flickr30k Entities, give the corpus's folder")
    elif start.startswith("(") and _mostly_brackets(start):
        kind, records = "bracketed trees", [Record(caption) for _, caption in numbered_trees(path)]
    else:
        kind, records = read_table(path, text) or ("one caption a line", plain_records(path, text))
    if not records:
        raise InputError(f"{path}: holds no captions")
    return kind, records


def plain_records(path: Path, text: str) -> list[Record]:
    lines = enumerate(text.split("\n"), start=1)
    return [make_record(f"{path}, line {number}", line) for number, line in lines if line.strip()]


def _mostly_brackets(text: str) -> bool:
    """Tells trees from captions of which the first happens to open with a remark in brackets."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    return text.count("(") > len(lines) or 2 * sum(line.endswith(")") for line in lines) > len(lines)
