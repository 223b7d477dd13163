"""VLGrammar (Hong et al., 2021): a compound PCFG over an object's parts, another over its sentence, and a loss that
aligns their constituents. Equation numbers are the supplement's."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.chart import cell_spans
from cliora.chart.layout import membership
from cliora.comparison import compound
from cliora.comparison.pcfg import CompoundPcfg, PcfgConfig
from cliora.comparison.pcfg_chart import AnyRules, decode, labelled_marginals, log_likelihood
from cliora.models.base import Losses, Model, parameter
from cliora.models.batch import Batch
from cliora.models.losses import hinge
from cliora.structure import Parse, Span
from cliora.vlgrammar.clustering import resnet18

Side = Literal["grammar", "global", "none"]


class ObjectBatch(NamedTuple):
    """B objects. It has no place for a tree or a part's class."""

    tokens: Tensor  # [B, n], padded
    lengths: Tensor  # [B]
    parts: Tensor  # [P, 1, side, side] in [0, 1]: the first object's parts in order, then the second's, and so on
    counts: Tensor  # [B], which sum to P

    def to(self, device: torch.device | str) -> Self:
        """The lengths and counts decide shapes, so they stay on the host."""
        return self._replace(tokens=self.tokens.to(device), parts=self.parts.to(device))


@dataclass(frozen=True, kw_only=True)
class VlGrammarConfig:
    """The defaults are the supplement's. A side is a grammar, one global vector, or absent."""

    words: PcfgConfig  # the language grammar; its sizes of symbols and of z serve the vision grammar too
    clusters: int
    language: Side = "grammar"
    vision: Side = "grammar"
    nonterminals: int = parameter(10, "of the vision grammar")
    width: int = 64  # of the ResNet
    joint_dim: int = parameter(128, "of the space in which the two sides meet")
    alignment_weight: float = parameter(0.01, "λ_C of Eq. 1: the weight of the joint loss")
    margin: float = parameter(0.2, "of that loss's hinge")
    left_recursive: float = parameter(0.0, "not in the paper: how far the first vision rules favour left branching")
    clustering_rate: float = 1.0  # the share of the learning rate at which ψ and s go on training
    vision_rate: float = 1.0  # and the share at which the vision grammar's rules train


class Constituents(NamedTuple):
    """One side's K shortest spans, or its one global vector."""

    spans: tuple[Span, ...]
    weights: Tensor  # [B, K], the marginals; zero on spans that do not count
    vectors: Tensor  # [B, K, J], unit

    def summed(self) -> Tensor:
        """[B, J]. S_bc = Σ_j Σ_k m_bj m_ck g_bj·u_ck is the dot product of two of these."""
        return (self.weights[..., None] * self.vectors).sum(1)


def shortest_spans(n: int, lengths: Tensor) -> tuple[tuple[Span, ...], Tensor]:
    """The cells of two or more items up to the last that counts, and which count, [B, K].

    A sequence of length l counts its own min(2l, l(l − 1)/2) shortest spans, whatever it is padded to.
    """
    spans = cell_spans(n)[n:]
    within = torch.tensor([j for _, j in spans], device=lengths.device) <= lengths[:, None]
    counted = within & (within.cumsum(1) <= 2 * lengths[:, None])
    size = int(counted.any(0).nonzero().max()) + 1 if counted.any() else 0
    return spans[:size], counted[:, :size]


