"""Finding the caption files in a user's folder, among whatever else lies there."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cliora.corpus.decoding import TextFile, inner_suffix
from cliora.corpus.files import IdList, plain_records, read_caption_file
from cliora.corpus.pictures import SUFFIXES, files_within
from cliora.corpus.records import SPLIT_NAMES, Record, make_record
from cliora.corpus.tables import SPREADSHEETS
from cliora.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".token", ".txt", ".mrg", ".psd", *SPREADSHEETS)
# What lies beside captions in the common downloads, and holds none.
_OTHER_FILES = re.compile(
    r"^\.|^~\$|readme|licen[cs]e|instances_|keypoints|lemma|images\.txt$|annotations\.txt$|detection_dict|vocab",
    re.IGNORECASE,
)
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])")
# An id, the image's size, and then base64: after the number of boxes, or in LXMERT's files at once.
_FEATURE_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*[^\t\n]+(\t\d+){2,3}\t(b')?([A-Za-z0-9+/]{20}|[A-Za-z0-9+/]{11}=)")
CaptionFiles = dict[Path, tuple[str, list[Record]]]


def split_in_name(path: Path) -> str | None:
    match = _SPLIT_IN_NAME.search(path.stem.lower())
    return SPLIT_NAMES[match[1]] if match else None


def split_in_folders(name: str) -> str | None:
    """The split of ``test/0.png``, as in a Hugging Face image folder."""
    folders = name.lower().replace("\\", "/").split("/")[:-1] if "://" not in name else ()
    return next((SPLIT_NAMES[folder] for folder in reversed(folders[-2:]) if folder in SPLIT_NAMES), None)


def is_feature_table(path: Path) -> bool:
    """Whether `path` is bottom-up-attention's TSV, or LXMERT's."""
    with path.open("rb") as file:
        return _FEATURE_ROW.match(file.read(400)) is not None


def read_caption_files(folder: Path, encoding: str | None) -> tuple[CaptionFiles, list[str]]:
    """The one caption file, or one for each split or image, and why each other file was passed over.

    Files that name images are preferred to those that do not, and the folder itself to the folders in it.
    """
    everything = files_within(folder)
    sidecars = _sidecars(everything)
    passed_over: dict[Path, str] = {}
    chosen: CaptionFiles = {}
    failures = []
    for depth in (1, 2):
        read = {}
        for path in (path for path in everything if len(path.parts) == len(folder.parts) + depth):
            if path in sidecars or not _may_hold_captions(path):
                continue
            try:
                read[path] = read_caption_file(path, encoding=encoding)
                passed_over[path] = f"{path}: names no images, so it was not read as captions"
            except InputError as error:
                meant = split_in_name(path) or re.search("caption|^metadata", path.name.lower())
                if meant and not isinstance(error, IdList):  # surely part of the corpus
                    raise
                failures.append(error)
                if not meant:  # a split's list of ids is used
                    passed_over[path] = f"{error}; so it was not read as captions"
        illustrated = {path: found for path, found in read.items() if any(r.caption.image for r in found[1])}
        chosen = illustrated or chosen or read
        if illustrated:
            break
    else:
        if sidecars:
            return {folder: _read_sidecars(sidecars, folder, encoding)}, list(passed_over.values())
        if failures:  # the file that was meant may be the one that failed
            raise failures[0]
    if not chosen:
        raise InputError(f"{folder}: not a corpus. It has no Sentences/ and no caption file ({', '.join(_SUFFIXES)}).")
    names = {path: path.relative_to(folder).as_posix() for path in chosen}
    if len(chosen) > 1 and not all(split_in_name(path) or split_in_folders(name) for path, name in names.items()):
        first, second, *_ = names.values()
        raise InputError(f"{folder}: {first} and {second} both hold captions; give the file to use")
    for path, name in names.items():
        if split := split_in_folders(name):
            chosen[path] = chosen[path][0], _within(path.parent, chosen[path][1], split)
    return chosen, [reason for path, reason in passed_over.items() if path not in chosen]


def _within(folder: Path, records: list[Record], split: str) -> list[Record]:
    """The records of a split's own folder. If the images lie there too, each such folder may have its own 0.png."""
    has_images, found = any(path.suffix.lower() in SUFFIXES for path in files_within(folder)), []
    for caption, own in records:
        if has_images and caption.image and not split_in_folders(caption.image):
            caption = replace(caption, image=f"{folder.name}/{caption.image}")
        found.append(Record(caption, own or split))
    return found


def _may_hold_captions(path: Path) -> bool:
    if inner_suffix(path) not in _SUFFIXES or _OTHER_FILES.search(path.name) or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) != b"8BPS" and not is_feature_table(path)  # Photoshop also writes .psd


def _sidecars(paths: Iterable[Path]) -> dict[Path, Path]:
    """Each text file that is named after an image beside it, with that image."""
    paths = [path for path in paths if not path.name.startswith(".")]
    images = {key: path for path in paths if path.suffix.lower() in SUFFIXES for key in (path.with_suffix(""), path)}
    texts = (path for path in paths if path.suffix.lower() in (".txt", ".caption"))
    return {path: images[path.with_suffix("")] for path in texts if path.with_suffix("") in images}


def _read_sidecars(sidecars: dict[Path, Path], folder: Path, encoding: str | None) -> tuple[str, list[Record]]:
    records = []
    for path, image in sidecars.items():
        name = image.relative_to(folder).as_posix()
        own = list(plain_records(TextFile(path, encoding))) or [make_record(str(path), "")]
        records += [Record(replace(caption, image=name)) for caption, _ in own]
    if not any(character.isalpha() for caption, _ in records for token in caption.tokens for character in token):
        raise InputError(f"{next(iter(sidecars))}: the text files beside the images hold numbers, not captions")
    return "a text file beside each image", records
