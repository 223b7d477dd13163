"""The same help for every system."""

from dataclasses import replace

import pytest
import torch

from cliora.chart import cell_spans
from cliora.comparison import Maf, MafConfig, MafStar
from cliora.comparison.pcfg_chart import Rules, decode, labelled_marginals
from cliora.models import Batch
from cliora.models.base import without
from cliora.plus.prior import region_prior, with_relative_prior
from cliora.systems import SYSTEMS
from cliora.workbook import Settings


@pytest.mark.parametrize("formulation", ["released", "default"])
@pytest.mark.parametrize(
    "name", ["diora", "cliora", "diora_plus", "cliora_plus", "cpcfg", "vcpcfg", "maf_star", "maf", "vgnsl"]
)
def test_a_decoder_changes_nothing_that_training_reads(name, formulation):
    system, own = SYSTEMS[name], Settings(data="corpus", formulation=formulation)
    plans = [system.plan(own.replace(decoding=way)) for way in ("own", "plain", "helped")]
    trained = [(without(plan.config, system.model.decoding), plan.schedule, plan.inputs) for plan in plans]
    assert trained[0] == trained[1] == trained[2]
    assert ("helped" in own.replace(decoding="helped").variant(name)) == (name != "vgnsl")
    has_help = name.endswith("_plus")
    assert ("plain" in own.replace(decoding="plain").variant(name)) == has_help


def test_the_relative_prior_is_blind_to_scale_and_to_padding():
    scores, corners = torch.randn(3, 4, 6), 50 * torch.rand(3, 6, 2)
    boxes, mask = torch.cat([corners, 2 * corners + 5], -1), (torch.arange(6) < 4).expand(3, 6)
    helped = with_relative_prior(scores, boxes, mask, 0.5)
    spread = scores[..., :4].std(-1, correction=0, keepdim=True)
    torch.testing.assert_close(helped, scores + 0.5 * spread * region_prior(boxes)[:, None])
    torch.testing.assert_close(with_relative_prior(100 * scores + 7, boxes, mask, 0.5), 100 * helped + 7)


@pytest.mark.parametrize("model", [MafStar, Maf])
def test_a_helped_grounder_takes_the_last_word_and_joins_a_plural_s_regions(model):
    config = MafConfig(vocabulary_size=4, word_dim=4, feature_dim=4, dim=4)
    boxes = [(0, 0, 9, 9), (10, 0, 20, 9), (20, 0, 31, 9), (40, 40, 45, 45)]
    features = torch.tensor([[[0, 9, 0, 0], [0, 0, 1, 3], [0, 0, 0, 2], [0, 0, 0, 0]]]).float()
    batch, found = Batch(torch.tensor([[1, 3]]), features=features, boxes=torch.tensor([boxes]).float()), []
    for own in config, replace(config, head_word=True, plural_boxes=2):
        grounder = model.build(own, torch.eye(4), ["<unk>", "red", "dog", "dogs"])
        for weight in (weight for name, weight in grounder.named_parameters() if name.startswith("to_")):
            weight.data = torch.eye(4) if weight.dim() == 2 else weight.data
        found.append(grounder.ground(batch)[0])
    assert [own[0, 1] for own in found] == [boxes[0], boxes[0]]
    assert [own[0, 2] for own in found] == [boxes[0], (10, 0, 31, 9)]


def test_a_grammar_s_right_edge_is_each_sequence_s_own():
    lengths, generator = torch.tensor([6, 4]), torch.Generator().manual_seed(0)
    rules = Rules(*(torch.randn(shape, generator=generator) for shape in [(2, 2), (2, 2, 5, 5), (2, 6, 3)]), lengths)
    assert labelled_marginals(rules)[1].sum(-1).max() <= 1 + 1e-5  # so a bonus above n settles the tree
    for n, plain, tree in zip(lengths, decode(rules), decode(rules, minimum_risk=True, right_edge=9), strict=True):
        assert set(tree) - set(cell_spans(6)[:6]) == {(i, int(n)) for i in range(n - 1)} and tree != plain
