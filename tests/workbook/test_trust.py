"""A table shows what its parameters ask for, and nothing stale is reused or left standing."""

import re
import shutil

import pytest
import torch
from PIL import Image

from cliora import InputError, figures
from cliora.comparison import CompoundPcfg
from cliora.evaluation import read_results
from cliora.figures.style import save_text
from cliora.models import Cliora
from cliora.models import cliora as cliora_module
from cliora.regions import BlobExtractor
from cliora.systems import SYSTEMS
from cliora.vlgrammar.objects import write_objects
from cliora.workbook import PartStudy, Settings, Study
from cliora.workbook.inputs import Inputs


@pytest.fixture
def study(study):
    return lambda **given: study(**{"max_length": 8} | given)


def ablate(own):
    names = ["diora", "cliora", *own.settings.ablations]
    own.train(*names)
    if "continued" in names:
        own.record_gains(names, "continued")
    return figures.paper_tables(own.report())["table4"]


def test_a_table_shows_the_rows_and_seeds_that_were_asked_for(study):
    first = study(ablations="flf,slf,flf_slf,continued")
    ablate(first)
    for seeds, named in (("0,1", "seeds 0, 1"), ("2", "seed 2")):
        table = ablate(own := study(ablations="flf,slf", seeds=seeds))
        assert [row[0] for row in table.rows] == ["DIORA", "FLF", "SLF"]
        assert named in table.caption and "quick" in table.caption
        asked = read_results(own.settings.out_folder).query("split == 'test' and metric == 'corpus_f1'")
        asked = asked[asked.variant.str.endswith("+flf") & asked.seed.isin(own.settings.seeds)]
        assert any(cell.startswith(f"{asked.value.mean():.1f}") for cell in table.rows[1])
    # A row that lacks an asked seed is left out, and rows that share none are never set side by side.
    report = first.settings.replace(seeds="0,1").report()
    assert set(report.paired(report.rows(["flf", "flf_slf"])).name) == {"flf"}
    study(seeds=5).train("global")
    report = figures.Report(first.settings.out_folder, first.settings.variant)
    assert set(report.paired(report.rows(["flf_slf", "global"])).name) == {"flf_slf"}


def test_a_gain_stands_only_beside_its_own_scores(study):
    (own := study()).record_gains(["flf"], "continued")
    own.record_gains(["flf"], "diora")
    assert own.report().gain("flf", "continued", "test") and own.report().gain("flf", "diora", "test")
    (other := study(seeds=5)).train("flf", "continued")
    assert other.report().gain("flf", "continued", "test") is None
    assert "[" not in figures.paper_tables(other.report())["table4"].markdown()


def test_another_preset_is_named_and_moves_only_its_own_topic(study, tmp_path):
    (own := study()).train("diora")
    with pytest.raises(InputError, match="are of the preset quick, not laptop"):
        own.settings.replace(preset="laptop").report()
    captions, parts = read_results(tmp_path / "out"), tmp_path / "parts"
    for preset in ("laptop", "quick"):
        shutil.rmtree(parts, ignore_errors=True)
        write_objects(parts, "bag", 4, 2)
        PartStudy(Settings(preset=preset, out=tmp_path / "out", parts=parts, categories="bag")).train()
    results = read_results(tmp_path / "out")
    assert results[results.corpus == "tiny"].reset_index(drop=True).equals(captions)
    assert set(read_results(next((tmp_path / "out" / "earlier").iterdir())).corpus) == {"bag"}


@pytest.fixture
def from_pixels(scenes, tmp_path, monkeypatch):
    """Studies that extract their regions, and the sizes of the batches that were extracted."""
    seen = []

    class Counting(BlobExtractor):
        def __init__(self, *_):
            pass

        def __call__(self, images, count):
            seen.append(len(images))
            return super().__call__(images, count)

    monkeypatch.setattr("cliora.workbook.corpus_inputs.OwlVitExtractor", Counting)
    settings = Settings(data=scenes, out=tmp_path / "out", preset="quick", word_vectors="contexts", dim=8, max_length=8)
    return lambda: Study(settings), seen


