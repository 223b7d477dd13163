"""A few small grammars, induced from the training captions, whose trees the chart learns to give.

The `Guide` is right on the whole and often wrong in detail. It steers PCFGs, which must treat like phrases alike and
so correct it. On captions that are read backwards, everything is the mirror image.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliora.chart import Backend
from cliora.models import Batch, Cliora, ForwardPass, ModelConfig, parameter
from cliora.plus.grammar import SimpleRules, expected_uses, inside_outside
from cliora.plus.guide import Guide
from cliora.plus.neighbours import edge_entropies
from cliora.progress import log
from cliora.storage import fingerprint

_GRAMMARS, _NONTERMINALS, _PRETERMINALS = 6, 16, 24
_PASSES, _STEPS = 4, 200  # of EM over the captions, and the most steps
_LONGEST = 40  # words in a caption that EM reads
_GUIDANCE = 4.0  # turns a span's score into its log-potential


def guided_em(captions: Sequence[Tensor], words: int, guide: Callable, backend: Backend = "auto") -> SimpleRules:
    """Stepwise EM (Liang and Klein, 2009) on batches of word ids [B, n]. The emissions [V, T] are p(w | T) / p(w).

    In the first half of the steps, the scores [B, C] that `guide` gives a batch's spans weigh its trees.
    """
    steps = min(_PASSES * len(captions), _STEPS)
    frequency = torch.cat([x.flatten() for x in captions]).bincount(minlength=words)[:, None] + 0.1
    frequency = frequency / frequency.sum()
    counts = [torch.ones(_NONTERMINALS), torch.randn(_NONTERMINALS + _PRETERMINALS, 2 * _NONTERMINALS).exp()]
    counts = [0.3 * x / x.sum(0) for x in (*counts, torch.randn(words, _PRETERMINALS).exp() * frequency)]

    def maximised() -> SimpleRules:
        """The M step. A little smoothing leaves no caption impossible."""
        smoothed = counts[0] + 3e-6, counts[1] + 3e-6, counts[2] + 3e-3 * frequency
        root, children, emission = (x / x.sum(0) for x in smoothed)
        return SimpleRules(root, children, emission / frequency)

    for step in range(steps):
        tokens, rules = captions[step % len(captions)], maximised()
        potentials = _GUIDANCE * guide(tokens) if 2 * step < steps else None
        found = inside_outside(rules._replace(emission=rules.emission[tokens.T]), potentials, backend).counts
        share = 0.3 * min(1, (20 / (step + 1)) ** 0.5)
        counts = [x * (1 - share) for x in counts]
        counts[0].add_(found.root, alpha=share)
        counts[1].add_(found.children, alpha=share)
        counts[2].index_add_(0, tokens.T.flatten(), found.emission.flatten(0, 1), alpha=share)
    return maximised()


class Teacher(nn.Module):
    """G grammars. Their probabilities are buffers: EM sets them, and no gradient does.

    EM ends in a local optimum, and likelihood does not tell the good ones. But they err in different places, so their
    mean is better than any one of them.
    """

    root: Tensor
    rules: Tensor
    emission: Tensor
    corpus: Tensor  # the fingerprint of the captions that it was fitted on

    def __init__(self, words: int) -> None:
        super().__init__()
        self.register_buffer("root", torch.zeros(_GRAMMARS, _NONTERMINALS))
        self.register_buffer("rules", torch.zeros(_GRAMMARS, _NONTERMINALS + _PRETERMINALS, 2 * _NONTERMINALS))
        self.register_buffer("emission", torch.zeros(_GRAMMARS, words, _PRETERMINALS))
        self.register_buffer("corpus", torch.tensor(0))
        self.is_fitted = False  # kept on the host, since every step asks
        self.register_load_state_dict_post_hook(Teacher._loaded)

    def _loaded(self, _: object) -> None:
        self.is_fitted = bool(self.root.any())

    def splits(self, tokens: Tensor, grammar: Tensor, backend: Backend = "auto") -> list[Tensor]:
        """`Posterior.splits` of `tokens` [B, n], n ≥ 2, under the grammar whose number `grammar` [1] holds."""
        emission = self.emission[grammar, tokens.T]
        rules, size = self.rules[grammar][0], self.root.shape[1]
        leaves = emission / emission.sum(-1, keepdim=True) @ rules[size:]
        return expected_uses(self.root[grammar][0], rules[:size], leaves, None, backend)[-1]

    def marginals(self, tokens: Tensor) -> Tensor:
        """[B, C]: the probability that each span of `tokens` [B, n] is a node, as the mean of the grammars."""
        grammars = torch.arange(len(self.root), device=tokens.device)[:, None]
        nodes = [torch.cat([p.sum(-1) for p in self.splits(tokens, grammar)], 1) for grammar in grammars]
        return F.pad(torch.stack(nodes).mean(0), (tokens.shape[1], 0), value=1)

    @torch.no_grad()
    def fit(self, captions: Sequence[Tensor], backend: Backend = "auto") -> None:
        """From batches of word ids [B, n], on the CPU. A teacher that has read these very captions stays as it is."""
        captions = [tokens.cpu() for tokens in captions if tokens.shape[1] > 1]
        corpus = int(fingerprint(sorted(caption for tokens in captions for caption in tokens.tolist()))[:15], 16)
        if not captions or corpus == self.corpus:
            return
        first, last = edge_entropies(captions)
        side = "right" if first <= last else "left"
        log.info("captions begin with %.1f bits and end with %.1f, so phrases branch to the %s", first, last, side)
        captions = [tokens if side == "right" else tokens.flip(1) for tokens in captions]
        guide = cache(Guide(captions, words := self.emission.shape[1]).scores)
        captions = [tokens for tokens in captions if tokens.shape[1] <= _LONGEST] or captions
        starts = [k * len(captions) // _GRAMMARS for k in range(_GRAMMARS)]
        grammars = [guided_em([*captions[start:], *captions[:start]], words, guide, backend) for start in starts]
        root, rules, emission = map(torch.stack, zip(*grammars, strict=True))
        if side == "left":
            rules = rules.roll(_NONTERMINALS, -1)  # left children change places with right ones
        self.load_state_dict({"root": root, "rules": rules, "emission": emission, "corpus": torch.tensor(corpus)})


@dataclass(frozen=True, kw_only=True)
class TeacherConfig(ModelConfig):
    teacher_weight: float = parameter(
        4.0,
        "of the loss that teaches the chart the trees of induced grammars",
        helps=("trees", "a teacher tuned on validation trees"),
    )
    teacher_after: float = parameter(
        0.0, "the epochs before those grammars are induced; at most half of the run", needs="teacher_weight"
    )

    def loss_weights(self) -> dict[str, float]:
        return super().loss_weights() | {"teacher": self.teacher_weight}


class Taught(Cliora):
    config_type = TeacherConfig

    def __init__(self, config: TeacherConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__(config, word_vectors, words)
        self.teacher = Teacher(config.vocabulary_size) if config.teacher_weight else None

    def is_due(self, epochs: float) -> bool:
        """A teacher that comes with a warm start may have read other captions, so it is due at once."""
        if self.teacher is None:
            return False
        wait = min(self.config.teacher_after, self.scheduled_epochs / 2)
        return epochs == 0 if self.teacher.is_fitted else epochs >= wait

    def estimate(self, batches: Iterable[Batch]) -> None:
        if self.teacher is not None:
            self.teacher.fit([batch.tokens for batch in batches], self.chart.backend)

    def loss_terms(self, state: ForwardPass) -> dict[str, Tensor]:
        terms = super().loss_terms(state)
        if self.teacher is not None and self.teacher.is_fitted:
            terms["teacher"] = self.teacher_loss(state, self.teacher)
        return terms

    def teacher_loss(self, state: ForwardPass, teacher: Teacher) -> Tensor:
        """The cross-entropy of the chart's distribution over trees with a grammar's, for each of n − 1 splits.

        A batch's words pick its grammar, as a die would, so over many steps the chart learns the grammars' mean.
        """
        if not (splits := state.cells.split_scores):
            return state.words.new_zeros(())
        log_p = torch.cat([scores.log_softmax(-1).flatten(1) for scores in splits], 1)
        grammar = (tokens := state.batch.tokens).sum()[None] % len(teacher.root)
        wanted = torch.cat([p.flatten(1) for p in teacher.splits(tokens, grammar, self.chart.backend)], 1)
        return -(wanted * log_p).sum(1).mean() / len(splits)

    def add_words(self, known: Sequence[str], new: Sequence[str]) -> None:
        super().add_words(known, new)
        if self.teacher is not None:
            self.teacher.emission = F.pad(self.teacher.emission, (0, 0, 0, len(new)), value=1)
