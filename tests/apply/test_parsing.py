"""`cliora parse`."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from cliora import InputError, parse
from cliora.apply import command as parse_command
from cliora.cli import main
from cliora.corpus import Vocabulary, load_corpus
from cliora.evaluation import protocol
from cliora.models import Checkpoint, load_checkpoint, save_checkpoint
from cliora.regions import BlobExtractor, extract_regions
from cliora.systems import load_systems

WORDS = ("<unk>", *"abcdefghijklmnopqrs")


def test_one_line_a_caption_in_input_order(model, cliora, tmp_path):
    (tmp_path / "captions.txt").write_text("A b, c unknown!\n...\n\nd\n" + "e " * 90)
    lines = cliora("parse", tmp_path / "captions.txt", "--model", model)
    assert [line["tokens"] for line in lines] == [["a", "b", "c", "unknown"], [], ["d"], ["e"] * 90]
    assert [len(line["spans"]) for line in lines] == [7, 0, 1, 179]
    assert lines[2] == {"image": None, "tokens": ["d"], "spans": [[0, 1]]}


def test_boxes_are_in_the_photographs_pixels(model, cliora, tmp_path):
    image = Image.new("RGB", (3200, 640), "white")
    image.paste("red", (800, 160, 1600, 320))
    image.save(tmp_path / "wide.png")
    (tmp_path / "captions.csv").write_text("image,caption\nwide,a b c d e f\nlost.jpg,a b\n")
    line, lost = cliora("parse", tmp_path / "captions.csv", "--model", model, "--images", tmp_path)
    assert "boxes" not in lost and len(lost["spans"]) == 3
    assert len(line["boxes"]) == len(line["spans"]) == 11
    for box in line["boxes"]:
        assert box == [0, 0, 3200, 640] or box == pytest.approx([800, 160, 1600, 320], abs=25)


@pytest.fixture
def scene_model(model, scenes):
    """`model`, with the scenes' commonest words."""
    words = Vocabulary.build(load_corpus(scenes).splits["val"], 20, min_count=1).words
    save_checkpoint(replace(load_checkpoint(model), words=words), model)


@pytest.mark.usefixtures("scene_model")
def test_parses_can_be_scored(model, cliora, scenes, tmp_path):
    scores = []
    for form in ("json", "brackets"):
        text = cliora("parse", scenes, "--split", "val", "--model", model, "--format", form, raw=True)
        (tmp_path / "pred").write_text(text)
        scores += cliora("score", scenes / "trees" / "val.txt", "--pred", tmp_path / "pred")
    assert scores[0] == scores[1] and scores[0]["captions"] == 9


@pytest.mark.usefixtures("scene_model")
def test_features_of_another_extractor_are_refused(model, make_model, cliora, scenes, small_features, tmp_path):
    extract_regions(load_corpus(scenes).pictures, BlobExtractor(), tmp_path / "own.h5")
    from_store = cliora("parse", scenes, "--model", model, "--regions", tmp_path / "own.h5")
    from_pixels = cliora("parse", scenes, "--model", model, "--images", scenes / "images")
    assert from_store == from_pixels

    small_features(scenes)
    assert "trained on 83 features from blobs-1" in cliora(
        "parse", scenes, "--model", model, "--regions", scenes, fails=True
    )
    save_checkpoint(Checkpoint(make_model(feature_dim=83), WORDS, "imported/abc"), model)
    assert "(imported/abc)" in cliora("parse", scenes, "--model", model, "--images", scenes, fails=True)


def test_a_folder_of_features_may_lack_an_image(make_model, cliora, scenes, small_features, tmp_path):
    small_features(scenes)
    save_checkpoint(Checkpoint(make_model(feature_dim=10), WORDS), tmp_path / "model")
    name = next((scenes / "det_feats").iterdir()).stem
    (tmp_path / "captions.csv").write_text(f"image,caption\n{name},a b\nlost,a b\n")
    line, lost = cliora("parse", tmp_path / "captions.csv", "--model", tmp_path / "model", "--regions", scenes)
    assert len(line["boxes"]) == len(lost["spans"]) == 3 and "no features for image 'lost'" in lost["error"]


