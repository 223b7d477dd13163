"""The comparison systems, the additions and VLGrammar, as the workbook runs them."""

import numpy as np
import pytest

from cliora import InputError
from cliora.corpus.vectors import DEFAULT_MODEL, sentence_vectors
from cliora.evaluation import read_results
from cliora.figures import Report, paper_tables
from cliora.figures.report import plain_variant
from cliora.models import Cliora
from cliora.systems import SYSTEMS
from cliora.systems.catalogue import ADDITIONS, PART_SYSTEMS
from cliora.vlgrammar.objects import write_objects
from cliora.vlgrammar.scores import tree_scores
from cliora.vlgrammar.tables import part_tables
from cliora.workbook import PartStudy, Settings


def test_figures_and_settings_name_every_row_alike():
    settings = Settings(data="corpus")
    identities = {(system.system, settings.variant(name)) for name, system in SYSTEMS.items()}
    assert identities == {(SYSTEMS[name].system, plain_variant(name)) for name in SYSTEMS}
    assert len(identities) == len(SYSTEMS)


def test_a_setting_renames_only_the_systems_that_it_acts_on():
    settings = Settings(data="corpus", dim=9, comparison_epochs=7, train_images=50)
    assert [settings.variant(name) for name in ("diora", "cpcfg", "vgnsl", "no_prior")] == [
        "dim=9",
        "comparison_epochs=7",
        "comparison_epochs=7+train_images=50",
        "dim=9+train_images=50+no_prior",
    ]


def test_only_maf_is_given_phrases(study):
    own, names = study(), SYSTEMS.keys() - PART_SYSTEMS.keys() - {"cpcfg_encoder"}
    assert [name for name in names if own.task.examples_of(own._run(name, 0), "train").phrases is not None] == ["maf"]


def test_train_images_limits_the_image_stages_only(study):
    limited = study(train_images=4)
    assert (len(limited.examples("train")), len(limited.examples("train", regions=True))) == (36, 12)
    assert len(limited.regions) == 4 + 3 + 3
    control, ablation = (limited.task.examples_of(limited._run(name, 0), "train") for name in ("continued", "flf"))
    assert control.tokens == ablation.tokens and control.regions is None  # so both take the same steps


def test_each_addition_can_be_left_out(study):
    own = study(max_length=8)
    own.record_gains(list(ADDITIONS), "cliora_plus")
    table = paper_tables(own.report())["plus"]
    assert [row[0] for row in table.rows] == ["CLIORA+", *(system.label for system in ADDITIONS.values())]
    assert "Gain over CLIORA+" in table.header
    assert own.model("no_teacher").teacher is None and own.model("cliora_plus").teacher.is_fitted
    # Two only decode differently, and three need a warm start of their own.
    assert len(list(own.settings.artefact_folder.glob("*/model.safetensors"))) == 2 + len(ADDITIONS) - 2 + 3
    by_length = {}
    for parse in own.parses("untrained", "val") + own.parses("untrained", "test"):  # it cannot see the words
        assert by_length.setdefault(len(parse.spans), parse.spans) == parse.spans


@pytest.mark.parametrize(
    ("given", "names", "rates"),
    [
        ({}, ("diora_plus", "cliora_plus"), [5e-3, 2e-3]),
        ({"formulation": "released"}, ("diora_plus", "cliora_plus"), [5e-3, 2e-3]),
        ({"formulation": "released"}, ("diora", "cliora"), [5e-2, 1e-5]),
        ({"formulation": "released", "diora_rate": 0.3}, ("diora", "cliora"), [0.3, 1e-5]),
        ({"formulation": "released", "preset": "paper"}, ("diora", "cliora"), [5e-4, 1e-5]),
    ],
)
def test_the_release_trains_at_rates_that_suit_it(given, names, rates):
    assert [SYSTEMS[name].plan(Settings(data="x", **given)).schedule["rate"] for name in names] == rates


def test_combined_rows_and_intervals_agree_with_their_parts(study):
    own = study(seeds="0,1")
    own.train("diora", "cliora", "continued", "maf_star", "cpcfg")
    own.record_ccrr_baseline()
    own.record_gains(["cliora"], "continued")
    own.record_gains(["cliora"], "diora_maf_star")
    members = own.record_ensemble()
    report = Report(own.settings.out_folder, own.settings.variant)

    def value(name, metric="corpus_f1", table="results"):
        return report.rows([name], table, split="val", metric=metric).value.to_numpy()

    assert (value("diora_maf_star") == value("diora")).all()
    assert (value("diora_maf_star", "grounding_accuracy") == value("maf_star", "grounding_accuracy")).all()
    assert report.gain("cliora", "continued", "val")["gain"] == pytest.approx(
        (value("cliora") - value("continued")).mean(), abs=1e-3
    )
    assert members and value("ensemble") >= max(*value("cliora"), *value("diora"), *value("cpcfg"))
    table = paper_tables(report)["table1"]
    assert [row[0] for row in table.rows] == ["C-PCFG", "DIORA", "CLIORA", "Ensemble"]  # this corpus has no quotes
    assert "Gain over extra steps" in paper_tables(report)["table6"].header
    assert "Gain over DIORA + MAF*" in paper_tables(report)["table3"].header


