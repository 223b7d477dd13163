"""The fast paths and their guards. What needs a GPU is tried here on stand-ins, and by ``cliora check``."""

import copy
import sys
import threading
import weakref
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from cliora.chart import Chart, backends, kernels_numba, passes, products
from cliora.chart.backends import disagreement
from cliora.errors import ClioraError, InputError
from cliora.models import Cliora
from cliora.models.matching import best_region_scores
from cliora.training import Schedule, host, step
from cliora.training.distributed import pick_device
from cliora.training.graphs import GraphedPasses
from cliora.training.guard import compare_with_cpu
from cliora.training.step import Stepper, check_options

SCHEDULE = Schedule(epochs=1, rate=1e-2)


def gradient(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
@pytest.mark.parametrize("clip", [0.1, 1e3])
def test_steps_equal_those_of_torch_optim(optimiser, clip, make_model, make_batch):
    model = make_model()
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


@pytest.mark.parametrize("how", ["built in", "overridden", "patched", "edited"])
def test_no_change_to_the_fusion_is_hidden_by_the_small_chart(how, make_model, make_batch, monkeypatch):
    def fuse(self, vectors, context, mask):
        return passes.unit(vectors + context[:, :1])

    model, batch = make_model(), make_batch()
    if how == "overridden":
        model.__class__ = type("Own", (Cliora,), {"fuse": fuse})
    elif how != "built in":
        fuse.__qualname__ = "Cliora.fuse" if how == "edited" else "fuse"
        monkeypatch.setattr(Cliora, "fuse", fuse)
    state, cells = torch.get_rng_state(), model.encode(batch).cells
    assert torch.equal(state, torch.get_rng_state())
    assert (cells.inside_vector.grad_fn.name() == "_PassesBackward") == (how == "built in")
    model.chart.backend = "torch"
    torch.testing.assert_close(cells, model.encode(batch).cells, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_best_regions_equal_a_plain_maximum(backend):
    vectors, regions = torch.randn(3, 200, 5, requires_grad=True), torch.randn(40, 37, 5, requires_grad=True)
    mask, weights = torch.arange(37) <= torch.arange(40)[:, None], torch.randn(3, 200, 40).relu()
    plain = torch.einsum("bnd,amd->bnam", vectors, regions).masked_fill(~mask, -torch.inf).amax(-1)
    found = best_region_scores(vectors, regions, mask, backend), plain
    found = [(best, torch.autograd.grad((best * weights).sum(), [vectors, regions])) for best in found]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
    assert best_region_scores(vectors * torch.nan, regions, mask, backend).isnan().all()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@pytest.mark.parametrize("composition", ["pooled", "per_split"])
def test_onednn_gives_the_same_gradient(composition, make_model, make_batch, monkeypatch):
    monkeypatch.setattr(passes, "LARGEST_DIM", 0)
    model, batch, found = make_model(composition=composition), make_batch(), []
    for taken in (False, True):
        monkeypatch.setattr(products, "_takes_onednn", lambda a, b, taken=taken: taken)
        model.zero_grad()
        model(batch).total.backward()
        found.append(gradient(model))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("route", ["small", "pooled", "per_split"])
def test_bf16_follows_float32_and_keeps_scores_exact(route, make_model, make_batch, monkeypatch):
    monkeypatch.setattr(step, "has_bf16", lambda _: True)  # PyTorch emulates it
    monkeypatch.setattr(passes, "LARGEST_DIM", 99 if route == "small" else 0)
    model = make_model(composition=route.replace("small", "pooled"), dim=32)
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
    assert 1e-4 < disagreement(*found) < 0.2
    vectors, regions = torch.randn(9, 32), torch.randn(3, 4, 32)
    with torch.autocast("cpu", torch.bfloat16):
        best = best_region_scores(vectors, regions, None)
    assert torch.equal(best, best_region_scores(vectors, regions, None))


def test_bf16_is_refused_where_it_would_be_emulated(monkeypatch):
    monkeypatch.setattr(products, "_cpu_has", lambda feature: False)
    with pytest.raises(InputError, match="bf16 instructions"):
        check_options(torch.device("cpu"), 1, True, False)


def test_processes_need_a_gpu_each(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    check_options(torch.device("cuda"), 2, False, False)
    for device, processes, cause in (("cuda:0", 2, "one GPU"), ("mps", 2, "mps"), ("cuda", 3, "there are 2")):
        with pytest.raises(InputError, match=cause):
            check_options(torch.device(device), processes, False, False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(InputError, match="one GPU"):
        pick_device("cuda:0")


def spoilt(*arguments):
    kernels_numba.mix_backward(*arguments)
    arguments[-3].mul_(2)  # the table's gradient


def failing(*arguments):
    raise OSError("no C compiler")


@pytest.mark.parametrize(("fault", "cause"), [(None, None), (spoilt, "differ from PyTorch"), (failing, "compiler")])
def test_triton_is_taken_only_if_it_runs_and_is_right(fault, cause, monkeypatch):
    stand_in = SimpleNamespace(**vars(kernels_numba) | ({"mix_backward": fault} if fault else {}))
    compare = backends.compare_with_torch
    monkeypatch.setattr(backends, "import_module", lambda _: stand_in)
    monkeypatch.setattr(backends, "compare_with_torch", lambda kernels, _, *rest: compare(kernels, "cpu", *rest))
    resolve = backends.resolve_backend.__wrapped__
    if fault:
        with pytest.warns(UserWarning, match=cause):
            assert resolve("auto", "cuda") == "torch"
    else:
        with torch.inference_mode():
            assert resolve("auto", "cuda", 400) == resolve("auto", "cuda", 64, torch.bfloat16) == "triton"


def test_a_device_that_differs_from_the_cpu_stops_the_run(make_model, make_batch, monkeypatch):
    monkeypatch.setattr(passes, "LARGEST_DIM", 0)
    model, batch = make_model(composition="per_split"), make_batch(6, 12)
    state, weights = torch.get_rng_state(), copy.deepcopy(model.state_dict())
    compare_with_cpu(model, batch)
    torch.testing.assert_close((model.state_dict(), torch.get_rng_state()), (weights, state), atol=0, rtol=0)
    right = kernels_numba.mix_backward
    monkeypatch.setattr(kernels_numba, "mix_backward", lambda *x: (right(*x), x[-3].mul_(2)))
    with pytest.raises(ClioraError, match="differs from the CPU's"):
        compare_with_cpu(model, batch)


@pytest.mark.parametrize("fault", [None, "stale inputs", "capture"])
def test_a_graph_is_kept_only_if_its_replay_is_right(fault, make_model, make_batch, monkeypatch, caplog):
    def capture(module, samples, allow_unused_input):
        assert {id(x) for x in module.parameters()} == {id(x) for x in model.parameters() if x.requires_grad}
        if fault == "capture":
            raise RuntimeError("operation not permitted when stream is capturing")
        return (lambda *_: module(*samples)) if fault else module

    monkeypatch.setattr(torch.cuda, "make_graphed_callables", capture)
    model, batch = make_model(), make_batch()
    graphed = GraphedPasses(model)
    for _ in range(4):
        assert model(batch, passes=graphed).total == model(batch).total
    assert (len(graphed.graphs), graphed.failed) == (int(not fault), bool(fault))


def test_results_do_not_depend_on_the_kernels_threads():
    chart, leaves, threads, found = Chart(8), torch.randn(11, 6, 8), torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            found.append(torch.autograd.grad(chart(leaves).outside_vector.sin().sum(), chart.layer1.weight))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(found[0][0], found[1][0])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_kernels_work_after_a_fork_and_without_a_writable_cache(run_python):
    done = run_python("""
        import os, numba.core.caching, torch
        numba.core.caching.CacheImpl._locator_classes = []  # as when no folder can be written
        from cliora.models.matching import best_region_scores
        def best():
            return best_region_scores(torch.ones(2, 3), torch.ones(2, 2, 3), None, "numba").sum().item()
        torch.set_num_threads(2)
        print(best(), flush=True)
        if not os.fork():
            print(best(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert done.stdout.split() == ["12.0", "12.0"], done.stderr[-3000:]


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
