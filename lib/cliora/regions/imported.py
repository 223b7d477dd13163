"""Importing a corpus's own features: MAF's or BAN's HDF5, bottom-up-attention's or LXMERT's TSV, or arrays."""

import base64
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import h5py
import numpy as np

from cliora.corpus.decoding import read_text, reading
from cliora.corpus.files import is_feature_table
from cliora.corpus.json_captions import parse_json
from cliora.corpus.papers import open_array
from cliora.corpus.pictures import Picture, image_key
from cliora.errors import InputError
from cliora.pickles import read_pickled_dict
from cliora.regions.store import Regions, RegionStore, write_store
from cliora.storage import file_fingerprint, fingerprint

_MAF, _BAN = ("features", "bboxes", "pos_bboxes"), ("image_features", "image_bb", "pos_boxes")
_MAF_SUFFIX = "_features_compress.hdf5"
Pictures = Mapping[str, Picture]
Entries = Iterator[tuple[str, Regions]]
Reader = Callable[[list[Path], Pictures], Entries]


@dataclass(frozen=True)
class Features:
    """Feature files of one kind, and the function that reads from them the pictures that they have."""

    files: list[Path]
    read: Reader

    @cached_property
    def name(self) -> str:
        """The files do not say what made them, so the content of their own folder stands for their extractor."""
        return _named([file for file in self.files if file.parent == self.files[0].parent])

    @cached_property
    def content(self) -> str:
        """As `name`, with the labels that lie a folder above."""
        return self.name if len({file.parent for file in self.files}) == 1 else _named(self.files)

    @property
    def one_vector_each(self) -> bool:
        """Whether the features are the rows of the papers' arrays, which have no boxes."""
        return self.read is _read_vectors

    def write(self, pictures: Pictures, path: Path, count: int) -> RegionStore:
        def complete() -> Entries:
            missing = set(pictures)
            for image, regions in self.read(self.files, pictures):
                missing.remove(image)
                yield image, regions
            if missing:
                folder = self.files[0].parent
                raise InputError(f"{folder}: has no features for {len(missing)} image(s), such as {min(missing)}")

        if self.one_vector_each:
            count = min(count, max(len(np.atleast_2d(open_array(file, (2, 3))[0])) for file in self.files))
        write_store(path, complete(), len(pictures), count, self.name)
        return RegionStore(path)


def find_features(folder: Path, pictures: Pictures) -> Features | None:
    """The one set of features in `folder` or in a folder within it, if there is any."""
    found = []
    for own in (folder, *sorted(path for path in folder.iterdir() if path.is_dir())):
        if banks := [p for p in sorted(own.glob("*.hdf5")) if p.name.endswith(_MAF_SUFFIX) or _index_of(p).is_file()]:
            files = [*banks, *map(_index_of, banks), *filter(None, map(_detections_of, banks))]
            found.append(Features(files, partial(_read_by_id, _hdf5)))
        if tables := [path for path in sorted(own.glob("*.tsv*")) if path.is_file() and is_feature_table(path)]:
            found.append(Features(tables, partial(_read_by_id, _tsv)))
        if own.name == "det_feats" and (arrays := sorted(own.glob("*.npy"))):
            found.append(Features(arrays, partial(_read_by_id, _array)))
    if arrays := sorted({picture.vector[0] for picture in pictures.values() if picture.vector}):
        found.append(Features(arrays, _read_vectors))
    if len(found) > 1:
        names = " and ".join(str(features.files[0]) for features in found)
        raise InputError(f"{folder}: has {len(found)} sets of features, those of {names}; move all but one out of it")
    return found[0] if found else None


def import_features(folder: str | Path, pictures: Pictures, path: str | Path, count: int = 36) -> RegionStore:
    """Copy the first `count` regions of each of `pictures`, from the features in `folder`, into a new store."""
    features = find_features(Path(folder), pictures) if Path(folder).is_dir() else None
    if features is None:
        raise InputError(f"{folder}: has no features in MAF's or BAN's layout, as a TSV file or as arrays")
    return features.write(pictures, Path(path), count)


def _named(files: list[Path]) -> str:
    return f"imported/{fingerprint([(file.name, file_fingerprint(file)) for file in files])}"


def _index_of(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(_MAF_SUFFIX).removesuffix(".hdf5") + "_imgid2idx.pkl")


def _detections_of(path: Path) -> Path | None:
    """The regions' labels: beside their features or, as in MAF's release, a folder above."""
    name = path.name.replace(_MAF_SUFFIX, "_detection_dict.json").replace(".hdf5", "_detection_dict.json")
    return next((file for file in (path.with_name(name), path.parent / ".." / name) if file.is_file()), None)


