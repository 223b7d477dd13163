import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import OneCycleLR
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cliora import ClioraError, InputError
from cliora.comparison import CompoundPcfg, Maf, MafConfig, MafStar, PcfgConfig, Vgnsl, VgnslConfig
from cliora.models import FORMULATIONS, Cliora
from cliora.plus import ClioraPlus, PlusConfig
from cliora.training import Examples, Schedule, predict, train
from cliora.training.step import Stepper
from cliora.vlgrammar.batches import Objects, PartPairs
from cliora.vlgrammar.clustering import ClusteringConfig, PartClusters
from cliora.vlgrammar.model import VlGrammar, VlGrammarConfig

SCHEDULE = Schedule(epochs=3, rate=0.02, batch_size=4, averaging=0.9)
KINDS = ["pcfg", "vgnsl", "maf", "maf_star", "simclr", "scan", "vlgrammar"]


def test_an_epoch_serves_each_short_enough_caption_once_in_batches_of_one_length(examples):
    plan = examples.plan(4, 5, np.random.default_rng(0))
    assert sorted(i for batch in plan for i in batch) == [i for i, t in enumerate(examples.tokens) if len(t) <= 5]
    assert all(len(batch) <= 4 and len({len(examples.tokens[i]) for i in batch}) == 1 for batch in plan)


def test_shuffling_leaves_no_caption_its_image(examples):
    shuffled = examples.with_shuffled_images(0).images
    assert all(a != b for a, b in zip(shuffled, examples.images, strict=True))
    assert sorted(shuffled) == sorted(examples.images)


def test_predictions_come_in_input_order(examples, make_model):
    model = make_model()
    alone = [model.parse(examples.batch([i], boxes=True))[0] for i in range(len(examples))]
    assert [(p.spans, p.boxes) for p in predict(model, examples)] == [(p.spans, p.boxes) for p in alone]


def test_resuming_gives_the_weights_of_an_uninterrupted_run(examples, make_model, tmp_path):
    config = replace(make_model().config, formulation=PlusConfig.formulation, train_words=True)  # with dropout
    whole = ClioraPlus(replace(config, teacher_after=0.5))
    first, resumed = copy.deepcopy(whole), copy.deepcopy(whole)
    history = train(whole, examples, examples, SCHEDULE)
    assert history[-1]["train_reconstruction"] < history[0]["train_reconstruction"]
    train(first, examples, examples, replace(SCHEDULE, epochs=1), state=tmp_path / "state")
    again = train(resumed, examples, examples, SCHEDULE, state=tmp_path / "state")
    assert [epoch["val_loss"] for epoch in again] == [epoch["val_loss"] for epoch in history]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    with pytest.raises(InputError, match="another model, schedule or corpus"):
        train(resumed, examples, examples, replace(SCHEDULE, rate=0.5), state=tmp_path / "state")


def test_training_ends_on_the_plateau_and_stays_ended(examples, make_model, tmp_path):
    first = Cliora(replace(make_model("released", feature_dim=0).config, formulation=FORMULATIONS["released"]))
    models, schedule = [copy.deepcopy(first) for _ in range(3)], replace(SCHEDULE, epochs=8)
    losses = np.array([epoch["val_loss"] for epoch in train(first, examples, examples, schedule)])
    lowest = np.minimum.accumulate(losses)
    falls = lowest[:-2] / lowest[2:] - 1  # by epochs 3 to 8
    plateau = 1.001 * falls[:4].min()
    last = 3 + int(np.argmax(falls < plateau))
    assert plateau > 0 and 3 < last < 8
    for model in models[:2]:  # the second resumes
        history = train(model, examples, examples, replace(schedule, plateau=plateau), state=tmp_path / "state")
        assert [epoch["val_loss"] for epoch in history] == losses[:last].tolist()
    train(models[2], examples, examples, schedule, state=tmp_path / "state")  # told to go on, it does
    torch.testing.assert_close(models[2].state_dict(), first.state_dict(), atol=0, rtol=0)


def test_a_loss_that_joins_late_does_not_end_training(make_model, examples):
    model = ClioraPlus(replace(make_model(feature_dim=0).config, teacher_after=1))
    history = train(model, examples, examples, replace(SCHEDULE, epochs=9, plateau=0.9))
    assert ["val_teacher" in epoch for epoch in history] == [False, True, True, True]


