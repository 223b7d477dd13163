"""The stages before training: corpus, vocabulary, word vectors and regions."""

import shutil
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from cliora.corpus import Caption, Corpus, Vocabulary, load_corpus, word_vectors
from cliora.corpus.load import ENTITIES, SPLIT_FILES
from cliora.corpus.papers import open_array
from cliora.corpus.text import normalise
from cliora.corpus.vectors import context_vectors, sentence_vectors, source_files
from cliora.errors import InputError
from cliora.progress import log
from cliora.regions import BlobExtractor, Extractor, FasterRcnnExtractor, OwlVitExtractor, RegionStore, extract_regions
from cliora.regions.extract import pictures_fingerprint
from cliora.regions.imported import find_features
from cliora.storage import atomic, file_fingerprint, fingerprint
from cliora.synthetic import write_scenes
from cliora.training import Examples
from cliora.training.distributed import pick_device
from cliora.training.step import check_options
from cliora.workbook.artefacts import code_fingerprint, ensure
from cliora.workbook.settings import Settings

_OWN_VECTORS = ("random", "contexts")
_SCENES = {"quick": (200, 30), "laptop": (1500, 200), "paper": (10_000, 1000)}  # training, and each held out


class Inputs:
    """Checks the settings against the machine and the files at once, and builds the rest when asked."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.device = pick_device(settings.device)
        check_options(self.device, settings.processes, settings.bf16, settings.cuda_graphs)
        if self.device.type == "cuda" and settings.processes > torch.cuda.device_count():
            raise InputError(f"processes = {settings.processes}, but there are {torch.cuda.device_count()} GPUs")
        self._vector_files = [] if settings.word_vectors in _OWN_VECTORS else source_files(settings.word_vectors)
        if settings.text_encoder:
            source_files(settings.text_encoder)
        self._extractor: Extractor = BlobExtractor() if settings.data is None else OwlVitExtractor(str(self.device))
        if settings.regions == "faster_rcnn":
            self._extractor = FasterRcnnExtractor(settings.detector_weights, str(self.device))

        self._source = self._scenes() if settings.data is None else Path(settings.data)
        corpus = load_corpus(self._source, keep_punctuation=settings.keep_punctuation)
        self._features = find_features(corpus.folder, corpus.pictures) if settings.regions == "auto" else None
        has_files = any(picture.path.is_file() for picture in corpus.pictures.values())
        if settings.regions != "auto" and not has_files:
            raise InputError(f"{self._source}: has no image files to extract regions from")
        self.has_images = has_files or bool(corpus.pictures and self._features)
        # A benchmark's splits must stay whole, so there a missing file is an error when regions are made.
        self._drops_missing = has_files and not self._features and corpus.layout not in (ENTITIES, SPLIT_FILES)
        self.corpus = corpus.without_missing_pictures() if self._drops_missing else corpus
        for split in ("train", "val"):
            if not self.corpus.splits.get(split):
                raise InputError(f"{self._source}: has no {split} captions; training needs train and val")
        self.held_out = [split for split in ("val", "test") if self.corpus.splits.get(split)]

    def corpus_with(self, keep_punctuation: bool) -> Corpus:
        """The corpus under either protocol."""
        if keep_punctuation == self.settings.keep_punctuation:
            return self.corpus
        corpus = load_corpus(self._source, keep_punctuation=keep_punctuation)
        return corpus.without_missing_pictures() if self._drops_missing else corpus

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

    def _sees(self, split: str) -> bool:
        """Whether a split has images. The papers' MSCOCO folders have no features for their test split."""
        first = self.corpus.splits[split][0].image
        vectors_only = self._features is not None and self._features.one_vector_each
        return first is not None and not (vectors_only and self.corpus.pictures[first].vector is None)

    def _scenes(self) -> Path:
        sizes = _SCENES[self.settings.preset]
        code = code_fingerprint("synthetic/scenes.py", "synthetic/grammar.py", "synthetic/shapes.py")

        def make(folder: Path) -> None:
            partial = folder.with_name(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            write_scenes(partial, *sizes)
            partial.rename(folder)

        return ensure(self.settings.artefact_folder / f"corpus-{fingerprint(sizes, code)}" / "scenes", make)

    def captions(self, split: str, *, regions: bool = False) -> list[Caption]:
        """A split's captions. For training, the first `train_captions`, and with `regions` those of `train_images`."""
        if split != "train":
            return self.corpus.splits[split]
        captions = self.corpus.splits[split][: self.settings.train_captions]
        images = set(list(dict.fromkeys(caption.image for caption in captions))[: self.settings.train_images])
        return [caption for caption in captions if not regions or caption.image in images]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.build(self.captions("train"), self.settings.vocabulary_size)

    @cached_property
    def word_vectors(self) -> torch.Tensor | None:
        """[V, E]; None if they are random, and so drawn with each model."""
        source, words = self.settings.word_vectors, self.vocabulary.words
        if source == "random":
            return None

        def make(path: Path) -> None:
            if source == "contexts":
                table = context_vectors(self.examples("train").tokens, len(words))
            else:
                table = word_vectors(words, source)
            _save_array(path, table)

        return torch.tensor(open_array(ensure(self.settings.artefact_folder / f"words-{self.words_key}.npy", make)))

    @cached_property
    def regions(self) -> RegionStore:
        """The regions of every image in use: imported if the corpus brings features, else extracted."""
        if not self.has_images:
            raise InputError(f"{self.corpus.folder}: has neither images nor region features")
        for split in ("train", "val"):
            if not self._sees(split):
                raise InputError(f"{self._source}: the {split} split has no images or features")
        seen = [split for split in ("train", *self.held_out) if self._sees(split)]
        used = (caption.image for split in seen for caption in self.captions(split, regions=True))
        pictures = {image: self.corpus.pictures[image] for image in used if image is not None}
        count, features = self.settings.region_count, self._features
        source = features.name if features else (self._extractor.name, pictures_fingerprint(pictures))

        def make(path: Path) -> None:
            log.info("%s regions of %d images", "importing the" if features else "extracting", len(pictures))
            if features:
                features.write(pictures, path, count)
            else:
                extract_regions(pictures, self._extractor, path, count)

        name = f"regions-{fingerprint(source, list(pictures), count)}.h5"
        return RegionStore(ensure(self.settings.artefact_folder / name, make))

    def examples(self, split: str, *, regions: bool = False, encoded: bool = False, phrases: bool = False) -> Examples:
        """A split as a model may see it: word ids and, if asked for, regions, sentence vectors or phrases."""
        captions = self.captions(split, regions=regions)
        tokens = [self.vocabulary.encode(caption.tokens) for caption in captions]
        if not regions or (split == "test" and not self._sees(split)):
            return Examples(tokens, sentences=self._sentences(captions) if encoded else None)
        # A name of several words, such as "tennis ball", counts as its last.
        names = self.vocabulary.encode(normalise(name).rpartition(" ")[2] for name in self.regions.names)
        return Examples(
            tokens,
            [caption.image or "" for caption in captions],
            self.regions,
            label_words=[word or -1 for word in names],
            phrases=[[phrase.span for phrase in caption.phrases] for caption in captions] if phrases else None,
        )

    def _sentences(self, captions: list[Caption]) -> np.ndarray:
        words, encoder = [caption.tokens for caption in captions], self.settings.text_encoder or ""
        path = self.settings.artefact_folder / f"sentences-{fingerprint(words, self.encoder_key)}.npy"
        return open_array(ensure(path, lambda _: _save_array(path, sentence_vectors(words, encoder, str(self.device)))))

    @cached_property
    def encoder_key(self) -> str:
        name = self.settings.text_encoder
        if name is None:
            raise InputError("the PCFG that reads a pretrained encoder needs the parameter text_encoder")
        return fingerprint([*map(file_fingerprint, source_files(name))] or name, code_fingerprint("corpus/vectors.py"))

    @cached_property
    def words_key(self) -> str:
        source = [file_fingerprint(file) for file in self._vector_files] or self.settings.word_vectors
        text = self.text_key if source == "contexts" else None
        return fingerprint(self.vocabulary.words, source, text, code_fingerprint("corpus/vectors.py"))

    @cached_property
    def text_key(self) -> str:
        """Names all that training reads of the corpus."""
        return fingerprint([[(c.tokens, c.image) for c in self.captions(split)] for split in ("train", "val")])

    @cached_property
    def corpus_key(self) -> str:
        """Names the whole corpus, references included, whether or not punctuation is kept."""
        captions = (caption for split in self.corpus.splits.values() for caption in split)
        plain = map(Caption.without_punctuation, captions) if self.settings.keep_punctuation else captions
        return fingerprint([(c.tokens, c.image, c.tree, c.phrases) for c in plain])


def _save_array(path: Path, array: np.ndarray) -> None:
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.save(file, array)
