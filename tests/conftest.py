import gc
import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import settings

from cliora.cli import main
from cliora.models import FORMULATIONS, Batch, Cliora, ModelConfig
from cliora.plus import ClioraPlus, PlusConfig
from cliora.regions import Regions, RegionStore
from cliora.regions.store import write_store
from cliora.synthetic import write_scenes
from cliora.training import Examples

gc.freeze()  # the collector would otherwise keep walking through all that torch has imported
gc.set_threshold(100_000)
matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CLIORA_TEST_DATA"):
        pytest.skip("set CLIORA_TEST_DATA to the folder with flickr/ and mscoco-text/")
    return Path(os.environ["CLIORA_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def quick_artefacts(tmp_path_factory):
    """Shared by the tests that train on the built-in corpus under `quick`, in every process of a run."""
    own = tmp_path_factory.getbasetemp()
    return (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "artefacts"


@pytest.fixture
def scenes(tmp_path):
    """A tiny corpus in the Entities layout, for a test to spoil."""
    write_scenes(tmp_path / "tiny", train=12, held_out=3)
    return tmp_path / "tiny"


@pytest.fixture
def make_model():
    """A small CLIORA of a formulation, or CLIORA+, whose image side is not zero, so that every path carries signal."""

    def make(formulation="plus", composition=None, **switches):
        kind, config = (ClioraPlus, PlusConfig) if formulation == "plus" else (Cliora, ModelConfig)
        form = replace(FORMULATIONS.get(formulation, PlusConfig.formulation), attention_dropout=0.0)
        form = replace(form, composition=composition or form.composition, initialisation="fan_in")
        sizes = {"vocabulary_size": 20, "word_dim": 6, "dim": 8, "feature_dim": 5}
        model = kind(config(formulation=form, **sizes | switches))
        for parameter in model.parameters():
            if not parameter.any():
                torch.nn.init.normal_(parameter, std=0.5)
        return model

    return make


@pytest.fixture
def make_batch():
    def make(size=3, n=5, regions=4):
        corner = torch.rand(size, regions, 2) * 50
        boxes = torch.cat([corner, corner + 1 + torch.rand(size, regions, 2) * 50], -1)
        return Batch(torch.randint(20, (size, n)), torch.arange(7), torch.randn(size, regions, 5), boxes)

    return make


@pytest.fixture
def examples(tmp_path):
    """Forty captions of one to six words, on ten images with two to four regions."""
    rng = np.random.default_rng(0)
    images = [f"image{number}" for number in range(10)]
    found = [
        Regions(np.sort(rng.uniform(0, 99, (m, 4))), rng.normal(size=(m, 5)).astype(np.float32))
        for m in rng.integers(2, 5, 10)
    ]
    write_store(tmp_path / "store.h5", zip(images, found, strict=True), 10, 4, "test")
    tokens = [rng.integers(20, size=n).tolist() for n in rng.integers(1, 7, 40)]
    return Examples(tokens, images * 4, RegionStore(tmp_path / "store.h5"))


@pytest.fixture
def loopback(monkeypatch):
    """Options that keep torchrun, and gloo under it, on the loopback interface."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"--master-addr=127.0.0.1 --master-port={probe.getsockname()[1]}"


@pytest.fixture
def cliora(capsys):
    """Runs the command in this process. Returns its JSON lines, or with `fails` its standard error."""

    def run(*arguments, fails=False, raw=False):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert status == int(fails), err
        return err if fails else out if raw else [json.loads(line) for line in out.splitlines()]

    return run


@pytest.fixture
def run_python():
    def run(code, *arguments, env=None):
        command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
        environment = os.environ | (env or {})
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)

    return run


@pytest.fixture
def small_features():
    """Gives a corpus features of its own, so that no detector is needed."""

    def write(folder, seed=0):
        (folder / "det_feats").mkdir()
        rng = np.random.default_rng(seed)
        for image in sorted((folder / "images").iterdir()):
            rows = np.hstack([rng.normal(size=(3, 10)), np.sort(rng.uniform(0, 128, (3, 4)))])
            np.save(folder / "det_feats" / f"{image.stem}.npy", rows)

    return write


@pytest.fixture
def compile_paper():
    """Compiles a paper.tex, refuses any error or overfull box, and returns the text of its PDF."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")) and not os.environ.get("CI"):
        pytest.skip("needs pdflatex and pdftotext; docs/figures.md names the packages")

    def run(path):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", path.name]
        done = subprocess.run(command, cwd=path.parent, capture_output=True, timeout=300, check=False)
        log = done.stdout.decode(errors="replace")
        assert done.returncode == 0, log[-2000:]
        assert not [line for line in log.splitlines() if "Overfull" in line or "too large" in line]
        return subprocess.check_output(["pdftotext", "-layout", path.with_suffix(".pdf"), "-"], text=True)

    return run
