"""The compound PCFG (Kim et al., 2019), and VC-PCFG (Zhao and Titov, 2020), which also matches spans to images."""

from dataclasses import MISSING, dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.comparison import compound
from cliora.comparison.pcfg_chart import FactoredRules, decode, labelled_marginals, log_likelihood
from cliora.errors import InputError
from cliora.models.base import Losses, Model, parameter
from cliora.models.batch import Batch
from cliora.models.losses import hinge
from cliora.structure import Parse

_LARGEST_KL = 20.0  # VC-PCFG's cap, per caption


@dataclass(frozen=True, kw_only=True)
class PcfgConfig:
    """The defaults are the published sizes."""

    vocabulary_size: int = parameter(MISSING, "the commonest words; any other is read as the unknown word")
    nonterminals: int = parameter(30, "symbols that cover two words or more")
    preterminals: int = parameter(60, "symbols that cover one word")
    symbol_dim: int = parameter(256, "the size of a symbol's vector")
    latent_dim: int = parameter(64, "the size of z")
    lstm_dim: int = parameter(512, "of the LSTMs that read the caption and its spans")
    encoder_dim: int = 0  # if not zero, z is inferred from a pretrained encoder's vector of the caption (LC-PCFG)
    feature_dim: int = 0  # if not zero, this is VC-PCFG
    joint_dim: int = parameter(512, "VC-PCFG: of the space in which spans meet images")
    alignment_weight: float = parameter(0.01, "VC-PCFG: of the loss that matches spans to images")
    margin: float = parameter(0.2, "VC-PCFG: of that loss's hinge")
    head_initial: float = parameter(
        0.0,
        "not in the papers: a right-branching start; from about 10, a ban on the left",
        helps=("trees", "a right-branching start"),
    )
    minimum_risk: bool = parameter(
        False,
        "the tree with the most expected spans; the papers decode by Viterbi",
        helps=("trees", "minimum-risk decoding"),
    )
    right_edge: float = parameter(
        0.0,
        "not in the papers: a bonus for spans that end the caption",
        needs="minimum_risk",
        helps=("trees", "a right-edge bonus"),
    )


class CompoundPcfg(Model):
    kind, config_type, decoding = "pcfg", PcfgConfig, ("minimum_risk", "right_edge")
    config: PcfgConfig
    parsed_together = 32  # each has its own table of rules

    def __init__(self, config: PcfgConfig) -> None:
        super().__init__()
        self.config = c = config
        self.grammar = compound.Grammar(c.nonterminals, c.preterminals, c.symbol_dim, c.latent_dim)
        self.emission = compound.SymbolNetwork(c.preterminals, c.symbol_dim, c.latent_dim, c.vocabulary_size)
        if c.encoder_dim:
            self.posterior: nn.Module = nn.Linear(c.encoder_dim, 2 * c.latent_dim)
        else:
            self.posterior = compound.WordPosterior(c.vocabulary_size, c.lstm_dim, c.latent_dim)
        if c.feature_dim:
            self.spans = compound.SpanEncoder(c.vocabulary_size, c.lstm_dim, c.nonterminals, c.joint_dim)
            self.image = nn.Linear(c.feature_dim, c.joint_dim)
        compound.xavier(self)
        compound.add_branching_prior(self.grammar, c.head_initial)

    @classmethod
    def unused(cls, *, regions: bool) -> tuple[str, ...]:
        return ("joint_dim", "alignment_weight", "margin") if cls is CompoundPcfg and not regions else ()

    def known(self, tokens: Tensor) -> Tensor:
        return tokens.masked_fill(tokens >= self.config.vocabulary_size, 0)

    def moments(self, batch: Batch, lengths: Tensor | None = None) -> Tensor:
        """[B, 2Z]: μ and log σ² of q(z | caption)."""
        if not self.config.encoder_dim:
            return self.posterior(self.known(batch.tokens), lengths)
        if batch.sentences is None:
            raise InputError("this PCFG reads a pretrained encoder, so its batches need sentence vectors")
        return self.posterior(batch.sentences)

    def rules(self, tokens: Tensor, z: Tensor, lengths: Tensor | None = None) -> FactoredRules:
        """The grammar of each of `tokens` [B, n], given its `z` [B, Z]."""
        emission = self.emission(z).take_along_dim(self.known(tokens)[:, None], 2)  # [B, T, n]
        return self.grammar(z, emission.mT, lengths)

    def forward(self, batch: Batch) -> Losses:
        """The negative ELBO per caption and, for VC-PCFG, the expected hinge loss of the shorter half of the spans."""
        config, n = self.config, batch.tokens.shape[1]
        z, divergence = compound.draw(self.moments(batch))
        rules, count = self.rules(batch.tokens, z), n * (n - 1) // 4
        if not (config.feature_dim and count):
            parts = {"likelihood": -log_likelihood(rules).mean(), "divergence": divergence.mean()}
            return Losses(parts["likelihood"] + parts["divergence"], parts)
        likelihood, marginals = labelled_marginals(rules)
        marginals = marginals[:, :count]  # [B, K, N]
        spans = self.spans(self.known(batch.tokens), marginals)
        images = F.normalize(self.image(batch.mean_features()), dim=-1)
        errors = hinge(torch.einsum("aj,bkj->kab", images, spans), batch.is_negative(), config.margin)  # [K, B]
        parts = {
            "likelihood": -likelihood.mean(),
            "divergence": divergence.clamp_max(_LARGEST_KL).mean(),
            "alignment": (marginals.sum(-1) * errors.T).sum(1).mean(),
        }
        return Losses(parts["likelihood"] + parts["divergence"] + config.alignment_weight * parts["alignment"], parts)

    def rules_at_mean(self, batch: Batch, lengths: Tensor | None = None) -> FactoredRules:
        """The grammar that parses each caption: that of z = μ."""
        return self.rules(batch.tokens, compound.draw(self.moments(batch, lengths), sample=False)[0], lengths)

    @torch.no_grad()
    def parse(self, batch: Batch, lengths: Tensor | None = None) -> list[Parse]:
        """The best tree at z = μ. No image is needed. With `lengths` [B], the captions may be padded."""
        rules = self.rules_at_mean(batch, lengths)
        trees = decode(rules, minimum_risk=self.config.minimum_risk, right_edge=self.config.right_edge)
        return [Parse(tree) for tree in trees]
