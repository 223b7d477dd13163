"""Whether a difference in F1 is more than the luck of the held-out images."""

from collections.abc import Sequence

import numpy as np

from cliora.corpus.types import Caption
from cliora.errors import InputError
from cliora.evaluation.metrics import span_counts
from cliora.structure import Parse

_RESAMPLES = 2000
Seeds = Sequence[Sequence[Parse]]


def paired_gain(captions: Sequence[Caption], system: Seeds, control: Seeds) -> dict[str, float]:
    """The mean over seeds of `system`'s corpus F1 less `control`'s: ``gain``, and its 95% interval ``low``, ``high``.

    Images are resampled, each with all its captions, and alike for both systems and every seed. So the interval
    is about these trained models: it does not cover the luck of the seeds.
    """
    from scipy.stats import bootstrap  # slow to import

    groups: dict[str | int, int] = {}
    group = [groups.setdefault(caption.image or index, len(groups)) for index, caption in enumerate(captions)]
    if len(groups) < 2 or len(system) != len(control) or any(caption.tree is None for caption in captions):
        raise InputError("a paired interval needs two images or more, reference trees, and equally many seeds")
    counts = np.array([[list(map(span_counts, captions, parses)) for parses in side] for side in (system, control)])
    totals = np.zeros((len(groups), 2, len(system), 3))
    np.add.at(totals, group, counts.transpose(2, 0, 1, 3))

    def gain(drawn: np.ndarray) -> float:
        shared, predicted, reference = np.moveaxis(totals[drawn].sum(0), -1, 0)  # each [2, seeds]
        ours, theirs = (200 * shared / np.maximum(predicted + reference, 1)).mean(1)
        return float(ours - theirs)

    everything = np.arange(len(groups))
    found = bootstrap([everything], gain, n_resamples=_RESAMPLES, vectorized=False, method="percentile", rng=0)
    low, high = map(float, found.confidence_interval)
    return {"gain": gain(everything), "low": low, "high": high}
