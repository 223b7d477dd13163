import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cliora.comparison import PcfgConfig
from cliora.models import Checkpoint, load_checkpoint, save_checkpoint
from cliora.systems.catalogue import PART_SYSTEMS
from cliora.vlgrammar.batches import Objects, augment, nearest_neighbours, unit_range
from cliora.vlgrammar.clustering import ClusteringConfig, PartClusters, resnet18
from cliora.vlgrammar.model import VlGrammar, VlGrammarConfig, shortest_spans

WORDS = PcfgConfig(vocabulary_size=20, nonterminals=3, preterminals=4, symbol_dim=8, latent_dim=2, lstm_dim=4)
CONFIG = VlGrammarConfig(words=WORDS, clusters=3, nonterminals=4, width=2, joint_dim=4)


@pytest.fixture
def objects():
    sizes = ((7, 3), (1, 8), (4, 1), (9, 6), (2, 2), (1, 1))
    parts = [torch.randint(256, (m, 16, 16), dtype=torch.uint8) for _, m in sizes]
    return Objects([torch.randperm(20)[:n].tolist() for n, _ in sizes], parts)


def results(model, batch):
    words, parts = model.parse_words(batch.tokens, batch.lengths), model.parse_parts(batch.parts, batch.counts)
    return words, parts, torch.cat([side.summed() for side in model.constituents(batch)], 1)


def test_results_depend_on_neither_companions_nor_padding_nor_storage(objects, tmp_path):
    # Two Viterbi trees of the same rules tie exactly, and rounding would choose between them.
    model = VlGrammar(replace(CONFIG, words=replace(WORDS, minimum_risk=True)))
    torch.nn.init.normal_(model.clusters.weight, std=10)
    model.fix_normaliser(unit_range(torch.cat(objects.parts)))
    words, parts, vectors = results(model, objects.batch(range(6)))
    save_checkpoint(Checkpoint(model, ()), tmp_path / "model")
    loaded = load_checkpoint(tmp_path / "model").model
    for b in range(6):
        own = results(loaded, objects.batch([b]))
        assert (own[0], own[1]) == ([words[b]], [parts[b]])
        assert [len(words[b].spans), len(parts[b].spans)] == [
            2 * len(x[b]) - 1 for x in (objects.tokens, objects.parts)
        ]
        torch.testing.assert_close(own[2][0], vectors[b], atol=1e-4, rtol=1e-4)


def test_each_preterminals_emissions_sum_to_one_over_the_training_parts(objects):
    model, parts = VlGrammar(CONFIG), unit_range(torch.cat(objects.parts))
    model.fix_normaliser(parts)
    torch.testing.assert_close((model.cluster_scores(parts) - model.normaliser).exp().sum(0), torch.ones(3))


def test_each_sequence_counts_its_own_shortest_spans():
    lengths = torch.arange(1, 13)
    spans, counted = shortest_spans(12, lengths)
    for n, row in zip(lengths.tolist(), counted.tolist(), strict=True):
        own = [(i, i + width) for width in range(2, n + 1) for i in range(n - width + 1)]
        assert [span for span, yes in zip(spans, row, strict=True) if yes] == own[: min(2 * n, n * (n - 1) // 2)]


@pytest.mark.parametrize("name", PART_SYSTEMS)
def test_every_weight_of_every_ablation_is_trained(name, objects):
    model = VlGrammar(replace(CONFIG, **PART_SYSTEMS[name].fields))
    losses = model(objects.batch(range(6)))
    losses.total.backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())
    assert ("alignment" in losses.parts) == (name not in ("lpcfg", "vpcfg"))
    assert model(objects.batch([5, 5])).total.isfinite()


def test_the_backbone_has_the_published_number_of_weights():
    colour, classifier = 2 * 64 * 7 * 7, 512 * 1000 + 1000  # what ImageNet's ResNet-18 has besides
    assert sum(weight.numel() for weight in resnet18(64).parameters()) == 11_689_512 - colour - classifier


GRADIENTS = """
import copy, torch
from cliora.vlgrammar.clustering import resnet18

torch.manual_seed(0)
for threads in (1, 2):
    torch.set_num_threads(threads)
    for width, side, count in ((4, 32, 11), (4, 32, 37), (8, 32, 17), (8, 64, 11)):
        single, parts = resnet18(width), torch.rand(count, 1, side, side)
        double = copy.deepcopy(single).double()
        single(parts).sin().sum().backward()
        double(parts.double()).sin().sum().backward()
        for (name, found), expected in zip(single.named_parameters(), double.parameters()):
            error = (found.grad - expected.grad).norm() / expected.grad.norm()
            assert error < 0.1, (threads, width, side, count, name, error)  # a ReLU that rounding flips gives 0.03
"""


@pytest.mark.parametrize("instructions", ["AVX2", "ALL"])
def test_a_narrow_backbones_gradients_are_those_of_float64(instructions):
    """In a process of its own: oneDNN chooses its instructions once, and its strided 1×1 convolution can abort."""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": instructions, "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run([sys.executable, "-c", GRADIENTS], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_simclr_finds_the_second_view_among_all_others():
    model = PartClusters(ClusteringConfig(stage="simclr", clusters=3, width=2)).eval()
    pairs = torch.rand(2, 3, 1, 16, 16)
    z = model.outputs(pairs.flatten(0, 1))
    each = [-(z[b] @ z[b + 3] / 0.1 - (z[[k for k in range(6) if k != b]] @ z[b] / 0.1).logsumexp(0)) for b in range(3)]
    torch.testing.assert_close(model(pairs).total, sum(each) / 3)


def test_scans_loss_has_its_closed_forms():
    model = PartClusters(ClusteringConfig(stage="scan", clusters=4, width=2))
    perfect, collapsed, vague = 50 * torch.eye(4), 50.0 * F.one_hot(torch.zeros(4).long(), 4), torch.zeros(4, 4)
    logits = torch.stack([perfect, collapsed, vague], 1)
    assert model.scan_losses(logits, logits).tolist() == pytest.approx([-5 * np.log(4), 0, -4 * np.log(4)], abs=1e-5)


def test_neighbours_leave_out_the_part_itself():
    angles = torch.tensor([0.0, 0.1, 1.0, 1.3])
    assert nearest_neighbours(torch.stack([angles.cos(), angles.sin()], 1), 1).tolist() == [[1], [0], [3], [2]]


def test_views_stay_within_the_image():
    views = augment(torch.ones(50, 1, 32, 32), 0.2, np.random.default_rng(0))
    assert views[..., 2:-2, 2:-2].min() > 0.999