def test_a_checkpoint_of_the_release_gives_the_releases_trees(fixtures, cliora, tmp_path):
    data = np.load(fixtures / "parity" / "diora_n7.npz")
    state = {key[7:]: torch.tensor(data[key]) for key in data if key.startswith("weight/") and "embeddings" not in key}
    torch.save({"state_dict": state}, tmp_path / "model.epoch_9.pt")
    words = ["<unk>", *(f"w{index}" for index in range(1, 39)), "a"]
    (tmp_path / "dic.json").write_text(json.dumps({word: index for index, word in enumerate(words)}))
    vectors = dict(zip(words, data["weight/embed.embeddings.weight"], strict=True))
    (tmp_path / "vectors.pkl").write_bytes(pickle.dumps(vectors))
    (tmp_path / "captions.txt").write_text("\n".join(" ".join(words[i] for i in row) for row in data["tokens"]))
    command = ["parse", tmp_path / "captions.txt", "--model", tmp_path / "model.epoch_9.pt"]
    assert "--vocabulary" in cliora(*command, fails=True)
    lines = cliora(*command, "--vocabulary", tmp_path / "dic.json", "--word-vectors", tmp_path / "vectors.pkl")
    assert [sorted(s for s in line["spans"] if s[1] - s[0] > 1) for line in lines] == data["tree_spans"].tolist()
    (tmp_path / "captions.txt").write_text("A w1, w2.")
    command += ["--vocabulary", tmp_path / "dic.json", "--word-vectors", tmp_path / "vectors.pkl"]
    assert cliora(*command)[0]["tokens"] == ["a", "w1", ",", "w2", "."]
    (tmp_path / "vectors.pkl").write_bytes(pickle.dumps({"a": vectors["a"]}))
    assert "only 1 of the 40 words" in cliora(*command, fails=True)


def test_a_box_for_an_unknown_word_is_marked_in_lines_results_and_figures(model, cliora, scenes):
    image = next((scenes / "images").iterdir())
    (scenes / "own.csv").write_text(f"image,caption\n{image.name},b zorb\n{image.name},b c\n")
    line, known = cliora("parse", scenes / "own.csv", "--model", model, "--images", scenes)
    assert (line["unknown_words"], line["guesses"], len(line["boxes"])) == (["zorb"], [[0, 2], [1, 2]], 3)
    assert not {"unknown_words", "guesses"} & {*known}
    found = parse("b zorb", image, model=model)
    assert found.guesses == ((0, 2), (1, 2)) and found.parse.mirrored(2).unknown == (0,)
    figure = found.figure([(0, 1), (1, 2)])
    assert {text.get_text() for text in figure.axes[0].texts} == {"b", "zorb ?"}
    assert [patch.get_linestyle() for patch in figure.axes[0].patches].count(":") == 1
    assert parse("b zorb", model=model).guesses == ()


@pytest.mark.parametrize("flags", [[], ["--embed-unknown"]])
def test_the_english_model_refuses_another_language(flags, tmp_path, capsys):
    captions = ["犬 が 公園 を 走る 。", "猫 が 寝る 。"]
    (tmp_path / "ja.txt").write_text("\n".join(captions), "utf-8")
    assert main(["parse", str(tmp_path / "ja.txt"), *flags]) == 1
    out, error = capsys.readouterr()
    assert not out and "ja.txt: the model knows only 0 of 8 words" in error
    with pytest.raises(InputError, match="only 0 of 8 words"):
        parse(captions, embed_unknown=bool(flags))


def test_a_folders_captions_come_in_input_order(model, cliora, tmp_path):
    (tmp_path / "own").mkdir()
    rows = "image,caption,split\n1.jpg,a,test\n2.jpg,b,train\n3.jpg,c,val\n4.jpg,d,train\n5.jpg,e,test\n"
    (tmp_path / "own" / "captions.csv").write_text(rows)
    assert [line["tokens"] for line in cliora("parse", tmp_path / "own", "--model", model)] == [[w] for w in "abcde"]


def test_a_model_that_was_trained_with_punctuation_is_given_it(make_model, cliora, tmp_path):
    save_checkpoint(Checkpoint(make_model(), WORDS, record={"protocol": protocol(True)}), tmp_path / "model")
    (tmp_path / "captions.txt").write_text("A b, c.\n")
    (line,) = cliora("parse", tmp_path / "captions.txt", "--model", tmp_path / "model")
    assert line["tokens"] == [*"ab,c."] == list(parse("A b, c.", model=tmp_path / "model").tokens)


@pytest.mark.parametrize("form", ["json", "release", "brackets"])
def test_a_bad_caption_or_photograph_keeps_its_line_with_the_reason(form, model, cliora, scenes, tmp_path):
    good = next((scenes / "images").iterdir())
    (scenes / "empty.png").touch()
    (scenes / "cut.png").write_bytes(good.read_bytes()[:100])
    rows = [f"{good.name},{'a ' * 201}", f"{good.name},?!", "empty.png,a b", "cut.png,a b", ",a b", f"{good.name},a b"]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    command = "parse", tmp_path / "captions.csv", "--model", model, "--images", scenes, "--format", form
    if form == "brackets":
        assert cliora(*command, raw=True).splitlines() == ["(  )"] * 2 + ["( a b )"] * 4
        return
    *bad, last = cliora(*command)
    for line, cause in zip(bad, ("limit is 200", "no words", "empty.png", "cut.png", "no image"), strict=True):
        assert cause in line["error"] and "boxes" not in line
    assert "error" not in last and (form == "release" or len(last["boxes"]) == 3)
    assert [bool(line.get("spans") or line.get("tree")) for line in bad] == [False, False, True, True, True]


