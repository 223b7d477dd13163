"""Whether a parser follows the picture where the words leave the tree open."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from cliora.errors import InputError
from cliora.evaluation.metrics import paired, reference_spans
from cliora.structure import Parse

if TYPE_CHECKING:
    from cliora.corpus import Caption

ATTACHMENT = "attachment_accuracy"


def attachment_outcomes(pairs: Sequence["Caption"], parses: Sequence[Parse]) -> list[float]:
    """For each caption: 1 if its parse has more spans of its own tree than of its partner's, 0 if fewer, else ½.

    Captions 2k and 2k + 1 of `pairs` are partners: the same words, with another image and another tree. So a parser
    that gives both one tree, whichever it is, scores exactly one half on the two.
    """
    if len(pairs) % 2:
        raise InputError(f"{len(pairs)} captions cannot be minimal pairs, which need an even number")
    outcomes = []
    for index, (caption, parse) in enumerate(paired(pairs, parses)):
        partner = pairs[index ^ 1]
        own, other = reference_spans(caption), reference_spans(partner)
        if caption.tokens != partner.tokens or own == other:
            raise InputError(f"captions {index + 1} and {index + 2} are no minimal pair: the same words, two trees")
        lead = len(own.intersection(parse.spans)) - len(other.intersection(parse.spans))
        outcomes.append(0.5 if lead == 0 else float(lead > 0))
    return outcomes


def attachment_scores(pairs: Sequence["Caption"], parses: Sequence[Parse]) -> dict[str, float]:
    """``attachment_accuracy``, the mean of `attachment_outcomes` from 0 to 100, if there are any pairs."""
    return {ATTACHMENT: 100 * fmean(attachment_outcomes(pairs, parses))} if pairs else {}


def attachment_tallies(pairs: Sequence["Caption"], parses: Sequence[Parse]) -> dict[str, list[list[float]]]:
    """As `tally_by_image` gives them for the other metrics."""
    by_image: dict[str | None, list[float]] = {}
    for caption, outcome in zip(pairs, attachment_outcomes(pairs, parses), strict=True):
        by_image.setdefault(caption.image, []).append(outcome)
    return {ATTACHMENT: [[sum(own), len(own)] for own in by_image.values()]} if pairs else {}
