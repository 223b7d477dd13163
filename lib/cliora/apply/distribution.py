"""A caption's distribution over its binary trees, under a chart or under a PCFG."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from cliora.chart import cell_spans
from cliora.comparison.pcfg_chart import FactoredRules
from cliora.errors import InputError
from cliora.structure import Span, Tree, top_down

_PATIENCE = 20_000  # partial trees that a PCFG's search may open between one finished tree and the next


class Alternative(NamedTuple):
    spans: Tree
    log_probability: float


@dataclass(frozen=True)
class ChartTrees:
    """Each node draws its split from the softmax of the chart's split scores."""

    marginals: np.ndarray  # [C]
    splits: list[np.ndarray]  # for width w = 2 … n, [n − w + 1, w − 1] log-probabilities

    def _cells(self) -> Iterator[tuple[Span, list[float]]]:
        """Each span of two words or more, in chart order, with the log-probabilities of its splits."""
        n = len(self.splits) + 1
        return zip(cell_spans(n)[n:], (row for level in self.splits for row in level.tolist()), strict=True)

    def entropy(self) -> float:
        """By the chain rule: the entropy of each span's split, weighted by the probability that the span is a node."""
        own = [-sum(math.exp(x) * x for x in log_p if x > -math.inf) for _, log_p in self._cells()]
        return float(self.marginals[len(self.splits) + 1 :] @ np.array(own))

    def top(self, count: int) -> list[Alternative]:
        """CKY that keeps `count` trees in each cell. The a-th left child and the b-th right one rank a·b at best."""
        n = len(self.splits) + 1
        best = {span: [Alternative((span,), 0.0)] for span in cell_spans(n)[:n]}
        for (i, j), log_p in self._cells():
            joined = (
                (own + left.log_probability + right.log_probability, left.spans, right.spans)
                for k, own in enumerate(log_p, i + 1)
                for rank, left in enumerate(best[i, k], 1)
                for right in best[k, j][: count // rank]
            )
            best[i, j] = [Alternative(((i, j), *a, *b), total) for total, a, b in heapq.nlargest(count, joined)]
        return best[0, n]


@dataclass(frozen=True)
class GrammarTrees:
    """A PCFG's posterior. A tree's probability is the sum over all the ways to label it."""

    marginals: np.ndarray  # [C]
    rules: FactoredRules  # of this caption alone, on the host
    log_probability: float  # of the caption

    def top(self, count: int) -> list[Alternative]:
        """No chart maximises a sum over labels, so this is a best-first search, from the root down and leftmost first.

        A partial tree is as likely as all its completions together. So trees are finished in their exact order.
        """
        n, symbols = self.rules.emission.shape[1], self.rules.root.shape[1]
        root, binary = (np.exp(x[0].numpy(), dtype=float) for x in (self.rules.root, self.rules.binary))
        # Scaled so that the sum over all trees is one.
        words = np.exp(self.rules.emission[0].numpy().astype(float) - self.log_probability / n)

        @cache
        def inside(i: int, j: int, chosen: tuple[int, ...]) -> np.ndarray:
            """For each symbol, the sum over the span's trees whose first splits, parents first, are the `chosen`."""
            if j - i == 1:
                return words[i]
            total = np.zeros(symbols)
            for k in chosen[:1] or range(i + 1, j):
                x, y = (slice(symbols, None) if width == 1 else slice(symbols) for width in (k - i, j - k))
                total += binary[:, x, y] @ inside(k, j, chosen[k - i :]) @ inside(i, k, chosen[1 : k - i])
            return total

        found, opened = list[Alternative](), 0
        queue: list[tuple[float, tuple[int, ...], Tree, Tree]] = [(-1.0, (), ((0, n),) * (n > 1), ((0, n),))]
        while queue and len(found) < count:
            priority, chosen, unsplit, spans = heapq.heappop(queue)
            if not unsplit:
                found.append(Alternative(top_down(spans), min(math.log(-priority), 0.0)))
                opened = 0
                continue
            if (opened := opened + 1) > _PATIENCE:
                raise InputError(f"the grammar is too unsure of these {n} words to find their {count} likeliest trees")
            (i, j), *later = unsplit
            for k in range(i + 1, j):
                wide = [(a, b) for a, b in ((i, k), (k, j)) if b - a > 1]
                if probability := float(root @ inside(0, n, (*chosen, k))):
                    heapq.heappush(queue, (-probability, (*chosen, k), (*wide, *later), (*spans, (i, k), (k, j))))
        return found
