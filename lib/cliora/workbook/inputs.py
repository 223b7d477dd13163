"""The stages before training: corpus, vocabulary, word vectors and regions."""

from collections.abc import Callable, Collection
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from cliora.corpus import Caption, Corpus, Picture, Vocabulary, load_corpus, word_vectors
from cliora.corpus.papers import open_array
from cliora.corpus.text import normalise
from cliora.corpus.vectors import DEFAULT_MODEL, context_vectors, covering_model, sentence_vectors, source_files
from cliora.errors import InputError
from cliora.progress import log
from cliora.regions import BlobExtractor, Extractor, FasterRcnnExtractor, OwlVitExtractor, PatchExtractor, RegionStore
from cliora.storage import atomic, file_fingerprint, fingerprint
from cliora.synthetic import minimal_pairs, write_scenes
from cliora.systems import System
from cliora.systems.parameters import shaping
from cliora.systems.presets import SCENES
from cliora.systems.variants import part_for
from cliora.training import Examples
from cliora.training.distributed import pick_device
from cliora.training.step import check_options
from cliora.workbook.artefacts import ensure, ensure_folder
from cliora.workbook.code import code_fingerprint
from cliora.workbook.region_inputs import RegionInputs, extractor_key
from cliora.workbook.settings import Settings

_OWN_VECTORS = ("random", "contexts")
_SHAPING = frozenset(["trees", "text", "image_captions", "vectors", "encoder", "detector", "regions"])


