"""What a run on captions reads, and what it does with it. Each stage before training has a base class of its own."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from cliora.analysis import nesting_scores
from cliora.corpus import Caption
from cliora.corpus.text import normalise
from cliora.errors import InputError
from cliora.evaluation import evaluate, protocol
from cliora.evaluation.attachment import attachment_scores, attachment_tallies
from cliora.evaluation.intervals import tally_by_image
from cliora.models import Checkpoint, Model, Parser
from cliora.progress import log
from cliora.regions import RegionStore
from cliora.storage import file_fingerprint
from cliora.structure import Parse
from cliora.synthetic import minimal_pairs
from cliora.systems import System
from cliora.systems.parameters import shaping
from cliora.systems.starting import start_file, starting_point
from cliora.training import Examples, predict
from cliora.workbook.code import code_fingerprint
from cliora.workbook.corpus_inputs import Sources
from cliora.workbook.fine_tuning import take_over
from cliora.workbook.run import WATCHED, Run, Scored
from cliora.workbook.settings import Settings
from cliora.workbook.word_inputs import WordInputs

_SHAPING = frozenset(["trees", "text", "image_captions", "vectors", "encoder", "detector", "regions", "start"])


class Inputs(WordInputs):
    """Checks the settings against the machine and the files at once, and builds the rest when asked."""

    def shape(self, settings: Settings) -> tuple:
        return tuple(getattr(settings, name) for name in shaping(_SHAPING))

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

    def source_names(self, system: System | None) -> list[str]:
        reads = system.inputs if system else {"metrics"}
        found = [name for name, (read_by, _) in self._sources.items() if read_by in reads]
        return found + (self.region_sources(system.extractor) if system and system.uses_regions else [])

    def source(self, name: str) -> str | None:
        return self._sources[name][1]() if name in self._sources else None

    @cached_property
    def _sources(self) -> Sources:
        metrics = "metrics", lambda: code_fingerprint(scored, minimal_pairs, Parse)
        return self.sources() | {"the code of the metrics": metrics}

    def regions_of(self, system: System) -> RegionStore | None:
        return self.regions_by(system.extractor) if system.uses_regions else None

    def sizes(self, run: Run) -> dict[str, Any]:
        regions, size = self.regions_of(run.system), len(self.vocabulary)
        sizes = {"vocabulary_size": min(size, run.plan.config.get("vocabulary_size", size))}
        sizes["feature_dim"] = 0 if regions is None else regions.feature_dim
        if "vectors" in run.system.inputs:
            vectors = self.word_vectors
            sizes["word_dim"] = run.plan.parameters.dim if vectors is None else vectors.shape[1]
            was_trained = self.settings.start and starting_point(self.settings.start).model.config.train_words
            sizes["train_words"] = self.word_source == "random" or bool(was_trained)
        if hook := run.system.model.contextual_vectors:
            sizes["contextual_dim"] = self.contextual(hook, self.captions("val")[:1])[0].shape[1]
        if "encoder" in run.system.inputs:
            sizes["encoder_dim"] = self.sentences(self.captions("val")).shape[1]
        return sizes

    def examples_of(self, run: Run, split: str, *, pairs: bool = False) -> Examples:
        examples = self.examples(split, self.regions_of(run.system), run.system.inputs, pairs=pairs)
        if hook := run.system.model.contextual_vectors:
            with_images = "image_captions" in run.system.inputs
            captions = self.pairs(split) if pairs else self.captions(split, with_images=with_images)
            examples.contextual = self.contextual(hook, captions)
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
        elif start := self.settings.start:
            regions = self.regions_of(run.system)
            take_over(model, starting_point(start), vectors, None if regions is None else regions.extractor, start)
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
        if settings.start:
            start, file = starting_point(settings.start), start_file(settings.start)
            added = len(self.vocabulary) - len(start.words)
            made = {"file": settings.start, "fingerprint": file_fingerprint(file), "words_added": added}
            record["started_from"] = made | {"record": start.record}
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
