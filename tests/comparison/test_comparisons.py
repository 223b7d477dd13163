"""The comparison systems' losses and the default's decoding, against plain transcriptions."""

import itertools
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from cliora import InputError, Parse
from cliora.chart import cell_spans
from cliora.comparison import CompoundPcfg, Maf, MafConfig, MafStar, PcfgConfig, Vgnsl, VgnslConfig, compound, vote
from cliora.comparison.pcfg_chart import labelled_marginals, log_likelihood
from cliora.plus.rules import choose_boxes, last_words, plurals
from cliora.structure import tree_from_merges

PCFG = PcfgConfig(vocabulary_size=20, nonterminals=3, preterminals=4, symbol_dim=8, latent_dim=2, lstm_dim=4)


def plain_hinge(s, b, margin=0.2):
    others = (c for c in range(len(s)) if c != b)
    return sum((margin + s[b, c] - s[b, b]).relu() + (margin + s[c, b] - s[b, b]).relu() for c in others) / len(s)


@pytest.mark.parametrize("head_initial", [0.0, 12.0])
def test_rule_tables_sum_to_one(head_initial):
    model = CompoundPcfg(replace(PCFG, head_initial=head_initial))
    rules = model.rules(torch.arange(20).repeat(2, 1), 3 * torch.randn(2, 2))
    for total in (rules.root.exp().sum(1), rules.binary.exp().sum((2, 3)), rules.emission.exp().sum(1)):
        torch.testing.assert_close(total, torch.ones_like(total))


def test_the_likelihoods_of_all_two_word_captions_sum_to_that_of_two_preterminals():
    model, z = CompoundPcfg(PCFG), torch.randn(1, 2)
    rules = model.rules(torch.cartesian_prod(torch.arange(20), torch.arange(20)), z.expand(400, 2))
    expected = rules.root[0].exp() @ rules.binary[0, :, 3:, 3:].exp().sum((1, 2))
    torch.testing.assert_close(log_likelihood(rules).exp().sum(), expected)


def test_the_divergence_is_torchs():
    moments, normal = torch.randn(3, 4), torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(moments[:, :2], (moments[:, 2:] / 2).exp()), normal(0, 1))
    torch.testing.assert_close(compound.draw(moments)[1], expected.sum(1))


def test_vcpcfg_aligns_the_shorter_half_of_the_spans(make_batch):
    model, batch = CompoundPcfg(replace(PCFG, feature_dim=5, joint_dim=4)), make_batch(3, 6)
    with torch.random.fork_rng(devices=[]):
        ours = model(batch).parts["alignment"]
    _, marginals = labelled_marginals(model.rules(batch.tokens, compound.draw(model.moments(batch))[0]))
    images, expected = F.normalize(model.image(batch.features.mean(1))), 0
    for k, (i, j) in enumerate(cell_spans(6)[6:13]):  # ⌊6·5/4⌋ spans
        states = model.spans.lstm(model.spans.words(batch.tokens[:, i:j]))[0].mean(1)
        by_label = F.normalize(model.spans.by_label(states).view(3, 3, 4), dim=-1)
        similarity = images @ F.normalize((marginals[:, k, :, None] * by_label).sum(1)).T
        expected += sum(marginals[b, k].sum() * plain_hinge(similarity, b) for b in range(3)) / 3
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("head_initial", [0.0, 20.0])
def test_vgnsl_rewards_concrete_merges(head_initial, make_batch):
    model = Vgnsl(VgnslConfig(vocabulary_size=20, feature_dim=5, dim=4, hidden=8, head_initial=head_initial))
    batch = make_batch(4, 4)
    with torch.random.fork_rng(devices=[]):
        ours = model(batch).total
    images, expected = F.normalize(model.image(batch.features.mean(1))), 0
    rows = [list(model.words(torch.tensor([20, *tokens, 21]))) for tokens in batch.tokens.tolist()]
    for merge in model.merges(batch.tokens, sample=True):
        log_p, vectors = [], []
        for items, j in zip(rows, merge.position.tolist(), strict=True):
            pairs = [torch.cat([b / b.norm(), a / a.norm()]) for a, b in itertools.pairwise(items)]
            log_p.append(model.score(torch.stack(pairs))[:, 0].log_softmax(0)[j])
            vectors.append(F.normalize(torch.stack([items[j] + items[j + 1], items[j], items[j + 1]])))
            items[j : j + 2] = [vectors[-1][0]]
        s, left, right = (images @ own.T for own in torch.stack(vectors, 1))
        for b in range(4):
            reward = sum((s[b, b] - x - 0.2).relu() for c in range(4) if c != b for x in (s[b, c], s[c, b])) / 4
            reward = reward / (1 + head_initial * plain_hinge(right, b))
            expected += (-reward * log_p[b] + sum(plain_hinge(own, b) for own in (s, left, right))) / 4
    torch.testing.assert_close(ours, expected)


