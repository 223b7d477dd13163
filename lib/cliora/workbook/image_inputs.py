"""Which regions the settings ask for: the corpus's features, a folder of the user's, or an extractor's."""

from functools import cache
from pathlib import Path
from typing import Any, get_args

from cliora.corpus import Picture
from cliora.errors import InputError
from cliora.regions import BlobExtractor, Extractor, FasterRcnnExtractor, OwlVitExtractor, PatchExtractor, RegionStore
from cliora.storage import fingerprint
from cliora.systems.parameters import RegionSource
from cliora.systems.variants import short_name
from cliora.workbook.corpus_inputs import CorpusInputs, Sources
from cliora.workbook.region_inputs import RegionInputs, extractor_key
from cliora.workbook.settings import Settings


class ImageInputs(CorpusInputs):
    def __init__(self, settings: Settings, shared: dict[Any, Any] | None = None) -> None:
        super().__init__(settings, shared)
        self._extractor: Extractor = BlobExtractor()
        if settings.regions == "faster_rcnn":
            self._extractor = FasterRcnnExtractor(settings.detector_weights, str(self.device))
        elif settings.regions == "patches":
            self._extractor = PatchExtractor(str(self.device), settings.detector_weights)
        elif settings.data is not None:
            self._extractor = OwlVitExtractor(str(self.device), settings.detector_weights)

        corpus = self._forwards
        own = None if settings.regions in get_args(RegionSource) else Path(settings.regions).expanduser()
        self._regions: RegionInputs = self.once(
            ("regions", own), lambda: RegionInputs(corpus, settings.artefact_folder, own)
        )
        self._features = self._regions.features if own or settings.regions == "auto" else None
        self._features_name = f"the features {short_name(settings.regions)}" if own else "the features"
        if settings.detector_weights and (self._features or isinstance(self._extractor, BlobExtractor)):
            raise InputError("parameter detector_weights: no detector would run; set regions to one that extracts")
        has_files = any(picture.path.is_file() for picture in corpus.pictures.values())
        if settings.image_folder and not (has_files or self._regions.features):
            raise InputError(f"{settings.image_folder}: has neither the images of {corpus.name} nor features")
        if settings.regions != "auto" and not (has_files or own):
            raise InputError(f"{self._source}: has no image files to extract regions from")
        self.has_images = has_files or bool(corpus.pictures and self._features)
        if has_files and not self._features:
            self._regions.check_photographs(self._pictures_in_use())

    def regions_by(self, extractor: Extractor | None = None) -> RegionStore:
        """The regions of every image in use: `extractor`'s, else the corpus's own features, else the detector's."""
        own = None if self._features and not extractor else extractor or self._extractor
        return self.once((id(self), own and extractor_key(own)), lambda: self._store(own))

    def _store(self, extractor: Extractor | None) -> RegionStore:
        if not self.has_images:
            raise InputError(f"{self.corpus.folder}: has neither images nor region features")
        for split in (split for split in ("train", "val") if not self._sees(split)):
            raise InputError(f"{self._source}: the {split} split has no images or features")
        count = self.settings.region_count
        store = self._regions.store(self._pictures_in_use(), extractor, count)
        if (most := store.read(store.images, "counts").max()) < count != Settings.model_fields["region_count"].default:
            raise InputError(f"parameter region_count = {count}: no image of {self.name} has more than {most}")
        return store

    def region_sources(self, extractor: Extractor | None = None) -> list[str]:
        if self._features and not extractor:
            return [self._features_name]
        return ["the photographs"] if extractor else ["the photographs", f"the extractor {self._extractor.name}"]

    def sources(self) -> Sources:
        return super().sources() | {
            "the photographs": ("", cache(lambda: fingerprint(self._regions.contents))),
            self._features_name: ("", lambda: self._regions.features_key),
            f"the extractor {self._extractor.name}": ("", lambda: extractor_key(self._extractor)),
        }

    def _pictures_in_use(self) -> dict[str, Picture]:
        seen = [split for split in ("train", *self.held_out) if self._sees(split)]
        used = (caption.image for split in seen for caption in self.captions(split, with_images=True))
        return {image: self.corpus.pictures[image] for image in used if image is not None}

    def _sees(self, split: str) -> bool:
        """Whether a split has images. The papers' MSCOCO folders have no features for their test split."""
        first = self.corpus.splits[split][0].image
        vectors_only = self._features is not None and self._features.one_vector_each
        return first is not None and not (vectors_only and self.corpus.pictures[first].vector is None)
