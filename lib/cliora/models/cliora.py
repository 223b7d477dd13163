"""CLIORA (Wan et al., 2022), Sections 3.2 to 3.4. Without regions it is DIORA.

A batch has B captions of n words, each with C spans and an image of M regions. A vector of the chart has D numbers.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.chart import Backend, Cells, Chart, cell_index, cell_spans, cky, membership, node_spans, unit
from cliora.dispatch import has_kernel
from cliora.models.base import Losses, Model, ZeroLayer, evaluating, initialise, word_table
from cliora.models.batch import Batch, ForwardPass, grounded_parses
from cliora.models.config import Formulation, ModelConfig
from cliora.structure import Box, Parse, Span, Tree


class Cliora(Model):
    kind, config_type, takes_words = "cliora", ModelConfig, True

    def __init__(self, config: ModelConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__()
        self.config, self.known_words, dim = config, words, config.dim
        self.words = word_table(config, word_vectors, train=config.train_words)
        self.to_chart = nn.Linear(config.word_dim, dim, bias=False)  # P
        self.to_target = nn.Linear(config.word_dim, dim, bias=False)  # R
        self.leaf = nn.Linear(dim, dim) if self.form.tanh_leaves else None
        self.chart = Chart(dim, self.form.composition, sibling_first=self.form.sibling_first)  # f and g of Eq. 2 to 5
        own_word_score = config.feature_dim > 0 and not self.form.shared_word_score
        self.to_query = nn.Linear(config.word_dim, dim, bias=False) if own_word_score else None  # P′
        nn.init.normal_(self.chart.bilinear, std=self.form.score_init)
        initialise(self, self.form.initialisation)
        # The image side, v and u, starts at zero, so that a warm-started CLIORA begins as exactly its DIORA.
        self.region_to_chart = ZeroLayer(config.feature_dim, dim, config.feature_scale) if config.feature_dim else None
        self.region_to_key = ZeroLayer(config.feature_dim, dim, config.feature_scale) if own_word_score else None
        self.sentence_to_chart = ZeroLayer(config.word_dim, dim) if config.sees == "language" else None

    @property
    def form(self) -> Formulation:
        return self.config.formulation

    def rate_factor(self, name: str) -> float:
        return self.form.score_rate if name == "chart.bilinear" else 1.0

    def leaf_vectors(self, words: Tensor) -> Tensor:
        """[B, n, D], of unit length, from the word vectors [B, n, E]."""
        x = self.to_chart(words)
        return unit(x if self.leaf is None else self.leaf(x).tanh())

    def fusion_context(self, batch: Batch) -> tuple[Tensor | None, Tensor | None]:
        """What both fusions see, and its mask: the regions v [B, M, D] or, in Table 6, one vector [B, 1, D]."""
        if self.sentence_to_chart is not None:
            return self.sentence_to_chart(self.words(batch.tokens).mean(1, keepdim=True)), None
        if self.region_to_chart is None or batch.features is None or self.config.sees == "none":
            return None, None
        if self.config.sees == "global":
            return self.region_to_chart(batch.mean_features()[:, None]), None
        return self.region_to_chart(batch.features), batch.mask

    def fuse(self, vectors: Tensor, context: Tensor, mask: Tensor | None) -> Tensor:
        """Eq. 1, feature-level fusion: `vectors` [B, c, D] attend to `context` [B, M, D], where `mask` allows."""
        logits = vectors @ context.mT  # [B, c, M]
        if mask is not None:
            logits = logits.masked_fill(~mask[:, None], -torch.inf)
        attention = F.dropout(logits.softmax(-1), self.form.attention_dropout, self.training)
        return unit(vectors + self.form.gamma * attention @ context)

    def word_queries(self, tokens: Tensor) -> Tensor:
        """[…, D]: the words, in the space where Eq. 7 compares them with regions."""
        return (self.to_query or self.to_chart)(self.words(tokens))

    def region_keys(self, features: Tensor) -> Tensor:
        """[B, M, D]: the regions, in that space."""
        return (self.region_to_key or self.region_to_chart)(features)  # type: ignore[misc]

    def encode(self, batch: Batch, *, outside: bool = True) -> ForwardPass:
        """Eq. 2 to 5: the inside pass, fused at every width, and then the outside pass."""
        words, (context, mask) = self.words(batch.tokens), self.fusion_context(batch)
        fuse = self.fuse if context is not None and self.config.feature_fusion else None
        cells = self.chart(self.leaf_vectors(words), fuse, context, mask, outside=outside)
        if batch.features is None or not self.config.grounds:
            return ForwardPass(batch, words, cells, context, mask)
        queries, keys = self.word_queries(batch.tokens), self.region_keys(batch.features)
        return ForwardPass(batch, words, cells, context, mask, queries, keys)

    def forward(self, batch: Batch) -> Losses:
        """Eq. 13: the weighted sum of the losses."""
        terms, weights = self.loss_terms(self.encode(batch.for_losses(self.config))), self.config.loss_weights()
        return Losses(torch.stack([weights.get(name, 1.0) * loss for name, loss in terms.items()]).sum(), terms)

    def loss_terms(self, state: ForwardPass) -> dict[str, Tensor]:
        terms = {"reconstruction": self.reconstruction_loss(state)}
        if state.context is not None and self.config.score_fusion:
            terms["span"] = self.span_loss(state)
        if state.queries is not None and state.keys is not None and self.config.word_loss:
            terms["word"] = self.word_loss(state, *state.word_sides(self.config.sees == "regions"))
        return terms

    def reconstruction_loss(self, state: ForwardPass) -> Tensor:
        """Eq. 9: each word's outside vector must prefer that word to the batch's N negatives."""
        outside = state.cells.outside_vector[:, : state.words.shape[1]]  # [B, n, D]
        true = (outside * self.to_target(state.words)).sum(-1, keepdim=True)  # [B, n, 1]
        false = outside @ self.to_target(self.words(state.batch.negatives)).T  # [B, n, N]
        return -torch.cat([true, false], -1).log_softmax(-1)[..., 0].mean()

    def span_vectors(self, state: ForwardPass) -> Tensor:
        """[B, C, D]: what Eq. 6 compares with the regions."""
        return state.cells.inside_vector + state.cells.outside_vector

    def span_weights(self, state: ForwardPass) -> Tensor:
        return span_scores(state.cells, self.form)

    def span_loss(self, state: ForwardPass) -> Tensor:
        """Eq. 10, score-level fusion: each span, weighted by q, must match its own image better than the others."""
        spans, q = self.span_vectors(state), self.span_weights(state)
        used = q.shape[1] if self.form.all_spans else max(q.shape[1] // 2, 1)  # the shortest come first
        similarity = best_region_scores(spans[:, :used], state.context, state.mask, self.chart.backend)
        return state.batch.groups * span_loss(similarity, q[:, :used], state.batch.is_negative(), self.form)

    def word_loss(self, state: ForwardPass, queries: Tensor, keys: Tensor) -> Tensor:
        """Eq. 11: each word, or the mean of a caption's, must pick out its own image."""
        similarity = best_region_scores(queries, keys, state.batch.mask, self.chart.backend)  # [B, n, B]
        similarity = similarity if self.form.softmax_per_word else similarity.mean(1, keepdim=True)
        return image_cross_entropy(similarity, state.batch.is_negative())

    def decode_trees(self, state: ForwardPass) -> Sequence[Tree]:
        return cky(state.cells.split_scores, len(state.words))

    def grounding_scores(self, state: ForwardPass) -> Tensor:
        """[B, n, M], a_km of Eq. 7: a word's own score for each region, plus its leaf's."""
        scores = (unit(state.queries) if self.form.unit_words else state.queries) @ state.keys.mT
        if self.config.sees == "regions":
            scores = scores + self.span_vectors(state)[:, : scores.shape[1]] @ state.context.mT
        return state.batch.without_padding(scores)

    def head_words(self, trees: Sequence[Tree], scores: Tensor) -> Tensor:
        """[B, 2n − 1], k* of Eq. 7: the word of each node that has the highest of `scores`."""
        inside = membership(node_spans(trees, scores.device), scores.shape[1])  # [B, 2n − 1, n]
        return torch.where(inside, scores.amax(-1)[:, None], -torch.inf).argmax(-1)

    def node_scores(self, state: ForwardPass, trees: Sequence[Tree], scores: Tensor) -> Tensor:
        """[B, 2n − 1, M]: a node scores the regions as its head word does (Eq. 7), and may add its own vote (Eq. 8)."""
        nodes = scores.take_along_dim(self.head_words(trees, scores)[..., None], 1)
        if self.form.span_votes and self.config.sees == "regions":
            cells = cell_index(scores.shape[1], *node_spans(trees, scores.device).unbind(-1))
            nodes = nodes + self.span_vectors(state).take_along_dim(cells[..., None], 1) @ state.context.mT
        return nodes

    def decode_boxes(self, state: ForwardPass, trees: Sequence[Tree]) -> list[Parse]:
        """Each node, and each word, takes the box of its best region."""
        words = self.grounding_scores(state)
        nodes = self.node_scores(state, trees, words)
        return grounded_parses(trees, state.batch.best_boxes(nodes), state.batch.best_boxes(words), words)

    @evaluating
    def parse(self, batch: Batch) -> list[Parse]:
        grounds = self.config.grounds and batch.boxes is not None
        state = self.encode(batch, outside=grounds)  # a tree needs only the inside pass
        trees = self.decode_trees(state)
        return self.decode_boxes(state, trees) if grounds else [Parse(tree) for tree in trees]

    def ground(self, batch: Batch) -> list[dict[Span, Box]]:
        return [{span: parse.ground(span) for span in cell_spans(batch.tokens.shape[1])} for parse in self.parse(batch)]


