"""The losses (Eq. 9 to 12, and those that the comparison systems share), as functions of scores.

`is_negative` [B, B] is True where image a may serve as a negative for caption b: everywhere but on its own image.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cliora.chart import Cells, span_marginals
from cliora.chart.products import exact
from cliora.models.config import Formulation


@exact
def reconstruction_loss(contexts: Tensor, words: Tensor, negatives: Tensor) -> Tensor:
    """Eq. 9 for each caption, [B]: each leaf's outside vector must prefer its word to the shared negatives.

    Args:
        contexts, words: [B, n, D].
        negatives: [N, D].
    """
    true = (contexts * words).sum(-1, keepdim=True)
    logits = torch.cat([true, contexts @ negatives.T], -1)  # [B, n, 1 + N]
    return -logits.log_softmax(-1)[..., 0].mean(1)


def span_scores(cells: Cells, form: Formulation) -> Tensor:
    """q [B, C], how likely each span is."""
    assert cells.outside_score is not None
    inside, outside, root = cells.inside_score, cells.outside_score, cells.inside_score[:, -1:]
    if form.span_score == "marginal":
        return span_marginals(cells.split_scores) if cells.split_scores else torch.ones_like(inside)
    if form.span_score == "exp":
        return (inside + outside - root).exp()
    # Eq. 20 is 0/0 for a one-word caption.
    return inside * outside / torch.where(root.abs() < 1e-8, 1e-8, root)


def span_loss(similarity: Tensor, q: Tensor, is_negative: Tensor, form: Formulation) -> Tensor:
    """Eq. 10, summed over cells and averaged over captions.

    Args:
        similarity: [B, c, B]; ``[b, c, a]`` is Eq. 6 for cell c of caption b and image a.
        q: [B, c].
    """
    if form.score_inside_hinge:
        similarity = similarity * q[..., None]
    errors = hinge(similarity.transpose(0, 1), is_negative, form.margin).T  # [B, c]
    return (errors if form.score_inside_hinge else q * errors).sum(1).mean()


def hinge(similarity: Tensor, is_negative: Tensor, margin: float) -> Tensor:
    """[…, B]: for `similarity` […, B, B], (1/B) Σ_a ([δ + S_ba − S_bb]₊ + [δ + S_ab − S_bb]₊) over b's negatives."""
    slack = margin - similarity.diagonal(dim1=-2, dim2=-1)[..., None]
    return ((F.relu(slack + similarity) + F.relu(slack + similarity.transpose(-1, -2))) * is_negative).mean(-1)


def word_loss(similarity: Tensor, is_negative: Tensor, form: Formulation) -> Tensor:
    """Eq. 11, averaged over captions. `similarity` [B, n, B] is each word's best score in each image."""
    loss = image_cross_entropy(similarity if form.softmax_per_word else similarity.mean(1, keepdim=True), is_negative)
    if form.per_word_weight:  # a caption's softmax lets one word answer for the others
        loss = loss + form.per_word_weight * image_cross_entropy(similarity, is_negative) / similarity.shape[1]
    return loss


def image_cross_entropy(similarity: Tensor, is_negative: Tensor) -> Tensor:
    """How badly each row of `similarity` [B captions, n, B images] picks out its own image, on average."""
    candidates = is_negative | torch.eye(len(is_negative), dtype=torch.bool, device=is_negative.device)
    log_p = similarity.masked_fill(~candidates[:, None], -torch.inf).log_softmax(-1)
    return -log_p.diagonal(dim1=0, dim2=2).sum(0).mean()


def label_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """[B]: how badly each image's regions pick out the detector's names for them.

    Args:
        scores: [B, M, L], for the L names in the batch.
        labels: [B, M], indices into them; −1 for none.
    """
    errors = F.cross_entropy(scores.flatten(0, 1), labels.flatten(), ignore_index=-1, reduction="none")
    return errors.view_as(labels).sum(1) / (labels >= 0).sum(1).clamp_min(1)


def tree_cross_entropy(split_scores: Sequence[Tensor], wanted: Sequence[Tensor]) -> Tensor:
    """[B]: the cross-entropy of the chart's distribution over trees with another, for each of the n − 1 splits.

    Args:
        split_scores: for width w = 2 … n, [B, n − w + 1, w − 1], as in `Cells`.
        wanted: alike; the other's probability of a node with that split.
    """
    log_p = torch.cat([scores.log_softmax(-1).flatten(1) for scores in split_scores], 1)
    return -(torch.cat([x.flatten(1) for x in wanted], 1).to(log_p) * log_p).sum(1) / len(split_scores)
