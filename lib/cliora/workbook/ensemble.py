"""Choosing an ensemble's members on the validation split."""

from collections.abc import Mapping, Sequence

from cliora.comparison.ensemble import vote
from cliora.corpus import Caption
from cliora.evaluation.metrics import f1_scores, span_counts
from cliora.structure import Parse

_MOST_MEMBERS = 7


def choose_members(captions: Sequence[Caption], candidates: Mapping[str, Sequence[Parse]]) -> list[str]:
    """Add, one at a time, the candidate that raises corpus F1 most, and keep the best of those ensembles."""

    def f1(names: list[str]) -> float:
        parses = vote([candidates[name] for name in names])
        counts = [span_counts(*pair) for pair in zip(captions, parses, strict=True) if pair[0].tree is not None]
        return f1_scores(counts)["corpus_f1"]

    members: list[str] = []
    scores = []
    for _ in range(min(_MOST_MEMBERS, len(candidates))):
        score, name = max((f1([*members, name]), name) for name in candidates if name not in members)
        members.append(name)
        scores.append(score)
    return members[: scores.index(max(scores)) + 1]
