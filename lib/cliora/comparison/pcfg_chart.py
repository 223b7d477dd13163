"""The inside algorithm of a PCFG, and what follows from it: likelihood, span marginals and the best tree.

Preterminals cover exactly one item and nonterminals at least two, so a split meets only one block of the rule
table. `_scaled_inside` holds probabilities divided by each cell's largest, so that a sum over symbols is a matrix
product. That loses a symbol which is far less likely than its cell's best, though the whole may depend on it. So
whenever one comes near, the pass is repeated in float64 and then, if need be, on logarithms, by `_log_inside`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cliora.chart import layout
from cliora.chart.cky import best_trees
from cliora.structure import Span

Reduction = Callable[[Tensor, int], Tensor]
# As powers of the type's smallest number (e⁻⁸⁷ in float32): what a scaled factor is raised to, which spares the CPU
# most subnormal numbers, and the smallest sum that this leaves right to rounding.
_FLOOR, _TRUSTED = 0.7, 0.45
_IMPOSSIBLE = -1e33  # stands for log 0, whose gradient would be NaN


class Rules(NamedTuple):
    """Log probabilities for B sequences, N nonterminals and T preterminals. Nonterminals come first."""

    root: Tensor  # [B, N], S → A
    binary: Tensor  # [B, N, N + T, N + T], A → X Y
    emission: Tensor  # [B, n, T], T → the item at each position
    lengths: Tensor | None = None  # [B]; what lies past a sequence's length plays no part


class FactoredRules(NamedTuple):
    """`Rules` whose binary table is the softmax over X Y of two terms, as in a compound PCFG.

    Its exponential is a product, so the inside pass never builds a table for each sequence.
    """

    root: Tensor
    by_parent: Tensor  # [N, N + T, N + T]
    by_sequence: Tensor  # [B, N + T, N + T]
    emission: Tensor
    lengths: Tensor | None = None

    def dense(self) -> Rules:
        logits = self.by_parent + self.by_sequence[:, None]
        return Rules(self.root, logits.flatten(2).log_softmax(-1).view_as(logits), self.emission, self.lengths)


def log_likelihood(rules: Rules | FactoredRules) -> Tensor:
    """[B]: log Σ over trees. No rule derives a single item; such a sequence scores zero."""
    return _inside(rules, None)


def labelled_marginals(rules: Rules | FactoredRules) -> tuple[Tensor, Tensor]:
    """The log-likelihood [B], and the probability [B, C − n, N] of each label on each span of two or more items.

    Spans are in the order of `cell_spans`. Gradients flow through both results.
    """
    return _derivative(rules, False, torch.is_grad_enabled())


@torch.no_grad()
def decode(
    rules: Rules | FactoredRules, *, minimum_risk: bool = False, right_edge: float = 0.0
) -> list[tuple[Span, ...]]:
    """The most probable labelled tree (Viterbi) or the tree with the most expected spans, without labels.

    In the latter, a span that ends its sequence counts `right_edge` more.
    """
    batch, n, _ = rules.emission.shape
    # With maxima for sums, the derivative is one on the nodes of the best tree and zero elsewhere.
    _, marginals = _derivative(rules, not minimum_risk, False)
    scores = torch.cat([marginals.new_zeros(batch, n), marginals.sum(-1)], 1)
    if minimum_risk and right_edge:
        ends = scores.new_tensor([j for _, j in layout.cell_spans(n)])
        scores = scores + right_edge * (ends == (n if rules.lengths is None else rules.lengths[:, None]))
    return best_trees(scores, n, rules.lengths)


def _derivative(rules: Rules | FactoredRules, viterbi: bool, differentiable: bool) -> tuple[Tensor, Tensor]:
    batch, n, _ = rules.emission.shape
    ones = rules.root.new_ones(batch, n * (n - 1) // 2, rules.root.shape[1])
    if n == 1:
        return log_likelihood(rules), ones
    if viterbi and isinstance(rules, FactoredRules):
        rules = rules.dense()
    with torch.enable_grad():
        total = _inside(rules, ones.requires_grad_(), viterbi)
        (marginals,) = torch.autograd.grad(total.sum(), ones, create_graph=differentiable)
    return total if differentiable else total.detach(), marginals


def _inside(rules: Rules | FactoredRules, factors: Tensor | None, viterbi: bool = False) -> Tensor:
    """`factors` [B, C − n, N] multiply the cells, so that the derivative by them is the marginals."""
    (batch, n, _), dtype, device = rules.emission.shape, rules.root.dtype, rules.root.device
    if n == 1:
        return 0 * rules.root[:, 0].exp()
    lengths = torch.full((batch,), n, device=device) if rules.lengths is None else rules.lengths
    whole = torch.arange(batch, device=device), layout.level_start(n, lengths.clamp_min(2))
    total = None if viterbi else _scaled_inside(rules, factors, whole)
    if total is None and not viterbi and dtype != torch.float64 and device.type != "mps":
        rules = rules._replace(**{name: x.double() for name, x in rules._asdict().items() if name != "lengths"})
        total = _scaled_inside(rules, factors, whole)
    if total is None:
        dense = rules.dense() if isinstance(rules, FactoredRules) else rules
        total = _log_inside(dense, factors, whole, _max if viterbi else _log_sum)
    return torch.where(lengths > 1, total.to(dtype), 0)


def _max(x: Tensor, axis: int) -> Tensor:
    """Of equal terms, one gets the whole gradient."""
    return x.max(axis).values


def _log_sum(x: Tensor, axis: int) -> Tensor:
    """Unlike ``logsumexp``'s, its gradient sums to one even where the terms are too large for log 2 to count."""
    top = x.detach().amax(axis, keepdim=True)
    return (x - top).exp().sum(axis).log() + top.squeeze(axis)


