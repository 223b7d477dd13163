"""The first stage before training: the corpus, read and checked, and the captions and regions that are asked for."""

from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, get_args

from cliora.corpus import Caption, Corpus, Picture, load_corpus
from cliora.errors import InputError
from cliora.progress import log
from cliora.regions import BlobExtractor, Extractor, FasterRcnnExtractor, OwlVitExtractor, PatchExtractor, RegionStore
from cliora.storage import ensure_folder, fingerprint
from cliora.synthetic import minimal_pairs, write_scenes
from cliora.systems.parameters import RegionSource
from cliora.systems.presets import SCENES
from cliora.systems.variants import short_name
from cliora.training.step import check_options
from cliora.workbook.code import code_fingerprint
from cliora.workbook.region_inputs import RegionInputs, extractor_key
from cliora.workbook.run import Task
from cliora.workbook.settings import Settings

Sources = dict[str, tuple[str, Callable[[], str | None]]]  # by name: the input that it is, and its fingerprint


class CorpusInputs(Task):
    topic = "study"

    def __init__(self, settings: Settings, shared: dict[Any, Any] | None = None) -> None:
        super().__init__(settings, shared)
        check_options(self.device, settings.processes, settings.bf16)
        if settings.extra_captions and not Path(settings.extra_captions).expanduser().exists():
            raise InputError(f"parameter extra_captions: {settings.extra_captions}: no such file or folder")
        self._source = self._scenes() if settings.data is None else Path(settings.data)
        corpus = self._read(settings.keep_punctuation)
        self._forwards, self.corpus = corpus, self.corpus_with(settings.keep_punctuation)
        for split in ("train", "val"):
            if not self.corpus.splits.get(split):
                raise InputError(f"{self._source}: has no {split} captions; training needs train and val")
        if 2 * sum(len(caption.tokens) < 2 for caption in corpus.splits["train"]) > len(corpus.splits["train"]):
            raise InputError(f"{self._source}: most training captions are one word; put spaces between the words")
        self.held_out = [split for split in ("val", "test") if self.corpus.splits.get(split)]
        self.name, self.built_in = self.corpus.name, "scenes" if settings.data is None else ""
        self._choose_regions(settings, corpus)

    def corpus_with(self, keep_punctuation: bool) -> Corpus:
        """The corpus under either protocol."""
        corpus = self._read(keep_punctuation)
        return corpus.mirrored() if self.settings.mirror else corpus

    def captions(self, split: str, *, with_images: bool = False) -> list[Caption]:
        """A split's captions.

        For training, the first `train_captions` of its own and then `extra_captions`; `with_images`, only its own,
        of the first `train_images`.
        """
        if split != "train":
            return self.corpus.splits[split]
        extra = [] if with_images else [c.mirrored() if self.settings.mirror else c for c in self._extra]
        captions = (self.corpus.splits[split] + extra)[: self.settings.train_captions]
        images = set(list(dict.fromkeys(caption.image for caption in captions))[: self.settings.train_images])
        return [caption for caption in captions if not with_images or caption.image in images]

    def pairs(self, split: str) -> list[Caption]:
        """The minimal pairs on a held-out split's images. Only the built-in scenes have any."""
        if self.settings.data is not None or split not in self.held_out:
            return []
        pairs = self.once(("pairs", split), lambda: minimal_pairs(own.image or "" for own in self.captions(split)))
        return [caption.mirrored() for caption in pairs] if self.settings.mirror else pairs

    def regions_by(self, extractor: Extractor | None = None) -> RegionStore:
        """The regions of every image in use: `extractor`'s, else the corpus's own features, else the detector's."""
        own = None if self._features and not extractor else extractor or self._extractor
        return self.once((id(self), own and extractor_key(own)), lambda: self._store(own))

    def region_sources(self, extractor: Extractor | None = None) -> list[str]:
        if self._features and not extractor:
            return [self._features_name]
        return ["the photographs"] if extractor else ["the photographs", f"the extractor {self._extractor.name}"]

    @cached_property
    def study(self) -> dict[str, str]:
        """What a results folder holds one of. The fingerprint covers the references, and is the same under `mirror`
        and `keep_punctuation`.
        """
        captions = (caption for split in self._forwards.splits.values() for caption in split)
        plain = map(Caption.without_punctuation, captions) if self.settings.keep_punctuation else captions
        key = fingerprint([(c.tokens, c.image, c.tree, c.phrases) for c in plain])
        return {"corpus": self.corpus.name, "fingerprint": key, "preset": self.settings.preset}

    def sources(self) -> Sources:
        settings, words = self.settings, self._forwards.splits
        text = "the captions with their punctuation" if settings.keep_punctuation else "the captions"
        captions = cache(lambda: fingerprint([[(c.tokens, c.image) for c in words[own]] for own in ("train", "val")]))
        found: Sources = {text: ("text", captions), "the references": ("phrases", lambda: self.study["fingerprint"])}
        if settings.extra_captions:
            extra = cache(lambda: fingerprint([caption.tokens for caption in self._extra]))
            found[f"{text} of {short_name(settings.extra_captions)}"] = "text", extra
        return found | {
            "the photographs": ("", cache(lambda: fingerprint(self._regions.contents))),
            self._features_name: ("", lambda: self._regions.features_key),
            f"the extractor {self._extractor.name}": ("", lambda: extractor_key(self._extractor)),
        }

    @cached_property
    def _extra(self) -> list[Caption]:
        if (path := self.settings.extra_captions) is None:
            return []
        other = load_corpus(path, keep_punctuation=self.settings.keep_punctuation, encoding=self.settings.encoding)
        new = self._forwards.unseen(other.splits.get("train", ()))
        log.info("%s adds %d training captions", other.name, len(new))
        return new

    def _read(self, keep_punctuation: bool) -> Corpus:
        def read() -> Corpus:
            where = {"encoding": self.settings.encoding, "image_folder": self.settings.image_folder}
            corpus = load_corpus(self._source, keep_punctuation=keep_punctuation, **where)
            if leaks := corpus.leaks():
                raise InputError(f"{self._source}: {'; '.join(leaks)}. Keep each in one split only")
            for split, count in corpus.recurring().items():
                if count and self.settings.data is not None:
                    log.info("%d of %d %s captions recur in training", count, len(corpus.splits[split]), split)
            return corpus

        return self.once(("corpus", keep_punctuation), read)

    def _scenes(self) -> Path:
        sizes = SCENES[self.settings.preset]
        folder = self.settings.artefact_folder / f"corpus-{fingerprint(sizes, code_fingerprint(write_scenes))}"
        return ensure_folder(folder / "scenes", lambda unfinished: write_scenes(unfinished, *sizes))

    def _choose_regions(self, settings: Settings, corpus: Corpus) -> None:
        """The corpus's features, a folder of the user's, or an extractor's."""
        self._extractor: Extractor = BlobExtractor()
        if settings.regions == "faster_rcnn":
            self._extractor = FasterRcnnExtractor(settings.detector_weights, str(self.device))
        elif settings.regions == "patches":
            self._extractor = PatchExtractor(str(self.device), settings.detector_weights)
        elif settings.data is not None:
            self._extractor = OwlVitExtractor(str(self.device), settings.detector_weights)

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

    def _pictures_in_use(self) -> dict[str, Picture]:
        seen = [split for split in ("train", *self.held_out) if self._sees(split)]
        used = (caption.image for split in seen for caption in self.captions(split, with_images=True))
        return {image: self.corpus.pictures[image] for image in used if image is not None}

    def _sees(self, split: str) -> bool:
        """Whether a split has images. The papers' MSCOCO folders have no features for their test split."""
        first = self.corpus.splits[split][0].image
        vectors_only = self._features is not None and self._features.one_vector_each
        return first is not None and not (vectors_only and self.corpus.pictures[first].vector is None)
