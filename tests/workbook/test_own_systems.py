"""A user's systems, sweeps and predictions become rows, like ours."""

import json
import re
from pathlib import Path
from random import Random

import pytest
import torch

from cliora import InputError, figures
from cliora.evaluation import evaluate, read_results
from cliora.models import Checkpoint, Cliora, load_checkpoint, save_checkpoint
from cliora.synthetic.grammar import Describer
from cliora.synthetic.scenes import _bracketed, sample_scene
from cliora.systems import SYSTEMS, load_systems
from cliora.training import predict
from cliora.workbook import PartStudy, Settings, Study

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
FUSION = next(path for path in EXAMPLES if path.stem == "own_fusion")


def labels(table):
    return [row[0] for row in table.rows]


def test_every_example_becomes_a_row_with_an_interval(study, models):
    elsewhere = "own_word_vectors", "fine_tuning", "side_by_side"  # test_ideas.py runs them
    own = study(systems=[path for path in EXAMPLES if path.stem not in elsewhere], seeds="0,1", max_length=8)
    own.compare()
    assert models().count("diora") == 2  # one warm start a seed serves them all
    report = own.report()
    tables = figures.paper_tables(report)
    assert {"CLIORA, averaged", "CLIORA, weak_fusion", "CLIORA, decisive_1", "CLIORA, grid"} <= set(
        labels(tables["table4"])
    )
    assert "Bigram surprisal" in labels(tables["table1"]) and "Bag of words" not in labels(tables["table1"])
    assert "Bag of words" in labels(tables["table2"]) and "Bigram surprisal" not in labels(tables["table2"])
    for name, metric in (("averaged", "ccrr"), ("bigrams", "corpus_f1"), ("bag_of_words", "grounding_accuracy")):
        ours, theirs = (report.rows([row], split="test", metric=metric).value.mean() for row in (name, "cliora"))
        gain = report.gain(name, "cliora", "test", metric)
        assert gain["low"] <= gain["gain"] == pytest.approx(ours - theirs, abs=1e-3)
    assert "CLIORA, averaged" in [tick.get_text() for tick in figures.plot_ablations(report).axes[0].get_yticklabels()]
    assert "val_entropy" in set(report.rows(["decisive_1"], "curves").metric)
    assert {"averaged", "bigrams", "grid"} <= set(own.parsers()) and own.regions_of("grid").feature_dim == 48
    assert not torch.equal(own.model("averaged").chart.root, own.model("cliora").chart.root)
    # Later notebooks find them without the file, but not under settings that they were not trained with.
    assert "averaged" in own.settings.replace(systems=None).report().own
    assert not own.settings.replace(dim=4).report().own.keys() & {"averaged", "weak_fusion"}


def test_jobs_train_a_files_classes_and_a_cells(study, tmp_path, monkeypatch):
    class Unfused(Cliora):
        def fuse(self, vectors, context, mask):
            return vectors

    own = study(systems=FUSION, jobs=2, max_length=8)
    own.train("diora")
    monkeypatch.setattr("cliora.workbook.engine.ensure", None)  # so this process cannot train them itself
    results = own.train("averaged", SYSTEMS["cliora"].vary("unfused", model=Unfused))
    assert {variant.split("+")[-1] for variant in results.variant} == {"averaged", "unfused"}


def test_a_subclass_loads_as_itself_or_not_at_all(make_model, tmp_path, run_python):
    averaged = load_systems(FUSION)[0].model
    save_checkpoint(Checkpoint(averaged(make_model("default").config), ()), tmp_path / "model")
    assert type(load_checkpoint(tmp_path / "model").model) is averaged
    done = run_python("import sys, cliora.models; cliora.models.load_checkpoint(sys.argv[1])", tmp_path / "model")
    assert f"class Averaged, which is not defined here. Pass the file that defines it, {FUSION}" in done.stderr

    class Impostor(Cliora):
        kind = "cliora"

    with pytest.raises(InputError, match="would load as a built-in"):
        save_checkpoint(Checkpoint(Impostor(make_model("default").config), ()), tmp_path / "model")


def test_a_grid_trains_what_differs_and_decodes_the_rest(study, models):
    own = study(sweep="gamma=0,1;plus_right_edge=0,0.25,9", seeds="0,1", max_length=8)
    rows = own.sweep()
    assert models() == ["cliora_plus"] * 4 + ["diora_plus"] * 2
    f1 = rows[(rows.metric == "corpus_f1") & (rows.split == "val")]
    assert len(f1) == 12 and f1.variant.nunique() == 6
    own.record_baselines()
    right = own.report().rows(["right"], split="val", metric="corpus_f1").value[0]
    assert set(f1.value[f1.plus_right_edge == 9]) == {right} != set(f1.value[f1.plus_right_edge == 0])
    plots = figures.plot_sweeps(rows)
    assert list(plots) == ["sweep_gamma", "sweep_plus_right_edge"]
    line = plots["sweep_gamma"].axes[0].containers[0].lines[0]
    assert list(line.get_ydata()) == pytest.approx(f1[f1.plus_right_edge == 0].groupby("gamma").value.mean().tolist())
    # What was watched during training was one decoder's.
    curves = read_results(own.settings.out_folder, "curves").query("system == 'cliora_plus'")
    assert (
        curves[curves.metric == "val_loss"].variant.nunique(),
        curves[curves.metric == "val_corpus_f1"].variant.nunique(),
    ) == (6, 2)
    assert own.sweep("plus_right_edge=0.5", "cliora_plus").size and len(models()) == 6


