"""Each kernel against the plain code that it stands in for."""

import sys
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from cliora.chart import Chart
from cliora.kernels import fused, small
from cliora.models.losses import best_region_scores
from cliora.plus.grammar import SimpleRules, inside_outside


def outputs(cells):
    return [cells.inside_vector, cells.inside_score, cells.outside_vector, cells.outside_score]


def gradients(results, inputs):
    generator = torch.Generator().manual_seed(1)
    loss = sum((x * torch.randn(x.shape, generator=generator, dtype=x.dtype)).sum() for x in results)
    return torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)


@pytest.mark.parametrize("composition", ["per_split", "pooled"])
@pytest.mark.parametrize("outside", [True, False])
def test_kernels_equal_pytorch_in_chunks_and_on_a_second_backward(composition, outside, monkeypatch):
    monkeypatch.setattr(fused, "_CHUNK", 1)
    monkeypatch.setattr(small, "LARGEST_DIM", 0)
    chart = Chart(19, composition)
    leaves = normalize(torch.randn(7, 12, 19), dim=-1).requires_grad_()
    found = {}
    for chart.backend in ("torch", "auto"):
        cells = chart(leaves, outside=outside)
        results = [x for x in outputs(cells) if x is not None] + cells.split_scores
        gradients(results, [chart.layer2.weight])  # a partial backward pass must leave nothing behind
        found[chart.backend] = results, gradients(results, [leaves, *chart.parameters()])
    assert cells.split_scores[0].grad_fn.next_functions[0][0].name() == "_WidthBackward"
    torch.testing.assert_close(found["auto"], found["torch"], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("regions", [0, 1, 21])
@pytest.mark.parametrize("sibling_first", [True, False])
@pytest.mark.parametrize("composition", ["per_split", "pooled"])
@pytest.mark.parametrize(("n", "outside"), [(1, True), (2, False), (2, True), (7, False), (7, True), (11, True)])
def test_the_small_chart_equals_pytorch_and_draws_the_same_dropout(
    regions, sibling_first, composition, n, outside, make_model
):
    model = make_model("released")
    model.config = replace(model.config, formulation=replace(model.form, gamma=0.5, attention_dropout=0.2))
    # 64 + 16 + 4 + 1 columns: every tile of the product. In float32, rounding would switch a ReLU now and then.
    chart = Chart(85, composition, sibling_first=sibling_first).double()
    leaves = normalize(torch.randn(11, n, 85).double(), dim=-1).requires_grad_()
    context, mask = (
        torch.randn(11, regions, 85).double().requires_grad_(),
        torch.arange(regions) <= torch.arange(11)[:, None],
    )
    found = {}
    for chart.backend in ("torch", "auto"):
        torch.manual_seed(0)
        cells = chart(leaves, model.fuse if regions else None, context, mask, outside=outside)
        results = [x for x in outputs(cells) if x is not None] + cells.split_scores
        gradients(results, [leaves])  # a second backward pass must find everything as it was
        found[chart.backend] = results, gradients(results, [leaves, context, *chart.parameters()]), torch.rand(1)
    assert cells.inside_vector.grad_fn.name() == "_PassesBackward"
    torch.testing.assert_close(found["auto"], found["torch"])


@pytest.mark.parametrize("composition", ["per_split", "pooled"])
def test_backward_keeps_no_vector_for_a_split(composition):
    storages = {}

    def pack(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    batch, n, dim = 4, 40, 64
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        Chart(dim, composition, backend="auto")(torch.randn(batch, n, dim, requires_grad=True))
    one_vector_a_split = batch * (n**3 - n) // 2 * dim * 4
    assert sum(storages.values()) < one_vector_a_split / 3  # with the table


@pytest.mark.parametrize("backend", ["torch", "auto"])
def test_best_regions_equal_a_plain_maximum(backend):
    vectors, regions = torch.randn(3, 200, 5, requires_grad=True), torch.randn(40, 37, 5, requires_grad=True)
    mask, weights = torch.arange(37) <= torch.arange(40)[:, None], torch.randn(3, 200, 40).relu()
    plain = torch.einsum("bnd,amd->bnam", vectors, regions).masked_fill(~mask, -torch.inf).amax(-1)
    found = best_region_scores(vectors, regions, mask, backend), plain
    found = [(best, torch.autograd.grad((best * weights).sum(), [vectors, regions])) for best in found]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
    assert best_region_scores(vectors * torch.nan, regions, mask, backend).isnan().all()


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
        from cliora.models.losses import best_region_scores
        def best():
            return best_region_scores(torch.ones(1, 2, 3), torch.ones(2, 2, 3), None, "auto").sum().item()
        torch.set_num_threads(2)
        print(best(), flush=True)
        if not os.fork():
            print(best(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert done.stdout.split() == ["12.0", "12.0"], done.stderr[-3000:]


@pytest.mark.parametrize(("n", "size", "guided"), [(2, 3, True), (3, 16, False), (9, 5, True), (40, 16, True)])
def test_the_teachers_passes_equal_pytorch(n, size, guided):
    shapes = (size,), (size + 4, 2 * size), (n, 3, 4)
    rules = SimpleRules(*((3 * torch.randn(shape, dtype=torch.float64)).softmax(0) for shape in shapes))
    potentials = 4 * torch.randn(3, n * (n + 1) // 2, dtype=torch.float64) if guided else None
    wanted = inside_outside(rules, potentials, "torch")
    torch.testing.assert_close(inside_outside(rules, potentials), wanted)
    single = inside_outside(SimpleRules(*(x.float() for x in rules)), potentials.float() if guided else None)
    torch.testing.assert_close(single, wanted, check_dtype=False, atol=1e-3, rtol=1e-3)