def test_maf_scores_given_phrases_against_labelled_regions(make_batch):
    model, spans = Maf(MafConfig(vocabulary_size=20, word_dim=6, feature_dim=5)), [[(0, 2), (3, 5)], [(1, 4), (0, 0)]]
    for weight in (model.to_key.weight, model.to_phrase.weight):
        torch.nn.init.normal_(weight, std=0.1)
    batch = replace(make_batch(2, 5), labels=torch.randint(20, (2, 4)), phrases=torch.tensor(spans))
    regions, similarity = model.words(batch.labels) + model.to_key(batch.features), []
    for b, own in enumerate(spans):
        best = []
        for words in (model.words(batch.tokens[b, i:j]) for i, j in own if j):
            phrase = model.to_phrase((words @ regions[b].T / 6**0.5).softmax(1).amax(1).softmax(0) @ words)
            best.append((regions @ phrase).amax(1))
        similarity.append(torch.stack(best).mean(0))
    torch.testing.assert_close(model(batch).total, F.cross_entropy(torch.stack(similarity), torch.arange(2)))
    with pytest.raises(InputError, match="given phrases"):
        model(replace(batch, phrases=None))


def test_maf_star_starts_at_chance_and_ties_go_to_the_largest_box(make_batch):
    model, batch = MafStar(MafConfig(vocabulary_size=20, word_dim=6, feature_dim=5)), make_batch(3, 2)
    assert model(batch).total.exp().item() == pytest.approx(3)
    largest = max(batch.boxes[0].tolist(), key=lambda box: (box[2] - box[0]) * (box[3] - box[1]))
    assert set(model.ground(batch)[0].values()) == {tuple(largest)}


def test_the_vote_is_the_tree_with_the_most_votes():
    trees = sorted({tree_from_merges(list(steps)) for steps in itertools.product(*map(range, (4, 3, 2, 1)))})
    assert len(trees) == 14  # Catalan's number

    for members in itertools.islice(itertools.combinations(trees, 3), 0, None, 11):
        votes = {tree: sum(span in member for member in members for span in tree) for tree in trees}
        (found,) = vote([[Parse(member)] for member in members])
        assert votes[found.spans] == max(votes.values())
    with pytest.raises(InputError, match="caption 1"):
        vote([[Parse(trees[0])], [Parse(((0, 1),))]])


def test_a_large_right_edge_bonus_is_right_branching(make_model, make_batch):
    model, batch, right = make_model(), make_batch(8, 7), tree_from_merges([5, 4, 3, 2, 1, 0])
    assert {parse.spans for parse in model.parse(batch)} != {right}
    model.config = replace(model.config, right_edge=9.0)
    assert {parse.spans for parse in model.parse(batch)} == {right}


def test_the_label_loss_is_a_cross_entropy_over_the_batchs_names(make_model, make_batch):
    model, batch = make_model(), replace(make_batch(2, 3), labels=torch.tensor([[7, 3, 7, -1], [3, 9, 9, 9]]))
    names = torch.tensor([3, 7, 9, 0])
    queries = model.to_query(model.words(names)) + model.own_query(names)
    scores = model.region_to_key(batch.features) / 8**0.5 @ queries.T
    each = (
        F.cross_entropy(scores[0, :3], torch.tensor([1, 0, 1])),
        F.cross_entropy(scores[1], torch.tensor([0, 2, 2, 2])),
    )
    torch.testing.assert_close(model(batch).parts["label"], sum(each) / 2)


def test_plurals_are_told_by_spelling_and_take_a_union():
    words = ["dog", "dogs", "grass", "bus", "buses", "lady", "ladies", "women", "is", "'s"]
    assert list(itertools.compress(words, plurals(words))) == ["dogs", "buses", "ladies", "women"]
    boxes = torch.tensor([[[0.0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 9, 9]]])
    scores = torch.tensor([[[1.0, 2, 0], [1, 2, 0], [-torch.inf, 2, -torch.inf]]])
    chosen = choose_boxes(scores, boxes, torch.tensor([[False, True, True]]), 2)
    assert chosen.tolist() == [[[2, 2, 3, 3], [0, 0, 3, 3], [2, 2, 3, 3]]]


def test_a_long_node_follows_its_first_phrase():
    tree = tree_from_merges([4, 3, 2, 0, 0])  # ((a man) (in (a (red shirt))))
    heads = dict(zip(tree, last_words(torch.tensor([tree]))[0].tolist(), strict=True))
    assert [heads[span] for span in ((0, 6), (0, 2), (2, 6), (3, 4))] == [1, 1, 5, 3]