class VlGrammar(Model):
    kind, config_type, decoding = "vlgrammar", VlGrammarConfig, ("minimum_risk",)
    config: VlGrammarConfig
    normaliser: Tensor

    def __init__(self, config: VlGrammarConfig) -> None:
        super().__init__()
        self.config, words = config, config.words
        self.aligned = "none" not in (config.language, config.vision)
        if config.language == "grammar":
            self.language = CompoundPcfg(words)
        if config.vision == "grammar":
            self.vision = compound.Grammar(config.nonterminals, config.clusters, words.symbol_dim, words.latent_dim)
            compound.xavier(self.vision)
            compound.add_branching_prior(self.vision, -config.left_recursive)
            self.glance, self.place = nn.Conv2d(1, 16, 3), nn.Linear(4, 16)
            self.moments = nn.Linear(16, 2 * words.latent_dim)
            self.clusters = nn.Linear(8 * config.width, config.clusters)  # s
            self.register_buffer("normaliser", torch.zeros(config.clusters))
        if config.vision != "none":
            self.backbone = resnet18(config.width)  # ψ
        if self.aligned:
            labels = words.nonterminals if config.language == "grammar" else 1
            self.word_spans = compound.SpanEncoder(words.vocabulary_size, words.lstm_dim, labels, config.joint_dim)
            self.part_spans = nn.Linear(8 * config.width, config.joint_dim)

    def rate_factor(self, name: str) -> float:
        shares = dict.fromkeys(("backbone", "clusters"), self.config.clustering_rate)
        return (shares | {"vision": self.config.vision_rate}).get(name.split(".")[0], 1.0)

    @torch.no_grad()
    def fix_normaliser(self, parts: Tensor) -> None:
        """Fix Σ_v exp s_T(v) over the training `parts` [P, 1, side, side], so that a parse has no companions."""
        self.normaliser.copy_(self.cluster_scores(parts).logsumexp(0))

    @torch.no_grad()
    def cluster_scores(self, parts: Tensor) -> Tensor:
        """s(v), [P, clusters]."""
        self.eval()
        return torch.cat([self.clusters(self.backbone(some.to(self.normaliser.device))) for some in parts.split(256)])

    def forward(self, batch: ObjectBatch) -> Losses:
        """Eq. 1."""
        parts, sides = self._encode(batch, for_loss=True)
        total = torch.stack([*parts.values()]).sum()
        if sides:
            others = ~torch.eye(len(batch.tokens), dtype=torch.bool, device=total.device)
            parts["alignment"] = hinge(sides[0].summed() @ sides[1].summed().T, others, self.config.margin).mean()
            total = total + self.config.alignment_weight * parts["alignment"]
        return Losses(total, parts)

    @torch.no_grad()
    def constituents(self, batch: ObjectBatch) -> list[Constituents]:
        """Those of the parts and those of the words, at z = μ."""
        return self.eval()._encode(batch, for_loss=False)[1]

    def parse_words(self, tokens: Tensor, lengths: Tensor) -> list[Parse]:
        """Eq. 3, which needs no image."""
        return self.language.parse(Batch(tokens), lengths.to(tokens.device))

    @torch.no_grad()
    def parse_parts(self, parts: Tensor, counts: Tensor) -> list[Parse]:
        """Eq. 4, which needs no sentence."""
        rules, _ = self.eval()._part_rules(parts, self.backbone(parts), counts, for_loss=False)
        return [Parse(tree) for tree in decode(rules, minimum_risk=self.config.words.minimum_risk)]

    def _part_rules(self, parts: Tensor, features: Tensor, counts: Tensor, for_loss: bool) -> tuple[AnyRules, Tensor]:
        """The rules, and the KL divergence of their z."""
        # z is read from the mean, over the image, of a convolution and a map of the pixel's distances from the edges.
        # Both are affine, so the mean may be taken first: nine shifted means of a part, and the image's centre.
        windows = F.avg_pool2d(parts, [side - 2 for side in parts.shape[2:]], stride=1)  # [P, 1, 3, 3]
        pooled = self.glance(windows).flatten(1) + self.place(parts.new_full((4,), 0.5))
        lengths = counts.to(parts.device)
        z, divergence = compound.draw(self.moments(_by_object(pooled, counts).sum(1) / lengths[:, None]), for_loss)
        scores = self.clusters(features)  # [P, T]
        emission = scores - (scores.logsumexp(0) if for_loss else self.normaliser)
        return self.vision(z, _by_object(emission, counts), lengths), divergence

    def _encode(self, batch: ObjectBatch, for_loss: bool) -> tuple[dict[str, Tensor], list[Constituents]]:
        """Each grammar's negative ELBO and, if both sides are there, their constituents."""
        grammars, losses, marginals = {}, {}, {}
        if self.config.vision != "none":
            features = self.backbone(batch.parts)
        if self.config.vision == "grammar":
            grammars["vision"] = self._part_rules(batch.parts, features, batch.counts, for_loss)
        if self.config.language == "grammar":
            lengths = batch.lengths.to(batch.tokens.device)
            z, divergence = compound.draw(self.language.moments(Batch(batch.tokens), lengths), for_loss)
            grammars["language"] = self.language.rules(batch.tokens, z, lengths), divergence
        if not self.aligned:
            return {side: (kl - log_likelihood(rules)).mean() for side, (rules, kl) in grammars.items()}, []
        for side, (rules, divergence) in grammars.items():
            likelihood, marginals[side] = labelled_marginals(rules)
            losses[side] = (divergence - likelihood).mean()
        vision = self._part_constituents(features, batch.counts, marginals.get("vision"))
        return losses, [vision, self._word_constituents(batch.tokens, batch.lengths, marginals.get("language"))]

    def _part_constituents(self, features: Tensor, counts: Tensor, marginals: Tensor | None) -> Constituents:
        parts = _by_object(self.part_spans(features), counts)  # [B, m, J]
        spans, counted = shortest_spans(parts.shape[1], counts)
        if marginals is None or not spans:
            return _whole(parts.sum(1), marginals is None)
        members = membership(torch.tensor(spans, device=parts.device), parts.shape[1]).float()  # [K, m]
        weights = marginals[:, : len(spans)].sum(-1) * counted.to(parts.device)
        return Constituents(spans, weights, F.normalize(members @ parts, dim=-1))

    def _word_constituents(self, tokens: Tensor, lengths: Tensor, marginals: Tensor | None) -> Constituents:
        spans, counted = shortest_spans(tokens.shape[1], lengths)
        if marginals is None or not spans:
            return _whole(self.word_spans.sentences(tokens, lengths.to(tokens.device)), marginals is None)
        marginals = marginals[:, : len(spans)]
        return Constituents(spans, marginals.sum(-1) * counted.to(tokens.device), self.word_spans(tokens, marginals))


def _whole(vectors: Tensor, counts: bool) -> Constituents:
    """One vector [B, J] for a whole side. It has no weight in a grammar's batch of single items."""
    return Constituents((), vectors.new_full((len(vectors), 1), counts), F.normalize(vectors, dim=-1)[:, None])


def _by_object(rows: Tensor, counts: Tensor) -> Tensor:
    """[P, …] → [B, m, …], padded with zeros."""
    return nn.utils.rnn.pad_sequence(list(rows.split(counts.tolist())), batch_first=True)
