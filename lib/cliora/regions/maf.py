"""Importing features in MAF's layout, which is also how CLIORA's release ships them."""

import json
import pickle
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cliora.corpus.text import read_text
from cliora.errors import InputError
from cliora.regions.store import Regions, RegionStore, write_store
from cliora.storage import file_fingerprint, fingerprint, require

_FEATURES, _INDEX, _DETECTIONS = "{}_features_compress.hdf5", "{}_imgid2idx.pkl", "{}_detection_dict.json"


def find_maf(corpus_folder: Path) -> Path | None:
    """The folder in which a corpus keeps MAF's files, if it has them."""
    folders = (corpus_folder / "regions", corpus_folder / "flickr_feat_maf", corpus_folder)
    return next((folder for folder in folders if any(folder.glob(_FEATURES.format("*")))), None)


def maf_fingerprint(folder: Path) -> str:
    files = [
        file for name in (_FEATURES, _INDEX, _DETECTIONS) for file in sorted(folder.glob(name.format("*")))
    ]
    return fingerprint([(file.name, file_fingerprint(file)) for file in files])


def import_maf(folder: str | Path, images: Sequence[str], path: str | Path, count: int = 36) -> RegionStore:
    """Copy the first `count` regions of each of `images` into a new store, from whichever split has them."""
    folder = Path(folder)
    splits = [
        file.name.removesuffix(_FEATURES.format("")) for file in sorted(folder.glob(_FEATURES.format("*")))
    ]
    wanted, rows = set(images), {}
    for split in splits:
        index = _read_index(folder / _INDEX.format(split))
        rows[split] = {image: row for image, row in index.items() if image in wanted}
        wanted -= rows[split].keys()
    if wanted:
        raise InputError(f"{folder}: has no features for {len(wanted)} image(s), such as {min(wanted)}")
    regions = (found for split in splits for found in _read_split(folder, split, rows[split]))
    ordered = [image for split in splits for image in rows[split]]
    write_store(Path(path), ordered, regions, count, f"imported/{maf_fingerprint(folder)}")
    return RegionStore(path)


class _DataOnly(pickle.Unpickler):
    """Builds containers and numbers. Nothing can be imported, so no code in the file can run."""

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is read")


def _read_index(path: Path) -> dict[str, int]:
    with require(path).open("rb") as file:
        try:
            return {str(image): int(row) for image, row in _DataOnly(file, encoding="latin1").load().items()}
        except (pickle.UnpicklingError, EOFError, AttributeError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"{path}: not a pickled dictionary from image id to row ({error})") from error


def _read_labels(path: Path) -> dict[str, tuple[str, ...]]:
    if not path.is_file():
        return {}
    try:
        return {image: tuple(entry["classes"]) for image, entry in json.loads(read_text(path)).items()}
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path}: not JSON that gives each image its 'classes' ({error})") from error


def _read_split(folder: Path, split: str, rows: Mapping[str, int]) -> Iterator[Regions]:
    path, labels = folder / _FEATURES.format(split), _read_labels(folder / _DETECTIONS.format(split))
    try:
        with h5py.File(path, "r", locking=False, rdcc_nbytes=1 << 27) as file:
            features, boxes, ranges = file["features"], file["bboxes"][:], file["pos_bboxes"][:]
            for image, row in rows.items():
                if not 0 <= row < len(ranges) or not 0 <= ranges[row, 0] < ranges[row, 1] <= len(features):
                    raise InputError(f"{path}: image {image} (row {row} of pos_bboxes) has no regions")
                own = slice(*ranges[row])
                yield Regions(np.asarray(boxes[own], np.float32), features[own], labels.get(image, ()))
    except (OSError, KeyError) as error:
        raise InputError(
            f"{path}: truncated, or without features, bboxes and pos_bboxes ({error})"
        ) from error
