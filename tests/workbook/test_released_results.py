"""Under `quick` and `english`, every system gives the validation loss and scores that the release gave."""

import pandas as pd
import pytest

from cliora.evaluation import read_results
from cliora.workbook import PartStudy, Settings, Study


def test_every_system_gives_the_results_of_the_release(fixtures, quick_artefacts, tmp_path):
    settings = Settings(preset="quick", out=tmp_path, artefacts=quick_artefacts, ingredients="all", device="cpu")
    study = Study(settings.replace(formulation="english"))
    study.record_baselines()
    study.train("diora", "cliora", *settings.ablations, *study.comparisons(), *study.ingredients()[:-1])
    study.record_ccrr_baseline()
    PartStudy(settings).train("vlgrammar", "lpcfg", "vpcfg", "lpcfg_grounded", "vpcfg_grounded", "no_scan")

    results = read_results(tmp_path)
    rows = pd.concat([results[results.split == "val"], read_results(tmp_path, "curves")])
    rows["variant"] = rows.variant.replace("english", "default").str.removeprefix("english+")
    found = rows.set_index(["system", "variant", "metric"]).value.to_dict()
    released = pd.read_csv(fixtures / "released" / "quick.csv").set_index(["system", "variant", "metric"]).value
    losses = {key: value for key, value in released.items() if key[2] == "val_loss"}
    assert {key: found[key] for key in losses} == pytest.approx(losses, rel=0.02)
    # Rounding differs between machines, and settles ties between trees and between regions. The objects' validation
    # split holds only two, so their scores are not compared.
    for metrics, points in ((["corpus_f1"], 3), (["grounding_accuracy", "ccrr"], 7)):
        scores = {key: value for key, value in released.items() if key[2] in metrics}
        assert {key: found[key] for key in scores} == pytest.approx(scores, abs=points)
    assert set(released.index) <= set(found)
