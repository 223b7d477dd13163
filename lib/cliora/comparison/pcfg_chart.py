"""The inside algorithm of a PCFG, and what follows from it: likelihood, span marginals and the best tree.

Preterminals cover exactly one item and nonterminals at least two, so a split meets only one block of the rule
table. `_log_inside` is the plain pass. `_scaled_inside` is several times as fast: it holds probabilities divided by
each cell's largest, so that a sum over symbols is a matrix product. That loses a symbol which is far less likely
than its cell's best, though the whole may depend on it. So whenever one comes near, the plain pass takes over. Only a
CPU can look at that without waiting, so every other device takes the plain pass.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cliora.chart import layout
from cliora.chart.cky import best_trees
from cliora.structure import Span

# The log of what a scaled factor is raised to, which spares the CPU most subnormal numbers (those below e⁻⁸⁷),
# and the smallest sum that this leaves right to rounding.
_FLOOR, _TRUSTED = -61.0, 1e-17
_IMPOSSIBLE = -1e33  # stands for log 0, whose gradient would be NaN


class Rules(NamedTuple):
    """Log probabilities for B sequences, N nonterminals and T preterminals. Nonterminals come first."""

    root: Tensor  # [B, N], S → A
    binary: Tensor  # [B, N, N + T, N + T], A → X Y
    emission: Tensor  # [B, n, T], T → the item at each position
    lengths: Tensor | None = None  # [B]; what lies past a sequence's length plays no part


class FactoredRules(NamedTuple):
    """`Rules` whose binary table is the softmax over X Y of two terms, as in a compound PCFG.

    Its exponential is a product, so the scaled pass never builds a table for each sequence.
    """

    root: Tensor
    by_parent: Tensor  # [N, N + T, N + T]
    by_sequence: Tensor  # [B, N + T, N + T]
    emission: Tensor
    lengths: Tensor | None = None

    @property
    def binary(self) -> Tensor:
        logits = self.by_parent + self.by_sequence[:, None]
        return logits.flatten(2).log_softmax(-1).view_as(logits)


AnyRules = Rules | FactoredRules


def log_likelihood(rules: AnyRules) -> Tensor:
    """[B]: log Σ over trees. No rule derives a single item; such a sequence scores zero."""
    return _inside(rules, None)


def labelled_marginals(rules: AnyRules, *, viterbi: bool = False) -> tuple[Tensor, Tensor]:
    """The log-likelihood [B], and the probability [B, C − n, N] of each label on each span of two or more items.

    Spans are in the order of `cell_spans`. Gradients flow through both results. `viterbi` takes maxima for sums,
    so that the marginals are one on the nodes of the best tree and zero elsewhere.
    """
    (batch, n, _), differentiable = rules.emission.shape, torch.is_grad_enabled()
    ones = rules.root.new_ones(batch, n * (n - 1) // 2, rules.root.shape[1])
    if n == 1:
        return log_likelihood(rules), ones
    with torch.enable_grad():
        total = _inside(rules, ones.requires_grad_(), viterbi)
        (marginals,) = torch.autograd.grad(total.sum(), ones, create_graph=differentiable)
    return total if differentiable else total.detach(), marginals


@torch.no_grad()
def decode(rules: AnyRules, *, minimum_risk: bool = False, right_edge: float = 0.0) -> list[tuple[Span, ...]]:
    """The most probable labelled tree (Viterbi) or the tree with the most expected spans, without labels.

    In the latter, a span that ends its sequence counts `right_edge` more.
    """
    n = rules.emission.shape[1]
    _, marginals = labelled_marginals(rules, viterbi=not minimum_risk)
    scores = F.pad(marginals.sum(-1), (n, 0))  # [B, C]
    if minimum_risk and right_edge:
        ends = scores.new_tensor([j for _, j in layout.cell_spans(n)])
        scores = scores + right_edge * (ends == (n if rules.lengths is None else rules.lengths[:, None]))
    return list(best_trees(scores, n, rules.lengths))


def _inside(rules: AnyRules, factors: Tensor | None, viterbi: bool = False) -> Tensor:
    """`factors` [B, C − n, N] multiply the cells, so that the derivative by them is the marginals."""
    (batch, n, _), device = rules.emission.shape, rules.root.device
    if n == 1:
        return 0 * rules.root[:, 0].exp()
    lengths = torch.full((batch,), n, device=device) if rules.lengths is None else rules.lengths
    whole = torch.arange(batch, device=device), layout.level_start(n, lengths.clamp_min(2))  # the top cells
    scaled = rules.root.is_cpu and not viterbi
    total = _scaled_inside(rules, factors, whole) if scaled and isinstance(rules, FactoredRules) else None
    if total is None:
        total = _log_inside(rules, factors, whole, viterbi)
    return torch.where(lengths > 1, total, 0)


def _log_inside(rules: AnyRules, factors: Tensor | None, whole: tuple[Tensor, Tensor], viterbi: bool) -> Tensor:
    def add(x: Tensor, axis: int) -> Tensor:
        if viterbi:
            return x.max(axis).values  # of equal terms, one gets the whole gradient
        # Unlike ``logsumexp``'s, this gradient sums to one even where the terms are too large for log 2 to count.
        top = x.detach().amax(axis, keepdim=True)
        return (x - top).exp().sum(axis).log() + top.squeeze(axis)

    root, binary, leaves = (x.clamp_min(_IMPOSSIBLE) for x in (rules.root, rules.binary, rules.emission))
    (batch, n, _), nts = leaves.shape, root.shape[1]
    # A word's share of a rule is summed once, and serves every span that begins or ends with that word.
    begins, ends = (
        torch.stack([add(word[:, None, None] + block, -1) for word in leaves.unbind(1)], 1)  # [B, n, A, Y or X]
        for block in (binary[:, :, nts:].mT.contiguous(), binary[:, :, :nts, nts:])
    )
    table = level = leaves.new_zeros(batch, 0, nts)  # the cells of two or more items
    for width in range(2, n + 1):
        count = n - width + 1
        if width == 2:
            terms = [begins[:, :count, :, nts:] + leaves[:, 1:, None]]
        else:
            terms = [begins[:, :count, :, :nts] + level[:, 1:, None], ends[:, width - 1 :] + level[:, :-1, None]]
        if width > 3:
            x, y = (table[:, cells[:, 1:-1] - n] for cells in layout.children(n, width, leaves.device))
            pairs = add(x[..., None] + y[..., None, :], 2)  # [B, c, X, Y]
            terms.append(add(pairs[:, :, None] + binary[:, None, :, :nts, :nts], -1))
        level = add(torch.cat(terms, -1), -1)  # [B, c, A]
        if factors is not None:
            level = level + factors[:, table.shape[1] : table.shape[1] + count].log()
        table = torch.cat([table, level], 1)
    return add(root + table[whole[0], whole[1] - n], -1)


def _scaled(log_p: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """exp(`log_p`) over its largest, and the log of that."""
    top = log_p.detach().amax(axes, keepdim=True).clamp_min(_IMPOSSIBLE)
    return (log_p - top).clamp_min(_FLOOR).exp(), top.squeeze(axes)


def _scaled_inside(rules: FactoredRules, factors: Tensor | None, whole: tuple[Tensor, Tensor]) -> Tensor | None:
    """`_log_inside` with sums, on scaled probabilities. None if a sum was too small for that to be right."""
    (batch, n, _), nts = rules.emission.shape, rules.root.shape[1]
    leaves, scales = _scaled(rules.emission.contiguous(), (2,))  # [B, n, T], [B, n]
    shared, own = _scaled(rules.by_parent, (1, 2))[0], _scaled(rules.by_sequence, (1, 2))[0]
    normaliser, rule_scale = _scaled(-(own.flatten(1) @ shared.flatten(1).T).log(), (1,))  # the softmax's: [B, A], [B]

    def over_words(shared: Tensor, own: Tensor) -> Tensor:  # [A, T, Y] and [B, T, Y] → [B, n, A, Y]
        weighted = own.permute(2, 0, 1).contiguous()[:, :, None] * leaves  # [Y, B, n, T]
        sums = weighted.flatten(1, 2) @ shared.permute(2, 1, 0).contiguous()
        # Through one axis, so that the gradient is contiguous again when it reaches the product.
        return sums.flatten().view(len(sums), -1).T.contiguous().view(batch, n, nts, -1)

    begins, begins_pair = over_words(shared[:, nts:], own[:, nts:]).split([nts, leaves.shape[2]], -1)
    ends = over_words(shared[:, :nts, nts:].mT, own[:, :nts, nts:].mT)
    wide, own_wide = shared[:, :nts, :nts].flatten(1).T, own[:, None, :nts, :nts].flatten(2)  # [X·Y, A], [B, 1, X·Y]
    table = level = leaves.new_zeros(batch, 0, nts)
    least = []
    for width in range(2, n + 1):
        count = n - width + 1
        left, right = layout.children(n, width, leaves.device)  # [c, w − 1]
        weights, scale = _scaled(scales[:, left] + scales[:, right], (2,))  # [B, c, w − 1], [B, c]
        if width == 2:
            total = (begins_pair[:, :count] * leaves[:, 1:, None]).sum(-1)
        else:
            first, last = level[:, 1:] * weights[..., :1], level[:, :-1] * weights[..., -1:]
            begins, ends = begins[:, :count], ends[:, -count:]
            total = torch.addcmul(begins * first[:, :, None], ends, last[:, :, None]).sum(-1)
        if width > 3:
            x, y = (table[:, cells[:, 1:-1] - n] for cells in (left, right))
            total = total + (((x * weights[..., 1:-1, None]).mT @ y).flatten(2) * own_wide) @ wide
        level = total * normaliser[:, None]
        least.append(level.detach().amin())
        if factors is not None:
            level = level * factors[:, table.shape[1] : table.shape[1] + count]
        top = level.detach().amax(-1, keepdim=True)
        level = level / top  # [B, c, A]
        table = torch.cat([table, level], 1)
        scales = torch.cat([scales, scale + top[..., 0].log() + rule_scale[:, None]], 1)

    root, root_scale = _scaled(rules.root, (1,))
    total = (root * table[whole[0], whole[1] - n]).sum(-1)
    trusted = torch.stack([*least, total.detach().amin()]).amin() >= _TRUSTED
    return total.log() + scales[whole] + root_scale if trusted else None
