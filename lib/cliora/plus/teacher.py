"""A small grammar, induced from the training captions, whose trees the chart learns to give.

The chart finds short phrases, but not which way long ones branch. `Edges` reads that from the words that begin and
end captions. The two together guide a few PCFGs, whose mean guides the teacher. Nothing here prefers left to right:
on captions that are read backwards, every quantity is the mirror image.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.chart import cell_spans
from cliora.models import Batch, Cliora, ForwardPass, ModelConfig, parameter
from cliora.plus.grammar import Posterior, SimpleRules, inside_outside

_NONTERMINALS, _PRETERMINALS = 16, 24
_PASSES, _STEPS = 4, 400  # of EM over the captions, and the most steps
_COMMITTEE = 4  # grammars that guide the teacher
_GUIDANCE = 4.0  # turns a span's score into its log-potential


class Edges(NamedTuple):
    """What the first and the last words of captions tell.

    Function words are few, and stand at the *closed* edge of a phrase: "a" begins an English one, and a particle ends
    a Japanese one. So the closed edge is that with the less varied words, and phrases nest towards the *open* edge.
    """

    entropies: tuple[float, float]  # of a caption's first word and of its last, in bits
    openness: Tensor  # [V]: from 0 for a word that never stands at the open edge, through ½ at chance, towards 1

    @classmethod
    def of(cls, captions: Sequence[Tensor], words: int) -> Self:
        """From batches of word ids [B, n]."""
        total, first, last = (
            torch.cat([tokens[:, at].flatten() for tokens in captions]).bincount(minlength=words).double()
            for at in (slice(None), 0, -1)
        )
        before, after = (float(torch.special.entr(x / x.sum()).sum()) / math.log(2) for x in (first, last))
        edge = last if before <= after else first
        ratio = (edge * total.sum() / edge.sum() + 1) / (total + 1)  # of a word's count there to that by chance
        return cls((before, after), ratio / (1 + ratio))

    @property
    def branches_right(self) -> bool:
        return self.entropies[0] <= self.entropies[1]

    def scores(self, tokens: Tensor) -> Tensor:
        """[B, C]: a span gains by reaching the caption's open edge, and loses by the openness of its closed edge."""
        start, end = torch.tensor(cell_spans(n := tokens.shape[1])).T
        reaches, closing = (end == n, start) if self.branches_right else (start == 0, end - 1)
        return 0.3 * reaches - 0.8 * self.openness[tokens[:, closing]]


