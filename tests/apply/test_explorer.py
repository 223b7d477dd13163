"""The explorer's controls, from Python. test_explorer_browser.py has what needs a browser."""

import io
import queue
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_hex
from PIL import Image

from cliora import InputError, Parse
from cliora.apply import Explorer, ParsedCaption
from cliora.apply.explorer_widgets import describe, find_mistakes
from cliora.corpus import Caption
from cliora.corpus.types import Constituent, Phrase
from cliora.systems import load_systems
from cliora.workbook import Settings, Study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study(Settings(preset="quick", out=tmp_path_factory.mktemp("explorer"), train_captions=60, dim=8))
    study.train("cliora")
    return study


@pytest.fixture(autouse=True)
def no_detector(monkeypatch):
    monkeypatch.setattr("cliora.apply.explorer_systems.extractor_named", lambda *_, **__: None)


@pytest.fixture
def explorer(study):
    return Explorer(study)


def file(name, content):
    return ({"name": name, "size": len(content), "content": content},)


def test_the_explorers_controls(explorer, study):
    captions, parses = study.corpus.splits["val"], study.parses("cliora")
    assert (explorer.first.value, explorer.second.value) == ("cliora", "diora")

    explorer.failure.index = 1
    worst = explorer.example.value
    counts = [len(find_mistakes(*pair)) for pair in zip(captions, parses, strict=True)]
    assert counts[worst] == max(counts)
    assert explorer.parsed[0].spans == parses[worst].spans and explorer.parsed[1].boxes is None
    explorer.example.value = (worst + 1) % len(captions)
    assert explorer.failure.label == "the worst captions of CLIORA"

    explorer.caption.value = r"A $\x$ <b> circle."
    assert explorer.parsed[0].caption.tree is None and len(explorer.parsed[0].boxes) == len(explorer.node.options)
    before = explorer.view.value
    explorer.node.index = len(explorer.node.options) - 1
    assert explorer.view.value != before and sum(explorer.parsed[0].attention[0, 1]) == pytest.approx(1)

    before = explorer.view.value
    explorer.upload.value = file("<i>.png", b"no")
    assert "&lt;i&gt;.png: cannot be read" in explorer.message.value and explorer.view.value == before
    assert Image.open(io.BytesIO(before)).format == "PNG"


def test_an_error_stays_and_the_old_parse_keeps_its_own_title(explorer):
    explorer.first.value = "shipped"
    explorer.caption.value = ""
    explorer.first.value = "diora"
    explorer.node.index = 0
    assert "has no words" in explorer.message.value and explorer._live.stale
    assert explorer._live.rows[0]["title"] == "CLIORA+ (shipped)"
    assert explorer.figure().texts[0].get_text().startswith("CLIORA+ (shipped)")
    explorer.caption.value = "a star"
    assert not explorer.message.value and not explorer._live.stale and explorer._live.rows[0]["title"] == "DIORA"


