"""The parsers that the explorer offers, and where each gets a picture's regions."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from cliora.apply.applying import apply_all, detect
from cliora.apply.loading import extractor_named, load_parser, reads_regions
from cliora.apply.parsed import ParsedCaption
from cliora.hub import DETECTOR
from cliora.regions import Extractor, Regions, RegionStore
from cliora.structure import Parse
from cliora.workbook.study import Study

SHIPPED = "shipped"
_DETECTOR_MB = 613


class Systems:
    """The study's trained parsers and the shipped model, by name. Each is loaded when it is first needed."""

    def __init__(self, study: Study) -> None:
        mirror = study.settings.mirror  # a system that reads the other way has no tree over these captions
        self._trained = [name for name in study.parsers() if study.system(name).fields.get("mirror", mirror) == mirror]
        self.labels = {name: study.system(name).label for name in self._trained} | {SHIPPED: "CLIORA+ (shipped)"}
        self.checkpoint = cache(lambda name: load_parser(None) if name == SHIPPED else study.checkpoint(name))
        self.parses = cache(self._parses)
        self._study = study

    def _parses(self, name: str) -> list[Parse]:
        """Of the validation split. Without stored regions, the shipped model reads the text alone."""
        if name != SHIPPED:
            return self._study.parses(name)
        store, captions = self._store(name), self._study.corpus.splits["val"]
        pending = [
            ParsedCaption(c, regions=store[c.image] if store is not None and c.image else None) for c in captions
        ]
        return [own.parse for own in apply_all(self.checkpoint(name), pending, chart=False)]

    def _store(self, name: str) -> RegionStore | None:
        """The corpus's regions, if a trained system has had them made by this one's extractor."""
        if name != SHIPPED:
            return self._study.regions_of(name)
        alike = (own for own in self._trained if self.checkpoint(own).extractor == self.checkpoint(name).extractor)
        return next(map(self._study.regions_of, alike), None)

    def _extractor(self, name: str) -> Extractor | None:
        if name == SHIPPED:
            return extractor_named(self.checkpoint(name).extractor, "cpu", None)
        weights = Path(given).expanduser() if (given := self._study.settings.detector_weights) else None
        return self._study.system(name).extractor or extractor_named(self.checkpoint(name).extractor, "cpu", weights)

    def look(self, name: str, own: ParsedCaption, seen: dict[str, Regions]) -> ParsedCaption:
        """`own` with the regions that this system reads, if there are any: stored ones, or else its extractor's."""
        if own.picture is None or not reads_regions(self.checkpoint(name)):
            return own
        if own.caption.image is not None and (store := self._store(name)) is not None:
            return replace(own, regions=store[own.caption.image])
        extractor = self._extractor(name)
        found = detect(self.checkpoint(name), extractor, seen, own) if extractor else own
        return replace(own, regions=found.regions)


def detector_download() -> str:
    """How much of the shipped model's detector is in the hub's cache, unless all of it is."""
    folder, size = Path(HF_HUB_CACHE, f"models--{DETECTOR.replace('/', '--')}"), 0
    for file in folder.rglob("*"):
        with suppress(OSError):  # a finished file is renamed
            size += file.lstat().st_size
    return f"{size / 1e6:.0f} of {_DETECTOR_MB} MB downloaded" if size < 1e6 * _DETECTOR_MB else ""
