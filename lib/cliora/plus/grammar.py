"""Inside-outside for a PCFG that draws a rule's two children independently (Liu et al., 2023).

With p(A → X Y) = left(X | A) · right(Y | A), a split costs N products where a full table costs N³. A cell's values
are scaled to sum to one, and the scale is kept as a logarithm, so float32 serves at any length.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cliora.chart import Backend, layout
from cliora.dispatch import has_kernel


class SimpleRules(NamedTuple):
    """Probabilities, or expected counts, for N nonterminals and T preterminals. Nonterminals come first."""

    root: Tensor  # [N]
    children: Tensor  # [N + T, 2N]: column A is left(· | A), and column N + A is right(· | A)
    emission: Tensor  # [n, B, T], of the word at each position


class Posterior(NamedTuple):
    splits: list[Tensor]  # for width w = 2 … n, [B, n − w + 1, w − 1]: the probability of a node with that split
    counts: SimpleRules


def inside_outside(rules: SimpleRules, potentials: Tensor | None = None, backend: Backend = "auto") -> Posterior:
    """The posterior over the trees of B sequences of n ≥ 2 words.

    `potentials` [B, C] multiply a tree's probability by exp(Σ of its nodes').
    """
    root, children, emission = rules
    n, size = len(emission), len(root)
    emission = emission / emission.sum(-1, keepdim=True)
    inside, used, splits = expected_uses(root, children[:size], emission @ children[size:], potentials, backend)
    uses = [x.flatten(0, 1).T @ d.flatten(0, 1) for x, d in ((inside[n:], used[n:]), (emission, used[:n]))]
    at_root = F.normalize(inside[-1] * root, p=1, dim=-1).sum(0)
    return Posterior(
        splits, SimpleRules(at_root, children * torch.cat(uses), emission * (used[:n] @ children[size:].T))
    )


@has_kernel
def expected_uses(root: Tensor, rules: Tensor, leaves: Tensor, potentials: Tensor | None, backend: Backend) -> tuple:
    """Both passes, from the nonterminals' `rules` [N, 2N] and each word's probability as a child, `leaves` [n, B, 2N].

    Returns each cell's inside probabilities [C, B, N]; how often it is expected as a child, over its probability as
    one [C, B, 2N]; and `Posterior.splits`.
    """
    (n, batch, _), size = leaves.shape, len(root)
    levels = {w: slice(layout.level_start(n, w), layout.level_start(n, w + 1)) for w in range(1, n + 1)}
    inside, log_scale = root.new_zeros(levels[n].stop, batch, size), root.new_zeros(levels[n].stop, batch, 1)
    if potentials is not None:
        log_scale[n:, :, 0] = potentials.T[n:]
    # Each cell as the left child, and as the right child, of each parent symbol.
    as_child = root.new_zeros(len(inside), batch, 2 * size)
    left, right = as_child.chunk(2, -1)
    as_child[:n] = leaves
    by_split = {}
    for width in range(2, n + 1):
        (first, second), level = layout.children(n, width, root.device), levels[width]
        scales = log_scale[first] + log_scale[second]  # [c, w − 1, B, 1]
        terms = left[first] * right[second] * scales.softmax(1)  # [c, w − 1, B, N]
        total = terms.sum(1)
        by_split[width] = terms.div_(total[:, None])  # p(split | the cell and its symbol)
        inside[level] = total / (norm := total.sum(-1, keepdim=True))
        log_scale[level] += scales.logsumexp(1) + norm.log()
        as_child[level] = inside[level] @ rules

    # From the root down, each node hands its probability to the children of its splits.
    used, splits = torch.zeros_like(as_child), []
    used_left, used_right = used.chunk(2, -1)
    at_root = F.normalize(inside[-1] * root, p=1, dim=-1)  # [B, N]
    for width in range(n, 1, -1):
        (first, second), level = layout.children(n, width, root.device), levels[width]
        node = at_root[None] if width == n else inside[level] * (used[level] / as_child[level] @ rules.T)
        share = by_split[width].mul_(node[:, None])
        used_left.index_add_(0, first.flatten(), share.flatten(0, 1))
        used_right.index_add_(0, second.flatten(), share.flatten(0, 1))
        splits.append(share.sum(-1).permute(2, 0, 1))
    return inside, used / as_child, splits[::-1]
