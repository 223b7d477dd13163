"""The words must do the work: the span loss cannot recognise its image, and like words can name unlike things."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from cliora.chart import cell_spans
from cliora.models import FORMULATIONS, Batch
from cliora.plus import ClioraPlus, PlusConfig


def cliora(vectors=None, **changes):
    formulation = replace(PlusConfig.formulation, attention_dropout=0.0)
    return ClioraPlus(
        PlusConfig(vocabulary_size=4, word_dim=6, dim=16, feature_dim=16, formulation=formulation, **changes), vectors
    )


@pytest.mark.parametrize("word_spans", [False, True])
def test_equal_captions_can_tell_their_images_apart_only_by_the_shortcut(word_spans):
    model, n, size, margin = cliora(word_spans=word_spans), 3, 8, FORMULATIONS["default"].margin
    model.region_to_chart.weight.data = 10 * torch.eye(16)
    batch = Batch(torch.arange(n).repeat(size, 1), torch.tensor([3]), torch.eye(16)[:size, None])
    blind = (2 * n - 1) * 2 * margin * (size - 1) / size  # the least that is left if nothing tells the images apart
    loss = model(batch).parts["span"].item()
    assert loss >= blind - 1e-4 if word_spans else loss < blind / 10


def test_a_span_is_the_sum_of_its_leaves_and_its_loss_leaves_the_scores_alone():
    model, batch = cliora(), Batch(torch.randint(4, (3, 4)), torch.tensor([3]), torch.randn(3, 5, 16))
    torch.nn.init.normal_(model.region_to_chart.weight)
    leaves = model.encode(Batch(batch.tokens)).cells.inside_vector[:, :4]
    spans = torch.stack([F.normalize(leaves[:, i:j].sum(1), dim=-1) for i, j in cell_spans(4)], 1)
    torch.testing.assert_close(model.span_vectors(model.encode(batch)), spans)
    model(batch).parts["span"].backward()
    assert model.chart.bilinear.grad is None
    assert model.to_chart.weight.grad.any()


@pytest.mark.parametrize(("own_queries", "regions"), [(False, 1), (True, 4)])
def test_words_with_one_vector_learn_their_own_regions(own_queries, regions):
    model, features = cliora(torch.ones(4, 6), own_queries=own_queries), torch.eye(16)[:4]
    batch = Batch(torch.arange(4)[:, None], torch.tensor([3]), features[:, None])
    model.region_to_key.weight.data = torch.eye(16)
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(40):
        optimiser.zero_grad()
        model(batch).parts["word"].backward()
        optimiser.step()
    best = model.encode(Batch(torch.arange(4)[None], features=features[None])).word_scores[0].argmax(-1)
    assert len(best.unique()) == regions
    assert not own_queries or best.tolist() == [0, 1, 2, 3]
