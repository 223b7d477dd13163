"""Reusing artefacts, running in other processes, and surviving faults."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from cliora import ClioraError, InputError, __version__
from cliora.evaluation import read_results
from cliora.synthetic import write_scenes
from cliora.workbook import Settings, Study

TINY = {"preset": "quick", "word_vectors": "random", "dim": 8, "batch_size": 4, "device": "cpu"}


@pytest.fixture
def options(scenes, tmp_path, small_features):
    small_features(scenes)
    return TINY | {"data": str(scenes), "out": str(tmp_path / "out")}


@pytest.fixture
def one_thread():
    """Sums round differently on other numbers of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    torch.set_num_threads(threads)


def trained(options):
    folder = Settings(**options).artefact_folder
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("*/model.safetensors")}


def test_artefacts_are_reused_until_they_are_stale(options, scenes):
    def newly_trained(**changes):
        before = trained(options)
        Study(Settings(**options | changes)).train("cliora", "continued")
        assert before.items() <= trained(options).items()
        return sorted(name.split("-")[0] for name in trained(options).keys() - before.keys())

    assert newly_trained() == ["cliora", "continued", "diora"]
    assert newly_trained(example=1, ablations="flf") == []
    assert newly_trained(cliora_rate=0.1) == ["cliora", "continued"]
    assert newly_trained(region_count=2) == ["cliora"]
    captions = scenes / "Sentences" / "train00000.txt"
    captions.write_text(captions.read_text() + "a new caption\n")
    assert newly_trained() == ["cliora", "continued", "diora"]


def test_references_never_reach_training(options, scenes):
    study = Study(Settings(**options))
    expected = study.model("cliora").state_dict()
    shutil.rmtree(scenes / "trees")
    for path in (scenes / "Annotations").iterdir():
        path.write_text("<annotation><size><width>128</width><height>128</height></size></annotation>")
    blind = Study(Settings(**options | {"out": options["out"] + "2"}))
    torch.testing.assert_close(blind.model("cliora").state_dict(), expected, atol=0, rtol=0)
    assert blind.train("cliora").metric.empty


@pytest.mark.parametrize("formulation", ["released", "printed"])
def test_the_papers_formulations_train(formulation, options):
    results = Study(Settings(**options, formulation=formulation)).train("cliora")
    variant = f"{formulation}+random_words+dim=8+batch_size=4"
    assert set(results.variant) == {variant} and set(results.split) == {"val", "test"}
    assert {"corpus_f1", "sentence_f1", "grounding_accuracy", "ccrr"} <= set(results.metric)
    record = json.loads(Settings(**options).out_folder.joinpath("config.json").read_text())["runs"]
    made = record[f"cliora/{variant}/0"]
    assert made["environment"]["torch"] == torch.__version__ and made["schedule"]["seed"] == 0
    assert made["identity"] and made["model"]["formulation"]["composition"] == "per_split"
    assert (made["data"], made["date"][:2], made["environment"]["cliora"]) == (options["data"], "20", __version__)
    assert made["command"].startswith("cliora run") and f"-p formulation {formulation}" in made["command"]


def test_parallel_jobs_give_the_results_of_one(options, one_thread):
    options |= {"seeds": "0,1"}
    alone = Study(Settings(**options)).train("cliora")
    together = Study(Settings(**options | {"out": options["out"] + "2", "jobs": 2})).train("cliora")
    pd.testing.assert_frame_equal(together, alone)


def test_two_processes_train_the_model_of_one(options):
    options |= {"diora_epochs": 2}  # DIORA has no dropout, which each process would draw for itself
    alone = Study(Settings(**options)).model("diora")
    shared = Study(Settings(**options | {"out": options["out"] + "2", "processes": 2}))
    torch.testing.assert_close(shared.model("diora").state_dict(), alone.state_dict(), atol=1e-3, rtol=0)


def test_a_workers_error_reaches_the_caller(options):
    with pytest.raises(ClioraError, match=r"diora, seed \d, epoch 1: the loss or its gradient is not finite"):
        Study(Settings(**options, seeds="0,1", jobs=2, diora_rate=1e30)).train("diora")


