"""The `released` formulation against the inputs and outputs of the authors' own model."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from cliora.apply.released import RELEASED_KEYS
from cliora.chart import cell_spans
from cliora.models import Batch, import_released

FOLDER = Path(os.environ.get("CLIORA_PARITY_DIR") or Path(__file__).parents[1] / "fixtures" / "parity")
FILES = sorted(FOLDER.glob("*.npz"))


def close(actual, expected):
    """Equal to float32 rounding, relative to the largest entry."""
    np.testing.assert_allclose(actual.detach(), expected, rtol=0, atol=2e-5 * max(abs(expected).max(), 0.05))


@pytest.fixture(params=["torch", "auto"])
def backend(request):
    return request.param


@pytest.fixture(params=FILES, ids=lambda path: path.stem)
def case(request, backend, tmp_path):
    data = dict(np.load(request.param))
    state = {f"module.{key[7:]}": torch.tensor(x) for key, x in data.items() if key.startswith("weight/")}
    torch.save({"state_dict": state}, tmp_path / "model.epoch_0.pt")
    model = import_released(tmp_path / "model.epoch_0.pt")
    model.chart.backend = backend
    features = torch.tensor(data["region_features"]) if "region_features" in data else None
    return (
        model,
        Batch(torch.tensor(data["tokens"]).long(), torch.tensor(data["negatives"]).long(), features),
        data,
    )


def test_parity_folder_has_files():
    assert FILES, f"no .npz file in {FOLDER}"


def test_parity_of_charts_and_word_scores(case):
    model, batch, data = case
    encoding = model.encode(batch)
    order = [cell_spans(batch.tokens.shape[1]).index(tuple(span)) for span in data["cells"].tolist()]
    for name in ("inside_vector", "inside_score", "outside_vector", "outside_score"):
        close(getattr(encoding.cells, name)[:, order], data[name])
    if "word_region_score" in data:
        close(model.grounding_scores(encoding), data["word_region_score"])


def test_parity_of_losses_and_gradients(case):
    model, batch, data = case
    losses = model(batch)
    assert {f"loss_{name}" for name in losses.parts} == {key for key in data if key.startswith("loss_")}
    for name, loss in losses.parts.items():
        close(loss, data[f"loss_{name}"])
    losses.total.backward()
    grads = {f"grad/{RELEASED_KEYS[name]}": p.grad for name, p in model.named_parameters() if p.grad is not None}
    assert set(grads) == {key for key in data if key.startswith("grad/")}
    for key, grad in grads.items():
        close(grad, data[key])


def test_parity_of_trees(case):
    model, batch, data = case
    for parse, expected in zip(model.parse(batch), data["tree_spans"].tolist(), strict=True):
        assert sorted([i, j] for i, j in parse.spans if j - i > 1) == sorted(expected)
