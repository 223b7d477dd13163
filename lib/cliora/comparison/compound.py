"""The parts of a compound PCFG (Kim et al., 2019): rule probabilities that depend on a latent vector z."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.comparison.pcfg_chart import FactoredRules


class SymbolNetwork(nn.Module):
    """Scores for each of `symbols` symbols: an affine map of [w; z], two residual blocks, an affine output."""

    def __init__(self, symbols: int, dim: int, latent: int, outputs: int) -> None:
        super().__init__()
        self.symbols = nn.Parameter(torch.empty(symbols, dim))
        self.first = nn.Linear(dim + latent, dim)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim), nn.ReLU()) for _ in range(2)
        )
        self.last = nn.Linear(dim, outputs)

    def forward(self, z: Tensor) -> Tensor:
        """[B, symbols, outputs], log-normalised over the outputs."""
        by_symbol, by_z = _affine_of_each(self.first, self.symbols, z)
        x = by_symbol + by_z[:, None]
        for block in self.blocks:
            x = x + block(x)
        return self.last(x).log_softmax(-1)


class Grammar(nn.Module):
    """The root and binary rules. Emissions differ between words and part images, so the caller brings them."""

    def __init__(self, nonterminals: int, preterminals: int, dim: int, latent: int) -> None:
        super().__init__()
        self.size = nonterminals + preterminals
        self.root = SymbolNetwork(1, dim, latent, nonterminals)
        self.parents = nn.Parameter(torch.empty(nonterminals, dim))
        self.binary = nn.Linear(dim + latent, self.size**2)

    def forward(self, z: Tensor, emission: Tensor, lengths: Tensor | None) -> FactoredRules:
        by_parent, by_z = (x.unflatten(1, (self.size, -1)) for x in _affine_of_each(self.binary, self.parents, z))
        return FactoredRules(self.root(z)[:, 0], by_parent, by_z, emission, lengths)


@torch.no_grad()
def add_branching_prior(grammar: Grammar, strength: float) -> None:
    """Start with the rules that hang a last item on a phrase far less likely, and those of two phrases more so.

    From a uniform start, short runs settle on peeling one item at a time from either end. A negative `strength`
    is the mirror image, for left branching. Only the first biases change, but a short run cannot undo a large one.
    """
    bias, wide = grammar.binary.bias.view(grammar.size, grammar.size), len(grammar.parents)
    (bias if strength > 0 else bias.T)[:wide, wide:] -= abs(strength)
    bias[:wide, :wide] += abs(strength) / 4


def _affine_of_each(layer: nn.Linear, symbols: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """The two terms of `layer` of [w; z]: one for each of `symbols` [S, D], and one for each `z` [B, Z]."""
    both = F.linear(torch.block_diag(symbols, z), layer.weight)  # slices of the weight would be slow to train
    return both[: len(symbols)] + layer.bias, both[len(symbols) :]


def _read_padded(lstm: nn.LSTM, words: Tensor, lengths: Tensor, fill: float) -> Tensor:
    """[B, n, 2H]: a BiLSTM's states over the first `lengths` [B] of `words` [B, n, D], and `fill` beyond them.

    Packing would need the lengths on the host. Instead, the backward direction reads a copy with the padding in front.
    """
    position, lengths = torch.arange(n := words.shape[1], device=words.device)[:, None], lengths[:, None, None]
    ahead, behind = lstm(torch.cat([words, words.take_along_dim((position + lengths) % n, 1)]))[0].chunk(2)
    backward = behind[..., lstm.hidden_size :].take_along_dim((position - lengths) % n, 1)
    return torch.cat([ahead[..., : lstm.hidden_size], backward], -1).masked_fill(position >= lengths, fill)


class WordPosterior(nn.Module):
    """q(z | words): a BiLSTM, the maximum over positions, and an affine map to μ and log σ²."""

    def __init__(self, vocabulary_size: int, dim: int, latent: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, dim)
        self.lstm = nn.LSTM(dim, dim, batch_first=True, bidirectional=True)
        self.moments = nn.Linear(2 * dim, 2 * latent)

    def forward(self, tokens: Tensor, lengths: Tensor | None) -> Tensor:
        words = self.words(tokens)
        if lengths is None:
            return self.moments(self.lstm(words)[0].amax(1))
        return self.moments(_read_padded(self.lstm, words, lengths, -torch.inf).amax(1))


class SpanEncoder(nn.Module):
    """VC-PCFG's span vectors: a BiLSTM reads one span's words alone, and each label has its own projection."""

    def __init__(self, vocabulary_size: int, dim: int, labels: int, joint_dim: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, dim)
        self.lstm = nn.LSTM(dim, dim, batch_first=True, bidirectional=True)
        self.joint_dim = joint_dim
        self.by_label = nn.Linear(2 * dim, labels * joint_dim)

    def forward(self, tokens: Tensor, marginals: Tensor) -> Tensor:
        """Unit vectors [B, K, J] for the K shortest spans, whose labels' `marginals` are [B, K, N].

        Labels are mixed by their posterior. The release takes a softmax of the marginals, which is nearly uniform.
        """
        (batch, count, labels), words = marginals.shape, self.words(tokens)
        states: list[Tensor] = []
        while (done := sum(state.shape[1] for state in states)) < count:
            spans = words.unfold(1, len(states) + 2, 1)[:, : count - done].transpose(2, 3)  # [B, c, w, D]
            states.append(self.lstm(spans.flatten(0, 1))[0].mean(1).unflatten(0, (batch, -1)))
        vectors = F.normalize(self.by_label(torch.cat(states, 1)).unflatten(-1, (labels, -1)), dim=-1)
        posterior = marginals / marginals.sum(-1, keepdim=True).clamp_min(1e-6)
        return F.normalize((posterior[..., None] * vectors).sum(2), dim=-1, eps=1e-6)

    def sentences(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """[B, J]: whole sentences, through the first label's projection."""
        states = _read_padded(self.lstm, self.words(tokens), lengths, 0.0)
        return self.by_label(states.sum(1) / lengths[:, None])[:, : self.joint_dim]


def draw(moments: Tensor, sample: bool = True) -> tuple[Tensor, Tensor]:
    """From [μ; log σ²], a `sample` z [B, Z] or else μ, and the KL divergence [B] from the standard normal."""
    mean, log_variance = moments.chunk(2, -1)
    z = mean + (log_variance / 2).exp() * torch.randn_like(mean) if sample else mean
    return z, (mean**2 + log_variance.exp() - log_variance - 1).sum(-1) / 2


def xavier(module: nn.Module) -> None:
    for parameter in module.parameters():
        if parameter.dim() > 1:
            nn.init.xavier_uniform_(parameter)