def _log_inside(rules: Rules, factors: Tensor | None, whole: tuple[Tensor, Tensor], add: Reduction) -> Tensor:
    """The inside pass on logarithms, with `add` for each sum. `whole` indexes each sequence's top cell."""
    root, binary, leaves = (x.clamp_min(_IMPOSSIBLE) for x in rules[:3])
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
            x, y = (table[:, cells[:, 1:-1] - n] for cells in layout.children(n, width))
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
    return (log_p - top).clamp_min(_FLOOR * math.log(torch.finfo(log_p.dtype).tiny)).exp(), top.squeeze(axes)


def _scaled_rules(
    rules: Rules | FactoredRules, leaves: Tensor
) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor], Tensor]:
    """The binary rules, divided so that none is above one, as `_scaled_inside` applies them.

    Returns:
        Their sums over the `leaves` [B, n, T] as X, [B, n, A, Y], and as Y, [B, n, A, X]; the map from pairs of
        wide cells [B, c, X·Y] to parents [B, c, A]; and the log of what each parent's were divided by, [B, A or 1].
    """
    (batch, n, _), nts = leaves.shape, rules.root.shape[1]
    if isinstance(rules, Rules):
        binary, divisor = _scaled(rules.binary, (1, 2, 3))
        wide, word = binary.split([nts, leaves.shape[2]], 2)
        both, last = wide.split([nts, leaves.shape[2]], 3)
        begins = (leaves @ word.movedim(2, 1).flatten(2)).view(batch, n, nts, -1)
        ends = (leaves @ last.movedim(3, 1).flatten(2)).view(batch, n, nts, nts)
        both = both.flatten(2).mT
        return begins, ends, lambda pairs: pairs @ both, divisor[:, None]

    def over_words(shared: Tensor, own: Tensor) -> Tensor:  # of [A, T, Y] and [B, T, Y]
        weighted = own.permute(2, 0, 1).contiguous()[:, :, None] * leaves  # [Y, B, n, T]
        sums = weighted.flatten(1, 2) @ shared.permute(2, 1, 0).contiguous()
        # Through one axis, so that the gradient is contiguous again when it reaches the product.
        return sums.flatten().view(len(sums), -1).T.contiguous().view(batch, n, nts, -1)

    shared, own = _scaled(rules.by_parent, (1, 2))[0], _scaled(rules.by_sequence, (1, 2))[0]
    begins = over_words(shared[:, nts:], own[:, nts:])
    ends = over_words(shared[:, :nts, nts:].mT, own[:, :nts, nts:].mT)
    both, both_own = shared[:, :nts, :nts].flatten(1).T, own[:, None, :nts, :nts].flatten(2)
    return begins, ends, lambda pairs: (pairs * both_own) @ both, -(own.flatten(1) @ shared.flatten(1).T).log()


def _scaled_inside(rules: Rules | FactoredRules, factors: Tensor | None, whole: tuple[Tensor, Tensor]) -> Tensor | None:
    """`_log_inside` with sums, on scaled probabilities. None if a sum was too small for that to be right."""
    (batch, n, _), nts, device = rules.emission.shape, rules.root.shape[1], rules.root.device
    leaves, scales = _scaled(rules.emission.contiguous(), (2,))  # [B, n, T], [B, n]
    begins, ends, combine, divisor = _scaled_rules(rules, leaves)
    begins, begins_pair = begins.split([nts, leaves.shape[2]], -1)
    rule_scale = divisor.detach().amax(1, keepdim=True)
    by_parent = (divisor - rule_scale).exp()[:, None]

    table = level = leaves.new_zeros(batch, 0, nts)
    least = []
    for width in range(2, n + 1):
        count = n - width + 1
        left, right = (cells.to(device) for cells in layout.children(n, width))  # [c, w − 1]
        weights, scale = _scaled(scales[:, left] + scales[:, right], (2,))  # [B, c, w − 1], [B, c]
        if width == 2:
            total = (begins_pair[:, :count] * leaves[:, 1:, None]).sum(-1)
        else:
            first, last = level[:, 1:] * weights[..., :1], level[:, :-1] * weights[..., -1:]
            begins, ends = begins[:, :count], ends[:, -count:]
            total = torch.addcmul(begins * first[:, :, None], ends, last[:, :, None]).sum(-1)
        if width > 3:
            x, y = (
                table.index_select(1, cells[:, 1:-1].flatten() - n).view(batch, count, -1, nts)
                for cells in (left, right)
            )
            total = total + combine(((x * weights[..., 1:-1, None]).mT @ y).flatten(2))
        level = total * by_parent
        least.append(level.detach().amin())
        if factors is not None:
            level = level * factors[:, table.shape[1] : table.shape[1] + count]
        top = level.detach().amax(-1, keepdim=True)
        level = level / top  # [B, c, A]
        table = torch.cat([table, level], 1)
        scales = torch.cat([scales, scale + top[..., 0].log() + rule_scale], 1)

    root, root_scale = _scaled(rules.root, (1,))
    total = (root * table[whole[0], whole[1] - n]).sum(-1)
    if not torch.stack([*least, total.detach().amin()]).amin() >= torch.finfo(total.dtype).tiny ** _TRUSTED:
        return None
    return total.log() + scales[whole] + root_scale
