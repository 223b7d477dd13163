"""Flickr30k Entities, the papers' own folders, and the built-in scenes."""

import json
import pickle
import re
import tarfile
from collections import Counter
from random import Random

import numpy as np
import pytest

from cliora import InputError
from cliora.corpus import load_corpus
from cliora.synthetic import write_scenes
from cliora.synthetic.grammar import RELATIONS, Describer, words_of
from cliora.synthetic.scenes import sample_scene


def test_entities_phrases_and_boxes(scenes):
    (scenes / "Sentences" / "train00000.txt").write_text(
        "[/EN#1/people/other Two men] , [ sic ] in [/EN#2/scene a park] at [/EN#0/notvisual noon] [/EN#3/x alone] .\n"
    )
    box = "<bndbox><xmin>{}</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    (scenes / "Annotations" / "train00000.xml").write_text(
        "<annotation><size><width>500</width><height>375</height></size>"
        f"<object><name>1</name><name>3</name>{box.format(1)}</object><object><name>1</name>{box.format(11)}</object>"
        "<object><name>2</name><nobndbox>0</nobndbox><scene>1</scene></object></annotation>"
    )
    corpus = load_corpus(scenes)
    caption = corpus.splits["train"][0]
    assert " ".join(caption.tokens) == "two men sic in a park at noon alone"
    assert caption.phrases == (((0, 2), ((0, 1, 29, 39), (10, 1, 29, 39))), ((8, 9), ((0, 1, 29, 39),)))
    assert caption.phrase_types == (("people", "other"), ("x",))
    assert corpus.pictures["train00000"].size == (500, 375)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "trees/val.txt",
            lambda text: text.split("\n", 1)[1],
            r"line 1: the tree spells .* caption 1 \(image val00000",
        ),
        ("trees/val.txt", lambda text: text + "(S (X a) (X b))", "10 trees for 9 captions"),
        ("val.txt", lambda text: text + "train00001\n", "line 4: image train00001 is listed twice"),
        ("val.txt", lambda text: text + "absent\n", "line 4: image 'absent' has no captions"),
        ("Sentences/val00001.txt", lambda text: text + "[/EN#1/people a man\n", "line 4: a phrase is not of the form"),
        ("Annotations/val00001.xml", lambda text: text[:50], "not well-formed XML"),
        ("Annotations/val00001.xml", lambda text: text.replace("<xmin>", "<xmin>x"), "object 1: .* four numbers"),
    ],
)
def test_a_spoilt_corpus_is_refused_with_its_place(file, change, message, scenes):
    (scenes / file).write_text(change((scenes / file).read_text()))
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        load_corpus(scenes)


def test_cliora_flickr_data(tmp_path):
    line = json.dumps(["A dog , runs", [[0, 1], [0, 3]]])
    for split in ("train", "val"):
        (tmp_path / f"flickr_{split}.json").write_text(f"{line}\n{line}\n")
        (tmp_path / f"{split}.txt").write_text(f"{len(split)}\t0\n{len(split)}\t1\n")
    (tmp_path / "flickr.dic.json").write_text('{"<unk>": 0}')
    (tmp_path / "gt_anno_val.pkl").write_bytes(pickle.dumps({"3_1": [{9: (0, 2, np.arange(4.0))}, [1, 1, 0, 0]]}))
    absent, boxed = load_corpus(tmp_path).splits["val"]
    assert (boxed.image, boxed.tokens, boxed.tree) == ("3", ("a", "dog", "runs"), (((0, 3), ""), ((0, 2), "")))
    assert (absent.phrases, boxed.phrases) == ((), (((0, 2), ((0, 1, 2, 3),)),))


