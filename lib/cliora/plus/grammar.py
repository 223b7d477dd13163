"""Inside-outside for a PCFG that draws a rule's two children independently (Liu et al., 2023).

With p(A → X Y) = left(X | A) · right(Y | A), a split costs N products where a full table costs N³. Values are plain
float64 probabilities. Emissions are divided by the word's frequency, which keeps them near one.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cliora.chart import layout


class SimpleRules(NamedTuple):
    """Probabilities, or expected counts, for N nonterminals and T preterminals. Nonterminals come first."""

    root: Tensor  # [N]
    children: Tensor  # [N + T, 2N]: column A is left(· | A), and column N + A is right(· | A)
    emission: Tensor  # [n, B, T], of the word at each position


class Posterior(NamedTuple):
    splits: list[Tensor]  # for width w = 2 … n, [B, n − w + 1, w − 1]: the probability of a node with that split
    counts: SimpleRules


def inside_outside(rules: SimpleRules, potentials: Tensor | None = None) -> Posterior:
    """The posterior over the trees of B sequences of n ≥ 2 words.

    `potentials` [B, C] multiply a tree's probability by exp(Σ of its nodes').
    """
    root, children, emission = rules
    (n, batch, _), size = emission.shape, len(root)
    levels = {w: slice(layout.level_start(n, w), layout.level_start(n, w + 1)) for w in range(1, n + 1)}
    inside = root.new_zeros(levels[n].stop, batch, size)
    weights = torch.ones_like(inside[..., :1]) if potentials is None else potentials.T[..., None].to(root).exp()
    # Each cell as the left child, and as the right child, of each parent symbol.
    as_child = root.new_zeros(len(inside), batch, 2 * size)
    left, right = as_child.chunk(2, -1)
    as_child[:n] = emission @ children[size:]
    operands = {}
    for width in range(2, n + 1):
        first, second = layout.children(n, width)
        lefts, rights = operands[width] = left[first], right[second]  # [c, w − 1, B, N]
        inside[levels[width]] = (lefts * rights).sum(1) * weights[levels[width]]
        as_child[levels[width]] = inside[levels[width]] @ children[:size]

    # The outside pass: the derivative of the log-likelihood by each of those.
    d_child, splits = torch.zeros_like(as_child), []
    d_left, d_right = d_child.chunk(2, -1)
    d_root = root / (inside[-1] @ root)[:, None]
    for width in range(n, 1, -1):
        outside = d_root[None] if width == n else d_child[levels[width]] @ children[:size].T
        outside, (lefts, rights) = (outside * weights[levels[width]])[:, None], operands[width]
        first, second = layout.children(n, width)
        d_left.index_add_(0, first.flatten(), rights.mul_(outside).flatten(0, 1))
        splits.append((lefts * rights).sum(-1).permute(2, 0, 1))
        d_right.index_add_(0, second.flatten(), lefts.mul_(outside).flatten(0, 1))
    uses = [x.flatten(0, 1).T @ d.flatten(0, 1) for x, d in ((inside[n:], d_child[n:]), (emission, d_child[:n]))]
    words = emission * (d_child[:n] @ children[size:].T)
    return Posterior(splits[::-1], SimpleRules((inside[-1] * d_root).sum(0), children * torch.cat(uses), words))