def test_a_pcfg_that_reads_an_encoder_parses_alike_from_its_file(real_data, study, scenes, cliora):
    own = study()
    parses = own.parses("cpcfg_encoder")
    (path,) = own.settings.artefact_folder.glob("cpcfg_encoder-*/model.safetensors")
    lines = cliora("parse", scenes, "--split", "val", "--model", path)
    assert [tuple(map(tuple, line["spans"])) for line in lines] == [parse.spans for parse in parses]
    dog, puppy, bank = sentence_vectors([["a", "dog", "runs"], ["a", "puppy", "is", "running"], ["tax"]], DEFAULT_MODEL)
    assert np.corrcoef(dog, puppy)[0, 1] > 0.6 > np.corrcoef(dog, bank)[0, 1]


def test_every_part_system_trains_and_shares_one_clustering(tmp_path):
    parts = PartStudy(Settings(preset="quick", out=tmp_path, categories="bag"))
    results = parts.train(*PART_SYSTEMS)
    sides = results.groupby(["system", "variant"]).metric.agg(lambda names: {name.split("_")[0] for name in names})
    assert sides["lpcfg", "default"] == {"language"} and sides["vpcfg", "default"] == {"vision", "clustering"}
    assert sides["lpcfg", "grounded"] == {"language", "retrieval"} and len(sides) == 6
    assert len(list((tmp_path / "artefacts").glob("scan-*"))) == 1
    tables = part_tables(Report(tmp_path))
    assert tables["parts_trees"].header == ("Trees", "Bag C", "Bag I") and "generated" in tables["parts_trees"].caption
    assert ("Vision: VLG on PartIt (quoted)", "91.3 ± 2.9", "96.9 ± 0.8") in tables["parts_trees"].rows


def test_a_users_objects_train_on_one_category_and_test_on_another(study, tmp_path):
    study().record_baselines()
    for category in ("bag", "bed"):
        write_objects(tmp_path / "partit_data", category, 10, 4)
    (tmp_path / "partit_data" / "2.bed" / "test" / "3" / "vis_spans.txt").write_text("[]")
    settings = Settings(preset="quick", out=tmp_path / "out", parts=tmp_path, categories="bed", trained_on="bag")
    results = (parts := PartStudy(settings)).train("vlgrammar")
    assert set(zip(results.corpus, results.variant, strict=True)) == {("bed", "trained_on=bag")}
    assert parts.model("vlgrammar", "bed").config.clusters == 3
    assert "2.bed/test/3" in (tmp_path / "out" / "skipped_objects.txt").read_text()
    assert set(read_results(tmp_path / "out").corpus) == {"tiny", "bed"} and Report(tmp_path / "out").corpus == "tiny"
    with pytest.raises(InputError, match=r"0\.chair.train: no such folder"):
        PartStudy(Settings(out=tmp_path / "out", parts=tmp_path))


def test_a_model_of_two_categories_is_scored_on_each_of_them(tmp_path):
    study = PartStudy(Settings(preset="quick", out=tmp_path, categories="bed,bag", trained_on="bed,bag"))
    rows = study.train("lpcfg").set_index(["corpus", "split", "metric"]).value
    for category in ("bed", "bag"):
        things, model = study.objects[category]["test"], study.model("lpcfg", category)
        batches = study.serve(category, things).batches()
        parses = [parse for own in batches for parse in model.parse_words(own.tokens, own.lengths)]
        expected = tree_scores("language", [thing.words for thing in things], parses)
        assert {metric: rows[category, "test", metric] for metric in expected} == pytest.approx(expected, abs=1e-3)


def test_the_papers_model_is_helped_without_training_again(study, models):
    class Own(Cliora):
        pass

    own, helped = study(), study(decoding="helped")
    for system in ("cliora", SYSTEMS["cliora"].vary("mine", model=Own)):
        own.train(system)
        before = models()
        assert all("helped" in variant for variant in helped.train(system).variant) and models() == before
        for parse in helped.parses(system):  # a phrase has its last word's box
            assert parse.ground((0, 2)) == parse.word_boxes[1]
    assert isinstance(helped.model("mine"), Own)