def test_vcpcfg_and_coco_data(tmp_path):
    gold = json.dumps(["a dog runs", [[0, 1], [2, 2], [0, 2]], ["NP", "VP", "S"], ["DT", "NN", "VBZ"]])
    (tmp_path / "val_gold_caps.json").write_text(f"{gold}\n" * 10)
    (tmp_path / "val_caps.json").write_text(f"{json.dumps(['a dog runs', [[1, 2], [0, 2]]])}\n" * 10)
    np.save(tmp_path / "val_ims.npy", np.eye(2, 7))
    corpus = load_corpus(tmp_path)
    assert corpus.splits["val"][0].tree == (((0, 3), "S"), ((0, 2), "NP"), ((2, 3), "VP"))
    assert [corpus.pictures[caption.image].vector[1] for caption in corpus.splits["val"]] == [0] * 5 + [1] * 5

    (tmp_path / "id_list").mkdir()
    (tmp_path / "id_list" / "val.txt").write_text("COCO_val2014_000000000042.jpg\nCOCO_val2014_000000000073.jpg\n")
    assert load_corpus(tmp_path).splits["val"][5].image == "COCO_val2014_000000000073.jpg"
    np.save(tmp_path / "val_ims.npy", np.eye(3, 7))
    with pytest.raises(InputError, match=r"val_ims\.npy: 3 images for 10 captions"):
        load_corpus(tmp_path)


def test_vgnsl_data_with_a_row_for_each_caption(tmp_path):
    (tmp_path / "dev_caps.txt").write_text("a dog\n" * 4)
    np.save(tmp_path / "dev_ims.npy", np.eye(2, 7).repeat(2, 0))
    (tmp_path / "test_caps.txt").write_text("A cat sleeps .\n")
    (tmp_path / "test_ground-truth.txt").write_text("( ( A cat ) sleeps . )\n")
    corpus = load_corpus(tmp_path)
    assert corpus.summary()["splits"]["val"]["images"] == 2
    assert corpus.splits["test"][0].tree == (((0, 3), ""), ((0, 2), ""))


def test_scenes_are_seeded_varied_and_exact(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        write_scenes(tmp_path / name, 1, 25, seed)
    a, b, c = (load_corpus(tmp_path / name) for name in "abc")
    assert a.splits == b.splits != c.splits
    assert a.pictures["val00003"].path.read_bytes() == b.pictures["val00003"].path.read_bytes()
    captions = a.splits["val"] + a.splits["test"]
    assert {label for caption in captions for _, label in caption.tree} == {
        "S",
        "NP",
        "VP",
        "PP",
        "SBAR",
        "ADJP",
        "ADVP",
    }
    assert len({len(caption.tokens) for caption in captions}) >= 12
    assert all((phrase.span, "NP") in caption.tree for caption in captions for phrase in caption.phrases)


def test_only_the_picture_settles_the_second_attachment():
    readings = Counter()
    for seed in range(300):
        things = sample_scene(Random(seed))
        describer = Describer(things, Random(seed))
        describer.unused = things[1:]
        tree = describer._two_attachments(things[0])
        if len(named := [things[int(chain) - 1] for chain in re.findall(r"NP=(\d)", tree)]) < 3:
            continue
        subject, middle, last = named
        host, rival = (subject, middle) if tree.startswith("(NP (NP (") else (middle, subject)
        relation = [RELATIONS[word] for word in words_of(tree).split() if word in RELATIONS][-1]
        assert relation(host, last) > 0 > relation(rival, last)
        readings[host is things[0]] += 1
    assert min(readings[True], readings[False]) > 60


def counts(summary):
    return summary["images"], summary["captions"], summary["boxed_phrases"]


def test_inspect_real_corpora(real_data, cliora):
    (flickr,) = cliora("inspect", real_data / "flickr")
    assert {name: counts(split) for name, split in flickr["splits"].items()} == {
        "train": (7059, 35295, 91484),
        "val": (247, 1235, 3239),
        "test": (500, 2500, 6516),
    }
    (text,) = cliora("inspect", real_data / "mscoco-text")
    assert [split["captions"] for split in text["splits"].values()] == [36559, 1000, 5000]
    for path in ("mscoco-sample", "mscoco-sample/annotations/captions_val2017.json"):
        (sample,) = cliora("inspect", real_data / path)
        assert (*counts(sample), sample["image_files"]) == (12, 60, 0, 12)


def test_inspect_all_of_flickr30k(real_data, cliora, tmp_path):
    with tarfile.open(real_data / "flickr30k-annotations.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (summary,) = cliora("inspect", tmp_path / "flickr30k")
    assert counts(summary) == (30783, 153915, 441659)
    assert summary["splits"]["val"]["boxed_phrases"] == 14433
