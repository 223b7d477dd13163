"""CLIORA, which without regions is DIORA (Sections 3.2 to 3.4)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.chart import Cells, Chart, best_trees, cell_spans, cky, span_marginals
from cliora.chart.layout import membership
from cliora.chart.passes import unit
from cliora.chart.products import Linear, Projection, exact, linear
from cliora.chart.small import Attention
from cliora.errors import InputError
from cliora.models import losses
from cliora.models.base import Losses, Model, word_table
from cliora.models.batch import Batch, Shard
from cliora.models.config import Formulation, ModelConfig
from cliora.models.grounding import ground, parses_with_boxes, plurals, region_prior, with_relative_prior
from cliora.models.lexicon import Lexicon, Phrases, observations, quantile_boxes, weigh_phrases
from cliora.models.matching import best_region_scores, soft_region_scores
from cliora.models.teacher import Teacher
from cliora.structure import Box, Parse, Span

Passes = Callable[[Tensor, Tensor | None, Tensor | None], Cells]


@dataclass(frozen=True)
class Encoding:
    """What the model computes for a batch. The scores are None unless the model grounds."""

    cells: Cells
    word_scores: Tensor | None  # [B, n, M], a_km of Eq. 7; −∞ on padded regions
    cell_scores: Tensor | None  # [B, C, M], a_ijm of Eq. 6; None too if the chart does not see the regions


@dataclass(frozen=True)
class ForwardPass:
    """What the loss terms are computed from. With one process, B is the whole batch and `shard` does nothing."""

    batch: Batch
    words: Tensor  # [B, n, E]
    cells: Cells  # after both passes
    context: Tensor | None  # [B, M, D], what the fusions see; None for DIORA
    mask: Tensor | None  # [B, M], False on the padding of `context`
    shard: Shard


def _marked(fact: str) -> tuple[str, ...]:
    return tuple(field.name for field in fields(Formulation) if fact in field.metadata)


class Cliora(Model):
    """Calling the model on a `Batch` gives its `Losses`; `parse` gives trees and boxes.

    To try an idea, override `fuse`, one of the losses, or `loss_terms` to add another.

    Args:
        word_vectors: [V, E]. Without them the table is drawn from Normal(0, 1).
        words: the vocabulary, whose spelling tells the plurals. Without it no word is one.
    """

    kind, config_type, decoding = "cliora", ModelConfig, _marked("decoding")
    config: ModelConfig
    plural: Tensor

    def __init__(self, config: ModelConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__()
        self.config, form, dim = config, config.formulation, config.dim
        self.words = word_table((config.vocabulary_size, config.word_dim), word_vectors, train=config.train_words)
        self.register_buffer("plural", plurals(words or [""] * config.vocabulary_size), persistent=False)
        self.to_chart = Linear(config.word_dim, dim, bias=False)  # P
        self.to_target = Linear(config.word_dim, dim, bias=False)  # R
        self.leaf = Linear(dim, dim) if form.tanh_leaves else None
        self.chart = Chart(dim, form.composition, sibling_first=form.sibling_first)

        own_word_score = config.feature_dim > 0 and not form.shared_word_score
        self.to_query = Linear(config.word_dim, dim, bias=False) if own_word_score else None  # P′
        self._initialise()
        # The image side starts at zero, so that a warm-started CLIORA begins as exactly its DIORA.
        self.region_to_chart = Projection(config.feature_dim, dim) if config.feature_dim else None  # v
        self.region_to_key = Projection(config.feature_dim, dim) if own_word_score else None  # u
        table = config.vocabulary_size, dim
        self.own_query = (
            word_table(table, torch.zeros(table), train=True) if own_word_score and form.own_queries else None
        )
        language = config.has_context and config.context == "language"
        self.sentence_to_chart = Projection(config.word_dim, dim) if language else None
        self.teacher = Teacher(config.vocabulary_size) if form.teacher_weight else None
        self.lexicon = Lexicon(config.vocabulary_size) if form.lexicon and own_word_score and config.word_loss else None

    def _initialise(self) -> None:
        fan_in = self.config.formulation.initialisation == "fan_in"
        nn.init.normal_(self.chart.bilinear, std=self.config.formulation.score_init)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=layer.in_features**-0.5 if fan_in else 1.0)
                if layer.bias is not None:
                    nn.init.normal_(layer.bias, std=0.0 if fan_in else 1.0)

    @classmethod
    def build(cls, config: ModelConfig, word_vectors: Tensor | None, words: Sequence[str]) -> Self:
        unnamed = [""] * (config.vocabulary_size - len(words))  # the table may have rows that no word names
        return cls(config, word_vectors, [*words, *unnamed])

    @classmethod
    def unused(cls, *, regions: bool) -> tuple[str, ...]:
        return _marked("images") if cls is Cliora and not regions else ()  # a subclass may read any field

    def rate_factor(self, name: str) -> float:
        return 12.0 if name == "own_query.weight" else 1.0  # a row learns only from the batches that hold its word

    @exact
    def fuse(self, vectors: Tensor, context: Tensor, mask: Tensor | None) -> Tensor:
        """Eq. 1: `vectors` [B, c, D] attend to `context` [B, M, D], where `mask` [B, M] allows."""
        form = self.config.formulation
        logits = torch.bmm(vectors, context.transpose(1, 2))  # [B, c, M]
        if mask is not None:
            logits = logits.masked_fill(~mask[:, None], -torch.inf)
        attention = F.dropout(logits.softmax(-1), form.attention_dropout, self.training)
        return unit(torch.baddbmm(vectors, attention, context, alpha=form.gamma))

    def forward(self, batch: Batch, shard: Shard | None = None, passes: Passes | None = None) -> Losses:
        """Eq. 13 for the whole batch. `shard` and `passes` are for the trainer's devices."""
        config, form, shard = self.config, self.config.formulation, shard or Shard()
        if batch.negatives is None:
            raise InputError("the losses need a batch with negatives")
        if config.feature_dim and batch.features is None:
            raise InputError("CLIORA's losses need a batch with region features")
        words = self.words(shard.take(batch.tokens))  # [B, n, E]
        context, mask = self._context(batch)
        own = [None if x is None or not config.feature_fusion else shard.take(x) for x in (context, mask)]
        cells = (passes or self.passes)(self._leaves(words), *own)
        parts = self.loss_terms(ForwardPass(batch, words, cells, context, mask, shard))
        weighted = [getattr(form, f"{name}_weight", 1.0) * loss for name, loss in parts.items()]
        return Losses(torch.stack(weighted).sum(), parts)

    def loss_terms(self, state: ForwardPass) -> dict[str, Tensor]:
        """The losses that are switched on, by name. The total weighs ours by the formulation, and any other by 1."""
        config, terms = self.config, {"reconstruction": self.reconstruction_loss(state)}
        if self.teacher is not None and self.teacher.is_fitted:
            terms["teacher"] = self.teacher_loss(state)
        if state.context is not None and config.score_fusion:
            terms["span"] = self.span_loss(state)
        if config.feature_dim and config.word_loss:
            queries, keys = self._word_operands(state.words, state.batch, state.shard)
            terms["word"] = self.word_loss(state, queries, keys)
            if self.lexicon is not None and self.training and state.batch.boxes is not None:
                self.lexicon.update(state.batch.tokens, observations(state.shard.join(queries), keys, state.batch))
            if config.formulation.label_weight and state.batch.labels is not None and self.to_query is not None:
                terms["label"] = self.label_loss(state, keys)
        return terms

    def reconstruction_loss(self, state: ForwardPass) -> Tensor:
        """Eq. 9: each word's outside vector must prefer that word to the negatives."""
        assert state.cells.outside_vector is not None
        targets, negatives = self.to_target(state.words), self.to_target(self.words(state.batch.negatives))
        contexts = state.cells.outside_vector[:, : targets.shape[1]]  # [B, n, D]
        return state.shard.join(losses.reconstruction_loss(contexts, targets, negatives)).mean()

    def span_loss(self, state: ForwardPass) -> Tensor:
        """Eq. 10: each span, weighted by q, must match its own image better than the others."""
        form, cells, size = self.config.formulation, state.cells, state.cells.inside_score.shape[1]
        assert state.context is not None
        used = slice(size if form.all_spans else max(size // 2, 1))
        spans = self.span_vectors(state.words, cells)[:, used]  # [B, c, D]
        q = losses.span_scores(cells, form)[:, used]  # [B, c]
        q = q.detach() if form.word_spans else q  # or the trees would seek the spans that are easiest to match
        similarity = best_region_scores(spans, state.context, state.mask, self.chart.backend)  # [B, c, B], Eq. 6
        return losses.span_loss(state.shard.join(similarity), state.shard.join(q), state.batch.is_negative(), form)

    def span_vectors(self, words: Tensor, cells: Cells) -> Tensor:
        """[B, C, D]: what Eq. 6 compares with the regions, for the captions of `words` [B, n, E].

        A fused cell holds its own image's regions, and so matches that image whatever its words. A leaf does not.
        """
        if self.config.formulation.word_spans:
            n = words.shape[1]
            inside = membership(torch.tensor(cell_spans(n), device=words.device), n)  # [C, n]
            leaves = self._leaves(words)
            return exact(unit)(inside.to(leaves.dtype) @ leaves)
        assert cells.outside_vector is not None
        return cells.inside_vector + cells.outside_vector

    def word_loss(self, state: ForwardPass, queries: Tensor, keys: Tensor) -> Tensor:
        """Eq. 11: the words' `queries` [B, n, D] must pick out their own image's `keys` [B, M, D]."""
        if self.config.formulation.soft_word_score:
            similarity = soft_region_scores(queries, keys, state.batch.mask)  # [B, n, B]
        else:
            similarity = best_region_scores(queries, keys, state.batch.mask, self.chart.backend)
        return losses.word_loss(state.shard.join(similarity), state.batch.is_negative(), self.config.formulation)

    def label_loss(self, state: ForwardPass, keys: Tensor) -> Tensor:
        """Not in the paper: each of the regions' `keys` [B, M, D] must pick out the detector's name for it."""
        batch, shard = state.batch, state.shard
        assert batch.labels is not None
        names, labels = batch.labels.clamp_min(0).unique(return_inverse=True)  # <unk> is a negative, never a target
        labels = shard.take(labels.masked_fill(batch.labels < 0, -1))
        scores = exact(linear)(shard.take(keys), self._queries(self.words(names), names))  # [B, M, L]
        return shard.join(losses.label_loss(scores, labels)).mean()

    def teacher_loss(self, state: ForwardPass) -> Tensor:
        """Not in the paper: the chart must give each tree the probability that the teacher gives it."""
        assert self.teacher is not None
        if not (splits := state.cells.split_scores):
            return state.words.new_zeros(())
        wanted = self.teacher.posterior(state.shard.take(state.batch.tokens)).splits
        return state.shard.join(losses.tree_cross_entropy(splits, wanted)).mean()

    def is_due(self, epochs: float) -> bool:
        return (
            self.teacher is not None and epochs >= self.config.formulation.teacher_after and not self.teacher.is_fitted
        )

    def estimate(self, batches: Iterable[Batch]) -> None:
        def marginals(tokens: Tensor) -> Tensor:
            text = Batch(tokens.to(self.words.weight.device))
            return span_marginals(self.encode(text, outside=False).cells.split_scores)

        if self.teacher is not None:
            self.teacher.fit([batch.tokens for batch in batches], marginals)

    def passes(self, leaves: Tensor, context: Tensor | None, mask: Tensor | None, outside: bool = True) -> Cells:
        """The chart over `leaves` [B, n, D], fused with `context` [B, M, D] if there is one."""
        if context is None:
            return self.chart(leaves, outside=outside)
        ours = getattr(self.fuse, "__qualname__", None) == "Cliora.fuse"
        if ours and self.chart.takes_small(leaves) and self._fuse_is_attention:
            return self.chart(leaves, self._attention(context, mask), outside=outside)
        return self.chart(leaves, lambda vectors: self.fuse(vectors, context, mask), outside=outside)

    def _attention(self, context: Tensor, mask: Tensor | None) -> Attention:
        form = self.config.formulation
        return Attention(context, mask, form.gamma, form.attention_dropout if self.training else 0.0)

    @cached_property
    @torch.inference_mode(False)
    def _fuse_is_attention(self) -> bool:
        """The small chart has Eq. 1 built in, which must not hide an edit to `fuse` in this file."""
        same, mask = True, torch.arange(5) < torch.tensor([[5], [3]])
        with torch.random.fork_rng([]), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            vectors, context = torch.randn(2, 2, 5, self.config.dim, dtype=self.chart.root.dtype)
            for _ in range(2):  # with dropout and without
                self.training = not self.training
                with torch.random.fork_rng([]):
                    expected = self._attention(context, mask)(vectors)
                fused = self.fuse(vectors, context, mask)
                same &= not fused.requires_grad and torch.allclose(fused, expected, atol=1e-5)
        return same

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
            cell_scores = self.span_vectors(words, cells) @ context.transpose(1, 2)
            word_scores = word_scores + cell_scores[:, : words.shape[1]]
        if batch.boxes is not None and config.formulation.region_prior:
            word_scores = word_scores + config.formulation.region_prior * region_prior(batch.boxes)[:, None]
        if batch.boxes is not None and config.formulation.relative_prior:
            word_scores = with_relative_prior(word_scores, batch.boxes, batch.mask, config.formulation.relative_prior)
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
        if phrases := self.phrases(batch, encoding.word_scores):
            boxes = quantile_boxes(phrases.regions, phrases.tails, batch.boxes)
            return parses_with_boxes(trees, boxes, encoding.word_scores)
        return ground(trees, encoding.word_scores, encoding.cell_scores, batch.boxes, self.plural[batch.tokens], form)

    def phrases(self, batch: Batch, word_scores: Tensor) -> Phrases | None:
        """Every span's head and regions, by the lexicon. None without one, or if a fixed rule is asked for instead."""
        form = self.config.formulation
        if self.lexicon is None or form.head_word or form.span_votes or form.plural_boxes > 1:
            return None
        observed = observations(*self._word_operands(self.words(batch.tokens), batch), batch)
        options = {"sharpness": form.head_sharpness, "reach": form.plural_reach, "exclusion": form.exclusion}
        return weigh_phrases(word_scores, self.lexicon.traits(batch.tokens, observed), **options)

    def ground(self, batch: Batch) -> list[dict[Span, Box]]:
        if not self.config.grounds or batch.boxes is None:
            raise InputError("grounding needs a model that was trained on regions, and a batch with boxes")
        return [{span: parse.ground(span) for span in cell_spans(batch.tokens.shape[1])} for parse in self.parse(batch)]

    def _leaves(self, words: Tensor) -> Tensor:
        x = self.to_chart(words)
        return exact(unit)(x if self.leaf is None else torch.tanh(self.leaf(x)))

    def _context(self, batch: Batch) -> tuple[Tensor | None, Tensor | None]:
        """What both fusions see (Table 6), [B, M or 1, D], and its mask."""
        if self.sentence_to_chart is not None:
            return self.sentence_to_chart(self.words(batch.tokens).mean(1, keepdim=True)), None
        if self.region_to_chart is None or batch.features is None or not self.config.has_context:
            return None, None
        if self.config.context == "regions":
            return self.region_to_chart(batch.features), batch.mask
        return self.region_to_chart(batch.mean_features()[:, None]), None

    def _queries(self, words: Tensor, tokens: Tensor) -> Tensor:
        """[…, D]. Words that are used alike have all but the same vector, though they name different things."""
        assert self.to_query is not None
        return self.to_query(words) if self.own_query is None else self.to_query(words) + self.own_query(tokens)

    def _word_operands(self, words: Tensor, batch: Batch, shard: Shard | None = None) -> tuple[Tensor, Tensor]:
        """Words [B, n, D] and regions [B, M, D], in the space where they are compared."""
        if self.to_query is not None and self.region_to_key is not None:
            scale = self.config.dim**-0.5 if self.config.formulation.scaled_word_score else 1
            return self._queries(words, (shard or Shard()).take(batch.tokens)), scale * self.region_to_key(
                batch.features
            )
        assert self.region_to_chart is not None
        return self.to_chart(words), self.region_to_chart(batch.features)
