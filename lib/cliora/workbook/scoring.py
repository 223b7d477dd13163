"""What is kept of a row's parses: its scores, and what intervals and the ensemble need."""

from collections.abc import Sequence
from typing import Any

from cliora.analysis import nesting_scores
from cliora.corpus import Caption
from cliora.evaluation import evaluate
from cliora.evaluation.attachment import attachment_scores, attachment_tallies
from cliora.evaluation.intervals import tally_by_image
from cliora.structure import Parse
from cliora.workbook.run import Run


def scored(
    captions: Sequence[Caption], parses: Sequence[Parse], pairs: Sequence[Caption] = (), of_pairs: Sequence[Parse] = ()
) -> dict[str, Any]:
    """The scores of a split and of its minimal `pairs`, with what intervals and the ensemble need."""
    return {
        "scores": evaluate(captions, parses) | nesting_scores(captions, parses) | attachment_scores(pairs, of_pairs),
        "tallies": tally_by_image(captions, parses) | attachment_tallies(pairs, of_pairs),
        "trees": [parse.spans for parse in parses],
        "pair_trees": [parse.spans for parse in of_pairs],
    }


def stored_trees(run: Run, split: str, *, pairs: bool = False) -> list[Parse]:
    """A trained run's trees of a held-out split, or of its `pairs`, without boxes."""
    return [Parse(tuple(map(tuple, spans))) for spans in run.scored[split]["pair_trees" if pairs else "trees"]]


def joined(trees: Run, boxes: Run, split: str, *, pairs: bool = False) -> list[Parse]:
    """One run's trees with another's boxes."""
    both = zip(stored_trees(trees, split, pairs=pairs), boxes.task.parse(boxes, split, pairs=pairs), strict=True)
    return [tree.grounded_by(own) for tree, own in both]
