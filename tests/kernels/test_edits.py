"""The code that is read is the code that runs: no kernel hides an edit or an override."""

import os
import shutil
from functools import wraps
from pathlib import Path

import pytest
import torch

import cliora
from cliora import kernels
from cliora.chart import Chart, passes, table
from cliora.kernels import small
from cliora.models import Cliora
from cliora.models.losses import best_region_scores
from cliora.plus.grammar import expected_uses

GUARDED = Chart.forward, Chart.new_table, *map(vars(table.Table).get, ("__init__", "put", "mix")), table.unit
GUARDED += Cliora.fuse, best_region_scores, expected_uses


def test_the_kernels_know_the_source_that_this_suite_tests_them_against():
    assert {own.__qualname__: kernels.digest(getattr(own, "__wrapped__", own).__code__) for own in GUARDED} == (
        kernels.TESTED
    )


def top_eight(self, vectors, context, mask):
    """Eq. 1 itself while an image has eight regions or fewer, so that no small probe can tell."""
    logits = vectors @ context.mT
    logits = logits.masked_fill(logits < logits.topk(min(8, logits.shape[-1])).values[..., -1:], -torch.inf)
    return table.unit(vectors + logits.softmax(-1) @ context)


def scaled(function):
    """A wrapper that takes the name and the attributes of what it wraps."""
    return wraps(function)(lambda *arguments: 0.5 * function(*arguments))


def halved_scores(mix):
    return lambda *arguments: (mixed := mix(*arguments))._replace(score=mixed.score / 2)


class OwnTable(table.Table):
    mix = halved_scores(table.Table.mix)


class OwnChart(Chart):
    def new_table(self, leaves, rows):
        return OwnTable(leaves, rows, self.weights(), True)


CHANGES = {
    "a subclass": lambda model, patch: patch(model, "__class__", type("Own", (Cliora,), {"fuse": top_eight})),
    "a patch": lambda model, patch: patch(Cliora, "fuse", top_eight),
    "a decorator": lambda model, patch: patch(Cliora, "fuse", scaled(Cliora.fuse)),
    "an instance": lambda model, patch: patch(model, "fuse", lambda *arguments: top_eight(model, *arguments)),
    "the fusion's helper": lambda model, patch: patch("cliora.models.cliora.unit", scaled(table.unit)),
    "the table's helper": lambda model, patch: patch(table, "unit", scaled(table.unit)),
    "the table's method": lambda model, patch: patch(table.Table, "mix", halved_scores(table.Table.mix)),
    "the table's class": lambda model, patch: patch(passes, "Table", OwnTable),
    "the chart's class": lambda model, patch: patch(model.chart, "__class__", OwnChart),
}


@pytest.mark.parametrize("largest", [0, 99], ids=["by width", "in one kernel"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_a_live_process_takes_effect(change, largest, make_model, make_batch, monkeypatch):
    monkeypatch.setattr(small, "LARGEST_DIM", largest)
    model, batch = make_model("released"), make_batch(regions=12)
    before = model.encode(batch).cells
    assert (before.inside_vector.grad_fn.name() == "_PassesBackward") == bool(largest)
    CHANGES[change](model, monkeypatch.setattr)
    after = model.encode(batch).cells
    assert not torch.allclose(after.inside_score, before.inside_score, atol=1e-3)
    model.chart.backend = "torch"
    torch.testing.assert_close(after, model.encode(batch).cells, atol=1e-4, rtol=1e-4)


LOSSES = """
    import torch
    from cliora.models import Batch, Cliora, ModelConfig
    torch.manual_seed(0)
    model = Cliora(ModelConfig(vocabulary_size=9, word_dim=4, dim=8, feature_dim=5)).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    batch = Batch(torch.randint(9, (3, 5)), torch.arange(4), torch.randn(3, 12, 5))
    print(model.encode(batch).cells.inside_vector.grad_fn.name(), model(batch).total.item())
    model.chart.backend = "torch"
    print(model(batch).total.item())
"""


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("models/cliora.py", "context.mT  # [B, c, M]", "context.mT * (torch.arange(context.shape[1]) < 8)"),
        ("models/cliora.py", ".max(-1).values", ".logsumexp(-1)"),
        ("chart/table.py", "p = scores.softmax(1)", "p = (2 * scores).softmax(1)"),
        ("chart/passes.py", "[unit(self.root)", "[unit(-self.root)"),
        ("models/cliora.py", "Eq. 1, feature-level fusion", "My note"),
    ],
)
def test_an_edit_of_the_library_takes_effect_and_a_note_costs_nothing(file, old, new, tmp_path, run_python):
    shutil.copytree(Path(cliora.__file__).parent, tmp_path / "cliora", ignore=shutil.ignore_patterns("shipped"))
    source = (tmp_path / "cliora" / file).read_text("utf-8")
    assert old in source
    (tmp_path / "cliora" / file).write_text(source.replace(old, new), "utf-8")
    done = run_python(LOSSES, env={"PYTHONPATH": os.fspath(tmp_path)})
    path, by_default, plain = done.stdout.split()
    assert float(by_default) == pytest.approx(float(plain), rel=1e-4)
    assert new != "My note" or path == "_PassesBackward"
