"""The files of every released format version still open, and behave as they did when they were written."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from cliora.evaluation import read_results
from cliora.figures import Report
from cliora.models import Batch, Parser, load_checkpoint
from cliora.regions import RegionStore
from cliora.training import Examples, Schedule, train
from cliora.vlgrammar.clustering import PartClusters
from cliora.vlgrammar.model import VlGrammar


def test_version_1_files_open_whole(fixtures, tmp_path):
    folder = fixtures / "formats" / "v1"
    expected = json.loads((folder / "expected.json").read_text())

    store = RegionStore(folder / "regions.h5")
    assert (store.images, store.extractor, store["b"].labels) == (("a", "b"), "fixture", ("dog",))
    assert store["a"].features.tolist() == [[0, 1, 2], [3, 4, 5]] and store["b"].boxes.tolist() == [[1, 2, 30, 40]]
    assert store["a"].tree is None

    checkpoint = load_checkpoint(folder / "model.safetensors")
    assert (checkpoint.words, checkpoint.extractor) == (("<unk>", "a", "dog", "runs"), "fixture")
    examples = Examples([[1, 2, 3], [2, 3, 1]], ["a", "b"], store)
    assert checkpoint.model(examples.batch([0, 1], torch.arange(4))).total.item() == pytest.approx(
        expected["loss"], 1e-4
    )
    assert [list(span) for span in checkpoint.model.parse(Batch(torch.tensor([[1, 2, 3, 0, 2]])))[0].spans] == expected[
        "spans"
    ]

    state = shutil.copy(folder / "state.safetensors", tmp_path)
    history = train(checkpoint.model, examples, examples, Schedule(epochs=2, rate=0.1), state=state)
    assert [history[0], history[1]["epoch"]] == [expected["first_epoch"], 2]

    for table, row in expected["rows"].items():
        assert read_results(folder, table).to_numpy().tolist() == [row]


def test_a_version_1_model_keeps_its_teacher_and_its_lexicon(fixtures):
    folder = fixtures / "formats" / "v1"
    expected = json.loads((folder / "expected.json").read_text())["taught"]
    model, stored = load_checkpoint(folder / "taught.safetensors").model, load_file(folder / "taught.safetensors")
    assert model.teacher.is_fitted and torch.equal(model.lexicon.sums, stored["lexicon.sums"])

    examples = Examples([[1, 2, 3], [2, 3, 1]], ["a", "b"], RegionStore(folder / "regions.h5"))
    losses = model(examples.batch([0, 1], torch.arange(4))).parts
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected["losses"], abs=1e-4)
    assert [list(span) for span in model.parse(examples.batch([0], boxes=True))[0].spans] == expected["spans"]


def test_a_version_2_region_store_opens_whole(fixtures):
    store = RegionStore(fixtures / "formats" / "v2" / "regions.h5")
    boxes, features, labels, _ = store["b"]
    assert (boxes.tolist(), features.tolist(), labels) == ([[1, 2, 30, 40]], [[6, 7, 8]], ("dog",))
    assert [(store[image].tree.merges.tolist(), store[image].tree.nodes.tolist()) for image in store.images] == [
        ([[0, 1], [2, 3], [4, 5]], [4, 5]),
        ([[0, 2], [4, 1], [5, 3]], [-1]),
    ]


def test_version_2_results_open_whole(fixtures):
    report = Report(fixtures / "formats" / "v2")
    assert report.rows(["mine"], split="val").iloc[0].tolist() == [
        "c",
        "cliora",
        "mine",
        "val",
        3,
        "ccrr",
        52.5,
        "mine",
        "My own",
    ]
    assert report.gain("mine", "cliora", "val", "ccrr") == {"gain": 2.5, "low": 1, "high": 4}
    assert report.tables["steps"].to_numpy().tolist() == [["c", "cliora", "mine", 3, 0.25, "val_loss", 7]]


def test_a_version_1_gain_is_widened_by_the_spread_of_its_seeds(fixtures, tmp_path):
    shutil.copytree(fixtures / "formats" / "v1", tmp_path, dirs_exist_ok=True)
    scores = [
        f"c,diora,continued,val,{seed},corpus_f1,50\nc,cliora,default,val,{seed},corpus_f1,{50 + seed}"
        for seed in range(3)
    ]
    gains = [f"c,cliora,default,val,continued,{line}" for line in ("gain,1", "low,0", "high,2", "seeds,3")]
    for name, lines in (("results.csv", scores), ("gains.csv", gains)):
        (tmp_path / name).write_text("\n".join([(tmp_path / name).read_text().splitlines()[0], *lines]))
    half = (1 + 4.303**2 / 3) ** 0.5  # the seeds gain 0, 1 and 2, and t has two degrees of freedom
    expected = {"gain": 1, "low": 1 - half, "high": 1 + half}
    assert Report(tmp_path).gain("cliora", "continued", "val") == pytest.approx(expected, abs=1e-3)


def behaviour(model, store):
    """Trees, boxes or cluster scores on fixed input, as one list of numbers."""
    tokens, parts = torch.tensor([[1, 2, 3, 0, 2, 1]]), torch.linspace(0, 99, 5 * 64).sin().abs().view(5, 1, 8, 8)
    if isinstance(model, PartClusters):
        return model.outputs(parts).flatten().tolist()
    if isinstance(model, VlGrammar):
        parses = model.parse_words(tokens, torch.tensor([6])) + model.parse_parts(parts, torch.tensor([5]))
        return [end for parse in parses for span in parse.spans for end in span] + model.normaliser.tolist()
    if isinstance(model, Parser):
        return [end for span in model.parse(Batch(tokens))[0].spans for end in span]
    (boxes,) = model.ground(Examples(tokens.tolist(), ["a"], store).batch([0], boxes=True))
    return [edge for box in boxes.values() for edge in box]


@pytest.mark.parametrize("kind", ["pcfg", "vgnsl", "maf", "maf_star", "clustering", "vlgrammar"])
def test_version_1_models_of_every_other_kind_open_whole(fixtures, kind):
    folder = fixtures / "formats" / "v1"
    model = load_checkpoint(folder / f"{kind}.safetensors").model
    expected = json.loads((folder / "expected.json").read_text())["models"][kind]
    assert model.kind == kind
    assert behaviour(model, RegionStore(folder / "regions.h5")) == pytest.approx(expected, abs=1e-4)
