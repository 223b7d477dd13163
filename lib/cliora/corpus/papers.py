"""The data folders of CLIORA's release, VC-PCFG, VG-NSL and SCAN: one file a split, with features in arrays."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cliora.corpus.decoding import TextFile, read_lines
from cliora.corpus.files import plain_records, read_caption_file
from cliora.corpus.pictures import Picture, find_pictures
from cliora.corpus.types import SPLITS, Caption, Phrase
from cliora.errors import InputError

if TYPE_CHECKING:  # NumPy is imported only for the folders that need it, so that commands start quickly
    import numpy as np

_CAPTION_FILES = ("flickr_{}.json", "{}_gold_caps.json", "{}_caps.json", "{}_caps.txt", "coco_{}.json")
_CAPTIONS_PER_IMAGE = 5


def split_file(folder: Path, split: str, *patterns: str) -> Path | None:
    """The first of `patterns` that exists for this split. ``dev`` is another name for ``val``."""
    names = ("val", "dev") if split == "val" else (split,)
    candidates = (folder / pattern.format(name) for pattern in patterns for name in names)
    return next((path for path in candidates if path.is_file()), None)


def read_split_files(folder: Path, encoding: str | None) -> tuple[dict[str, list[Caption]], dict[str, Picture]]:
    """Captions by split and pictures by id; both empty if the folder is not of this kind."""
    splits: dict[str, list[Caption]] = {}
    vectors: dict[str, tuple[Path, int]] = {}
    for split in SPLITS:
        if not (path := split_file(folder, split, *_CAPTION_FILES)):
            continue
        plain = path.suffix == ".txt"
        records = plain_records(TextFile(path, encoding)) if plain else read_caption_file(path, encoding=encoding)[1]
        captions = [record.caption for record in records]
        if path.name.startswith("flickr_"):
            splits[split] = _flickr(folder, split, captions)
        else:
            splits[split] = _by_position(folder, split, captions, vectors)
    images = dict.fromkeys(c.image for captions in splits.values() for c in captions if c.image)
    pictures = find_pictures(images, folder)
    return splits, {image: replace(picture, vector=vectors.get(image)) for image, picture in pictures.items()}


def _flickr(folder: Path, split: str, captions: list[Caption]) -> list[Caption]:
    from cliora.pickles import read_pickled_dict

    listing = split_file(folder, split, "{}.txt") or folder / f"{split}.txt"
    ids = read_lines(listing)
    if len(ids) != len(captions):
        raise InputError(f"{listing}: {len(ids)} lines for {len(captions)} captions")
    source = split_file(folder, split, "gt_anno_{}.pkl")
    annotations = read_pickled_dict(source) if source else {}
    found = []
    for (number, line), caption in zip(ids, captions, strict=True):
        if len(fields := line.split()) != 2:
            raise InputError(f"{listing}, line {number}: expected an image id and a sentence id")
        key = "_".join(fields)
        try:
            entries = annotations[key][0].values() if key in annotations else ()
            phrases = [Phrase((int(i), int(j)), (_box(box),)) for i, j, box in entries]
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{source}, entry {key}: expected [{{key: (start, end, box)}}, mask]") from error
        for (i, j), _ in phrases:
            if not 0 <= i < j <= len(caption.tokens):
                raise InputError(f"{source}, entry {key}: ({i}, {j}) is no span of {len(caption.tokens)} tokens")
        found.append(replace(caption, image=fields[0], phrases=tuple(sorted(phrases))))
    return found


def _box(corners: object) -> tuple[float, float, float, float]:
    import numpy as np

    x1, y1, x2, y2 = np.asarray(corners, float).ravel().tolist()
    return x1, y1, x2, y2


def _by_position(
    folder: Path, split: str, captions: list[Caption], vectors: dict[str, tuple[Path, int]]
) -> list[Caption]:
    """Captions whose image is given by their position: five to an image, or one."""
    listing, array = split_file(folder, split, "id_list/{}.txt"), split_file(folder, split, "{}_ims.npy")
    rows = len(open_array(array, (2, 3))) if array else 0
    names = [line for _, line in read_lines(listing)] if listing else [f"{split}-{row}" for row in range(rows)]
    if not names:
        return captions
    for source, count in ((listing, len(names)), (array, rows)):
        if source and len(captions) not in (count, count * _CAPTIONS_PER_IMAGE):
            raise InputError(f"{source}: {count} images for {len(captions)} captions; expected one or five each")
    images = [names[index * len(names) // len(captions)] for index in range(len(captions))]
    if array:
        table = open_array(array, (2, 3))
        for index in range(len(captions)):
            row = index * rows // len(captions)
            # With a row for each caption, an image's rows repeat. Its captions must not become negatives.
            if not listing and rows == len(captions) and row and (table[row] == table[row - 1]).all():
                images[index] = images[index - 1]
            vectors.setdefault(images[index], (array, row))
    return [replace(caption, image=image) for caption, image in zip(captions, images, strict=True)]


def open_array(path: Path, dimensions: tuple[int, ...] = (2,)) -> "np.ndarray":
    """A ``.npy`` file with one of these numbers of dimensions, mapped and not read."""
    import numpy as np

    try:
        array = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: missing, truncated, or not an array of numbers ({error})") from error
    if array.ndim not in dimensions:
        raise InputError(f"{path}: expected rows of features, not an array of shape {array.shape}")
    return array