KILLED_SWEEP = """
    import json, os, pathlib, signal, sys
    from cliora.regions import extract
    from cliora.workbook import Settings, Study

    # Fork a sweep that is killed in the middle of its first write, then one in its second, and so on.
    def sweep(fatal_write):
        writes, replace = iter(range(999)), pathlib.Path.replace
        def dying(self, target):
            if next(writes) == fatal_write:
                os.truncate(self, self.stat().st_size // 2)
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(self, target)
        pathlib.Path.replace, extract._PART = dying, 128
        Study(Settings(**json.loads(sys.argv[1]))).train("cliora")
        os._exit(0)

    import torch._dynamo, cliora.kernels.small  # slow imports, once
    for attempt in range(99):
        if not (child := os.fork()):
            sweep(attempt // 2 + attempt % 2)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            print(attempt)
            sys.exit(status)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has loaded torch")
def test_a_sweep_killed_again_and_again_resumes_to_the_same_result(tmp_path, run_python, one_thread):
    options = TINY | {"diora_epochs": 2, "cliora_epochs": 2, "train_captions": 240, "batch_size": 64}
    done = run_python(KILLED_SWEEP, json.dumps(options | {"out": str(tmp_path / "killed")}), env=one_thread)
    assert done.returncode == 0 and int(done.stdout) > 8, done.stderr[-3000:]
    whole, killed = (Study(Settings(**options, out=tmp_path / name)) for name in ("whole", "killed"))
    whole.train("cliora")
    pd.testing.assert_frame_equal(read_results(tmp_path / "killed"), read_results(tmp_path / "whole"))
    assert killed.is_trained("cliora")
    torch.testing.assert_close(killed.model("cliora").state_dict(), whole.model("cliora").state_dict(), atol=0, rtol=0)


FULL_DISK = """
    import resource, sys
    from pathlib import Path
    import numpy as np, torch
    from cliora import ClioraError
    from cliora.models.checkpoint import write_tensors
    from cliora.regions.store import Regions, write_store
    from cliora.storage import write_text

    path = Path(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    entries = ((str(k), Regions(np.ones((9, 4)), np.ones((9, 99)))) for k in range(99))
    for write in (
        lambda: write_text(path, "x" * 99_999),
        lambda: write_tensors(path, {"x": torch.ones(99_999)}, {}),
        lambda: write_store(path, entries, 99, 9, "test"),
    ):
        try:
            write()
        except ClioraError as error:
            print(error)
"""


def test_a_full_disk_is_named_and_leaves_the_last_file_whole(tmp_path, run_python):
    (tmp_path / "kept").write_text("good")
    done = run_python(FULL_DISK, tmp_path / "kept")
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count(f"cannot write {tmp_path / 'kept'}: ") == 3
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "good")]


def test_bad_input_is_refused_before_any_training(options, tmp_path):
    with pytest.raises(InputError, match=r"glove\.txt: no such file"):
        Study(Settings(**options | {"word_vectors": "glove.txt"}))
    with pytest.raises(InputError, match="'cuda:99' is not present"):
        Study(Settings(**options | {"device": "cuda:99"}))
    write_scenes(tmp_path / "pixels", 3, 1)
    (tmp_path / "pixels" / "images" / "test00000.png").unlink()
    with pytest.raises(InputError, match=r"no image file 'test00000'"):
        Study(Settings(**options | {"data": tmp_path / "pixels"})).train("cliora")
    assert not trained(options)


def test_a_corpus_of_global_vectors_trains_and_parses_its_test_split_as_text(tmp_path):
    for split in ("train", "dev", "test"):
        (tmp_path / f"{split}_caps.txt").write_text("a dog runs\nthe cat sleeps here\n" * 5)
    for split in ("train", "dev"):
        np.save(tmp_path / f"{split}_ims.npy", np.eye(2, 6))
    (tmp_path / "test_ground-truth.txt").write_text("( ( a dog ) runs )\n( ( the cat ) ( sleeps here ) )\n" * 5)
    study = Study(Settings(**TINY, data=tmp_path, out=tmp_path / "out"))
    assert set(study.train("cliora", "shuffled").split) == {"test"}
    assert study.regions["train-1"].features.tolist() == [[0, 1, 0, 0, 0, 0]]
    assert study.task.notices() == [
        f"{tmp_path.name} has no boxed phrases, so there will be no grounding accuracy or CCRR",
        "the test split has no features, so it is parsed from text alone",
    ]