class Inputs:
    """Checks the settings against the machine and the files at once, and builds the rest when asked."""

    def __init__(self, settings: Settings, shared: dict[Any, Any] | None = None) -> None:
        self.settings, self._shared = settings, {} if shared is None else shared
        self._shared[self._shape(settings)] = self
        self.device = pick_device(settings.device)
        check_options(self.device, settings.processes, settings.bf16)
        self._vector_files = [] if settings.word_vectors in _OWN_VECTORS else source_files(settings.word_vectors)
        if settings.text_encoder:
            source_files(settings.text_encoder)
        if settings.extra_captions and not Path(settings.extra_captions).expanduser().exists():
            raise InputError(f"parameter extra_captions: {settings.extra_captions}: no such file or folder")
        self._extractor: Extractor = BlobExtractor()
        if settings.regions == "faster_rcnn":
            self._extractor = FasterRcnnExtractor(settings.detector_weights, str(self.device))
        elif settings.regions == "patches":
            self._extractor = PatchExtractor(str(self.device), settings.detector_weights)
        elif settings.data is not None:
            self._extractor = OwlVitExtractor(str(self.device), settings.detector_weights)

        self._source = self._scenes() if settings.data is None else Path(settings.data)
        corpus = self._read(settings.keep_punctuation)
        self._regions: RegionInputs = self._shared.setdefault("regions", RegionInputs(corpus, settings.artefact_folder))
        self._features = self._regions.features if settings.regions == "auto" else None
        if settings.detector_weights and (self._features or isinstance(self._extractor, BlobExtractor)):
            raise InputError("parameter detector_weights: no detector would run; set regions to one that extracts")
        has_files = any(picture.path.is_file() for picture in corpus.pictures.values())
        if settings.image_folder and not (has_files or self._regions.features):
            raise InputError(f"{settings.image_folder}: has neither the images of {corpus.name} nor features")
        if settings.regions != "auto" and not has_files:
            raise InputError(f"{self._source}: has no image files to extract regions from")
        self.has_images = has_files or bool(corpus.pictures and self._features)
        self._forwards = corpus
        self.corpus = self._forwards.mirrored() if settings.mirror else self._forwards
        for split in ("train", "val"):
            if not self.corpus.splits.get(split):
                raise InputError(f"{self._source}: has no {split} captions; training needs train and val")
        if 2 * sum(len(caption.tokens) < 2 for caption in corpus.splits["train"]) > len(corpus.splits["train"]):
            raise InputError(f"{self._source}: most training captions are one word; put spaces between the words")
        self.held_out = [split for split in ("val", "test") if self.corpus.splits.get(split)]
        self.name, self.built_in = self.corpus.name, "scenes" if settings.data is None else ""
        if has_files and not self._features:
            self._regions.check_photographs(self._pictures_in_use())

    def under(self, settings: Settings) -> Self:
        """The same corpus, as other settings shape it."""
        return self._shared.get(self._shape(settings)) or type(self)(settings, self._shared)

    def corpus_with(self, keep_punctuation: bool) -> Corpus:
        """The corpus under either protocol."""
        corpus = self._read(keep_punctuation)
        return corpus.mirrored() if self.settings.mirror else corpus

    def notices(self) -> list[str]:
        """What a user should know of this corpus before waiting for its results."""
        held_out = [caption for split in self.held_out for caption in self.captions(split)]
        lacks = {
            "reference trees, so there will be no F1, recall or CCRR": all(c.tree is None for c in held_out),
            "boxed phrases, so there will be no grounding accuracy or CCRR": not any(c.phrases for c in held_out),
            "image files or region features, so only DIORA can be trained": not self.has_images,
        }
        notices = [f"{self.corpus.name} has no {what}" for what, lacking in lacks.items() if lacking]
        if self.has_images:
            blind = [split for split in self.held_out if not self._sees(split)]
            notices += [f"the {split} split has no features, so it is parsed from text alone" for split in blind]
        return notices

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
        if (key := ("pairs", split)) not in self._shared:
            self._shared[key] = minimal_pairs(caption.image or "" for caption in self.captions(split))
        return [caption.mirrored() for caption in self._shared[key]] if self.settings.mirror else self._shared[key]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.build(self.captions("train"), self.settings.vocabulary_size)

    @cached_property
    def word_vectors(self) -> torch.Tensor | None:
        """[V, E]; None if they are random, and so drawn with each model."""
        source, words = self.word_source, self.vocabulary.words
        if source == "random":
            return None

        def make(path: Path) -> None:
            log.info("making the vectors of %d words", len(words))
            own = source == "contexts"
            _save_array(
                path, context_vectors(self.examples("train").tokens, len(words)) if own else word_vectors(words, source)
            )

        text = self.examples("train").tokens if source == "contexts" else None
        name = f"words-{fingerprint(words, text, self._vectors_key)}.npy"
        return torch.tensor(open_array(ensure(self.settings.artefact_folder / name, make)))

    def sentences(self, captions: list[Caption]) -> np.ndarray:
        """[N, E], from `text_encoder`. It was pretrained on text that runs forwards, so `mirror` is undone for it."""
        words = [caption.tokens[:: -1 if self.settings.mirror else 1] for caption in captions]
        encoder = self.text_encoder or ""
        path = self.settings.artefact_folder / f"sentences-{fingerprint(words, self._encoder_key)}.npy"
        return open_array(ensure(path, lambda _: _save_array(path, sentence_vectors(words, encoder, str(self.device)))))

    def regions_by(self, extractor: Extractor | None = None) -> RegionStore:
        """The regions of every image in use: `extractor`'s, else the corpus's own features, else the detector's."""
        count, imported = self.settings.region_count, self._features and not extractor
        extractor = extractor or self._extractor
        if (key := (id(self), imported or extractor_key(extractor))) not in self._shared:
            if not self.has_images:
                raise InputError(f"{self.corpus.folder}: has neither images nor region features")
            for split in (split for split in ("train", "val") if not self._sees(split)):
                raise InputError(f"{self._source}: the {split} split has no images or features")
            pictures = self._pictures_in_use()
            store = (
                self._regions.imported(pictures, count)
                if imported
                else self._regions.extracted(pictures, extractor, count)
            )
            most = store.read(store.images, "counts").max()
            if most < count != Settings.model_fields["region_count"].default:
                raise InputError(
                    f"parameter region_count = {count}: no image of {self.corpus.name} has more than {most}"
                )
            self._shared[key] = store
        return self._shared[key]

    def examples(
        self, split: str, regions: RegionStore | None = None, reads: Collection[str] = (), *, pairs: bool = False
    ) -> Examples:
        """A split, or its `pairs`, as a model may see it: word ids, `regions`, and what else a system `reads`."""
        with_images = regions is not None or "image_captions" in reads
        captions = self.pairs(split) if pairs else self.captions(split, with_images=with_images)
        tokens = [self.vocabulary.encode(caption.tokens) for caption in captions]
        sentences = self.sentences(captions) if "encoder" in reads else None
        phrases = (
            [[own.span for own in c.phrases] for c in captions] if "phrases" in reads and split != "test" else None
        )
        if regions is None or (split == "test" and not self._sees(split)):
            return Examples(tokens, sentences=sentences, phrases=phrases)
        # A name of several words, such as "tennis ball", counts as its last.
        names = self.vocabulary.encode(normalise(name).rpartition(" ")[2] for name in regions.names)
        images, labels = [caption.image or "" for caption in captions], [word or -1 for word in names]
        return Examples(tokens, images, regions, label_words=labels, sentences=sentences, phrases=phrases)

    @cached_property
    def study(self) -> dict[str, str]:
        """What a results folder holds one of. The fingerprint covers the references, and is the same under `mirror`
        and `keep_punctuation`.
        """
        captions = (caption for split in self._forwards.splits.values() for caption in split)
        plain = map(Caption.without_punctuation, captions) if self.settings.keep_punctuation else captions
        key = fingerprint([(c.tokens, c.image, c.tree, c.phrases) for c in plain])
        return {"corpus": self.corpus.name, "fingerprint": key, "preset": self.settings.preset}

    def sources_of(self, system: System) -> list[str]:
        """The names of all that its training reads."""
        found = [name for name, (read_by, _) in self._sources.items() if read_by in system.inputs]
        return found + (self.region_sources(system.extractor) if system.uses_regions else [])

    def region_sources(self, extractor: Extractor | None = None) -> list[str]:
        if self._features and not extractor:
            return ["the features"]
        return ["the photographs"] if extractor else ["the photographs", f"the extractor {self._extractor.name}"]

    def source(self, name: str) -> str | None:
        """Today's fingerprint of a source, if it is known here."""
        return self._sources[name][1]() if name in self._sources else None

    @cached_property
    def _sources(self) -> dict[str, tuple[str, Callable[[], str | None]]]:
        """By name: the input that it is, and its fingerprint."""
        settings, regions, words = self.settings, self._regions, self._forwards.splits
        text = "the captions with their punctuation" if settings.keep_punctuation else "the captions"
        captions = cache(lambda: fingerprint([[(c.tokens, c.image) for c in words[own]] for own in ("train", "val")]))
        found: dict[str, Any] = {
            text: ("text", captions),
            "the references": ("phrases", lambda: self.study["fingerprint"]),
            f"the word vectors {_short(settings.word_vectors)}": ("vectors", lambda: self._vectors_key),
            f"the encoder {_short(settings.text_encoder or '')}": ("encoder", lambda: self._encoder_key),
            "the photographs": ("", cache(lambda: fingerprint(regions.contents))),
            "the features": ("", lambda: regions.features_key),
            f"the extractor {self._extractor.name}": ("", lambda: extractor_key(self._extractor)),
        }
        if settings.extra_captions:
            extra = cache(lambda: fingerprint([caption.tokens for caption in self._extra]))
            found[f"{text} of {_short(settings.extra_captions)}"] = "text", extra
        return found

    @property
    def word_source(self) -> str:
        """`word_vectors`, so that it can be found from any folder."""
        source = self.settings.word_vectors
        return str(Path(source).expanduser().resolve()) if self._vector_files else self._covering(source)

    @property
    def text_encoder(self) -> str | None:
        return self.settings.text_encoder and self._covering(self.settings.text_encoder)

    @property
    def _encoder_key(self) -> str:
        name = self.text_encoder
        if name is None:
            raise InputError("the PCFG that reads a pretrained encoder needs the parameter text_encoder")
        return fingerprint([*map(file_fingerprint, source_files(name))] or name, code_fingerprint(sentence_vectors))

    @cached_property
    def _vectors_key(self) -> str:
        files = [file_fingerprint(file) for file in self._vector_files]
        return fingerprint(files or self.word_source, code_fingerprint(word_vectors, context_vectors))

    @cached_property
    def _extra(self) -> list[Caption]:
        if (path := self.settings.extra_captions) is None:
            return []
        other = load_corpus(path, keep_punctuation=self.settings.keep_punctuation, encoding=self.settings.encoding)
        new = self._forwards.unseen(other.splits.get("train", ()))
        log.info("%s adds %d training captions", other.name, len(new))
        return new

    @staticmethod
    def _shape(settings: Settings) -> tuple:
        return tuple(getattr(settings, name) for name in shaping(_SHAPING))

    def _read(self, keep_punctuation: bool) -> Corpus:
        if (key := ("corpus", keep_punctuation)) not in self._shared:
            where = {"encoding": self.settings.encoding, "image_folder": self.settings.image_folder}
            corpus = load_corpus(self._source, keep_punctuation=keep_punctuation, **where)
            if leaks := corpus.leaks():
                raise InputError(f"{self._source}: {'; '.join(leaks)}. Keep each in one split only")
            for split, count in corpus.recurring().items():
                if count and self.settings.data is not None:
                    log.info("%d of %d %s captions recur in training", count, len(corpus.splits[split]), split)
            self._shared[key] = corpus
        return self._shared[key]

    def _covering(self, model: str) -> str:
        """`model`, unless it is the default and that does not cover the training captions."""
        if model != DEFAULT_MODEL:
            return model
        if "text model" not in self._shared:
            self._shared["text model"] = covering_model(w for c in self._forwards.splits["train"] for w in c.tokens)
            if (chosen := self._shared["text model"]) != model:
                log.info("%s is not in Latin letters, so %s stands in for %s", self.corpus.name, chosen, model)
        return self._shared["text model"]

    def _pictures_in_use(self) -> dict[str, Picture]:
        seen = [split for split in ("train", *self.held_out) if self._sees(split)]
        used = (caption.image for split in seen for caption in self.captions(split, with_images=True))
        return {image: self.corpus.pictures[image] for image in used if image is not None}

    def _sees(self, split: str) -> bool:
        """Whether a split has images. The papers' MSCOCO folders have no features for their test split."""
        first = self.corpus.splits[split][0].image
        vectors_only = self._features is not None and self._features.one_vector_each
        return first is not None and not (vectors_only and self.corpus.pictures[first].vector is None)

    def _scenes(self) -> Path:
        sizes = SCENES[self.settings.preset]
        folder = (
            self.settings.artefact_folder / f"corpus-{fingerprint(sizes, code_fingerprint(write_scenes))}" / "scenes"
        )
        return ensure_folder(folder, lambda partial: write_scenes(partial, *sizes))


def _short(source: str) -> str:
    return part_for("extra_captions", source).partition("=")[2]


def _save_array(path: Path, array: np.ndarray) -> None:
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.save(file, array)
