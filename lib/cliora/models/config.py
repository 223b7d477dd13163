"""What defines a model, apart from its weights."""

from dataclasses import dataclass
from typing import Literal

from cliora.chart import Composition
from cliora.models.base import parameter

_FUSION = {"images": True, "needs": "feature_fusion"}
_SPAN_LOSS = {"images": True, "needs": "score_fusion"}
_WORD_LOSS = {"images": True, "needs": "word_loss"}


@dataclass(frozen=True, kw_only=True)
class Formulation:
    """Every choice on which the paper and its authors' code differ. The defaults are the code's."""

    composition: Composition = parameter("per_split", "`pooled` drops the composition's outer ReLU")
    initialisation: Literal["normal", "fan_in"] = parameter("normal", "weights start at Normal(0, 1), or scaled")
    score_init: float = parameter(1.0, "the deviation of the first W; at 0, all splits start equally likely")
    score_rate: float = parameter(1.0, "W's learning rate, as a multiple of the other weights'")
    tanh_leaves: bool = parameter(True, "a leaf is N(tanh(affine(x))); otherwise N(x)")
    sibling_first: bool = parameter(True, "the outside pass composes (sibling, parent); otherwise the reverse")
    gamma: float = parameter(1.0, "the paper's γ: the weight of the attended regions in Eq. 1", **_FUSION)
    attention_dropout: float = parameter(0.1, "on the attention of Eq. 1", lt=1, **_FUSION)
    reconstruction_weight: float = parameter(1.0, "the paper's λ (Eq. 13): the weight of the reconstruction loss")
    span_weight: float = parameter(1.0, "of the span loss (Eq. 10); 1 − λ in the paper", **_SPAN_LOSS)
    word_weight: float = parameter(1.0, "of the word loss (Eq. 11); 1 − λ in the paper", **_WORD_LOSS)
    margin: float = parameter(0.2, "of the span loss's hinge", **_SPAN_LOSS)
    span_score: Literal["exp", "ratio"] = parameter(
        "exp", "q is exp(s + t − s_root), or s·t / s_root (Eq. 20)", **_SPAN_LOSS
    )
    score_inside_hinge: bool = parameter(False, "q scales each similarity (Eq. 10); otherwise the hinge", **_SPAN_LOSS)
    all_spans: bool = parameter(False, "the span loss covers every cell; otherwise the shortest half", **_SPAN_LOSS)
    shared_word_score: bool = parameter(False, "words meet regions through the chart's projections", images=True)
    softmax_per_word: bool = parameter(False, "a softmax for each word (Eq. 11); otherwise each caption", **_WORD_LOSS)
    unit_words: bool = parameter(True, "a word's vector is scaled to unit length", images=True, decoding=True)
    span_votes: bool = parameter(False, "a node adds its own score (Eq. 8) to its word's", images=True, decoding=True)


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
}
# The release, made to train at our sizes. docs/model.md gives the reasons.
FORMULATIONS["default"] = Formulation(initialisation="fan_in", score_init=0.0, score_rate=25.0, unit_words=False)


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A model's sizes and switches. With `feature_dim` 0 it is DIORA, and the switches below it are unused."""

    vocabulary_size: int
    word_dim: int
    dim: int
    formulation: Formulation = FORMULATIONS["default"]
    train_words: bool = False  # pretrained word vectors stay frozen
    word_length: float = parameter(0.0, "of a word's vector; at 0, as they come, which is √E")
    feature_dim: int = 0
    feature_scale: float = parameter(1.0, "multiplies the regions' features", images=True)
    feature_fusion: bool = True  # FLF in Table 4
    score_fusion: bool = True  # SLF in Table 4: the span loss
    word_loss: bool = True
    context: Literal["regions", "global", "language", "none"] = "regions"  # what both fusions see (Table 6)

    @property
    def sees(self) -> str:
        """`context`, which for DIORA is none."""
        return self.context if self.feature_dim else "none"

    @property
    def grounds(self) -> bool:
        """Whether some loss teaches the model to tell an image's regions apart."""
        return self.feature_dim > 0 and (self.word_loss or (self.score_fusion and self.context == "regions"))

    def loss_weights(self) -> dict[str, float]:
        """By the losses' names. Any other loss has the weight 1."""
        form = self.formulation
        return {"reconstruction": form.reconstruction_weight, "span": form.span_weight, "word": form.word_weight}
