"""A run on captions."""

from collections.abc import Sequence
from typing import Any, Self

from cliora.corpus import Caption
from cliora.errors import InputError
from cliora.evaluation import evaluate, nesting_scores, protocol
from cliora.evaluation.attachment import attachment_scores, attachment_tallies
from cliora.evaluation.intervals import tally_by_image
from cliora.models import Checkpoint, Model, Parser
from cliora.regions import RegionStore
from cliora.storage import fingerprint
from cliora.structure import Parse
from cliora.synthetic import minimal_pairs
from cliora.systems import System
from cliora.training import Examples, predict
from cliora.workbook.code import code_fingerprint
from cliora.workbook.inputs import Inputs
from cliora.workbook.run import Monitor, Run

_WATCHED = ("corpus_f1", "grounding_accuracy")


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


class CaptionRun(Run):
    inputs: Inputs

    def of(self, system: System, settings: Any) -> Self:
        return type(self)(self.inputs, system, self.seed, settings)

    @property
    def arguments(self) -> tuple:
        return self.system, self.seed, self.settings

    @property
    def corpus_name(self) -> str:
        return self.inputs.corpus.name

    @property
    def regions(self) -> RegionStore | None:
        return self.inputs.regions_by(self.system.extractor) if self.system.uses_regions else None

    def sizes(self) -> dict[str, Any]:
        inputs, regions = self.inputs, self.regions
        size = min(len(inputs.vocabulary), self.plan.config.get("vocabulary_size", len(inputs.vocabulary)))
        sizes = {"vocabulary_size": size, "feature_dim": 0 if regions is None else regions.feature_dim}
        if "vectors" in self.system.inputs:
            vectors = inputs.word_vectors
            sizes |= {"word_dim": inputs.settings.dim if vectors is None else vectors.shape[1]}
            sizes |= {"train_words": vectors is None}
        if "encoder" in self.system.inputs:
            sizes["encoder_dim"] = inputs.sentences(inputs.captions("val")).shape[1]
        return sizes

    def reads(self) -> dict[str, Any]:
        inputs, reads = self.inputs, self.system.inputs
        return {
            "captions": inputs.text_key,
            "train_images": inputs.settings.train_images if "image_captions" in reads else None,
            "word_vectors": inputs.words_key if "vectors" in reads else fingerprint(inputs.vocabulary.words),
            "encoder": inputs.encoder_key if "encoder" in reads else None,
            "regions": None if self.regions is None else self.regions.path.stem,
            "shuffled_images": self.system.shuffled,
            "reference_phrases": inputs.corpus_key if "phrases" in reads else None,
        }

    def references(self) -> str:
        return self.inputs.corpus_key

    @staticmethod
    def scoring_code() -> str:
        return code_fingerprint(scored, minimal_pairs, Parse)

    def examples(self, split: str, *, pairs: bool = False) -> Examples:
        examples = self.inputs.examples(split, self.regions, self.system.inputs, pairs=pairs)
        if not (self.system.shuffled and examples.images):
            return examples
        if split != "train" and len(set(examples.images)) == 1:  # with none to swap with, it borrows one
            return examples.with_images([self.inputs.captions("train")[0].image or ""] * len(examples))
        return examples.with_shuffled_images(self.seed)

    def parse(self, split: str, model: Model | None = None, *, pairs: bool = False) -> list[Parse]:
        if pairs and not self.inputs.pairs(split):
            return []
        examples = self.examples(split, pairs=pairs)
        if not issubclass(self.system.model, Parser) and examples.regions is None:
            raise InputError(f"the {split} split has no regions, so {self.system.name} cannot ground it")
        parses = predict(model or self.place(self.load().model), examples)
        # Boxes in the wrong photograph mean nothing.
        return [Parse(parse.spans) for parse in parses] if self.system.shuffled and parses[0].spans else parses

    def prepare(self) -> tuple[Model, Examples, Examples, Monitor]:
        vectors = self.inputs.word_vectors if "vectors" in self.system.inputs else None
        model = self.system.model.build(self.config, vectors, self.inputs.vocabulary.words)
        if self.start:
            model.warm_start(self.start.load().model)

        def monitor(model: Model) -> dict[str, float]:
            scores = evaluate(self.inputs.captions("val"), self.parse("val", model))
            return {f"val_{metric}": scores[metric] for metric in _WATCHED if metric in scores}

        return model, self.examples("train"), self.examples("val"), monitor

    def finish(self, model: Model, record: dict[str, Any]) -> Checkpoint:
        settings, reads = self.inputs.settings, self.system.inputs
        record |= self.inputs.reading | {
            "protocol": protocol(settings.keep_punctuation),
            "region_count": settings.region_count,
            "text_encoder": self.inputs.text_encoder if "encoder" in reads else None,
            "word_source": self.inputs.word_source if "vectors" in reads else None,
        }
        extractor = None if self.regions is None else self.regions.extractor
        return Checkpoint(model, self.inputs.vocabulary.words, extractor, record)

    def score(self, model: Model) -> dict[str, dict[str, Any]]:
        splits = {split: self.inputs.captions(split) for split in self.inputs.held_out}
        if not isinstance(model, Parser):
            boxed = {split: captions for split, captions in splits.items() if any(c.phrases for c in captions)}
            return {split: scored(captions, self.parse(split, model)) for split, captions in boxed.items()}
        return {
            split: scored(
                captions, self.parse(split, model), self.inputs.pairs(split), self.parse(split, model, pairs=True)
            )
            for split, captions in splits.items()
        }

    def trees(self, split: str, *, pairs: bool = False) -> list[Parse]:
        """The trained model's trees of a held-out split, or of its `pairs`, without boxes."""
        return [Parse(tuple(map(tuple, spans))) for spans in self.scored[split]["pair_trees" if pairs else "trees"]]