def test_the_epoch_of_lowest_validation_loss_is_kept(make_model):
    model, seen = make_model(feature_dim=0), []

    def monitor(model):
        seen.append(copy.deepcopy(model.state_dict()))
        return {"rising": len(seen)}

    # Learning the training captions can only hurt on these validation captions.
    training, validation = Examples([[1, 2, 3], [4, 5, 6]] * 10), Examples([[1, 5, 3], [4, 2, 6], [3, 2, 4]])
    history = train(model, training, validation, replace(SCHEDULE, epochs=5), monitor=monitor)
    best = np.argmin([epoch["val_loss"] for epoch in history])
    assert best < 4
    torch.testing.assert_close(model.state_dict(), seen[best], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda leaves: leaves * torch.nan, "epoch 2: the loss or its gradient is not finite"),
        (lambda leaves: leaves.new_empty(1 << 48), "epoch 2: out of memory on . captions"),
    ],
)
def test_a_fault_is_named_and_leaves_the_last_state_whole(fault, message, examples, make_model, tmp_path):
    model, state = make_model(), tmp_path / "state"
    train(model, examples, examples, replace(SCHEDULE, epochs=1), state=state)
    before = state.read_bytes()
    model.chart.register_forward_pre_hook(lambda _, inputs: (fault(inputs[0]), *inputs[1:]))
    with pytest.raises(ClioraError, match=message):
        train(model, examples, examples, SCHEDULE, state=state)
    assert state.read_bytes() == before
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_the_running_mean_is_lent_and_taken_back(make_model, make_batch):
    model = make_model()
    stepper, batch, seen = Stepper(model, replace(SCHEDULE, averaging=0.3)), make_batch(), []
    for _ in range(3):
        stepper(batch)
        seen.append(model.chart.root.detach().clone())
    with stepper.averaged():  # the three steps have shares of 1, 4/5 and 0.7
        torch.testing.assert_close(model.chart.root, 0.3 * (0.2 * seen[0] + 0.8 * seen[1]) + 0.7 * seen[2])
    assert torch.equal(model.chart.root, seen[2])


def test_the_rate_decays_as_asked():
    rates = {decay: Schedule(epochs=4, rate=2, decay=decay).rate_at for decay in ("none", "halfway", "cosine")}
    assert [rate(2) for rate in rates.values()] == pytest.approx([2, 0.2, 1])
    assert [rate(0) for rate in rates.values()] == [2, 2, 2]


def test_a_decay_acts_within_a_single_epoch(examples, make_model):
    model, roots = make_model("default"), []
    for decay in ("none", "halfway", "cosine"):
        train(own := copy.deepcopy(model), examples, examples, replace(SCHEDULE, epochs=1, decay=decay))
        roots.append(tuple(own.chart.root.tolist()))
    assert len(set(roots)) == 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("composition", ["pooled", "per_split"])
@pytest.mark.parametrize("bf16", [False, True])
def test_cuda_steps_follow_the_cpu(composition, bf16, make_model, make_batch):
    model = make_model(composition=composition)
    schedule = Schedule(epochs=1, rate=1e-3)
    steppers = Stepper(copy.deepcopy(model).cuda(), replace(schedule, bf16=bf16)), Stepper(model, schedule)
    for batch in [make_batch() for _ in range(6)]:
        on_gpu, on_cpu = (stepper(batch).total.item() for stepper in steppers)
        assert on_gpu == pytest.approx(on_cpu, rel=0.1 if bf16 else 1e-3)


def one_of_each_kind(kind, examples):
    """A small model, and data that it trains on."""
    pixels = torch.randint(256, (12, 16, 16), dtype=torch.uint8)
    words = PcfgConfig(vocabulary_size=20, nonterminals=2, preterminals=3, symbol_dim=4, latent_dim=2, lstm_dim=4)
    examples.phrases = [[(0, 1)]] * len(examples)
    if kind in ("simclr", "scan"):
        return PartClusters(ClusteringConfig(stage=kind, clusters=3, width=2)), PartPairs(pixels, 0.5)
    if kind == "vlgrammar":
        config = VlGrammarConfig(words=words, clusters=3, nonterminals=2, width=2, joint_dim=4)
        return VlGrammar(config), Objects([[1, 2, 3], [4, 5, 6, 7]] * 2, pixels.split(3))
    sizes = {"vocabulary_size": 20, "feature_dim": 5, "dim": 4}
    if kind == "vgnsl":
        return Vgnsl(VgnslConfig(**sizes, hidden=4)), examples
    if kind == "pcfg":
        return CompoundPcfg(replace(words, feature_dim=5, joint_dim=4)), examples
    return {"maf": Maf, "maf_star": MafStar}[kind](MafConfig(**sizes, word_dim=6)), examples


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_resumes_to_the_same_weights(kind, examples, tmp_path):
    whole, data = one_of_each_kind(kind, examples)
    first, resumed = copy.deepcopy(whole), copy.deepcopy(whole)
    schedule = Schedule(epochs=2, rate=0.02, batch_size=8, optimiser="sgd" if kind == "simclr" else "adam")
    history = train(whole, data, data, schedule)
    train(first, data, data, replace(schedule, epochs=1), state=tmp_path / "state")
    assert train(resumed, data, data, schedule, state=tmp_path / "state")[1]["val_loss"] == history[1]["val_loss"]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