def _read_by_id(read: Callable[[Path, Container[str]], Entries], files: list[Path], pictures: Pictures) -> Entries:
    """Each picture once, with boxes that can be corners in its pixels. `read` gives a file's wanted `image_key`s."""
    wanted: dict[str, str] = {}
    for image in pictures:
        if (other := wanted.setdefault(image_key(image), image)) != image:
            raise InputError(f"features are found by id, and the images {other!r} and {image!r} have the same one")
    seen: dict[str, int] = {}
    for path in files:
        for key, regions in read(path, wanted):
            place, content = f"{path}, image {wanted[key]}", hash(regions.features.tobytes())
            if frame := _other_frame(regions.boxes, pictures[wanted[key]].size):
                raise InputError(f"{place}: the boxes seem to be {frame}; they must be x1, y1, x2, y2 in its pixels")
            if key not in seen:
                yield wanted[key], regions
            if seen.setdefault(key, content) != content:
                raise InputError(f"{place}: has two sets of features; leave only one in the folder")


def _other_frame(boxes: np.ndarray, size: tuple[int, int] | None) -> str | None:
    if boxes.shape[1:] != (4,):
        return f"of shape {boxes.shape}"
    if 0 < (largest := boxes.max(initial=0)) < 2:
        return "fractions of the image"
    if (boxes[:, 2:] < boxes[:, :2] - 1).any():
        return "x, y, width, height"
    return f"on a larger grid than {size}, for they reach {largest:.0f}" if size and largest > 1.5 * max(size) else None


def _hdf5(path: Path, wanted: Container[str]) -> Entries:
    """All regions in one table, with each image's range of rows; or BAN's fixed number for each image."""
    if path.suffix != ".hdf5":  # an index or labels, which are read with their features
        return
    rows = {str(key): row for key, row in read_pickled_dict(_index_of(path)).items() if image_key(str(key)) in wanted}
    with reading(detections := _detections_of(path), "each image's 'classes'"):
        entries = parse_json(read_text(detections), detections).items() if detections else ()
        labels = {image: tuple(entry["classes"]) for image, entry in entries}
    names = _MAF if path.name.endswith(_MAF_SUFFIX) else _BAN
    with reading(path, f"HDF5 with {', '.join(names)}"), h5py.File(path, locking=False, rdcc_nbytes=1 << 27) as file:
        features, boxes = file[names[0]], file[names[1]][:]
        ranges = file[names[2]][:] if features.ndim == 2 else np.arange(len(features))[:, None] + [0, 1]
        for key, row in rows.items():
            if row not in range(len(ranges)) or not 0 <= ranges[row, 0] < ranges[row, 1] <= len(features):
                raise InputError(f"{path}: image {key} (row {row!r} of {names[2]}) has no regions")
            own = slice(*map(int, ranges[row])) if features.ndim == 2 else row
            yield image_key(key), Regions(boxes[own], features[own], labels.get(key, ()))


def _tsv(path: Path, wanted: Container[str]) -> Entries:
    with path.open("rb") as file:  # gigabytes, so a line at a time
        for number, line in enumerate(file, start=1):
            fields = line.strip().split(b"\t")
            if (key := image_key(fields[0].decode("utf-8-sig", errors="replace"))) in wanted:
                with reading(f"{path}, line {number}", "image_id, image_w, image_h, num_boxes, boxes and features"):
                    _, _, _, *_, count, first, second = fields  # LXMERT's have four more columns in between
                    # Python 3 ports of the extractor write b'…' around the text.
                    decoded = (base64.b64decode(text.removeprefix(b"b'").rstrip(b"'")) for text in (first, second))
                    boxes, features = (np.frombuffer(data, "<f4") for data in decoded)
                    yield key, Regions(boxes.reshape(int(count), 4), features.reshape(int(count), -1))


def _array(path: Path, wanted: Container[str]) -> Entries:
    """One image's file; each row is a region's features, then its four coordinates."""
    if (key := image_key(path.stem)) in wanted:
        rows = np.asarray(open_array(path), np.float32)
        yield key, Regions(rows[:, -4:], rows[:, :-4])


def _read_vectors(files: list[Path], pictures: Pictures) -> Entries:
    """One global vector an image, which becomes its only region, or SCAN's 36. The boxes are empty."""
    arrays = {path: open_array(path, (2, 3)) for path in files}
    for image, picture in pictures.items():
        if picture.vector:
            path, row = picture.vector
            features = np.atleast_2d(np.asarray(arrays[path][row], np.float32))
            yield image, Regions(np.zeros((len(features), 4)), features)
