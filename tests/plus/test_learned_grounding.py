"""A model must find planted heads and plurals from captions and regions alone."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cliora.apply.unknown_words import with_words
from cliora.boxes import merge
from cliora.corpus import word_vectors
from cliora.models import Batch, Checkpoint
from cliora.plus import ClioraPlus, PlusConfig
from cliora.training import Schedule
from cliora.training.step import Stepper

KINDS, FILLERS = 6, 3  # word k names one thing of kind k, word KINDS + k names two, and the rest name nothing
BOXES = torch.tensor([[10.0 * m, 0, 10 * m + 8, 8] for m in range(5)])


def planted(rng, size):
    """Captions of a noun and two fillers, in any order, with each noun's position and box."""
    tokens, kinds, truth = [], [], []
    for _ in range(size):
        (kind, *others), count, places = rng.permutation(KINDS), rng.integers(1, 3), rng.permutation(5)
        kinds.append(np.array([kind] * count + others)[places.argsort()])
        words, head = list(2 * KINDS + rng.choice(FILLERS, 2)), rng.integers(3)
        tokens.append([*words[:head], kind + KINDS * (count - 1), *words[head:]])
        truth.append((head, tuple(merge(BOXES[places[:count]]))))
    features = torch.eye(KINDS)[np.array(kinds)] * 3 + torch.tensor(rng.normal(0, 0.05, (size, 5, KINDS))).float()
    return Batch(torch.tensor(tokens), torch.arange(5), features, BOXES.expand(size, -1, -1)), truth


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    size = 2 * KINDS + FILLERS
    config = PlusConfig(vocabulary_size=size, word_dim=size, dim=16, feature_dim=KINDS, region_prior=0)
    config = replace(config, own_queries=False)  # so a word that is added later knows as much as the others
    step = Stepper(ClioraPlus(replace(config, context="none"), 3 * torch.eye(size)), Schedule(epochs=1, rate=0.02))
    rng = np.random.default_rng(0)
    for _ in range(120):
        step(planted(rng, 64)[0])
    return step.model.eval()


def test_it_finds_the_planted_plurals(model):
    plurality = model.lexicon.traits(torch.arange(2 * KINDS)).plurality
    assert plurality[:KINDS].max() < 0.3 and plurality[KINDS:].min() > 1.5


def test_it_finds_the_planted_heads_and_boxes(model):
    batch, truth = planted(np.random.default_rng(1), 100)
    state = model.encode(batch)
    heads = model.phrases(state, model.grounding_scores(state)).heads[:, -1].argmax(-1)
    assert heads.tolist() == [head for head, _ in truth]
    assert sum(parse.boxes[0] == box for parse, (_, box) in zip(model.parse(batch), truth, strict=True)) >= 95


def test_a_reversed_caption_gets_the_same_boxes(model):
    batch, _ = planted(np.random.default_rng(2), 50)
    backwards = model.ground(replace(batch, tokens=batch.tokens.flip(1)))
    assert [{(3 - j, 3 - i): box for (i, j), box in own.items()} for own in backwards] == model.ground(batch)


def test_only_training_changes_the_lexicon(model):
    own, (batch, _) = deepcopy(model), planted(np.random.default_rng(3), 8)
    own(batch)
    own.train().parse(batch)
    assert torch.equal(own.lexicon.sums, model.lexicon.sums)
    own(batch)
    assert not torch.equal(own.lexicon.sums, model.lexicon.sums)


def test_a_word_added_later_is_grounded_by_its_picture(model, tmp_path):
    words, own = [*"abcdefghijklmno"], deepcopy(model)
    np.savez(source := tmp_path / "vectors.npz", words=[*words, "new"], vectors=np.eye(15)[[*range(15), KINDS]])
    own.words.weight.copy_(torch.from_numpy(word_vectors(words, source)))
    own = with_words(Checkpoint(own, tuple(words)), ["new"], source).model  # it means two things of kind 0
    batch = Batch(torch.tensor([[12, 15, 13]]), features=3 * torch.eye(KINDS)[None, [1, 0, 0, 2, 3]], boxes=BOXES[None])
    assert own.parse(batch)[0].boxes[0] == (10, 0, 28, 8)


def test_the_soft_word_loss_by_hand_leaves_out_padding(make_model):
    """The soft maxima of the two images are log 4 and log 2, for both captions' one word."""
    keys, mask = torch.tensor([[[1.0], [3.0]], [[2.0], [9.0]]]).log(), torch.tensor([[True, True], [True, False]])
    state = SimpleNamespace(batch=Batch(torch.zeros(2, 1), mask=mask))
    loss = make_model(per_word_weight=0.0).word_loss(state, torch.ones(2, 1, 1), keys)
    assert_close(loss, -torch.tensor([4 / 6, 2 / 6]).log().mean())
