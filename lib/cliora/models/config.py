"""What defines a model, apart from its weights."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from cliora.chart.passes import Composition


@dataclass(frozen=True, kw_only=True)
class Formulation:
    """Every choice on which the paper, its release and this project differ. The defaults are the release's."""

    composition: Composition = "per_split"
    initialisation: Literal["normal", "fan_in"] = "normal"
    score_init: float = 1.0  # the deviation of the first W; at zero, all splits start equally likely
    tanh_leaves: bool = True  # a leaf is N(tanh(affine(x))), or N(x)
    sibling_first: bool = True  # the operand order of the outside pass
    gamma: float = 1.0  # the weight of the attended region in Eq. 1
    attention_dropout: float = 0.1
    reconstruction_weight: float = 1.0
    span_weight: float = 1.0
    word_weight: float = 1.0
    margin: float = 0.2
    # q is exp(s + t − s_root), s·t / s_root (Eq. 20), or the span's probability under the inside pass
    span_score: Literal["exp", "ratio", "marginal"] = "exp"
    score_inside_hinge: bool = False  # q multiplies each similarity (Eq. 10), or the hinge loss
    all_spans: bool = False  # the span loss covers every cell, or the shortest half
    shared_word_score: bool = False  # words meet regions through the chart's projections, or their own
    softmax_per_word: bool = False  # the word loss has a softmax for each word (Eq. 11), or each caption
    unit_words: bool = True  # when grounding, a word's vector is first scaled to unit length
    region_prior: float = 0.0  # when grounding, the weight of log(a box's area / its rank)
    span_votes: bool = False  # a node's region adds the span's score (Eq. 8) to its best word's (Eq. 7)
    averaging: float = 0.0  # the model kept is a running mean of the weights, with this decay a step
    minimum_risk: bool = False  # the tree has the most expected spans, or the best splits
    right_edge: float = 0.0  # under minimum risk, a bonus for spans that end the caption
    scaled_word_score: bool = False  # word-to-region scores are divided by √D
    label_weight: float = 0.0  # of a loss that matches each region to the word that the detector calls it
    head_word: bool = False  # a phrase takes the box of its last word, or of its best (Eq. 7)
    plural_boxes: int = 1  # a plural word takes the union of this many of its best regions


FORMULATIONS = {
    "released": Formulation(),
    "printed": Formulation(
        tanh_leaves=False,
        sibling_first=False,
        gamma=0.5,
        attention_dropout=0.0,
        reconstruction_weight=0.5,
        span_weight=0.5,
        word_weight=0.5,
        span_score="ratio",
        score_inside_hinge=True,
        all_spans=True,
        shared_word_score=True,
        softmax_per_word=True,
        unit_words=False,
        span_votes=True,
    ),
    "default": Formulation(
        composition="pooled",
        initialisation="fan_in",
        span_score="marginal",
        all_spans=True,
        unit_words=False,
        region_prior=2.0,
        score_init=0.0,
        averaging=0.995,
        minimum_risk=True,
        right_edge=0.25,
        scaled_word_score=True,
        label_weight=1.0,
        head_word=True,
        plural_boxes=3,
    ),
}


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A model's sizes and switches. With `feature_dim` 0 it is DIORA, and the switches below it are unused."""

    vocabulary_size: int
    word_dim: int
    dim: int
    formulation: Formulation = FORMULATIONS["default"]
    train_words: bool = False  # pretrained word vectors stay frozen
    feature_dim: int = 0
    feature_fusion: bool = True  # FLF in Table 4
    score_fusion: bool = True  # SLF in Table 4: the span loss
    word_loss: bool = True
    context: Literal["regions", "global", "language", "none"] = "regions"  # what both fusions see (Table 6)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """The inverse of ``dataclasses.asdict``. A field that an older file lacks takes its default."""
        fields: dict[str, Any] = stored | {"formulation": Formulation(**stored["formulation"])}
        return cls(**fields)

    @property
    def has_context(self) -> bool:
        return self.feature_dim > 0 and self.context != "none"

    @property
    def grounds(self) -> bool:
        """Whether some loss teaches the model to tell an image's regions apart."""
        return self.feature_dim > 0 and (self.word_loss or (self.score_fusion and self.context == "regions"))
