"""Whether a difference between two systems is more than the luck of the seeds and of the held-out images."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cliora.errors import InputError
from cliora.evaluation.metrics import tallies
from cliora.structure import Parse

if TYPE_CHECKING:
    from cliora.corpus import Caption

Seeds = Sequence[Sequence[Parse]]


def paired_gain(
    captions: Sequence["Caption"], system: Seeds, control: Seeds, metric: str = "corpus_f1"
) -> dict[str, float]:
    """The mean over seeds of `system`'s score less `control`'s: ``gain``, and its 95% interval ``low``, ``high``.

    Each has the parses of every seed, in one order. With one seed, the interval covers the images alone.
    """
    sides = [[tally_by_image(captions, parses).get(metric) for parses in side] for side in (system, control)]
    if len(system) != len(control) or not system or any(own is None or len(own) < 2 for own in sides[0] + sides[1]):
        raise InputError(f"a paired interval needs two images or more, references for {metric}, and equally many seeds")
    return gain_interval(np.array(sides[0]), np.array(sides[1]))


def tally_by_image(captions: Sequence["Caption"], parses: Sequence[Parse]) -> dict[str, list[list[float]]]:
    """For each metric, [images, 2]: the numerator and the denominator that each image's captions add to it."""
    rows: dict[str | int, int] = {}
    images = [rows.setdefault(caption.image or index, len(rows)) for index, caption in enumerate(captions)]
    found: dict[str, list[list[float]]] = defaultdict(lambda: [[0, 0] for _ in rows])
    for image, caption, parse in zip(images, captions, parses, strict=True):
        for metric, (numerator, denominator) in tallies(caption, parse).items():
            found[metric][image][0] += numerator
            found[metric][image][1] += denominator
    return dict(found)


def gain_interval(system: ArrayLike, control: ArrayLike) -> dict[str, float]:
    """`paired_gain` from tallies [S seeds, N images, 2]. A side with one seed stands for every seed of the other.

    Seeds and images are crossed random effects. The spread of the seeds' gains holds the seeds' own variance and
    their interaction with the images, so the images add only what all seeds share. Each part has its own t quantile.
    """
    both = np.stack(np.broadcast_arrays(np.asarray(system, float), np.asarray(control, float)))  # [2, S, N, 2]
    (_, seeds, images, _), totals = both.shape, np.maximum(both[..., 1].sum(-1, keepdims=True), 1)
    scores = both[..., 0].sum(-1, keepdims=True) / totals
    # The delta method: how far each image moves each score.
    influence = 100 * (both[..., 0] - scores * both[..., 1]) / totals
    gains, moves = 100 * (scores[0] - scores[1])[:, 0], influence[0] - influence[1]  # [S], [S, N]
    scale = _quantile(images) ** 2 * images / (images - 1)
    of_images = scale * (moves.mean(0) ** 2).sum()
    interaction = scale * moves.var(0, ddof=1).sum() / seeds if seeds > 1 else 0
    half = float(np.sqrt(max(seed_half_width(gains) ** 2 + max(of_images - interaction, 0), of_images)))
    gain = float(gains.mean())
    return {"gain": gain, "low": gain - half, "high": gain + half}


def seed_half_width(gains: np.ndarray) -> float:
    """Of the 95% t interval around the mean of each seed's gain; zero for one seed."""
    return float(_quantile(len(gains)) * gains.std(ddof=1) / len(gains) ** 0.5) if len(gains) > 1 else 0.0


def gain_metric(metric: str, part: str) -> str:
    """What ``gains.csv`` calls the ``gain``, ``low`` or ``high`` of a metric."""
    return part if metric == "corpus_f1" else f"{metric}_{part}"


def _quantile(count: int) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(count - 1, 0.975))