@has_kernel
def best_region_scores(vectors: Tensor, regions: Tensor, mask: Tensor | None, backend: Backend = "auto") -> Tensor:
    """Eq. 6, [B, c, A]: the best score of each of `vectors` [B, c, D] among each image's `regions` [A, M, D]."""
    scores = torch.einsum("bcd,amd->bcam", vectors, regions)
    return (scores if mask is None else scores.masked_fill(~mask, -torch.inf)).max(-1).values


def span_scores(cells: Cells, form: Formulation) -> Tensor:
    """q [B, C]: how likely each span is, from its inside and outside scores and the root's."""
    inside, outside, root = cells.inside_score, cells.outside_score, cells.inside_score[:, -1:]
    if form.span_score == "exp":
        return (inside + outside - root).exp()
    return inside * outside / torch.where(root.abs() < 1e-8, 1e-8, root)  # Eq. 20, which is 0/0 for a single word


def span_loss(similarity: Tensor, q: Tensor, is_negative: Tensor, form: Formulation) -> Tensor:
    """Eq. 10 from Eq. 6's `similarity` [B, c, B] and `q` [B, c], summed over spans and averaged over captions."""
    if form.score_inside_hinge:
        return hinge((q[..., None] * similarity).transpose(0, 1), is_negative, form.margin).sum(0).mean()
    return (q.T * hinge(similarity.transpose(0, 1), is_negative, form.margin)).sum(0).mean()


def hinge(similarity: Tensor, is_negative: Tensor, margin: float) -> Tensor:
    """[…, B]: for `similarity` […, B, B], (1/B) Σ_a ([δ + S_ba − S_bb]₊ + [δ + S_ab − S_bb]₊) over b's negatives."""
    slack = margin - similarity.diagonal(dim1=-2, dim2=-1)[..., None]
    return ((F.relu(slack + similarity) + F.relu(slack + similarity.mT)) * is_negative).mean(-1)


def image_cross_entropy(similarity: Tensor, is_negative: Tensor) -> Tensor:
    """How badly each row of `similarity` [B captions, n, B images] picks out its own image, summed over the n."""
    candidates = is_negative | torch.eye(len(is_negative), dtype=torch.bool, device=is_negative.device)
    log_p = similarity.masked_fill(~candidates[:, None], -torch.inf).log_softmax(-1)
    return -log_p.diagonal(dim1=0, dim2=2).sum(0).mean()
