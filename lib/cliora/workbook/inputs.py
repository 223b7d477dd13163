"""The stages before training: corpus, vocabulary, word vectors and regions."""

import shutil
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from cliora.corpus import Caption, Corpus, Vocabulary, load_corpus, word_vectors, write_scenes
from cliora.corpus.vectors import context_vectors, source_files
from cliora.errors import InputError
from cliora.progress import log
from cliora.regions import BlobExtractor, OwlVitExtractor, RegionStore, extract_regions, import_maf
from cliora.regions.extract import pictures_fingerprint
from cliora.regions.maf import find_maf, maf_fingerprint
from cliora.storage import atomic, file_fingerprint, fingerprint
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
            raise InputError(
                f"processes = {settings.processes}, but there are {torch.cuda.device_count()} GPUs"
            )
        self._vector_files = (
            [] if settings.word_vectors in _OWN_VECTORS else source_files(settings.word_vectors)
        )
        folder = self._scenes() if settings.data is None else Path(settings.data)
        self.corpus: Corpus = load_corpus(folder, keep_punctuation=settings.keep_punctuation)
        for split in ("train", "val"):
            if not self.corpus.splits.get(split):
                raise InputError(f"{folder}: has no {split} split; training needs train and val")
        self.held_out = [split for split in ("val", "test") if self.corpus.splits.get(split)]
        self._maf = find_maf(self.corpus.folder) if settings.regions == "auto" else None
        pictures = self.corpus.pictures.values()
        self.has_images = bool(pictures) and (self._maf is not None or any(p.path.exists() for p in pictures))

    def _scenes(self) -> Path:
        sizes = _SCENES[self.settings.preset]
        code = code_fingerprint("corpus/scenes.py", "corpus/grammar.py", "corpus/shapes.py")

        def make(folder: Path) -> None:
            partial = folder.with_name(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            write_scenes(partial, *sizes)
            partial.rename(folder)

        return ensure(self.settings.artefact_folder / f"corpus-{fingerprint(sizes, code)}" / "scenes", make)

    def captions(self, split: str) -> list[Caption]:
        """A split's captions; of the training split, the first `train_captions`."""
        return self.corpus.splits[split][: self.settings.train_captions if split == "train" else None]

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
            with atomic(path) as temporary, temporary.open("wb") as file:
                np.save(file, table)

        return torch.from_numpy(
            np.load(ensure(self.settings.artefact_folder / f"words-{self.words_key}.npy", make))
        )

    @cached_property
    def regions(self) -> RegionStore:
        """The regions of every image in use: imported if the corpus brings features, else extracted."""
        if not self.has_images:
            raise InputError(f"{self.corpus.folder}: has neither images nor region features")
        used = (caption.image for split in self.corpus.splits for caption in self.captions(split))
        pictures = {image: self.corpus.pictures[image] for image in used if image is not None}
        count, maf = self.settings.region_count, self._maf
        extractor = BlobExtractor() if self.settings.data is None else OwlVitExtractor(str(self.device))
        source = maf_fingerprint(maf) if maf else (extractor.name, pictures_fingerprint(pictures))

        def make(path: Path) -> None:
            log.info("%s regions of %d images", "importing the" if maf else "extracting", len(pictures))
            if maf:
                import_maf(maf, list(pictures), path, count)
            else:
                extract_regions(pictures, extractor, path, count)

        name = f"regions-{fingerprint(source, list(pictures), count)}.h5"
        return RegionStore(ensure(self.settings.artefact_folder / name, make))

    def examples(self, split: str, *, regions: bool = False) -> Examples:
        """A split as a model may see it: word ids and, if asked for, regions."""
        captions = self.captions(split)
        tokens = [self.vocabulary.encode(caption.tokens) for caption in captions]
        if not regions:
            return Examples(tokens)
        return Examples(tokens, [caption.image or "" for caption in captions], self.regions)

    @cached_property
    def words_key(self) -> str:
        source = [file_fingerprint(file) for file in self._vector_files] or self.settings.word_vectors
        text = self.text_key if source == "contexts" else None
        return fingerprint(self.vocabulary.words, source, text, code_fingerprint("corpus/vectors.py"))

    @cached_property
    def text_key(self) -> str:
        """Names all that training reads of the corpus."""
        return fingerprint(
            [[(c.tokens, c.image) for c in self.captions(split)] for split in ("train", "val")]
        )

    @cached_property
    def corpus_key(self) -> str:
        """Names the whole corpus, references included, whether or not punctuation is kept."""
        captions = (caption for split in self.corpus.splits.values() for caption in split)
        plain = map(Caption.without_punctuation, captions) if self.settings.keep_punctuation else captions
        return fingerprint([(c.tokens, c.image, c.tree, c.phrases) for c in plain])
