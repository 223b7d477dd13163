"""`cliora parse`."""

import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from cliora.corpus import load_corpus
from cliora.models import Checkpoint, save_checkpoint
from cliora.regions import BlobExtractor, extract_regions

WORDS = ("<unk>", *"abcdefghijklmnopqrs")


@pytest.fixture
def model(make_model, tmp_path):
    save_checkpoint(Checkpoint(make_model(feature_dim=83), WORDS, BlobExtractor.name), tmp_path / "model")
    return tmp_path / "model"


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


def test_parses_can_be_scored(model, cliora, scenes, tmp_path):
    scores = []
    for form in ("json", "brackets"):
        text = cliora("parse", scenes, "--split", "val", "--model", model, "--format", form, raw=True)
        (tmp_path / "pred").write_text(text)
        scores += cliora("score", scenes / "trees" / "val.txt", "--pred", tmp_path / "pred")
    assert scores[0] == scores[1] and scores[0]["captions"] == 9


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