class OnlyFloat32(TorchDispatchMode):
    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        assert all(getattr(x, "dtype", None) != torch.float64 for x in tree_leaves(result)), operation
        return result


@pytest.mark.parametrize("kind", ["default", "printed", "plus", *KINDS])
def test_a_step_needs_nothing_back_from_the_device_and_no_float64(kind, examples, make_model, monkeypatch):
    """A tensor on the meta device has no values, so any attempt to read one fails."""
    model, data = one_of_each_kind(kind, examples) if kind in KINDS else (make_model(kind), examples)
    rng = np.random.default_rng(0)
    batches = [data.draw(indices, data, SCHEDULE, rng) for indices in data.plan(4, 4, rng)]
    if kind not in KINDS:
        with torch.no_grad():
            model.eval().estimate(batches)
    batch = max(batches, key=lambda own: getattr(own, "tokens", own).shape[1])
    if kind == "plus":
        batch = replace(batch, labels=torch.randint(-1, 20, batch.boxes.shape[:2]))
    monkeypatch.setattr(torch.optim, "Adam", lambda groups, fused, **options: torch.optim.AdamW(groups, **options))
    stepper = Stepper(model.to("meta"), SCHEDULE)  # for which no optimiser is fused
    with OnlyFloat32():
        assert stepper(batch).total.is_meta


def test_the_trainer_reads_the_losses_of_many_steps_at_once(examples, make_model, monkeypatch):
    reads, steps = [], []
    text = Examples([[1, 2, 3]] * 120)
    model, schedule = make_model("default", feature_dim=0), replace(SCHEDULE, epochs=1, batch_size=2)
    for name in ("item", "tolist", "__bool__", "__float__"):
        plain = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, plain=plain: reads.append(0) or plain(x))
    (epoch,) = train(model, text, Examples([[1, 2, 3]] * 9), schedule, callback=lambda *call: steps.append(call))
    assert len(reads) == 3  # after steps 50 and 60, and after validation
    assert [step for step, _ in steps] == [*range(1, 61), 60] and steps[-1][1]["val_loss"] == epoch["val_loss"]
    assert np.mean([figures["train_loss"] for _, figures in steps[:60]]) == pytest.approx(epoch["train_loss"])


def test_a_gradient_that_is_not_finite_stops_training_though_the_loss_is(examples, make_model):
    model = make_model("default")
    model.chart.root.register_hook(lambda gradient: gradient * torch.inf)
    with pytest.raises(ClioraError, match=r"epoch 1: the loss or its gradient is not finite \(reconstruction \d"):
        train(model, examples, examples, SCHEDULE)
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("optimiser", [torch.optim.RMSprop, partial(torch.optim.LBFGS, max_iter=2)])
def test_any_optimiser_scheduler_and_curriculum_are_followed_and_resumed(optimiser, make_model, tmp_path):
    text, seen = Examples([[1, 2], [3, 4], [5, 6, 7], [8, 9, 1]]), []

    def scheduler(own, steps):
        own.register_step_pre_hook(lambda *_: seen.append(own.param_groups[0]["lr"]))
        return OneCycleLR(own, 0.01, total_steps=steps, cycle_momentum=False)

    def curriculum(epoch, batches, examples):
        return [batch for batch in batches if len(examples.tokens[batch[0]]) <= epoch + 1]

    def interrupt(step, _):
        if step == 4:
            raise KeyboardInterrupt

    schedule = replace(SCHEDULE, optimiser=optimiser, scheduler=scheduler, curriculum=curriculum)
    whole = make_model("released", feature_dim=0)
    first, resumed, lengths = copy.deepcopy(whole), copy.deepcopy(whole), set()
    whole.chart.register_forward_pre_hook(
        lambda chart, call: lengths.add((len(seen), call[0].shape[1])) if chart.training else None
    )
    train(whole, text, text, schedule)
    assert {n for step, n in lengths if step == 1} == {2} and len(lengths) == 5
    by_torch = OneCycleLR(idle := torch.optim.SGD([torch.zeros(1)]), 0.01, total_steps=5)
    for rate in seen[:4]:
        assert rate == pytest.approx(by_torch.get_last_lr()[0])
        idle.step(), by_torch.step()
    with pytest.raises(KeyboardInterrupt):
        train(first, text, text, schedule, state=tmp_path / "state", callback=interrupt)
    train(resumed, text, text, schedule, state=tmp_path / "state")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("optimiser", [partial(torch.optim.Adam, lr=1e-3), lambda groups: torch.optim.SGD(groups, 0.3)])
def test_an_optimisers_own_rate_is_refused_and_not_passed_over(optimiser, make_model):
    with pytest.raises(InputError, match="give the learning rate as rate"):
        Stepper(make_model("default"), replace(SCHEDULE, optimiser=optimiser))
