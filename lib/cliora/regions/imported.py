"""Importing the features that a corpus brings: MAF's HDF5, bottom-up-attention's TSV, or the papers' arrays."""

import base64
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from cliora.corpus.folders import is_feature_table
from cliora.corpus.json_captions import parse_json
from cliora.corpus.papers import open_array
from cliora.corpus.pictures import Picture, image_key
from cliora.corpus.text import read_text
from cliora.errors import InputError
from cliora.pickles import read_pickled_dict
from cliora.regions.store import Regions, RegionStore, write_store
from cliora.storage import file_fingerprint, fingerprint

_HDF5, _INDEX, _DETECTIONS = "_features_compress.hdf5", "_imgid2idx.pkl", "_detection_dict.json"
Pictures = Mapping[str, Picture]
Entries = Iterator[tuple[str, Regions]]


@dataclass(frozen=True)
class Features:
    """Feature files of one kind, and the function that reads from them the pictures that they have."""

    files: list[Path]
    read: Callable[[list[Path], Pictures], Entries]

    @cached_property
    def name(self) -> str:
        """The files do not say what made them, so their content stands for their extractor."""
        return f"imported/{fingerprint([(file.name, file_fingerprint(file)) for file in self.files])}"

    @property
    def one_vector_each(self) -> bool:
        return self.read is _read_vectors

    def write(self, pictures: Pictures, path: Path, count: int) -> RegionStore:
        def complete() -> Entries:
            missing = set(pictures)
            for image, regions in self.read(self.files, pictures):
                if image in missing:
                    missing.remove(image)
                    yield image, regions
            if missing:
                folder = self.files[0].parent
                raise InputError(f"{folder}: has no features for {len(missing)} image(s), such as {min(missing)}")

        write_store(path, complete(), len(pictures), 1 if self.one_vector_each else count, self.name)
        return RegionStore(path)


def find_features(folder: Path, pictures: Pictures) -> Features | None:
    """The features in `folder` or in a folder within it, if there are any."""
    for own in (folder, *sorted(path for path in folder.iterdir() if path.is_dir())):
        if any(own.glob(f"*{_HDF5}")):
            return Features([f for end in (_HDF5, _INDEX, _DETECTIONS) for f in sorted(own.glob(f"*{end}"))], _read_maf)
        if tables := [path for path in sorted(own.glob("*.tsv*")) if path.is_file() and is_feature_table(path)]:
            return Features(tables, _read_tsv)
        if own.name == "det_feats" and (arrays := sorted(own.glob("*.npy"))):
            return Features(arrays, _read_arrays)
    arrays = sorted({picture.vector[0] for picture in pictures.values() if picture.vector})
    return Features(arrays, _read_vectors) if arrays else None


def import_features(folder: str | Path, pictures: Pictures, path: str | Path, count: int = 36) -> RegionStore:
    """Copy the first `count` regions of each of `pictures`, from the features in `folder`, into a new store."""
    features = find_features(Path(folder), pictures) if Path(folder).is_dir() else None
    if features is None:
        raise InputError(f"{folder}: has no features in MAF's layout, as a TSV file or as arrays")
    return features.write(pictures, Path(path), count)


def _by_key(pictures: Pictures) -> dict[str, str]:
    return {image_key(image): image for image in pictures}


def _read_maf(files: list[Path], pictures: Pictures) -> Entries:
    wanted = _by_key(pictures)
    for path in (path for path in files if path.name.endswith(_HDF5)):
        index, detections = (path.with_name(path.name.replace(_HDF5, end)) for end in (_INDEX, _DETECTIONS))
        rows = {str(key): row for key, row in read_pickled_dict(index).items() if image_key(str(key)) in wanted}
        labels = _read_labels(detections) if detections.is_file() else {}
        try:
            with h5py.File(path, "r", locking=False, rdcc_nbytes=1 << 27) as file:
                features, boxes, ranges = file["features"], file["bboxes"][:], file["pos_bboxes"][:]
                for key, row in rows.items():
                    if row not in range(len(ranges)) or not 0 <= ranges[row, 0] < ranges[row, 1] <= len(features):
                        raise InputError(f"{path}: image {key} (row {row!r} of pos_bboxes) has no regions")
                    own = slice(*map(int, ranges[row]))
                    yield wanted[image_key(key)], Regions(boxes[own], features[own], labels.get(key, ()))
        except (OSError, KeyError) as error:
            raise InputError(f"{path}: truncated, or without features, bboxes and pos_bboxes ({error})") from error


def _read_labels(path: Path) -> dict[str, tuple[str, ...]]:
    try:
        return {image: tuple(entry["classes"]) for image, entry in parse_json(read_text(path), path).items()}
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path}: does not give each image its 'classes'") from error


def _read_tsv(files: list[Path], pictures: Pictures) -> Entries:
    wanted = _by_key(pictures)
    for path in files:
        with path.open("rb") as file:  # gigabytes, so a line at a time
            for number, line in enumerate(file, start=1):
                fields = line.strip().split(b"\t")
                if (key := image_key(fields[0].decode("utf-8-sig", errors="replace"))) not in wanted:
                    continue
                try:
                    _, _, _, count, *encoded = fields
                    # Python 3 ports of the extractor write b'…' around the text.
                    decoded = (base64.b64decode(text.removeprefix(b"b'").rstrip(b"'")) for text in encoded)
                    boxes, features = (np.frombuffer(data, "<f4") for data in decoded)
                    regions = Regions(boxes.reshape(int(count), 4), features.reshape(int(count), -1))
                except ValueError as error:
                    raise InputError(
                        f"{path}, line {number}: truncated, or not image_id, image_w, image_h, num_boxes, boxes "
                        f"and features ({error})"
                    ) from error
                yield wanted[key], regions


def _read_arrays(files: list[Path], pictures: Pictures) -> Entries:
    """One file an image; each row is a region's features, then its four coordinates."""
    wanted = _by_key(pictures)
    for path in files:
        if (key := image_key(path.stem)) in wanted:
            rows = np.asarray(open_array(path), np.float32)
            yield wanted[key], Regions(rows[:, -4:], rows[:, :-4])


def _read_vectors(files: list[Path], pictures: Pictures) -> Entries:
    """One global vector an image. It becomes the only region, whose box is empty."""
    arrays = {path: open_array(path) for path in files}
    for image, picture in pictures.items():
        if picture.vector:
            path, row = picture.vector
            yield image, Regions(np.zeros((1, 4)), np.asarray(arrays[path][row : row + 1], np.float32))
