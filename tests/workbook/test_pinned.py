"""The whole pipeline under `quick`, from the generated scenes to the scores, gives what it gave when it was pinned.

A refactoring must pass this as it stands. After a change that is meant to move results, renew the figures with
``python tests/workbook/test_pinned.py``.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from cliora.workbook import Settings, Study

PINNED = Path(__file__).parents[1] / "fixtures" / "pinned.json"
RATES = {"diora_rate": 5e-3, "cliora_rate": 2e-3}
CASES = {
    "plus": (("diora_plus", "cliora_plus", "geometry"), {}),
    "default": (("diora", "cliora", "flf", "slf", "global", "none", "language", "shuffled"), {}),
    "released": (("diora", "cliora"), {"formulation": "released"}),
    "printed": (("diora",), {"formulation": "printed"}),  # its CLIORA divides by a score near zero, and is chaotic
    "comparison": (("cpcfg", "vcpcfg", "vgnsl", "maf_star", "maf"), {}),
}


def outcome(case, out, artefacts=None):
    """Each system's losses in training and on validation, and its validation scores."""
    names, given = CASES[case]
    study = Study(Settings(preset="quick", out=out, artefacts=artefacts, device="cpu", **RATES, **given))
    found = []
    for name in names:
        rows = study.train(name)
        rows = rows[(rows.split == "val") & rows.metric.isin(["corpus_f1", "grounding_accuracy", "ccrr"])]
        (epoch,) = study.checkpoint(name).record["history"]
        scores = dict(zip(rows.metric, rows.value, strict=True))
        losses = {key: x for key, x in epoch.items() if key.startswith(("train_", "val_")) and key[4:] not in scores}
        found.append({"losses": losses, "scores": scores})
    return found


@pytest.mark.parametrize("case", CASES)
def test_the_pipeline_gives_what_was_pinned(case, tmp_path, quick_artefacts):
    pinned = json.loads(PINNED.read_text())[case]
    for name, found, expected in zip(CASES[case][0], outcome(case, tmp_path, quick_artefacts), pinned, strict=True):
        tolerance = 1e-2 if case == "plus" else 3e-4  # the teacher's EM magnifies rounding
        assert found["losses"] == pytest.approx(expected["losses"], rel=tolerance, abs=1e-5), name
        assert found["scores"].keys() == expected["scores"].keys(), name
        for metric, value in expected["scores"].items():  # like things tie, and rounding chooses among their regions
            assert found["scores"][metric] == pytest.approx(value, abs=1 if metric == "corpus_f1" else 3), name


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        PINNED.write_text(json.dumps({case: outcome(case, folder) for case in CASES}, indent=1) + "\n")
