"""The stages before training: corpus, vocabulary, word vectors and regions; and how a run reads them."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cliora.corpus import Caption, Corpus, Picture, Vocabulary, load_corpus, word_vectors
from cliora.corpus.papers import open_array
from cliora.corpus.text import normalise
from cliora.corpus.vectors import DEFAULT_MODEL, context_vectors, covering_model, sentence_vectors, source_files
from cliora.errors import InputError
from cliora.evaluation import evaluate, nesting_scores, protocol
from cliora.evaluation.attachment import attachment_scores, attachment_tallies
from cliora.evaluation.intervals import tally_by_image
from cliora.models import Checkpoint, Model, Parser
from cliora.progress import log
from cliora.regions import BlobExtractor, Extractor, FasterRcnnExtractor, OwlVitExtractor, PatchExtractor, RegionStore
from cliora.storage import atomic, ensure, ensure_folder, file_fingerprint, fingerprint
from cliora.structure import Parse
from cliora.synthetic import minimal_pairs, write_scenes
from cliora.systems import System
from cliora.systems.parameters import shaping
from cliora.systems.presets import SCENES
from cliora.systems.variants import part_for
from cliora.training import Examples, predict
from cliora.training.step import check_options
from cliora.workbook.code import code_fingerprint
from cliora.workbook.region_inputs import RegionInputs, extractor_key
from cliora.workbook.run import WATCHED, Run, Scored, Task
from cliora.workbook.settings import Settings

_OWN_VECTORS = ("random", "contexts")
_SHAPING = frozenset(["trees", "text", "image_captions", "vectors", "encoder", "detector", "regions"])


class Inputs(Task):
    """Checks the settings against the machine and the files at once, and builds the rest when asked."""

    topic = "study"

    def __init__(self, settings: Settings, shared: dict[Any, Any] | None = None) -> None:
        super().__init__(settings, shared)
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
        self._regions: RegionInputs = self.once("regions", lambda: RegionInputs(corpus, settings.artefact_folder))
        self._features = self._regions.features if settings.regions == "auto" else None
        if settings.detector_weights and (self._features or isinstance(self._extractor, BlobExtractor)):
            raise InputError("parameter detector_weights: no detector would run; set regions to one that extracts")
        has_files = any(picture.path.is_file() for picture in corpus.pictures.values())
        if settings.image_folder and not (has_files or self._regions.features):
            raise InputError(f"{settings.image_folder}: has neither the images of {corpus.name} nor features")
        if settings.regions != "auto" and not has_files:
            raise InputError(f"{self._source}: has no image files to extract regions from")
        self.has_images = has_files or bool(corpus.pictures and self._features)
        self._forwards, self.corpus = corpus, self.corpus_with(settings.keep_punctuation)
        for split in ("train", "val"):
            if not self.corpus.splits.get(split):
                raise InputError(f"{self._source}: has no {split} captions; training needs train and val")
        if 2 * sum(len(caption.tokens) < 2 for caption in corpus.splits["train"]) > len(corpus.splits["train"]):
            raise InputError(f"{self._source}: most training captions are one word; put spaces between the words")
        self.held_out = [split for split in ("val", "test") if self.corpus.splits.get(split)]
        self.name, self.built_in = self.corpus.name, "scenes" if settings.data is None else ""
        if has_files and not self._features:
            self._regions.check_photographs(self._pictures_in_use())

    def shape(self, settings: Settings) -> tuple:
        return tuple(getattr(settings, name) for name in shaping(_SHAPING))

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
        pairs = self.once(("pairs", split), lambda: minimal_pairs(own.image or "" for own in self.captions(split)))
        return [caption.mirrored() for caption in pairs] if self.settings.mirror else pairs

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.build(self.captions("train"), self.settings.vocabulary_size)

    @cached_property
    def word_vectors(self) -> torch.Tensor | None:
        """[V, E]; None if they are random, and so drawn with each model."""
        source, words = self.word_source, self.vocabulary.words
        if source == "random":
            return None

        text = self.examples("train").tokens if source == "contexts" else None
        name = f"words-{fingerprint(words, text, self._vectors_key)}"
        make = partial(word_vectors, words, source) if text is None else partial(context_vectors, text, len(words))
        return torch.tensor(self._array(name, make))

    def sentences(self, captions: list[Caption]) -> np.ndarray:
        """[N, E], from `text_encoder`. It was pretrained on text that runs forwards, so `mirror` is undone for it."""
        words = [caption.tokens[:: -1 if self.settings.mirror else 1] for caption in captions]
        name = f"sentences-{fingerprint(words, self._encoder_key)}"
        return self._array(name, lambda: sentence_vectors(words, self.text_encoder or "", str(self.device)))

    def _array(self, name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        def save(path: Path) -> None:
            log.info("making %s", path.name)
            array = make()
            with atomic(path) as temporary, temporary.open("wb") as file:
                np.save(file, array)

        return open_array(ensure(self.settings.artefact_folder / f"{name}.npy", save))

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

    def source_names(self, system: System | None) -> list[str]:
        reads = system.inputs if system else {"metrics"}
        found = [name for name, (read_by, _) in self._sources.items() if read_by in reads]
        return found + (self.region_sources(system.extractor) if system and system.uses_regions else [])

    def region_sources(self, extractor: Extractor | None = None) -> list[str]:
        if self._features and not extractor:
            return ["the features"]
        return ["the photographs"] if extractor else ["the photographs", f"the extractor {self._extractor.name}"]

    def source(self, name: str) -> str | None:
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
            "the code of the metrics": ("metrics", lambda: code_fingerprint(scored, minimal_pairs, Parse)),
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
        folder = self.settings.artefact_folder / f"corpus-{fingerprint(sizes, code_fingerprint(write_scenes))}"
        return ensure_folder(folder / "scenes", lambda unfinished: write_scenes(unfinished, *sizes))

    # What a run does with them.

    def regions_of(self, system: System) -> RegionStore | None:
        return self.regions_by(system.extractor) if system.uses_regions else None

    def sizes(self, run: Run) -> dict[str, Any]:
        regions, size = self.regions_of(run.system), len(self.vocabulary)
        sizes = {"vocabulary_size": min(size, run.plan.config.get("vocabulary_size", size))}
        sizes["feature_dim"] = 0 if regions is None else regions.feature_dim
        if "vectors" in run.system.inputs:
            vectors = self.word_vectors
            sizes["word_dim"] = run.plan.parameters.dim if vectors is None else vectors.shape[1]
            sizes["train_words"] = vectors is None
        if "encoder" in run.system.inputs:
            sizes["encoder_dim"] = self.sentences(self.captions("val")).shape[1]
        return sizes

    def examples_of(self, run: Run, split: str, *, pairs: bool = False) -> Examples:
        examples = self.examples(split, self.regions_of(run.system), run.system.inputs, pairs=pairs)
        if not (run.system.shuffled and examples.images):
            return examples
        if split != "train" and len(set(examples.images)) == 1:  # with none to swap with, it borrows one
            return examples.with_images([self.captions("train")[0].image or ""] * len(examples))
        return examples.with_shuffled_images(run.seed)

    def parse(self, run: Run, split: str, model: Model | None = None, *, pairs: bool = False) -> list[Parse]:
        if pairs and not self.pairs(split):
            return []
        examples = self.examples_of(run, split, pairs=pairs)
        if not issubclass(run.system.model, Parser) and examples.regions is None:
            raise InputError(f"the {split} split has no regions, so {run.system.name} cannot ground it")
        parses = predict(model or run.place(run.load().model), examples)
        # Boxes in the wrong photograph mean nothing.
        return [Parse(parse.spans) for parse in parses] if run.system.shuffled and parses[0].spans else parses

    def prepare(self, run: Run) -> tuple[Model, Examples, Examples]:
        vectors = self.word_vectors if "vectors" in run.system.inputs else None
        model = run.system.model.build(run.config, vectors, self.vocabulary.words)
        training = self.examples_of(run, "train")
        log.info("%s trains on %d of the %d training captions", run.system.name, *self._counts(run, training))
        if run.start:
            model.warm_start(run.start.load().model)
        return model, training, self.examples_of(run, "val")

    def watch(self, run: Run, model: Model) -> dict[str, float]:
        scores = evaluate(self.captions("val"), self.parse(run, "val", model))
        return {name: value for metric, value in scores.items() if (name := f"val_{metric}") in WATCHED}

    def finish(self, run: Run, model: Model, data: Any, record: dict[str, Any]) -> Checkpoint:
        """The record says how the captions were read, so that new ones can be read alike."""
        settings, reads, regions = self.settings, run.system.inputs, self.regions_of(run.system)
        record |= {
            "language": self.corpus.language,
            "training_captions": dict(zip(("used", "of"), self._counts(run, data), strict=True)),
            "mirror": settings.mirror,
            "protocol": protocol(settings.keep_punctuation),
            "region_count": settings.region_count,
            "text_encoder": self.text_encoder if "encoder" in reads else None,
            "word_source": self.word_source if "vectors" in reads else None,
        }
        return Checkpoint(model, self.vocabulary.words, None if regions is None else regions.extractor, record)

    def _counts(self, run: Run, training: Examples) -> tuple[int, int]:
        """The captions that `max_length`, `train_captions` and `train_images` leave, and all that there are."""
        extra = 0 if "image_captions" in run.system.inputs else len(self._extra)
        used = sum(len(tokens) <= run.schedule.max_length for tokens in training.tokens)
        return used, len(self.corpus.splits["train"]) + extra

    def score(self, run: Run, model: Model) -> Scored:
        found = {}
        for split in self.held_out:
            captions = self.captions(split)
            if isinstance(model, Parser):
                of_pairs = self.parse(run, split, model, pairs=True)
                found[split] = scored(captions, self.parse(run, split, model), self.pairs(split), of_pairs)
            elif any(caption.phrases for caption in captions):
                found[split] = scored(captions, self.parse(run, split, model))
        return found


def scored(
    captions: Sequence[Caption], parses: Sequence[Parse], pairs: Sequence[Caption] = (), of_pairs: Sequence[Parse] = ()
) -> dict[str, Any]:
    """The scores of a split and of its minimal `pairs`, with what intervals and the ensemble need."""
    return {
        "scores": evaluate(captions, parses) | nesting_scores(captions, parses) | attachment_scores(pairs, of_pairs),
        "tallies": tally_by_image(captions, parses) | attachment_tallies(pairs, of_pairs),
        "trees": [parse.spans for parse in parses],
        "pair_trees": [parse.spans for parse in of_pairs],
    }


def stored_trees(run: Run, split: str, *, pairs: bool = False) -> list[Parse]:
    """A trained run's trees of a held-out split, or of its `pairs`, without boxes."""
    return [Parse(tuple(map(tuple, spans))) for spans in run.scored[split]["pair_trees" if pairs else "trees"]]


def _short(source: str) -> str:
    return part_for("extra_captions", source).partition("=")[2]
