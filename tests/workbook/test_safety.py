"""Under the default settings nothing of a user's is overwritten, and a number is what its label says."""

import json
import logging

import nbformat
import pytest

from cliora import ClioraError, InputError, figures
from cliora.apply.loading import SHIPPED_MODEL
from cliora.figures.style import save_text
from cliora.models import Cliora, load_checkpoint
from cliora.systems import SYSTEMS
from cliora.training import Schedule, predict, train
from cliora.workbook.runner import Job, execute


def test_only_what_we_wrote_and_nobody_changed_is_replaced(tmp_path):
    (paper := tmp_path / "paper.tex").write_text("my manuscript")
    with pytest.raises(InputError, match=r"paper\.tex: would be replaced"):
        figures.Paper(tmp_path).write()
    assert paper.read_text() == "my manuscript"
    for text in ("first", "second"):
        table = save_text(text, tmp_path, "table1.tex")
    table.write_text("second, with my note")
    with pytest.raises(InputError, match=r"table1\.tex: would be replaced"):
        save_text("third", tmp_path, "table1.tex")
    assert table.read_text() == "second, with my note"


@pytest.mark.parametrize("file", ["notebooks/04_diora.ipynb", "paper.tex", "results.csv", "config.json"])
def test_a_run_stops_before_any_work_and_names_the_file(file, cliora, tmp_path):
    (path := tmp_path / file).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    assert file in cliora("run", "diora", "figures", "--preset", "quick", "--out", tmp_path, fails=True)
    assert path.read_text() == "mine" and not (tmp_path / "artefacts").exists()


def test_a_model_that_the_user_put_in_the_folder_stops_the_run_before_training(study, models, tmp_path):
    (folder := tmp_path / "out" / "models").mkdir(parents=True)
    own = study()
    path = folder / f"diora-{own.settings.variant('diora')}-seed0.safetensors"
    path.write_text("fine-tuned")
    with pytest.raises(InputError, match="would be replaced"):
        own.train("diora")
    assert models() == [] and path.read_text() == "fine-tuned"


def test_a_full_disk_leaves_the_last_executed_notebook_whole(tmp_path, monkeypatch):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1")])
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, source := tmp_path / "in.ipynb")
    execute(jobs := {source: Job(tmp_path / "out.ipynb", {})}, {})
    good = (tmp_path / "out.ipynb").read_bytes()

    def cut_short(self, content, path):
        (tmp_path / path).write_text(content[:9])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("papermill.iorw.LocalHandler.write", cut_short)
    with pytest.raises(ClioraError, match=r"cannot write .*out\.ipynb: No space left"):
        execute(jobs, {})
    assert (tmp_path / "out.ipynb").read_bytes() == good


def test_another_seed_leaves_the_gains_of_the_first(study):
    gains = {}
    for seed in (0, 1):
        (own := study(seeds=seed, max_length=8)).record_gains(["flf"], "continued")
        gains[seed] = own.report().gain("flf", "continued", "test")
    assert gains[0] and study(seeds=0, max_length=8).report().gain("flf", "continued", "test") == gains[0]
    both = figures.paper_tables(study(seeds="0,1", max_length=8).report())["table4"]
    assert "Gain over extra steps" in both.header and "over seeds alone" in both.caption


def test_the_log_and_the_record_count_the_captions_that_were_trained_on(study, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("cliora"), "propagate", True)
    own = study(max_length=8)
    lengths = [len(caption.tokens) for caption in own.corpus.splits["train"]]
    used = sum(length <= 8 for length in lengths)
    with caplog.at_level(logging.INFO, "cliora"):
        own.train("diora")
    assert used < len(lengths) and f"diora trains on {used} of the {len(lengths)} training captions" in caplog.text
    (run,) = json.loads((own.settings.out_folder / "config.json").read_text())["runs"].values()
    assert run["training_captions"] == {"used": used, "of": len(lengths)}


@pytest.mark.parametrize(
    ("base", "changes"),
    [
        ("diora", {"gamma": 0.5}),
        ("flf", {"margin": 0.5}),
        ("cliora", {"gamma": 0.5, "feature_fusion": False}),
        ("cliora", {"plateau": 0.1}),
        ("no_teacher", {"teacher_after": 2}),
        ("cpcfg", {"right_edge": 1}),
    ],
)
def test_a_setting_that_cannot_act_is_refused(base, changes, study):
    with pytest.raises(InputError, match=f"{next(iter(changes))} cannot act"):
        study().train(SYSTEMS[base].vary("mine", **changes))


def test_a_parameter_that_no_system_of_the_corpus_reads_is_refused(cliora, tmp_path):
    for split in ("train", "val"):
        (tmp_path / f"{split}_caps.txt").write_text(f"a dog runs in {split}\nthe cat sleeps in {split}\n")
    options = "--data", tmp_path, "--out", tmp_path / "out", "-p", "gamma", "0.5"
    assert "parameter gamma cannot act" in cliora("run", "diora", *options, fails=True)


def test_a_model_of_another_vocabulary_is_refused(study):
    shipped, examples = load_checkpoint(SHIPPED_MODEL).model, study().examples("train")
    with pytest.raises(InputError, match="another vocabulary"):
        train(shipped, examples, examples, Schedule(epochs=1, rate=0.1))
    with pytest.raises(InputError, match="another vocabulary"):
        predict(shipped, examples)


def test_every_table_states_the_help_that_its_rows_declare(study):
    class Told(Cliora):
        supervision = (("boxes", "an oracle"),)

    own = study(max_length=8)
    own.train("cliora", "cliora_plus", "no_labels", "maf")
    own.compare(SYSTEMS["cliora"].vary("told", model=Told))
    captions = {name: table.caption for name, table in figures.paper_tables(own.report()).items()}
    assert "DIORA+ and CLIORA+: minimum-risk decoding and a teacher tuned on validation trees" in captions["table1"]
    assert all("a supervised detector" in captions[name] for name in ("table2", "table3", "plus"))
    assert "reference phrase boundaries" in captions["table2"] and "detector" not in captions["table1"]
    assert all("CLIORA, told: an oracle" in captions[name] for name in ("table2", "table4", "systems"))
    assert "CLIORA:" not in captions["table2"]