class Teacher(nn.Module):
    """The grammar. Its probabilities are buffers: EM sets them, and no gradient does."""

    root: Tensor
    rules: Tensor
    emission: Tensor

    def __init__(self, words: int) -> None:
        super().__init__()
        self.register_buffer("root", torch.zeros(_NONTERMINALS))
        self.register_buffer("rules", torch.zeros(_NONTERMINALS + _PRETERMINALS, 2 * _NONTERMINALS))
        self.register_buffer("emission", torch.zeros(words, _PRETERMINALS))  # p(word | preterminal) / p(word)

    @property
    def is_fitted(self) -> bool:
        return bool(self.root.any())

    def posterior(self, tokens: Tensor, potentials: Tensor | None = None) -> Posterior:
        """For `tokens` [B, n], n ≥ 2, on the CPU."""
        rules = self.root, self.rules, self.emission[tokens.T.to(self.emission.device)]
        return inside_outside(SimpleRules(*(x.cpu().double() for x in rules)), potentials)

    def marginals(self, tokens: Tensor) -> Tensor:
        """[B, C]: the probability that each span of `tokens` [B, n] is a node."""
        return torch.cat([torch.ones(tokens.shape), *(p.sum(-1).float() for p in self.posterior(tokens).splits)], 1)

    @torch.no_grad()
    def fit(self, captions: Sequence[Tensor], marginals: Callable[[Tensor], Tensor]) -> None:
        """From batches of word ids [B, n], and the chart's `marginals` [B, C] for a batch.

        EM ends in a local optimum, and likelihood does not tell the good ones. But they err in different places, so
        the mean of a committee is a better guide than the chart.
        """
        if not (captions := [tokens.cpu() for tokens in captions if tokens.shape[1] > 1]):
            return
        words = len(self.emission)
        edges, committee = Edges.of(captions, words), [Teacher(words) for _ in range(_COMMITTEE)]
        by_chart = cache(lambda tokens: marginals(tokens).cpu() + edges.scores(tokens))
        for k, member in enumerate(committee):
            first = k * len(captions) // _COMMITTEE
            member.guided_em([*captions[first:], *captions[:first]], by_chart)
        by_committee = cache(lambda x: sum(own.marginals(x) for own in committee) / _COMMITTEE + edges.scores(x))
        self.guided_em(captions, by_committee)

    def guided_em(self, captions: Sequence[Tensor], guide: Callable[[Tensor], Tensor]) -> None:
        """Stepwise EM (Liang and Klein, 2009). In its first half, `guide` gives a score [B, C] to a batch's spans."""
        steps = min(_PASSES * len(captions), _STEPS)
        frequency = torch.cat([x.flatten() for x in captions]).bincount(minlength=len(self.emission))[:, None] + 0.1
        frequency = frequency / frequency.sum()
        counts = [torch.ones(_NONTERMINALS), torch.randn(self.rules.shape).exp()]
        counts = [x / x.sum(0) for x in (*counts, torch.randn(self.emission.shape).exp() * frequency)]
        counts = [0.3 * x for x in counts]
        for step in range(steps):
            self._set(counts, frequency)
            tokens = captions[step % len(captions)]
            potentials = _GUIDANCE * guide(tokens) if 2 * step < steps else None
            root, rules, words = (x.float() for x in self.posterior(tokens, potentials).counts)
            share = 0.3 * min(1, (20 / (step + 1)) ** 0.5)
            counts = [x * (1 - share) for x in counts]
            counts[0].add_(root, alpha=share)
            counts[1].add_(rules, alpha=share)
            counts[2].index_add_(0, tokens.T.flatten(), words.flatten(0, 1), alpha=share)
        self._set(counts, frequency)

    def _set(self, counts: list[Tensor], frequency: Tensor) -> None:
        """The M step. A little smoothing leaves no caption impossible."""
        root, rules, words = counts
        self.root.copy_(F.normalize(root + 3e-6, p=1, dim=0))
        self.rules.copy_(F.normalize(rules + 3e-6, p=1, dim=0))
        self.emission.copy_(F.normalize(words + 3e-3 * frequency, p=1, dim=0) / frequency)


@dataclass(frozen=True, kw_only=True)
class TeacherConfig(ModelConfig):
    teacher_weight: float = parameter(
        4.0,
        "of the loss that teaches the chart the trees of an induced grammar",
        helps=("trees", "an induced grammar as teacher"),
    )
    teacher_after: float = parameter(
        1.0, "the epochs before that grammar is induced; at most half of the run", needs="teacher_weight"
    )

    def loss_weights(self) -> dict[str, float]:
        return super().loss_weights() | {"teacher": self.teacher_weight}


class Taught(Cliora):
    config_type = TeacherConfig

    def __init__(self, config: TeacherConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__(config, word_vectors, words)
        self.teacher = Teacher(config.vocabulary_size) if config.teacher_weight else None

    def is_due(self, epochs: float) -> bool:
        due = epochs >= min(self.config.teacher_after, self.scheduled_epochs / 2)
        return due and self.teacher is not None and not self.teacher.is_fitted

    def estimate(self, batches: Iterable[Batch]) -> None:
        def marginals(tokens: Tensor) -> Tensor:
            return self.encode(Batch(tokens.to(self.words.weight.device)), outside=False).marginals

        if self.teacher is not None:
            self.teacher.fit([batch.tokens for batch in batches], marginals)

    def loss_terms(self, state: ForwardPass) -> dict[str, Tensor]:
        terms = super().loss_terms(state)
        if self.teacher is not None and self.teacher.is_fitted:
            terms["teacher"] = self.teacher_loss(state, self.teacher)
        return terms

    def teacher_loss(self, state: ForwardPass, teacher: Teacher) -> Tensor:
        """The cross-entropy of the chart's distribution over trees with the teacher's, for each of n − 1 splits."""
        if not (splits := state.cells.split_scores):
            return state.words.new_zeros(())
        log_p = torch.cat([scores.log_softmax(-1).flatten(1) for scores in splits], 1)
        wanted = torch.cat([p.flatten(1) for p in teacher.posterior(state.batch.tokens).splits], 1)
        return -(wanted.to(log_p) * log_p).sum(1).mean() / len(splits)

    def add_words(self, known: Sequence[str], new: Sequence[str]) -> None:
        super().add_words(known, new)
        if self.teacher is not None:
            self.teacher.emission = F.pad(self.teacher.emission, (0, 0, 0, len(new)), value=1)
