"""The task of a run on captions: what it trains on, and how it is scored."""

from collections.abc import Sequence
from typing import Any

from cliora.corpus import Caption
from cliora.errors import InputError
from cliora.evaluation import evaluate, nesting_scores, protocol
from cliora.evaluation.attachment import attachment_scores, attachment_tallies
from cliora.evaluation.intervals import tally_by_image
from cliora.models import Checkpoint, Model, Parser
from cliora.progress import log
from cliora.regions import RegionStore
from cliora.structure import Parse
from cliora.synthetic import minimal_pairs
from cliora.systems import System
from cliora.training import Examples, predict
from cliora.workbook.code import code_fingerprint
from cliora.workbook.inputs import Inputs
from cliora.workbook.run import Monitor, Run, Scored

_WATCHED, _METRICS = ("corpus_f1", "grounding_accuracy"), "the code of the metrics"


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


class Captions(Inputs):
    topic = "study"

    def source_names(self, system: System | None) -> list[str]:
        return self.sources_of(system) if system else [_METRICS]

    def source(self, name: str) -> str | None:
        if name == _METRICS:
            return code_fingerprint(scored, minimal_pairs, Parse)
        return super().source(name)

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

    def prepare(self, run: Run) -> tuple[Model, Examples, Examples, Monitor]:
        vectors = self.word_vectors if "vectors" in run.system.inputs else None
        model = run.system.model.build(run.config, vectors, self.vocabulary.words)
        training = self.examples_of(run, "train")
        log.info("%s trains on %d of the %d training captions", run.system.name, *self._counts(run, training))
        if run.start:
            model.warm_start(run.start.load().model)

        def monitor(model: Model) -> dict[str, float]:
            scores = evaluate(self.captions("val"), self.parse(run, "val", model))
            return {f"val_{metric}": scores[metric] for metric in _WATCHED if metric in scores}

        return model, training, self.examples_of(run, "val"), monitor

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