def test_a_fault_in_a_users_parser_is_shown_and_raised(explorer, monkeypatch):
    monkeypatch.setattr("cliora.apply.explorer.apply_all", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        explorer.caption.value = "a star"
    assert "ZeroDivisionError: division by zero" in explorer.message.value


def test_the_same_photograph_can_be_given_again(explorer):
    Image.new("RGB", (30, 20)).save(png := io.BytesIO(), "png")
    for example in (1, 2):
        explorer.upload.value = file("a.png", png.getvalue())
        assert "Type a caption" in explorer.message.value and not explorer.caption.value and not explorer.parsed
        with pytest.raises(InputError, match="give the photograph a caption"):
            explorer.figure()
        explorer.caption.value = "a star"
        assert explorer.parsed[0].picture.size == (30, 20) and explorer.first.value == "shipped"
        explorer.example.value = example
        assert explorer.parsed[0].picture.size != (30, 20)


def test_repeated_words_are_told_apart_and_any_span_can_be_selected(explorer):
    explorer.caption.value = "the star near the cross"
    labels = [label for label, _ in explorer.node.options]
    assert len(set(labels)) == len(labels) and {"the (word 1)", "the (word 4)", "star"} <= set(labels)
    off_tree = next(span for span in ((0, 2), (1, 3)) if span not in explorer.parsed[0].spans)
    explorer._live.selected = list(off_tree)
    assert explorer.node.value == off_tree
    explorer.node.value = (3, 4)
    explorer.second.value = "shipped"
    assert explorer._live.selected == [3, 4] and len(explorer.node.options) == 9


def test_every_counted_mistake_is_drawn(explorer):
    for label, index in explorer.failure.options[1:]:
        explorer.failure.value = index
        assert len(explorer._live.rows[0]["mistakes"]) == int(label.split()[0]) > 0


def test_the_still_shows_attention_unless_it_is_a_guess(explorer):
    explorer.failure.index = 1
    explorer.caption.value = "the star zorblatt"
    assert explorer.failure.index == 0
    for node, word, layers in (((1, 2), "star", 2), ((2, 3), "zorblatt", 1)):
        explorer.node.value = node
        figure = explorer.figure()
        assert figure.texts[0].get_text() == f"CLIORA (selected: “{word}”)"
        assert [len(axes.images) for axes in figure.axes[::2]] == [layers, 1]


def test_the_shipped_models_list_has_its_boxes_where_the_corpus_has_its_features(study, monkeypatch):
    monkeypatch.setattr("cliora.apply.explorer_systems.load_parser", lambda _: study.checkpoint("cliora"))
    explorer = Explorer(study)
    expected = explorer.failure.options[1:]
    explorer.first.value = "shipped"
    assert explorer.failure.options[1:] == expected and "text alone" not in explorer.failure.label


def test_back_leads_through_the_examples_and_out_of_every_other_state(explorer):
    def controls():
        return [x.value for x in (explorer.example, explorer.failure, explorer.first, explorer.node, explorer.caption)]

    Image.new("RGB", (30, 20)).save(png := io.BytesIO(), "png")
    start = controls()
    assert explorer.back.disabled
    explorer.failure.value = next(index for _, index in explorer.failure.options[2:] if index != start[0])
    explorer.node.index = 0
    listed = controls()
    photographs = [(explorer.upload, file("a.png", content)) for content in (png.getvalue(), b"no")]
    for control, value in (*photographs, (explorer.caption, "a star"), (explorer.caption, "")):
        control.value = value
        explorer.back.click()
        assert controls() == listed and explorer.parsed[0].caption.tree and not explorer._live.stale
    explorer.back.click()
    assert controls() == start and explorer.back.disabled


def test_every_typed_tag_is_text(explorer):
    explorer.caption.value = "a <b>star</b> <blink>x</blink><br> &lt;i&gt; <unk>"
    assert explorer.parsed[0].tokens == ("a", "b", "star", "b", "blink", "x", "blink", "br", "i", "<unk>")


def test_a_saved_figure_has_the_screens_boxes_and_colours(explorer):
    explorer.failure.index = 1
    row = explorer._live.rows[0]
    mistake = next(own for own in row["mistakes"] if own["box"])
    explorer._live.set_state({"selected": list(mistake["span"]), "wrong_box": True})
    drawn = [
        (tuple(x.get_bbox().extents.round(2)), to_hex(x.get_edgecolor())) for x in explorer.figure(0).axes[0].patches
    ]
    screen = [(x["box"], x["colour"]) for x in row["nodes"] if x["colour"]]
    screen += [(x["box"], "#d7303a") for x in row["mistakes"] if x["box"]] + [(mistake["reference"], "#19d36b")]
    screen = [(tuple(np.round(box, 2)), colour) for box, colour in screen]
    assert {own for own in drawn if own[1] not in ("#ffffff", "#000000")} == set(screen) and drawn[-1] == screen[-1]


def test_a_slow_step_says_what_it_is_and_how_far_the_download_is(explorer, monkeypatch, tmp_path):
    (blobs := tmp_path / "models--google--owlvit-base-patch32" / "blobs").mkdir(parents=True)
    (blobs / "weights.incomplete").write_bytes(bytes(3_000_000))
    said = queue.Queue()
    explorer.first.value = "shipped"
    explorer.message.observe(lambda change: said.put(change.new), "value")

    def load(*_):
        assert re.fullmatch(
            r"Step 1 of 2: loading the detector of CLIORA\+ .* s, 3 of 613 MB downloaded", said.get(timeout=60)
        )

    monkeypatch.setattr("cliora.apply.explorer_systems.HF_HUB_CACHE", tmp_path)
    monkeypatch.setattr("cliora.apply.explorer_systems.extractor_named", load)
    explorer.example.value += 1


def test_a_wrong_box_off_the_tree_and_the_boxes_of_an_unknown_word():
    left, right = (0, 0, 10, 10), (20, 0, 30, 10)
    caption = Caption(("a", "dog", "zorbs"), tree=(Constituent((0, 2), "NP"),), phrases=(Phrase((0, 2), (left,)),))
    spans = (0, 3), (0, 1), (1, 3), (1, 2), (2, 3)
    parse = Parse(spans, (right,) * 5, (right,) * 3, (1, 2, 3), unknown=(2,))
    row = describe("mine", ParsedCaption(caption, parse), None)
    drawn = [(each["span"], each["box"], each["reference"], each["lane"]) for each in row["mistakes"]]
    assert drawn == [((0, 2), None, None, 0), ((0, 2), right, left, 1)]
    assert row["summary"] == "1 missed constituent · 1 wrong box · does not know “zorbs”"
    assert [node["span"] for node in row["nodes"] if node["guess"]] == [(0, 3), (1, 3), (2, 3)]
    assert [node["span"] for node in row["nodes"] if node["crosses"]] == [(1, 3)]


def test_a_users_own_parser_and_extractor(study):
    examples = Path(__file__).parents[2] / "examples"
    study = Study(study.settings)
    study.train(*load_systems(examples / "own_parser.py"), *load_systems(examples / "own_extractor.py"))
    explorer = Explorer(study)
    explorer.first.label, explorer.second.label = "CLIORA, grid", "Bigram surprisal"
    for own, control in zip(explorer.parsed, (explorer.first, explorer.second), strict=True):
        scored = study.parses(control.value)[0]
        assert (own.spans, own.boxes) == (scored.spans, scored.boxes)

    Image.new("RGB", (40, 80)).save(png := io.BytesIO(), "png")
    explorer.second.value = explorer.first.value
    explorer.upload.value = file("a.png", png.getvalue())
    explorer.caption.value = "a star"
    assert explorer.parsed[1].regions.boxes[5].tolist() == [10, 20, 20, 40]  # the grid's second row and column


def test_both_models_are_offered_once_they_are_trained(study):
    study.train("cliora_plus")
    labels = [label for label, _ in Explorer(study).first.options]
    assert labels[:4] == ["CLIORA", "DIORA", "CLIORA+", "DIORA+"] and labels[-1] == "CLIORA+ (shipped)"


def test_saving_from_python(explorer, tmp_path):
    explorer.caption.value = "a star_fish"
    explorer.save(tmp_path / "new" / "a.PDF", row=1)
    assert (tmp_path / "new" / "a.PDF").read_bytes().startswith(b"%PDF")
    explorer.save(tmp_path / "a.tex")
    assert r"[{star\_fish}]" in (tmp_path / "a.tex").read_text()
    with pytest.raises(InputError, match=r"a\.doc: the name must end in \.png"):
        explorer.save(tmp_path / "a.doc")
