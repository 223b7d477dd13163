"""CLIORA, which without regions is DIORA (Sections 3.2 to 3.4)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.chart import Cells, Chart, best_trees, cell_spans, cky, span_marginals
from cliora.chart.passes import unit
from cliora.errors import InputError
from cliora.models import losses
from cliora.models.base import Losses, Model, word_table, zero_layer
from cliora.models.batch import Batch, Shard
from cliora.models.config import Formulation, ModelConfig
from cliora.models.grounding import ground, plurals, region_prior
from cliora.models.matching import best_region_scores
from cliora.structure import Box, Parse, Span

Passes = Callable[[Tensor, Tensor | None, Tensor | None], Cells]


@dataclass(frozen=True)
class Encoding:
    """What the model computes for a batch. The scores are None unless the model grounds."""

    cells: Cells
    word_scores: Tensor | None  # [B, n, M], a_km of Eq. 7; −∞ on padded regions
    cell_scores: Tensor | None  # [B, C, M], a_ijm of Eq. 6; None too if the chart does not see the regions


def fuse(vectors: Tensor, context: Tensor, mask: Tensor | None, form: Formulation, training: bool) -> Tensor:
    """Eq. 1: `vectors` [B, c, D] attend to `context` [B, M, D], where `mask` [B, M] allows."""
    logits = torch.bmm(vectors, context.transpose(1, 2))  # [B, c, M]
    if mask is not None:
        logits = logits.masked_fill(~mask[:, None], -torch.inf)
    attention = F.dropout(logits.softmax(-1), form.attention_dropout, training)
    return unit(torch.baddbmm(vectors, attention, context, alpha=form.gamma))


class Cliora(Model):
    """Calling the model on a `Batch` gives its `Losses`; `parse` gives trees and boxes.

    Args:
        word_vectors: [V, E]. Without them the table is drawn from Normal(0, 1).
        words: the vocabulary, whose spelling tells the plurals. Without it no word is one.
    """

    config: ModelConfig
    plural: Tensor

    def __init__(self, config: ModelConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__()
        self.config, form, dim = config, config.formulation, config.dim
        self.words = word_table((config.vocabulary_size, config.word_dim), word_vectors, train=config.train_words)
        self.register_buffer("plural", plurals(words or [""] * config.vocabulary_size), persistent=False)
        self.to_chart = nn.Linear(config.word_dim, dim, bias=False)  # P
        self.to_target = nn.Linear(config.word_dim, dim, bias=False)  # R
        self.leaf = nn.Linear(dim, dim) if form.tanh_leaves else None
        self.chart = Chart(dim, form.composition, sibling_first=form.sibling_first)

        own_word_score = config.feature_dim > 0 and not form.shared_word_score
        self.to_query = nn.Linear(config.word_dim, dim, bias=False) if own_word_score else None  # P′
        self._initialise()
        # The image side starts at zero, so that a warm-started CLIORA begins as exactly its DIORA.
        self.region_to_chart = zero_layer(config.feature_dim, dim) if config.feature_dim else None  # v
        self.region_to_key = zero_layer(config.feature_dim, dim) if own_word_score else None  # u
        language = config.has_context and config.context == "language"
        self.sentence_to_chart = zero_layer(config.word_dim, dim) if language else None

    def _initialise(self) -> None:
        fan_in = self.config.formulation.initialisation == "fan_in"
        nn.init.normal_(self.chart.bilinear, std=self.config.formulation.score_init)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=layer.in_features**-0.5 if fan_in else 1.0)
                if layer.bias is not None:
                    nn.init.normal_(layer.bias, std=0.0 if fan_in else 1.0)

    def warm_start(self, source: Model) -> None:
        """Copy every weight of `source`, usually a DIORA. Weights that it lacks stay as they are."""
        own = self.state_dict()
        for name, weight in source.state_dict().items():
            if name not in own or own[name].shape != weight.shape:
                raise InputError(f"cannot warm-start: this model has no {name} of shape {tuple(weight.shape)}")
        self.load_state_dict(source.state_dict(), strict=False)

    def forward(self, batch: Batch, shard: Shard | None = None, passes: Passes | None = None) -> Losses:
        """The losses of the whole batch. `shard` and `passes` are for the trainer's devices."""
        config, form, shard = self.config, self.config.formulation, shard or Shard()
        if batch.negatives is None:
            raise InputError("the losses need a batch with negatives")
        if config.feature_dim and batch.features is None:
            raise InputError("CLIORA's losses need a batch with region features")
        words = self.words(shard.take(batch.tokens))  # [B, n, E]
        context, mask = self._context(batch)
        own = [None if x is None or not config.feature_fusion else shard.take(x) for x in (context, mask)]
        cells = (passes or self.passes)(self._leaves(words), *own)
        assert cells.outside_vector is not None and cells.outside_score is not None
        n, size = words.shape[1], cells.inside_score.shape[1]

        targets, negatives = self.to_target(words), self.to_target(self.words(batch.negatives))
        per_caption = losses.reconstruction_loss(cells.outside_vector[:, :n], targets, negatives)
        parts = {"reconstruction": shard.join(per_caption).mean()}

        rivals = batch.rivals()
        if context is not None and config.score_fusion:
            used = slice(size if form.all_spans else max(size // 2, 1))
            spans = (cells.inside_vector + cells.outside_vector).transpose(0, 1)[used]  # [c, B, D], as in memory
            q = losses.span_scores(cells, form)[:, used]
            similarity = shard.join(best_region_scores(spans, context, mask).transpose(0, 1))
            parts["span"] = losses.span_loss(similarity, shard.join(q), rivals, form)
        if config.feature_dim and config.word_loss:
            queries, keys = self._word_operands(words, batch)
            parts["word"] = losses.word_loss(shard.join(best_region_scores(queries, keys, batch.mask)), rivals, form)
            if form.label_weight and batch.labels is not None and self.to_query is not None:
                # <unk> is a rival, never a target.
                names, labels = batch.labels.clamp_min(0).unique(return_inverse=True)
                labels = shard.take(labels.masked_fill(batch.labels < 0, -1))
                scores = shard.take(keys) @ self.to_query(self.words(names)).T  # [B, M, L]
                parts["label"] = shard.join(losses.label_loss(scores, labels)).mean()

        weights = {"reconstruction": form.reconstruction_weight, "span": form.span_weight}
        weights |= {"word": form.word_weight, "label": form.label_weight}
        return Losses(torch.stack([weights[name] * loss for name, loss in parts.items()]).sum(), parts)

    def passes(self, leaves: Tensor, context: Tensor | None, mask: Tensor | None, outside: bool = True) -> Cells:
        """The chart over `leaves` [B, n, D], fused with `context` [B, M, D] if there is one."""
        if context is None:
            return self.chart(leaves, outside=outside)
        step = partial(fuse, context=context, mask=mask, form=self.config.formulation, training=self.training)
        return self.chart(leaves, step, outside=outside)

    def encode(self, batch: Batch, *, outside: bool = True) -> Encoding:
        """Fill the chart and score the regions. A batch without features is read as text, with no fusion."""
        config, words = self.config, self.words(batch.tokens)
        context, mask = self._context(batch)
        cells = self.passes(self._leaves(words), context if config.feature_fusion else None, mask, outside)
        if batch.features is None or not config.grounds or cells.outside_vector is None:
            return Encoding(cells, None, None)
        queries, keys = self._word_operands(words, batch)
        queries = unit(queries) if config.formulation.unit_words else queries
        word_scores, cell_scores = queries @ keys.transpose(1, 2), None
        if context is not None and config.context == "regions":
            cell_scores = (cells.inside_vector + cells.outside_vector) @ context.transpose(1, 2)
            word_scores = word_scores + cell_scores[:, : words.shape[1]]
        if batch.boxes is not None and config.formulation.region_prior:
            word_scores = word_scores + config.formulation.region_prior * region_prior(batch.boxes)[:, None]
        return Encoding(cells, batch.without_padding(word_scores), cell_scores)

    @torch.no_grad()
    def parse(self, batch: Batch) -> list[Parse]:
        """Each caption's tree, with boxes if the model grounds and the batch has them. Dropout is off."""
        training = self.training
        try:
            # Only grounding needs the outside pass.
            encoding = self.eval().encode(batch, outside=self.config.grounds and batch.boxes is not None)
        finally:
            self.train(training)
        form, splits, (count, n) = self.config.formulation, encoding.cells.split_scores, batch.tokens.shape
        if form.minimum_risk and n > 1:
            last = torch.tensor([j == n for _, j in cell_spans(n)])
            trees = best_trees(span_marginals(splits).cpu() + form.right_edge * last, n)
        else:
            trees = cky(splits, count)
        if encoding.word_scores is None or batch.boxes is None:
            return [Parse(tree) for tree in trees]
        return ground(trees, encoding.word_scores, encoding.cell_scores, batch.boxes, self.plural[batch.tokens], form)

    def ground(self, batch: Batch) -> list[dict[Span, Box]]:
        if not self.config.grounds or batch.boxes is None:
            raise InputError("grounding needs a model that was trained on regions, and a batch with boxes")
        return [{span: parse.ground(span) for span in cell_spans(batch.tokens.shape[1])} for parse in self.parse(batch)]

    def _leaves(self, words: Tensor) -> Tensor:
        x = self.to_chart(words)
        return unit(x if self.leaf is None else torch.tanh(self.leaf(x)))

    def _context(self, batch: Batch) -> tuple[Tensor | None, Tensor | None]:
        """What both fusions see (Table 6), [B, M or 1, D], and its mask."""
        if self.sentence_to_chart is not None:
            return self.sentence_to_chart(self.words(batch.tokens).mean(1, keepdim=True)), None
        if self.region_to_chart is None or batch.features is None or not self.config.has_context:
            return None, None
        if self.config.context == "regions":
            return self.region_to_chart(batch.features), batch.mask
        return self.region_to_chart(batch.mean_features()[:, None]), None

    def _word_operands(self, words: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Words [B, n, D] and regions [B, M, D], in the space where they are compared."""
        if self.to_query is not None and self.region_to_key is not None:
            scale = self.config.dim**-0.5 if self.config.formulation.scaled_word_score else 1
            return self.to_query(words), scale * self.region_to_key(batch.features)
        assert self.region_to_chart is not None
        return self.to_chart(words), self.region_to_chart(batch.features)