def test_a_folder_without_any_of_the_photographs_is_an_error(model, cliora, tmp_path):
    (tmp_path / "captions.csv").write_text("image,caption\nlost.jpg,a b\n")
    error = cliora("parse", tmp_path / "captions.csv", "--model", model, "--images", tmp_path, fails=True)
    assert "found none of the captions' images" in error and "line 2" in error


def test_lines_come_before_the_file_is_read_and_a_photograph_is_seen_once(model, cliora, scenes, monkeypatch, capsys):
    names = [path.name for path in sorted((scenes / "images").iterdir())[:3]]
    (scenes / "own.csv").write_text("image,caption\n" + "".join(f"{names[k % 3]},a b c\n" for k in range(120)))
    seen, call, early, read = [], BlobExtractor.__call__, [], parse_command.read_in_order

    def watched(*arguments, **options):
        yield from read(*arguments, **options)
        early.extend(map(json.loads, capsys.readouterr().out.splitlines()))

    monkeypatch.setattr(BlobExtractor, "__call__", lambda self, xs, k: seen.append(len(xs)) or call(self, xs, k))
    monkeypatch.setattr(parse_command, "read_in_order", watched)
    late = cliora("parse", scenes / "own.csv", "--model", model, "--images", scenes)
    assert sum(seen) == 3 and len(early) > 60 and early + late == early[:3] * 40


def test_unknown_words_are_counted_and_an_encoding_can_be_named(model, tmp_path, capsys):
    (tmp_path / "captions.txt").write_text("a b\nсобака и собака\n", encoding="cp1251")
    assert main(["parse", str(tmp_path / "captions.txt"), "--model", str(model), "--encoding", "cp1251"]) == 0
    error = capsys.readouterr().err
    assert "3 words were read as <unk> ('собака', 'и')" in error and "--embed-unknown" in error


def test_inspect_and_score_import_nothing_slow(run_python, scenes):
    done = run_python(
        """
        import sys
        sys.modules.update(dict.fromkeys("torch pandas scipy nltk matplotlib h5py numba IPython".split()))
        from cliora.cli import main
        sys.exit(main(["inspect", sys.argv[1]]) or main(["score", sys.argv[1], "--split", "val", "--baseline", "left"]))
        """,
        scenes,
    )
    assert done.returncode == 0 and "corpus_f1" in done.stdout, done.stderr[-2000:]


OWN = """
from dataclasses import dataclass

import numpy as np
import torch

from cliora import Parse
from cliora.models import Model
from cliora.regions import Regions
from cliora.structure import tree_from_merges
from cliora.systems import System


@dataclass(frozen=True, kw_only=True)
class Config:
    vocabulary_size: int
    feature_dim: int


class Leftward(Model):
    config_type = Config

    def __init__(self, config):
        super().__init__()
        self.config, self.weight = config, torch.nn.Parameter(torch.ones(1))

    def parse(self, batch):
        spans = tree_from_merges([0] * (batch.tokens.shape[1] - 1))
        brightest = batch.regions()[..., 0].argmax(1)
        return [Parse(spans, (tuple(boxes[k].tolist()),) * len(spans)) for boxes, k in zip(batch.boxes, brightest)]


class Halves:
    name = "halves"

    def __call__(self, images, count):
        boxes = np.array([[0, 0, 0.5, 1], [0.5, 0, 1, 1]])
        return [Regions(boxes, np.asarray(image.resize((2, 1)), np.float32)[0]) for image in images]


own = System("leftward", Leftward, reads=("regions",), extractor=Halves(), fields={"epochs": 1, "rate": 0.1})
"""


def test_a_users_own_parser_and_extractor_come_from_their_file(cliora, run_python, tmp_path):
    (systems := tmp_path / "own.py").write_text(OWN)
    (own,) = load_systems(systems)
    model = own.model(own.model.config_type(vocabulary_size=20, feature_dim=3))
    save_checkpoint(Checkpoint(model, WORDS, "halves"), path := tmp_path / "model")
    image = Image.new("RGB", (80, 30))
    image.paste("white", (40, 0, 80, 30))
    image.save(tmp_path / "1.png")
    (tmp_path / "captions.csv").write_text("image,caption\n1.png,a b c\nlost.png,a b\n")
    command = "parse", tmp_path / "captions.csv", "--model", path, "--images", tmp_path
    assert "--systems" in cliora(*command, fails=True)
    done = run_python(
        "import cliora.cli; cliora.cli.main()", *command, "--systems", systems
    )  # where no class is defined
    line, lost = map(json.loads, done.stdout.splitlines())
    assert line["spans"][:2] == [[0, 3], [0, 2]] and line["boxes"] == [[40, 0, 80, 30]] * 5
    assert lost["spans"] == [] and "lost.png" in lost["error"]
    found = parse("a b c", image, model=path, systems=systems)
    assert found.parse.ground((1, 3)) == (40, 0, 80, 30) and found.vectors is None
