"""Recognising a file of captions by its content, and finding such files among whatever else lies in a folder."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path

from cliora.corpus.decoding import TextFile, inner_suffix
from cliora.corpus.json_captions import read_json_captions
from cliora.corpus.pictures import SUFFIXES, files_within
from cliora.corpus.splits import is_list_name, split_in_folders, split_in_name
from cliora.corpus.tables import (
    IMAGE_SUFFIX,
    SAMPLE,
    SPREADSHEETS,
    find_fields,
    make_captions,
    read_spreadsheet,
    read_table,
)
from cliora.corpus.trees import REMARKS, stream_trees
from cliora.corpus.types import Caption
from cliora.errors import InputError

_ID = rf"-?\d[\d.]*+|(?=[^\s,;]*\d{{3}})[\w./\\#-]++|\S+{IMAGE_SUFFIX}"
_IDS = re.compile(rf"(?:(?:{_ID})(?:[\s,;]+|$))++", re.ASCII)
_TABLE_ROW = re.compile(rf'\S#\d+\t|\S{IMAGE_SUFFIX}(#\d|"?\s*[,;\t|])|[,;\t|]\s*\S+{IMAGE_SUFFIX}"?$')
_FILE, _ADDRESS = rf"(?P<image>[^\t,;|]+?{IMAGE_SUFFIX})", r'"?(?P<image>(?i:https?)://[^\s"]+)"?'
# The layouts that need no header: each one's name, and the pattern of its lines.
_LINE_LAYOUTS = (
    ("Flickr token file", r'"?(?P<image>[^\s,;|]+?|[^\t,;|]+?\.\w+)(#enc)?#\d+"?([\t,;| ]|$)(?P<caption>[^\t]*)'),
    ("Kaggle's Flickr30k table", rf"{_FILE}\| \d[| ](?P<caption>.*)"),  # one of its rows lacks the second pipe
    ("captions with addresses", rf"(?P<caption>[^\t]*)\t *{_ADDRESS} *(\t.*)?"),
    ("captions with addresses", rf"{_ADDRESS} *\t(?P<caption>[^\t]*)(\t.*)?"),
    ("an image and its caption a line", rf"(?P<image>\S+{IMAGE_SUFFIX})(\s*:\s*| +|$)(?![,;|\s])(?P<caption>.*)"),
)
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".token", ".txt", ".mrg", ".psd", *SPREADSHEETS)
# What lies beside captions in the common downloads, and holds none.
_OTHER_FILES = r"^\.|^~\$|readme|licen[cs]e|instances_|keypoints|lemma|(images|annotations)\.txt$|detection_dict|vocab"
# An id, the image's size, and then base64: after the number of boxes, or in LXMERT's files at once.
_FEATURE_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*[^\t\n]+(\t\d+){2,3}\t(b')?([A-Za-z0-9+/]{20}|[A-Za-z0-9+/]{11}=)")


class IdList(InputError):
    """The file lists images and holds no text."""


def read_caption_file(path: Path, *, encoding: str | None = None) -> tuple[str, Iterator[Caption]]:
    """The kind of file that `path` is, and its captions in order, which are tokenised as they are asked for."""
    spreadsheet = path.suffix.lower() in SPREADSHEETS
    kind, captions = ("table", read_spreadsheet(path)) if spreadsheet else _recognise(TextFile(path, encoding))
    if (first := next(captions, None)) is None:
        raise InputError(f"{path}: holds no captions")
    return kind, chain([first], captions)


def _recognise(file: TextFile) -> tuple[str, Iterator[Caption]]:
    path = file.path
    if not (lines := [line for _, line in islice(file.filled(), SAMPLE)]):
        raise InputError(f"{path}: holds no captions")
    if re.match(r'\{\s*["}]|\[\s*["{\[]', " ".join(lines[:2])) or inner_suffix(path) in (".json", ".jsonl"):
        return read_json_captions(file)
    if lines[0].startswith(("<?xml", "<!DOCTYPE", "<html", "<annotation", "[/EN#", "#begin document")):
        raise InputError(f"{path}: is markup or CoNLL, not captions; for Flickr30k Entities, give the corpus's folder")
    if _are_trees(list(dropwhile(lambda line: line.startswith(REMARKS), lines))):
        return "bracketed trees", (caption for _, caption in stream_trees(file))
    headed = "caption" in find_fields(re.split(r"[,;\t|]", lines[0]))
    if 2 * sum(bool(_IDS.fullmatch(line[:200])) for line in lines) > len(lines) and not headed:
        raise IdList(
            f"{path}: holds ids or numbers, such as {lines[-1][:40]!r}, and no captions. "
            "Flickr30k Entities' lists of image ids need its Sentences/ folder beside them"
        )
    if not lines[0].startswith("image_name| comment_number|") and (table := read_table(file)):  # Kaggle's is below
        return "table", table
    for kind, pattern in _LINE_LAYOUTS:
        if 2 * sum(bool(re.fullmatch(pattern, line)) for line in lines) >= len(lines):
            return kind, _matching_lines(file, kind, re.compile(pattern))
    if inner_suffix(path) in (".csv", ".tsv") or any(map(_TABLE_ROW.search, lines)):
        raise InputError(
            f"{path}, line {next(file.filled())[0]}: a table needs a header that names its columns 'image' and "
            f"'caption'; add one, or rename the columns. Found {lines[0][:80]!r}"
        )
    return "one caption a line", plain_captions(file)


def plain_captions(file: TextFile, image: str | None = None) -> Iterator[Caption]:
    for number, line in file.filled():
        yield from make_captions(f"{file.path}, line {number}", line, image)


def _matching_lines(file: TextFile, kind: str, pattern: re.Pattern) -> Iterator[Caption]:
    """Above the first line that matches may stand a title."""
    started = False
    for number, line in file.filled():
        if match := pattern.fullmatch(line):
            started = True
            yield from make_captions(f"{file.path}, line {number}", **match.groupdict())
        elif line.strip(",;|\t") and (started or _TABLE_ROW.search(line)):
            raise InputError(f"{file.path}, line {number}: expected an image and a caption, as in the rest ({kind})")


def _are_trees(lines: list[str]) -> bool:
    """Tells trees from captions of which the first happens to open with a remark in brackets."""
    opened, ended = sum(line.count("(") for line in lines), sum(line.endswith(")") for line in lines)
    if lines and lines[0].startswith("("):
        return opened > len(lines) or 2 * ended > len(lines)
    return 2 * sum(line.endswith("))") for line in lines) > len(lines)  # so that what stands above them is refused


def read_caption_files(folder: Path, encoding: str | None) -> tuple[str, dict[Path, list[Caption]], list[str]]:
    """The layout; the one caption file, or one for each split; and why each other file was passed over.

    Files that name images are preferred to those that do not, and the folder itself to the folders in it.
    """
    everything = [path for path in files_within(folder) if not path.name.startswith(".")]
    images = {key: p for p in everything if p.suffix.lower() in SUFFIXES for key in (p, p.with_suffix(""))}
    texts = (path for path in everything if path.suffix.lower() in (".txt", ".caption"))
    sidecars = {path: images[path.with_suffix("")] for path in texts if path.with_suffix("") in images}
    chosen: dict[Path, list[Caption]] = {}
    kinds, failures = {}, {}
    for pattern in ("*", "*/*"):
        read = {}
        for path in filter(_may_hold_captions, sorted(set(folder.glob(pattern)) - sidecars.keys())):
            try:
                kind, captions = read_caption_file(path, encoding=encoding)
                kinds[path], read[path] = kind, list(captions)
            except InputError as error:
                meant = split_in_name(path) or re.search("caption|^metadata", path.name.lower())
                if meant and not (isinstance(error, IdList) and is_list_name(path)):  # surely part of the corpus
                    raise
                failures[path] = error
        illustrated = {path: own for path, own in read.items() if any(caption.image for caption in own)}
        chosen = illustrated or chosen or read
        if illustrated:
            break
    if sidecars and not illustrated:
        kinds[folder], chosen = "a text file beside each image", {folder: _read_sidecars(sidecars, folder, encoding)}
    elif failures and not illustrated:  # the file that was meant may be the one that failed
        raise next(iter(failures.values()))
    if not chosen:
        raise InputError(f"{folder}: not a corpus. It has no Sentences/ and no caption file ({', '.join(_SUFFIXES)}).")
    for path, own in chosen.items():
        if split := split_in_folders(path.relative_to(folder).as_posix()):
            # If the images lie in the split's own folder too, each such folder may have its own 0.png.
            prefix = f"{path.parent.name}/" if any(path.parent in image.parents for image in images) else ""
            names = (prefix + c.image if c.image and not split_in_folders(c.image) else c.image for c in own)
            chosen[path] = [replace(c, image=name, split=c.split or split) for c, name in zip(own, names, strict=True)]
        elif len(chosen) > 1 and not split_in_name(path):
            other = next(other for other in chosen if other != path)
            raise InputError(f"{folder}: {path.name} and {other.name} both hold captions; give the file to use")
    reasons = [str(error) for path, error in failures.items() if not is_list_name(path)]
    reasons += [f"{path}: names no images" for path in kinds if path not in chosen]
    return kinds[next(iter(chosen))], chosen, [f"{reason}; so it was not read as captions" for reason in reasons]


def is_feature_table(path: Path) -> bool:
    """Whether `path` is bottom-up-attention's TSV, or LXMERT's."""
    with path.open("rb") as file:
        return _FEATURE_ROW.match(file.read(400)) is not None


def _may_hold_captions(path: Path) -> bool:
    named_so = inner_suffix(path) in _SUFFIXES and not re.search(_OTHER_FILES, path.name.lower())
    return named_so and path.is_file() and not is_feature_table(path)


def _read_sidecars(sidecars: dict[Path, Path], folder: Path, encoding: str | None) -> list[Caption]:
    """The captions in text files that are each named after the image beside them."""
    captions: list[Caption] = []
    for path, image in sidecars.items():
        name = image.relative_to(folder).as_posix()
        captions += list(plain_captions(TextFile(path, encoding), name)) or make_captions(str(path), "", name)
    if not any(map(str.isalpha, "".join(token for caption in captions for token in caption.tokens))):
        raise InputError(f"{next(iter(sidecars))}: the text files beside the images hold numbers, not captions")
    return captions
