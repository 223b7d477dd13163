"""The explorer's controls."""

from datetime import datetime

import pytest

from cliora.apply.explorer import mistakes
from cliora.workbook import Explorer, Settings, Study


def test_the_explorers_controls(tmp_path):
    study = Study(Settings(preset="quick", out=tmp_path, train_captions=60, dim=8))
    study.train("cliora")
    explorer, captions, parses = Explorer(study), study.corpus.splits["val"], study.parses("cliora")
    assert (explorer.first.value, explorer.second.value) == ("cliora", "diora")

    explorer.failure.index = 1
    worst = explorer.example.value
    assert mistakes(captions[worst], parses[worst]) == max(map(mistakes, captions, parses))
    assert explorer.parsed[0].spans == parses[worst].spans and explorer.parsed[1].boxes is None
    explorer.example.value = (worst + 1) % len(captions)
    assert explorer.failure.label == "the first system's failures"

    explorer.caption.value = r"A $\x$ <b> circle."
    assert explorer.parsed[0].caption.tree is None and len(explorer.parsed[0].boxes) == len(explorer.node.options)
    before = explorer.view.value
    explorer.node.index = len(explorer.node.options) - 1
    assert explorer.view.value != before and sum(explorer.parsed[0].attention[0, 1]) == pytest.approx(1)

    before = explorer.view.value
    file = {
        "name": "<i>.png",
        "type": "image/png",
        "size": 2,
        "content": memoryview(b"no"),
        "last_modified": datetime.now(),
    }
    explorer.upload.value = (file,)
    assert "&lt;i&gt;.png: cannot be read" in explorer.message.value and explorer.view.value == before
