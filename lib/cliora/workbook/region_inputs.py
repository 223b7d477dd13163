"""A corpus's regions: imported if it brings features, else extracted, and each photograph only once."""

import json
from collections.abc import Mapping
from functools import cached_property
from inspect import isfunction
from pathlib import Path

from cliora.corpus import Corpus, Picture
from cliora.progress import log
from cliora.regions import Extractor, RegionStore, extract_regions
from cliora.regions.extract import regions_of
from cliora.regions.imported import Features, find_features
from cliora.storage import file_fingerprint, fingerprint, write_text
from cliora.workbook.artefacts import ensure
from cliora.workbook.code import code_fingerprint


class RegionInputs:
    def __init__(self, corpus: Corpus, folder: Path) -> None:
        self._corpus, self._folder = corpus, folder
        self._stores: dict[Path, RegionStore] = {}

    @cached_property
    def features(self) -> Features | None:
        """Those that the corpus brings."""
        return find_features(self._corpus.folder, self._corpus.pictures)

    @cached_property
    def contents(self) -> dict[str, str]:
        """Names each photograph's frame and bytes."""
        present = {image: picture for image, picture in self._corpus.pictures.items() if picture.path.is_file()}
        return {image: fingerprint(picture.size, file_fingerprint(picture.path)) for image, picture in present.items()}

    @property
    def features_key(self) -> str | None:
        return fingerprint(self.features.content, code_fingerprint(find_features)) if self.features else None

    def imported(self, pictures: Mapping[str, Picture], count: int) -> RegionStore:
        features = self.features
        assert features
        name = f"regions-{fingerprint(self.features_key, list(pictures), count)}.h5"

        def make(path: Path) -> None:
            log.info("importing the regions of %d images", len(pictures))
            features.write(pictures, path, count)

        return self._opened(ensure(self._folder / name, make))

    def extracted(self, pictures: Mapping[str, Picture], extractor: Extractor, count: int) -> RegionStore:
        """Beside each store lies a list of its photographs' contents, so that the next takes over the unchanged."""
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

        return self._opened(ensure(self._folder / f"{series}-{fingerprint(list(wanted.items()))}.h5", make))

    def _opened(self, path: Path) -> RegionStore:
        if path not in self._stores:
            self._stores[path] = RegionStore(path)
        return self._stores[path]


def extractor_key(extractor: Extractor) -> str:
    """Names an extractor's features: its name, its code, and any numbers and words among its public attributes."""
    plain = str | int | float | tuple
    options = {key: x for key, x in vars(extractor).items() if key[0] != "_" and isinstance(x, plain)}
    code = extractor if isfunction(extractor) else type(extractor)
    return code_fingerprint(code, regions_of, Picture, extractor.name, tuple(sorted(options.items())))
