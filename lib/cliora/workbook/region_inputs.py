"""A corpus's regions: imported if it brings features, else extracted, and each photograph only once."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, cached_property, partial
from inspect import isfunction
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from cliora.corpus import Corpus, Picture
from cliora.errors import InputError
from cliora.progress import log
from cliora.regions import Extractor, RegionStore, extract_regions
from cliora.regions.extract import regions_of
from cliora.regions.imported import Features, find_features
from cliora.storage import ensure, file_fingerprint, fingerprint, write_text
from cliora.workbook.code import code_fingerprint

_MOST_LISTED = 20
_VALUES = str | bytes | int | float | range | Path | np.generic | np.ndarray | torch.Tensor | FunctionType | partial


class RegionInputs:
    """Keeps its stores in `folder`. The features in `own` stand in for those that the corpus brings."""

    def __init__(self, corpus: Corpus, folder: Path, own: Path | None = None) -> None:
        self._corpus, self._folder, self._own = corpus, folder, own
        self._opened = cache(RegionStore)
        self._readable: set[str] = set()

    @cached_property
    def features(self) -> Features | None:
        if self._own is None:
            return find_features(self._corpus.folder, self._corpus.pictures)
        if not (self._own.is_dir() and (found := find_features(self._own, {}))):
            raise InputError(
                f"parameter regions: {self._own} is no folder of features: MAF's or BAN's HDF5 files, "
                "bottom-up-attention's TSV files, or det_feats/<image>.npy"
            )
        return found

    @cached_property
    def contents(self) -> dict[str, str]:
        """Names each photograph's frame and bytes."""
        present = {image: picture for image, picture in self._corpus.pictures.items() if picture.path.is_file()}
        return {image: fingerprint(picture.size, file_fingerprint(picture.path)) for image, picture in present.items()}

    @property
    def features_key(self) -> str | None:
        return fingerprint(self.features.content, code_fingerprint(find_features)) if self.features else None

    def check_photographs(self, pictures: Mapping[str, Picture]) -> None:
        """Refuse any that cannot be read: without their captions, systems would be scored on different sets."""
        if problems := self._corpus.unreadable_images(image for image in pictures if image not in self._readable):
            listing = "".join(f"\n  {problem}" for problem in problems[:_MOST_LISTED])
            raise InputError(
                f"{len(problems)} photograph(s) cannot be read. Restore them, or remove their captions; "
                f"`cliora inspect` lists them all.{listing}"
            )
        self._readable.update(pictures)

    def store(self, pictures: Mapping[str, Picture], extractor: Extractor | None, count: int) -> RegionStore:
        """Of `extractor`'s regions or, without one, of the corpus's features."""
        path = self._extracted(pictures, extractor, count) if extractor else self._imported(pictures, count)
        return self._opened(path)

    def _imported(self, pictures: Mapping[str, Picture], count: int) -> Path:
        features = self.features
        assert features
        name = f"regions-{fingerprint(self.features_key, list(pictures), count)}.h5"

        def make(path: Path) -> None:
            log.info("importing the regions of %d images", len(pictures))
            features.write(pictures, path, count)

        return ensure(self._folder / name, make)

    def _extracted(self, pictures: Mapping[str, Picture], extractor: Extractor, count: int) -> Path:
        """Beside each store lies a list of its photographs' contents, so that the next takes over the unchanged."""
        self.check_photographs(pictures)
        series = f"regions-{fingerprint(extractor_key(extractor), count)}"
        wanted = {image: self.contents.get(image) for image in pictures}

        def make(path: Path) -> None:
            known: dict[str, RegionStore] = {}
            for listing in self._folder.glob(f"{series}-*.json"):
                same = [image for image, key in json.loads(listing.read_text()).items() if wanted.get(image) == key]
                if same and listing.with_suffix(".h5").exists():
                    known |= dict.fromkeys(same, self._opened(listing.with_suffix(".h5")))
            log.info("extracting regions of %d images", len(pictures) - len(known))
            extract_regions(pictures, extractor, path, count, known=known)
            write_text(path.with_suffix(".json"), json.dumps(wanted))

        return ensure(self._folder / f"{series}-{fingerprint(list(wanted.items()))}.h5", make)


def extractor_key(extractor: Extractor) -> str:
    """Names an extractor's features: its name, its code, and the data among its public attributes."""
    code = extractor if isfunction(extractor) else type(extractor)
    return code_fingerprint(code, regions_of, Picture, extractor.name, _attributes(extractor))


def _attributes(owner: object) -> tuple:
    """What a property has cached is left out, and so is a network, which may be loaded only on first use."""
    public = (item for item in sorted(vars(owner).items()) if item[0][0] != "_")
    given = (item for item in public if not isinstance(getattr(type(owner), item[0], None), cached_property))
    return tuple((name, data) for name, value in given if (data := _data(value)) is not None)


def _data(value: Any) -> Any:
    """`value` as it stands now, with the content of any file or folder that it names. None if it is no data."""
    if isinstance(value, Mapping):
        return tuple(map(_data, value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(map(_data, value if isinstance(value, list | tuple) else sorted(value, key=repr)))
    if is_dataclass(value) or isinstance(value, SimpleNamespace):
        return _attributes(value) if hasattr(value, "__dict__") else repr(value)
    if isinstance(value, Path | str):
        with suppress(OSError, RuntimeError):  # most text is no path
            path = Path(value).expanduser()
            is_folder = path.is_dir() and (isinstance(value, Path) or len(path.parts) > 1)  # but not the word "data"
            files = filter(Path.is_file, sorted(path.iterdir()) if is_folder else [path])
            return value, *(_content(file, file.stat().st_ctime_ns, file.stat().st_size) for file in files)
    return value if isinstance(value, _VALUES) else None


@cache
def _content(path: Path, _changed: int, _size: int) -> str:
    return file_fingerprint(path)
