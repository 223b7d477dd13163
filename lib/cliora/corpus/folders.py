"""Finding the caption files in a user's folder, among whatever else lies there."""

import re
from pathlib import Path

from cliora.corpus.files import read_caption_file
from cliora.corpus.records import SPLIT_NAMES, Record
from cliora.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".token", ".txt")
# What lies beside captions in the common downloads, and holds none.
_OTHER_FILES = re.compile(
    r"readme|licen[cs]e|instances_|keypoints|lemma|images\.txt$|annotations\.txt$|detection_dict|vocab", re.IGNORECASE
)
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])")
CaptionFiles = dict[Path, tuple[str, list[Record]]]


def split_in_name(path: Path) -> str | None:
    match = _SPLIT_IN_NAME.search(path.stem.lower())
    return SPLIT_NAMES[match[1]] if match else None


def is_feature_table(path: Path) -> bool:
    """Whether `path` is bottom-up-attention's TSV: an id, three whole numbers, then base64."""
    with path.open("rb") as file:
        return re.match(rb"(\xef\xbb\xbf)?\s*[^\t\n]+(\t\d+){3}\t(b')?[A-Za-z0-9+/]{20}", file.read(400)) is not None


def read_caption_files(folder: Path) -> tuple[CaptionFiles, list[str]]:
    """The one caption file, or one for each split, and why each other file was passed over.

    Files that name images are preferred to those that do not, and the folder itself to the folders in it.
    """
    passed_over: dict[Path, str] = {}
    chosen: CaptionFiles = {}
    failures = []
    for pattern in ("*", "*/*"):
        read = {}
        for path in filter(_may_hold_captions, sorted(folder.glob(pattern))):
            try:
                read[path] = read_caption_file(path)
                passed_over[path] = f"{path}: names no images, so it was not read as captions"
            except InputError as error:
                if split_in_name(path) or "caption" in path.name.lower():  # surely meant as part of the corpus
                    raise
                failures.append(error)
                passed_over[path] = f"{error}; so it was not read as captions"
        illustrated = {path: found for path, found in read.items() if any(r.caption.image for r in found[1])}
        chosen = illustrated or chosen or read
        if illustrated:
            break
    else:
        if failures:  # the file that was meant may be the one that failed
            raise failures[0]
    if not chosen:
        raise InputError(f"{folder}: not a corpus. It has no Sentences/ and no caption file ({', '.join(_SUFFIXES)}).")
    if len(chosen) > 1 and not all(map(split_in_name, chosen)):
        first, second, *_ = chosen
        raise InputError(f"{folder}: {first.name} and {second.name} both hold captions; give the file to use")
    return chosen, [reason for path, reason in passed_over.items() if path not in chosen]


def _may_hold_captions(path: Path) -> bool:
    if path.suffix.lower() not in _SUFFIXES or path.name.startswith(".") or _OTHER_FILES.search(path.name):
        return False
    return path.is_file() and not is_feature_table(path)
