"""The inside algorithm of a PCFG, and what follows from it: likelihood, span marginals and the best tree.

Preterminals cover exactly one item and nonterminals at least two, so a split meets only one block of the rule
table. Cells hold probabilities divided by their largest, so that each sum over symbols is a matrix product.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cliora.chart import layout
from cliora.chart.cky import best_trees
from cliora.structure import Span

Product = Callable[[Tensor, Tensor], Tensor]


class Rules(NamedTuple):
    """Log probabilities for B sequences, N nonterminals and T preterminals. Nonterminals come first."""

    root: Tensor  # [B, N], S → A
    binary: Tensor  # [B, N, N + T, N + T], A → X Y
    emission: Tensor  # [B, n, T], T → the item at each position
    lengths: Tensor | None = None  # [B]; what lies past a sequence's length plays no part


def log_likelihood(rules: Rules) -> Tensor:
    """[B]: log Σ over trees. No rule derives a single item; such a sequence scores zero."""
    return _inside(rules, torch.matmul, None)


def labelled_marginals(rules: Rules) -> tuple[Tensor, Tensor]:
    """The log-likelihood [B], and the probability [B, C − n, N] of each label on each span of two or more items.

    Spans are in the order of `cell_spans`. Gradients flow through both results.
    """
    return _derivative(rules, torch.matmul, torch.is_grad_enabled())


@torch.no_grad()
def decode(rules: Rules, *, minimum_risk: bool = False) -> list[tuple[Span, ...]]:
    """The most probable labelled tree (Viterbi) or the tree with the most expected spans, without labels."""
    batch, n, _ = rules.emission.shape
    # With maxima for sums, the derivative is one on the nodes of the best tree and zero elsewhere.
    _, marginals = _derivative(rules, torch.matmul if minimum_risk else _max_product, False)
    scores = torch.cat([marginals.new_zeros(batch, n), marginals.sum(-1)], 1)
    return best_trees(scores, n, rules.lengths)


def _derivative(rules: Rules, product: Product, differentiable: bool) -> tuple[Tensor, Tensor]:
    batch, n, _ = rules.emission.shape
    ones = rules.root.new_ones(batch, n * (n - 1) // 2, rules.root.shape[1])
    if n == 1:
        return log_likelihood(rules), ones
    with torch.enable_grad():
        total = _inside(rules, product, ones.requires_grad_())
        (marginals,) = torch.autograd.grad(total.sum(), ones, create_graph=differentiable)
    return total if differentiable else total.detach(), marginals


def _max_product(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b`` with a maximum for the sum. Of equal terms, one gets the whole gradient."""
    return (a[..., :, None, :] * b.transpose(-1, -2)[..., None, :, :]).max(-1).values


def _scaled(log_p: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """exp(`log_p`) over its largest, and the log of that. A floor (7e-16 in float32) keeps every cell above zero."""
    top = log_p.detach().amax(axes, keepdim=True).clamp_min(torch.finfo(log_p.dtype).min)
    floor = 0.4 * torch.tensor(torch.finfo(log_p.dtype).tiny, dtype=torch.float64).log().item()
    return (log_p - top).clamp_min(floor).exp(), top.squeeze(axes)


def _inside(rules: Rules, product: Product, factors: Tensor | None) -> Tensor:
    """`factors` [B, C − n, N] multiply the cells, so that the derivative by them is the marginals."""
    (batch, n, _), nts, device = rules.emission.shape, rules.root.shape[1], rules.root.device
    if n == 1:
        return 0 * rules.root[:, 0].exp()
    leaves, scales = _scaled(rules.emission, (2,))  # [B, n, T], [B, n]
    binary, rule_scale = _scaled(rules.binary, (1, 2, 3))
    # A word's share of a rule is summed once, and serves every span that begins or ends with that word.
    begins = product(leaves, binary[:, :, nts:].transpose(1, 2).flatten(2)).view(batch, n, nts, -1)  # [B, n, A, Y]
    begins_wide, begins_pair = (part.contiguous() for part in begins.tensor_split([nts], -1))
    ends = product(leaves, binary[:, :, :nts, nts:].permute(0, 3, 1, 2).flatten(2)).view(batch, n, nts, nts)
    both_wide = binary[:, :, :nts, :nts].flatten(2).transpose(1, 2)  # [B, X·Y, A]

    table = leaves.new_zeros(batch, 0, nts)  # the cells of two or more items
    levels: list[Tensor] = []
    for width in range(2, n + 1):
        count = n - width + 1
        left, right = (cells.to(device) for cells in layout.children(n, width))  # [c, w − 1]
        weights, scale = _scaled(scales[:, left] + scales[:, right], (2,))  # [B, c, w − 1], [B, c]
        if width == 2:
            level = product(begins_pair[:, :count], leaves[:, 1:, :, None])[..., 0]
        else:
            terms = [
                product(begins_wide[:, :count], (levels[-1][:, 1:] * weights[..., :1])[..., None]),
                product(ends[:, width - 1 :], (levels[-1][:, :-1] * weights[..., -1:])[..., None]),
            ]
            if width > 3:
                x, y = (
                    table.index_select(1, cells[:, 1:-1].flatten() - n).view(batch, count, -1, nts)
                    for cells in (left, right)
                )
                pairs = product((x * weights[..., 1:-1, None]).transpose(2, 3), y)  # [B, c, X, Y]
                terms.append(product(pairs.flatten(2), both_wide)[..., None])
            joined = torch.cat(terms, -1)
            level = joined.sum(-1) if product is torch.matmul else joined.max(-1).values
        if factors is not None:
            level = level * factors[:, table.shape[1] : table.shape[1] + count]
        top = level.detach().amax(-1, keepdim=True)
        levels.append(level / top)  # [B, c, A]
        table = torch.cat([table, levels[-1]], 1)
        scales = torch.cat([scales, scale + top[..., 0].log() + rule_scale[:, None]], 1)

    lengths = torch.full((batch,), n, device=device) if rules.lengths is None else rules.lengths
    row, whole = torch.arange(batch, device=device), layout.level_start(n, lengths.clamp_min(2))
    root, root_scale = _scaled(rules.root, (1,))
    total = product(root[:, None], table[row, whole - n, :, None]).flatten().log() + scales[row, whole] + root_scale
    return torch.where(lengths > 1, total, 0)
