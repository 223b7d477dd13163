"""``cliora check`` and ``cliora bench``."""

import copy
import ctypes
import json
import sys
from types import SimpleNamespace

import pytest
import torch

from cliora.benchmark import check, epoch, step
from cliora.benchmark.textbook import TextbookChart
from cliora.kernels import widths_numba


@pytest.fixture(autouse=True)
def few_captions(monkeypatch):
    monkeypatch.setattr(check, "_CAPTIONS", 4)
    monkeypatch.setattr(check, "_LENGTH", 7)


def test_check_passes_the_right_kernels(cliora, monkeypatch):
    monkeypatch.setattr(check, "has_bf16", lambda _: False)
    (report,) = cliora("check", "--device", "cpu")
    assert report["ok"] and [row["path"] for row in report["paths"]] == ["numba"] * 4


def test_check_fails_a_wrong_gradient(cliora, monkeypatch):
    right = widths_numba.mix_backward
    monkeypatch.setattr(widths_numba, "mix_backward", lambda *x: (right(*x), x[-3].mul_(1.2)))
    assert "do not use: numba" in cliora("check", "--device", "cpu", fails=True)


def test_bench_times_both_models_and_the_textbook(cliora, monkeypatch):
    def here(command, **_):
        return SimpleNamespace(returncode=0, stdout=json.dumps(step._measure(json.loads(command[-1]))))

    sizes = "--length", 4, "--batch", 3, "--dim", 8, "--steps", 1, "--device", "cpu"
    (figures,) = cliora("bench", *sizes, "--model", "textbook")
    assert figures["T_seconds"] == pytest.approx(12 * 64 * 3 * 60 / (figures["matmul_gflops"] * 1e9))
    monkeypatch.setattr(step.subprocess, "run", here)
    monkeypatch.setattr(step.torch, "mm", lambda *_, **__: None)  # the yardstick
    (figures,) = cliora("bench", *sizes)
    assert [*figures["step_seconds"]] == [*figures["peak_mb"]] == ["per_split", "pooled", "cliora_plus", "textbook"]
    assert set(figures["losses"]["textbook"]) == {"reconstruction", "span", "word"}
    assert {"teacher", "label"} < set(figures["losses"]["cliora_plus"])


def test_the_textbook_chart_gives_the_losses_and_gradients_of_ours(make_model, make_batch):
    ours, batch = make_model("released"), make_batch(n=6)
    theirs = copy.deepcopy(ours)
    theirs.chart = TextbookChart(8, "per_split", backend="torch")
    theirs.load_state_dict(ours.state_dict())
    found = []
    for model in (ours, theirs):
        (losses := model(batch)).total.backward()
        found.append((losses.parts, [weight.grad for weight in model.chart.parameters()]))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_bench_times_a_pcfg_epoch(cliora, monkeypatch):
    monkeypatch.setattr(epoch, "WORDS", 20)
    (figures,) = cliora("bench", "--pcfg", "--length", 4, "--steps", 1, "--device", "cpu")
    assert (figures["epoch_captions"], figures["lengths"]) == (20, [2, 2, 3, 4])
    assert "not an epoch" in cliora("bench", "--pcfg", "--bf16", fails=True)


def test_peak_memory_needs_no_resource_module_on_windows(monkeypatch):
    def fill(process, counters, size):
        assert size == 72  # two DWORDs and eight sizes
        counters[1] = 5_000_000

    monkeypatch.setattr(
        ctypes, "windll", SimpleNamespace(kernel32=SimpleNamespace(K32GetProcessMemoryInfo=fill)), False
    )
    monkeypatch.setattr(step, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "resource", None)
    assert step.peak_mb(torch.device("cpu")) == 5