@pytest.mark.parametrize(
    ("grid", "system", "value_of"),
    [
        ("dim=4,6", "cliora", lambda checkpoint: checkpoint.model.config.dim),
        ("region_count=1,2", "cliora", lambda checkpoint: checkpoint.record["region_count"]),
        ("cliora_rate=0.002,0.001", "cliora", lambda checkpoint: checkpoint.record["schedule"]["rate"]),
        ("pcfg_nonterminals=2,3", "cpcfg", lambda checkpoint: checkpoint.model.config.nonterminals),
    ],
)
def test_sizes_and_learning_rates_can_be_swept(study, grid, system, value_of):
    own, (name, values) = study(max_length=8), grid.split("=")
    assert set(own.sweep(grid).system) == {system}
    found = [value_of(load_checkpoint(path)) for path in own.settings.out_folder.glob(f"models/{system}-*{name}=*")]
    assert sorted(found) == sorted(map(float, values.split(",")))


def test_a_sweep_that_would_give_false_rows_is_refused_before_training(study, models):
    with pytest.raises(InputError, match="region_count = 50: no image of tiny has more than 3"):
        study().sweep("region_count=2,50")
    with pytest.raises(InputError, match="not all of it acts on diora"):
        study().sweep("gamma=0,1", "diora")
    assert models() == []


def test_another_programs_predictions_become_a_row(study, scenes, cliora, tmp_path):
    (own := study()).train("cliora")
    (model,) = own.settings.out_folder.glob("models/cliora-*")
    lines = cliora("parse", scenes, "--split", "test", "--regions", scenes, "--model", model, raw=True)
    (tmp_path / "their lines.jsonl").write_text(lines)
    own = study(predictions=f"Theirs (2024)={tmp_path / 'their lines.jsonl'}")
    own.compare()
    phrases = own.by_phrase("cliora", "Theirs (2024)", split="test")
    assert phrases.right_cliora.equals(phrases["right_Theirs (2024)"])
    tables = figures.paper_tables(report := own.report())
    for name, metric in (("table1", "corpus_f1"), ("table2", "grounding_accuracy"), ("table3", "ccrr")):
        assert "Theirs (2024)" in labels(tables[name])
        assert report.gain("Theirs (2024)", "cliora", "test", metric) == {"gain": 0, "low": 0, "high": 0}


def test_vlgrammar_can_be_varied_and_runs_as_jobs(tmp_path, monkeypatch):
    parts = PartStudy(Settings(preset="quick", out=tmp_path, categories="bag", jobs=2))
    monkeypatch.setattr("cliora.workbook.engine.ensure", None)  # so this process cannot train them itself
    results = parts.train("lpcfg", SYSTEMS["lpcfg"].vary("longer", epochs=2))
    assert set(results.variant) == {"default", "longer"}
    assert json.loads((tmp_path / "config.json").read_text())["runs"]["bag/lpcfg/longer/0"]["schedule"]["epochs"] == 2


def test_a_trained_diora_parses_better_than_its_untrained_self(tmp_path):
    """On the captions of as many scenes as `laptop` has, without drawing them."""
    rng = Random(0)
    trees = [_bracketed(Describer(sample_scene(rng), rng).caption()) for _ in range(4800)]
    (tmp_path / "trees").mkdir()
    for split, own in (("train", trees[300:]), ("val", trees[:300])):
        (tmp_path / f"{split}_caps.txt").write_text("\n".join(re.sub(r"\(\S+ |\)", "", tree) for tree in own))
    (tmp_path / "trees" / "val.txt").write_text("\n".join(trees[:300]))
    settings = Settings(data=tmp_path, out=tmp_path / "out", word_vectors="contexts", diora_epochs=3, device="cpu")
    f1 = Study(settings).train("diora_plus", "untrained").query("metric == 'corpus_f1'").set_index("variant").value
    assert f1.filter(regex="^(?!.*untrained)").item() > f1.filter(like="untrained").item() + 8


def test_a_trained_cliora_grounds_and_one_of_shuffled_images_does_not(quick_artefacts, tmp_path):
    longer = {"cliora_epochs": 3, "cliora_rate": 1e-2}
    own = Study(Settings(preset="quick", out=tmp_path, artefacts=quick_artefacts, device="cpu", **longer))
    captions, examples = own.corpus.splits["val"], own.examples("val", regions=True)  # with their true images
    before, after, shuffled = (
        evaluate(captions, predict(own.model(system), examples))["grounding_accuracy"]
        for system in (SYSTEMS["cliora"].vary("blank", epochs=0), "cliora", "shuffled")
    )
    # A scene has about four things, so one of them at random is right one time in four.
    assert after > 38 > 30 > max(before, shuffled)
