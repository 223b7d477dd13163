"""The authors' recipe: their steps, negatives and validation loss."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cliora.models import Batch, Cliora, ModelConfig
from cliora.systems import SYSTEMS
from cliora.training import Schedule, train
from cliora.workbook import Settings


@pytest.mark.parametrize("preset", ["overnight", "paper"])
@pytest.mark.parametrize("name", ["cliora", "shuffled", "continued", "flf", "maf_star"])
def test_the_long_presets_follow_it_by_default(preset, name):
    plan = SYSTEMS[name].plan(Settings(data="corpus", preset=preset))
    schedule = Schedule(**plan.schedule)
    assert (schedule.rate, schedule.epochs * schedule.epoch_steps, schedule.plateau) == (1e-5, 9300, 0)
    assert min(schedule.batch_size, schedule.group_size) - 1 == 7
    if name != "maf_star":
        assert schedule.unit_validation and plan.config["formulation"]["initialisation"] == "normal"


def test_a_formulation_has_one_name_under_every_preset():
    def variant(preset, formulation):
        return Settings(preset=preset, formulation=formulation).variant("flf")

    assert variant("laptop", "released") == variant("overnight", "released") == "released+flf"
    assert variant("laptop", "default") == variant("overnight", None) == "flf"
    assert variant("overnight", "default") == "formulation=default+flf"


@pytest.mark.parametrize("steps", [3, 30])  # fewer than a pass has, and more
def test_an_epoch_takes_the_steps_asked_for(steps, examples, make_model):
    taken = []
    schedule = Schedule(epochs=2, rate=0.01, batch_size=4, epoch_steps=steps)
    train(make_model("released"), examples, examples, schedule, callback=lambda step, _: taken.append(step))
    assert sorted(set(taken)) == list(range(1, 2 * steps + 1))


@pytest.mark.parametrize("formulation", ["released", "printed"])
def test_groups_give_the_mean_loss_of_so_many_devices(formulation, make_model, make_batch):
    model, batch = make_model(formulation), make_batch(size=12)
    shares = zip(batch.tokens.chunk(3), batch.features.chunk(3), strict=True)
    apart = [model(Batch(tokens, batch.negatives, features)).parts for tokens, features in shares]
    means = {name: sum(parts[name] for parts in apart) / 3 for name in ("reconstruction", "span", "word")}
    torch.testing.assert_close(model(replace(batch, groups=3)).parts, means, rtol=1e-4, atol=1e-4)


def test_only_validation_takes_the_scores_that_ground(examples, make_model):
    model, held_out = make_model("released").eval(), examples.with_images([f"image{k}" for k in range(10)] * 4)
    schedule, rng = Schedule(epochs=1, rate=0.01, group_size=2, unit_validation=True), np.random.default_rng(0)
    indices = list({k % 10: k for k, tokens in enumerate(examples.tokens) if len(tokens) == 3}.values())[:3]
    assert not examples.draw(indices, examples, schedule, rng).as_tested
    batch = held_out.draw(indices, examples, schedule, rng)
    assert batch.groups == 2

    state = model.encode(batch := replace(batch, groups=1))
    logits = []  # each caption's grounding scores, against each image in turn
    for shift in range(3):
        mask = batch.mask if batch.mask is None else batch.mask.roll(-shift, 0)
        other = {"keys": state.keys.roll(-shift, 0), "context": state.context.roll(-shift, 0)}
        scores = model.grounding_scores(replace(state, batch=replace(batch, mask=mask), **other))
        logits.append(scores.amax(-1).mean(-1))
    wanted = F.cross_entropy(torch.stack(logits, 1), torch.zeros(3, dtype=torch.long))
    torch.testing.assert_close(model(batch).parts["word"], wanted)
    assert not torch.isclose(model(replace(batch, as_tested=False)).parts["word"], wanted)


def test_words_and_features_take_the_lengths_asked_for(make_model, make_batch):
    sizes = {"vocabulary_size": 2, "word_dim": 4, "dim": 8}
    model = Cliora(ModelConfig(**sizes, word_length=3), torch.tensor([[1.0] * 4, [-1.0] * 4]))
    assert model.words.weight.norm(dim=1).tolist() == [3, 3]
    scaled, plain, features = make_model("released", feature_scale=40), make_model("released"), make_batch().features
    plain.load_state_dict(scaled.state_dict())
    torch.testing.assert_close(scaled.region_keys(features), plain.region_keys(40 * features))
