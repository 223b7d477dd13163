"""The step's precision, its devices and its threads."""

import copy
import sys
import threading
import weakref
from dataclasses import replace

import pytest
import torch
from torch import nn

from cliora.benchmark.check import disagreement
from cliora.errors import InputError
from cliora.kernels import small
from cliora.training import Schedule, host, step
from cliora.training.distributed import pick_device
from cliora.training.step import Stepper, check_options

SCHEDULE = Schedule(epochs=1, rate=1e-2)


def gradient(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
@pytest.mark.parametrize("clip", [0.1, 1e3])
def test_steps_equal_those_of_torch_optim(optimiser, clip, make_model, make_batch):
    model = make_model("released")
    other, options = copy.deepcopy(model), {"lr": 1e-2, "weight_decay": 0.1}
    stepper = Stepper(model, replace(SCHEDULE, optimiser=optimiser, clip=clip, momentum=0.7, weight_decay=0.1))
    weights = [weight for weight in other.parameters() if weight.requires_grad]
    theirs = {
        "adam": torch.optim.Adam(weights, betas=(0.7, 0.999), **options),
        "sgd": torch.optim.SGD(weights, momentum=0.7, **options),
    }[optimiser]
    for batch in [make_batch() for _ in range(3)]:
        stepper(batch)
        theirs.zero_grad()
        other(batch).total.backward()
        nn.utils.clip_grad_norm_(weights, clip)
        theirs.step()
    torch.testing.assert_close(model.state_dict(), other.state_dict(), atol=1e-4, rtol=1e-4)


def test_a_step_lets_go_of_its_graph(make_model, make_batch):
    model, seen = make_model(), []
    model.register_forward_hook(lambda _, __, losses: seen.append(weakref.ref(losses.total)))
    losses = Stepper(model, SCHEDULE)(make_batch())
    assert seen[0]() is None and all(loss.grad_fn is None for loss in (losses.total, *losses.parts.values()))


@pytest.mark.parametrize("route", ["pooled", "per_split"])
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_bf16_follows_float32_and_keeps_scores_exact(route, backend, make_model, make_batch, monkeypatch):
    monkeypatch.setattr(step, "has_bf16", lambda _: True)  # PyTorch emulates it
    monkeypatch.setattr(small, "LARGEST_DIM", 0)
    model = make_model(composition=route, dim=32)
    model.chart.backend = backend
    batch, found, charts = replace(make_batch(8), labels=torch.randint(20, (8, 4))), [], []
    model.chart.register_forward_hook(lambda _, __, cells: charts.append(cells))
    for bf16 in (False, True):
        model.zero_grad()
        losses = Stepper(model, replace(SCHEDULE, bf16=bf16)).losses(batch, training=True)
        losses.total.backward()
        found.append((losses.total, gradient(model)))
    scores = charts[1].inside_score, charts[1].outside_score, *charts[1].split_scores, *losses.parts.values()
    assert {x.dtype for x in scores} == {torch.float32}
    assert found[1][0].item() == pytest.approx(found[0][0].item(), rel=0.01)
    assert 1e-4 < disagreement(found[1][1], found[0][1]) < 0.2 and not model.chart.bf16


def test_bf16_is_refused_where_it_would_be_emulated(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict, raising=False)
    with pytest.raises(InputError, match="bf16 instructions"):
        check_options(torch.device("cpu"), 1, True)


def test_processes_need_a_gpu_each(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    check_options(torch.device("cuda"), 2, False)
    for device, processes, cause in (("cuda:0", 2, "one GPU"), ("mps", 2, "mps"), ("cuda", 3, "there are 2")):
        with pytest.raises(InputError, match=cause):
            check_options(torch.device(device), processes, False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(InputError, match="one GPU"):
        pick_device("cuda:0")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_threads_stop_spinning_only_while_the_cores_are_busy(tmp_path, monkeypatch):
    (tmp_path / "1").mkdir()
    monkeypatch.setattr(host, "Path", lambda _: tmp_path)
    watch, before = host._Watch(), set(threading.enumerate())
    for ran, queued, sleeping in ((100, 1, False), (200, 101, True), (300, 201, True), (400, 202, False)):
        (tmp_path / "1" / "schedstat").write_text(f"{ran} {queued} 0")
        watch.due = 0
        watch.update()
        assert bool(watch.idle_team) == sleeping
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
