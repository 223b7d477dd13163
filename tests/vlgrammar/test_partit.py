"""The PartIt reader, and the generator that writes its layout."""

import json
from random import Random

import pytest

from cliora import InputError
from cliora.vlgrammar.furniture import SAMPLERS, leaves
from cliora.vlgrammar.objects import write_objects
from cliora.vlgrammar.partit import CLASSES, read_partit


@pytest.fixture
def bag(tmp_path):
    """A folder of bags. The first is rewritten as PartIt's authors might have left it."""
    write_objects(tmp_path, "bag", 4, 2)
    own = tmp_path / "3.bag" / "train" / "0"
    image = (own / "0occluded.png").read_bytes()
    for key in (10, 2, 7):
        (own / f"{key}occluded.png").write_bytes(image)
    (own / "idx2cat.json").write_text('{"10": "bag_body", "55": "handle", "2": "handle", "7": "shoulder_strap"}')
    (own / "vis_spans.txt").write_text("[[0, 1], [0, 2]]")
    (own / "utterance.txt").write_text("The bag's strap/handle, long.\r\n", "utf-16")
    (own / "lan_spans.txt").write_text(json.dumps([[k, 6] for k in range(5, -1, -1)]))
    return own


@pytest.mark.parametrize("category", CLASSES)
def test_the_generator_uses_every_class_and_no_other(category):
    rng = Random(0)
    assert {part.name for _ in range(100) for part in leaves(SAMPLERS[category](rng))} == set(CLASSES[category])


@pytest.mark.parametrize("category", CLASSES)
def test_generated_objects_are_seeded_visible_and_read_back(category, tmp_path):
    for name, seed, count in (("a", 0, 10), ("b", 0, 3), ("c", 1, 3)):
        write_objects(tmp_path / name, category, count, 2, seed)
    (a, skipped), (b, _), (c, _) = (read_partit(tmp_path / name, category) for name in "abc")
    assert not skipped and [len(a[split]) for split in ("train", "val", "test")] == [9, 1, 2]
    assert a["test"][0].words == b["test"][0].words != c["test"][0].words
    assert (a["test"][0].pixels(32) == b["test"][0].pixels(32)).all()
    for thing in a["train"]:
        assert category in thing.words.tokens and thing.pixels(32).any(axis=(1, 2)).all()
        assert all(side.tree[0].span == (0, len(side.tokens)) for side in (thing.words, thing.parts))


def test_key_order_is_the_part_order_and_spans_become_half_open(bag, tmp_path):
    thing = read_partit(tmp_path, "bag")[0]["train"][0]
    assert thing.words.tokens == ("The", "bag", "'s", "strap", "handle", ",", "long")
    assert thing.parts.tokens == ("bag_body", "handle", "shoulder_strap")
    assert [picture.path.name for picture in thing.pictures] == ["10occluded.png", "2occluded.png", "7occluded.png"]
    assert [span for span, _ in thing.parts.tree] == [(0, 3), (0, 2)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("idx2cat.json", None, "no such file"),
        ("idx2cat.json", '{"0": ', "not JSON"),
        ("idx2cat.json", '{"../x": "handle"}', "each part's number"),
        ("vis_spans.txt", "[[0, 1], [1, 2]]", "crosses another"),
        ("vis_spans.txt", "[[0, 1], [0, 3]]", "not an inclusive span"),
        ("vis_spans.txt", "[[0, 2], [0, 2]]", "not a binary tree"),
        ("lan_spans.txt", "{}", "list of pairs"),
        ("2occluded.png", "not a picture", "cannot be read as an image"),
    ],
)
def test_a_malformed_object_is_named(name, content, cause, bag, tmp_path):
    (bag / name).unlink()
    if content is not None:
        (bag / name).write_text(content)
    with pytest.raises(InputError, match=cause) as error:
        read_partit(tmp_path, "bag")
    assert str(bag) in str(error.value)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"idx2cat.json": '{"99": "handle"}'}, "0 part images"),
        ({"utterance.txt": " . "}, "0 words"),
        ({"vis_spans.txt": "[]", "lan_spans.txt": json.dumps([[0, 9]] * 6), "2occluded.png": ""}, "0 spans for 3"),
    ],
)
def test_what_the_release_drops_is_dropped_whatever_else_is_wrong(changes, cause, bag, tmp_path):
    for name, content in changes.items():
        (bag / name).write_text(content)
    (skipped,) = read_partit(tmp_path, "bag")[1]
    assert str(bag) in skipped and cause in skipped


def test_what_the_release_drops_is_listed(bag, tmp_path):
    (bag / "vis_spans.txt").write_text("[[0, 2]]")
    (bag.with_name("1") / "utterance.txt").write_text("long " * 46)
    splits, (counts, length) = read_partit(tmp_path, "bag")
    assert len(splits["train"] + splits["val"]) == 2
    assert f"{bag / 'vis_spans.txt'}: 1 spans for 3 part images" in counts and "46 words" in length