def test_one_changed_photograph_is_extracted_again_and_its_rows_are_put_away(from_pixels, scenes, tmp_path):
    make, seen = from_pixels
    (own := make()).train("cliora", "flf")
    own.record_region_bounds()
    figure = save_text("drawn from the old rows", tmp_path / "out", "ablations.pdf")
    (tmp_path / "out" / "notes.md").write_text("the user's")
    before, extracted = own.regions["train00003"], sum(seen)
    Image.open(path := scenes / "images" / "train00003.png").rotate(90).save(path)

    own = make()
    assert set(own.stale().values()) == {"the photographs"}
    own.train("diora")
    assert set(read_results(tmp_path / "out").system) == {"diora"} and read_results(tmp_path / "out", "bounds").empty
    assert [path.name[:5] for path in tmp_path.glob("out/models/*.safetensors")] == ["diora"]
    (shelf,) = (tmp_path / "out" / "earlier").iterdir()
    assert read_results(shelf).variant.nunique() == 2 and len(list(shelf.glob("models/cliora*"))) == 1
    assert (shelf / figure.name).exists() and not figure.exists() and (tmp_path / "out" / "notes.md").exists()
    assert own.regions["train00003"].boxes.tolist() != before.boxes.tolist() and sum(seen) == extracted + 1


def test_an_edited_extractor_extracts_again(from_pixels, monkeypatch):
    make, _ = from_pixels
    before = make().regions
    monkeypatch.setattr("cliora.regions.blobs._HUES", 6)
    assert make().regions.feature_dim == before.feature_dim - 6


def test_a_changed_caption_puts_away_rows_and_models(study, scenes, tmp_path):
    study().train("cliora")
    (path := scenes / "Sentences" / "train00000.txt").write_text(path.read_text() + "a new caption\n")
    own = study()
    assert "every row" in own.stale()
    own.train("diora")
    assert set(read_results(tmp_path / "out").system) == {"diora"} and not list(tmp_path.glob("out/models/cliora*"))


@pytest.mark.parametrize(
    ("owner", "name", "patch", "stale"),
    [
        (Cliora, "fuse", lambda self, vectors, context, mask: vectors, {"cliora"}),
        (cliora_module, "image_cross_entropy", lambda similarity, *_: similarity.mean(), {"cliora"}),
        (CompoundPcfg, "known", lambda self, tokens: tokens * 0, {"cpcfg"}),
        (Inputs, "captions", lambda self, split, **_: self.corpus.splits[split], {"cliora", "cpcfg"}),
    ],
)
def test_patched_code_is_another_run_and_leaves_the_rest_fresh(study, monkeypatch, tmp_path, owner, name, patch, stale):
    (own := study()).train("cliora", "cpcfg")
    weights = own.model("cliora").state_dict()
    with monkeypatch.context() as patched:
        patched.setattr(owner, name, patch)
        assert {system for system in ("cliora", "cpcfg") if not own.is_trained(system)} == stale
        own.train("diora")
        assert {"cliora", "cpcfg"} - set(read_results(tmp_path / "out").system) == stale
        own.train("cliora")
    torch.testing.assert_close(own.model("cliora").state_dict(), weights, atol=0, rtol=0)


def test_a_redefined_system_never_pools_its_seeds_with_the_old_one(study):
    study(seeds="0,1").train(SYSTEMS["cliora"].vary("weak", gamma=0.1))
    results = (own := study(seeds=0)).train(SYSTEMS["cliora"].vary("weak", gamma=0.2))
    assert set(read_results(own.settings.out_folder).query("system == 'cliora'").seed) == set(results.seed) == {0}


def test_an_edited_subclass_moves_only_its_own_row(study, tmp_path, caplog, monkeypatch):
    class Mine(Cliora):
        def fuse(self, vectors, context, mask):
            return vectors

    (own := study()).compare(SYSTEMS["cliora"].vary("mine", model=Mine))
    table, out = save_text("the paper's rows", tmp_path / "out", "table1.md"), tmp_path / "out"
    before = read_results(out)
    monkeypatch.setattr(Mine, "fuse", lambda self, vectors, context, mask: -vectors)
    monkeypatch.setattr("cliora.progress.log.propagate", True)
    own.compare(SYSTEMS["cliora"].vary("mine", model=Mine))
    (shelf,) = (out / "earlier").iterdir()
    assert read_results(shelf).equals(before[before.variant.str.contains("mine")].reset_index(drop=True))
    assert table.exists() and ["mine" in path.name for path in shelf.glob("models/*")] == [True]
    assert re.search(r"a change to the code of mine: tiny/cliora/\S*mine\S*\. Draw again", caplog.text)
