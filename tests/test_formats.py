"""The files of every released format version still open, and behave as they did when they were written."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from cliora.evaluation import read_results
from cliora.evaluation.recording import record
from cliora.evaluation.results import read_config
from cliora.figures import Report
from cliora.models import Batch, Cliora, Parser, load_checkpoint
from cliora.plus import ClioraPlus, GeometricCliora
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
        renamed = {"cliora": "cliora_plus", "default": "english", "continued": "plus_continued"}
        row = [renamed.get(x, x) for x in row] if row[1] == "cliora" else row
        assert read_results(folder, table).drop(columns="seeds", errors="ignore").to_numpy().tolist() == [row]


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
    row = ["c", "cliora_plus", "mine", "val", 3, "ccrr", 52.5, "mine", "My own"]
    assert report.rows(["mine"], split="val").iloc[0].tolist() == row
    assert report.gain("mine", "cliora_plus", "val", "ccrr") == {"gain": 2.5, "low": 1, "high": 4}
    assert report.tables["steps"].to_numpy().tolist() == [["c", "cliora_plus", "mine", 3, 0.25, "val_loss", 7]]
    assert report.rows(["cliora"]).empty and report.own["mine"]["starts_from"] == "diora_plus"


@pytest.mark.parametrize(
    ("version", "stored", "read"),
    [
        (2, "cliora,default", "cliora_plus,default"),
        (2, "diora,mirror+continued", "diora_plus,mirror+continued"),
        (2, "diora,teacher_weight=0.0", "diora_plus,plus_teacher_weight=0.0"),
        (2, "cliora,english", "cliora_plus,english"),
        (2, "diora_maf_star,default", "diora_plus_maf_star,default"),
        (2, "cliora,released+flf", "cliora,released+flf"),
        (2, "cliora,printed+helped", "cliora,printed+helped"),
        (2, "cliora,released+minimum_risk", "cliora_plus,released+plus_minimum_risk"),
        (2, "cpcfg,default", "cpcfg,default"),
        (1, "cliora,default", "cliora_plus,english"),
        (1, "cliora,flf", "cliora_plus,english+flf"),
        (1, "diora,released", "diora,released"),
    ],
)
def test_our_old_rows_are_never_read_as_the_papers(version, stored, read, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format": "cliora-results", "version": version, "runs": {}}))
    (tmp_path / "results.csv").write_text(f"corpus,system,variant,split,seed,metric,value\nc,{stored},val,0,ccrr,1\n")
    assert read_results(tmp_path).to_numpy().tolist() == [["c", *read.split(","), "val", 0, "ccrr", 1]]


def test_a_new_row_upgrades_an_old_folder_and_replaces_nothing_of_it(tmp_path):
    """Its seed 0 is of the first release, which did not date its runs, and its seed 1 of the second."""
    study, runs = {"corpus": "c"}, {"cliora/default/0": {}, "cliora/default/1": {"date": "2026-12-29"}}
    config = {"format": "cliora-results", "version": 2, "study": study, "runs": runs, "rows": {}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    lines = ["corpus,system,variant,split,seed,metric,value", *(f"c,cliora,default,val,{k},ccrr,{k}" for k in (0, 1))]
    (tmp_path / "results.csv").write_text("\n".join(lines))
    (tmp_path / "models").mkdir()
    for seed in (0, 1):
        (tmp_path / "models" / f"cliora-seed{seed}.safetensors").write_text(str(seed))
    (tmp_path / ".drawn").write_text("table1.md\n")
    (tmp_path / "table1.md").write_text("CLIORA 73.2")
    record(tmp_path, study, {"results": [("c", "cliora", "default", "val", 0, "ccrr", 9)]})
    found = read_results(tmp_path).set_index(["system", "variant", "seed"]).value.to_dict()
    assert found == {("cliora", "default", 0): 9, ("cliora_plus", "english", 0): 0, ("cliora_plus", "default", 1): 1}
    models = {path.stem: path.read_text() for path in tmp_path.glob("models/*.safetensors")}
    assert (tmp_path / "earlier" / "version-2" / "table1.md").read_text() == "CLIORA 73.2"
    assert models == {"cliora_plus-english-seed0": "0", "cliora_plus-seed1": "1"}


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
    report = Report(tmp_path, {"cliora_plus": "english", "plus_continued": "english+continued"}.get)
    assert report.gain("cliora_plus", "plus_continued", "val") == pytest.approx(expected, abs=1e-3)


class Halved(Cliora):
    """A user's class, as it was when ``v1/own.safetensors`` was written."""

    def fuse(self, vectors, context, mask):
        return super().fuse(vectors, context / 2, mask)


def answers(model, store):
    batch = Examples([[1, 2, 3, 0, 2, 1], [3, 1, 1, 2, 0, 3]], ["a", "b"], store).batch(
        [0, 1], torch.arange(4), boxes=True
    )
    parses = [[parse.spans, parse.boxes] for parse in model.parse(batch)]
    return json.loads(json.dumps(parses)), pytest.approx(model(batch).total.item(), rel=1e-4)


@pytest.mark.parametrize(
    ("file", "kinds"),
    [
        ("v1/released", (Cliora,)),
        ("v1/printed", (Cliora,)),
        ("v1/english", (ClioraPlus,)),
        ("v1/geometry", (GeometricCliora,)),
        ("v1/own", (Halved, ClioraPlus)),
        ("v2/cliora", (Cliora,)),
        ("v2/cliora_plus", (ClioraPlus,)),
        ("v3/cliora_plus", (ClioraPlus,)),
    ],
)
def test_a_stored_model_has_its_class_and_parses_as_when_it_was_written(file, kinds, fixtures):
    folder = fixtures / "formats"
    model = load_checkpoint(folder / f"{file}.safetensors").model
    assert all(isinstance(model, kind) for kind in kinds) and isinstance(model, ClioraPlus) == (kinds != (Cliora,))
    expected = json.loads((folder / "answers.json").read_text())[file]
    assert tuple(expected) == answers(model, RegionStore(folder / "v1" / "regions.h5"))


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_stored_state_resumes(version, fixtures, tmp_path):
    folder = fixtures / "formats"
    model = load_checkpoint(folder / version / "cliora_plus.safetensors").model
    examples = Examples([[1, 2, 3], [2, 3, 1]], ["a", "b"], RegionStore(folder / "v1" / "regions.h5"))
    state = shutil.copy(folder / version / "state.safetensors", tmp_path)
    first, second = train(model, examples, examples, Schedule(epochs=2, rate=0.1), state=state)
    assert first["val_loss"] == json.loads((folder / "answers.json").read_text())[f"{version}/state"]
    assert second["epoch"] == 2 and model.teacher.is_fitted


def test_version_3_results_open(fixtures):
    rows = Report(fixtures / "formats" / "v3").rows(["cliora", "cliora_plus"])
    assert dict(zip(rows.label, rows.value, strict=True)) == {"CLIORA": 35.5, "CLIORA+": 55.5}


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


@pytest.mark.parametrize(("variant", "plus"), [("default", "_plus"), ("released", "")])
def test_an_earlier_ensemble_names_its_members_as_they_are_called_today(variant, plus, tmp_path):
    run = {"members": ["cliora/3", "diora_random_words/0", "vcpcfg/2"], "date": "2026-12-29"}
    config = {"format": "cliora-results", "version": 2, "runs": {f"ensemble/{variant}/0": run}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    members = read_config(tmp_path)["runs"][f"ensemble/{variant}/0"]["members"]
    assert members == [f"cliora{plus}/3", f"diora{plus}_random_words/0", "vcpcfg/2"]
