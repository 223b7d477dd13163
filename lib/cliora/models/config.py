"""What defines a model, apart from its weights."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from cliora.chart.passes import Composition
from cliora.models.base import parameter, read_config


@dataclass(frozen=True, kw_only=True)
class Formulation:
    """Every choice on which the paper, its release and this project differ. The defaults are the release's.

    A field with ``images`` plays no part in DIORA, and one with ``decoding`` none in training.
    """

    composition: Composition = parameter("per_split", "`pooled` drops the composition's outer ReLU")
    initialisation: Literal["normal", "fan_in"] = parameter("normal", "weights start at Normal(0, 1), or scaled")
    score_init: float = parameter(1.0, "the deviation of the first W; at 0, all splits start equally likely")
    tanh_leaves: bool = parameter(True, "a leaf is N(tanh(affine(x))); otherwise N(x)")
    sibling_first: bool = parameter(True, "the outside pass composes (sibling, parent); otherwise the reverse")
    gamma: float = parameter(1.0, "the paper's γ: the weight of the attended regions in Eq. 1", images=True)
    attention_dropout: float = parameter(0.1, "on the attention of Eq. 1", lt=1, images=True)
    reconstruction_weight: float = parameter(1.0, "the paper's λ (Eq. 13): the weight of the reconstruction loss")
    span_weight: float = parameter(1.0, "of the span loss (Eq. 10); 1 − λ in the paper", images=True)
    word_weight: float = parameter(1.0, "of the word loss (Eq. 11); 1 − λ in the paper", images=True)
    margin: float = parameter(0.2, "of the span loss's hinge", images=True)
    span_score: Literal["exp", "ratio", "marginal"] = parameter(
        "exp", "q is exp(s + t − s_root), s·t / s_root (Eq. 20), or the span's probability", images=True
    )
    score_inside_hinge: bool = parameter(False, "q scales each similarity (Eq. 10); otherwise the hinge", images=True)
    word_spans: bool = parameter(
        False, "the span loss sums a span's leaves, which have not seen the image, and holds q fixed", images=True
    )
    all_spans: bool = parameter(False, "the span loss covers every cell; otherwise the shortest half", images=True)
    shared_word_score: bool = parameter(False, "words meet regions through the chart's projections", images=True)
    own_queries: bool = parameter(False, "each word adds a trained vector of its own to its query", images=True)
    softmax_per_word: bool = parameter(False, "a softmax for each word (Eq. 11); otherwise each caption", images=True)
    unit_words: bool = parameter(True, "a word's vector is scaled to unit length", images=True, decoding=True)
    region_prior: float = parameter(0.0, "the weight of log(a box's area / its rank)", images=True, decoding=True)
    relative_prior: float = parameter(
        0.0, "a further weight of that, in deviations of each word's scores", images=True, decoding=True
    )
    span_votes: bool = parameter(False, "a node adds its own score (Eq. 8) to its word's", images=True, decoding=True)
    averaging: float = parameter(0.0, "keep a running mean of the weights, with this decay a step", lt=1)
    minimum_risk: bool = parameter(False, "the tree with the most expected spans; otherwise CKY", decoding=True)
    right_edge: float = parameter(0.0, "under minimum risk, a bonus for spans that end the caption", decoding=True)
    scaled_word_score: bool = parameter(False, "word-to-region scores are divided by √D", images=True)
    label_weight: float = parameter(0.0, "of a loss that matches regions to the detector's names", images=True)
    head_word: bool = parameter(
        False, "a phrase takes its last word's box; otherwise its best word's (Eq. 7)", images=True, decoding=True
    )
    plural_boxes: int = parameter(1, "a plural takes the union of this many regions", images=True, decoding=True)
    teacher_weight: float = parameter(0.0, "of a loss that teaches the chart the trees of a grammar induced beside it")
    teacher_after: float = parameter(0.5, "the epochs that the chart trains alone before that grammar is induced")
    soft_word_score: bool = parameter(False, "a word's score in an image is a soft maximum of regions", images=True)
    per_word_weight: float = parameter(0.0, "within the word loss, of a further softmax for each word", images=True)
    lexicon: bool = parameter(
        False, "learn heads and plurals; `head_word`, `plural_boxes` or `span_votes` overrules them", images=True
    )
    head_sharpness: float = parameter(
        0.0, "with the lexicon, a word's share in a phrase is its focus to this power", images=True, decoding=True
    )
    plural_reach: float = parameter(
        0.0, "with the lexicon, how fast a box widens with plurality", images=True, decoding=True
    )
    exclusion: float = parameter(
        0.0, "with the lexicon, the cost of a region that other words claim", images=True, decoding=True
    )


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
    "english": Formulation(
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
FORMULATIONS["default"] = replace(
    FORMULATIONS["english"],
    right_edge=0.0,
    region_prior=0.8,
    head_word=False,
    plural_boxes=1,
    teacher_weight=4.0,
    teacher_after=1.0,
    word_spans=True,
    own_queries=True,
    soft_word_score=True,
    per_word_weight=1.0,
    lexicon=True,
    head_sharpness=4.0,
    plural_reach=1.0,
    exclusion=1.0,
)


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
        return read_config(cls, stored)

    @property
    def has_context(self) -> bool:
        return self.feature_dim > 0 and self.context != "none"

    @property
    def grounds(self) -> bool:
        """Whether some loss teaches the model to tell an image's regions apart."""
        return self.feature_dim > 0 and (self.word_loss or (self.score_fusion and self.context == "regions"))
