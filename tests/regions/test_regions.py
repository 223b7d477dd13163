import base64
import json
import multiprocessing
import pickle
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_file

from cliora import InputError
from cliora.boxes import iou, suppress
from cliora.corpus import Picture, load_corpus
from cliora.evaluation import ceilings
from cliora.hub import DETECTOR, REVISIONS
from cliora.regions import (
    BlobExtractor,
    FasterRcnnExtractor,
    OwlVitExtractor,
    RegionStore,
    extract,
    extract_regions,
    import_features,
)
from cliora.regions.imported import find_features
from cliora.workbook.region_inputs import extractor_key

FEATURES, BOXES = np.arange(30, dtype=np.float32).reshape(5, 6), np.arange(20, dtype=np.float32).reshape(5, 4)
ROWS = {7: slice(0, 2), 2**33: slice(2, 5)}
PICTURES = {name: Picture(Path(name)) for name in (f"{2**33}.jpg", "COCO_val2014_000000000007.jpg")}


def write_maf(folder):
    with h5py.File(folder / "val_features_compress.hdf5", "w") as file:
        file.update(features=FEATURES, bboxes=BOXES, pos_bboxes=[[2, 5], [0, 2]])
    (folder / "val_imgid2idx.pkl").write_bytes(pickle.dumps({7: 1, np.int64(2**33): 0}))
    (folder / "val_detection_dict.json").write_text(json.dumps({"7": {"classes": ["dog", "hot dog"]}}))


def write_ban_with_two_each(folder):
    with h5py.File(folder / "val36.hdf5", "w") as file:
        file.update(image_features=FEATURES[:4].reshape(2, 2, 6), image_bb=BOXES[:4].reshape(2, 2, 4))
    (folder / "val36_imgid2idx.pkl").write_bytes(pickle.dumps({7: 0, 2**33: 1}))


def write_tsv(folder):
    lines = [
        b"\t".join(
            [b"%d\t640\t480\t%d" % (image, len(BOXES[own])), *map(base64.b64encode, (BOXES[own], FEATURES[own]))]
        )
        for image, own in ROWS.items()
    ]
    (folder / "resnet101.tsv").write_bytes(b"\r\n".join(lines))


def write_arrays(folder):
    (folder / "det_feats").mkdir()
    for image, own in ROWS.items():
        np.save(folder / "det_feats" / f"{image}.npy", np.hstack([FEATURES[own], BOXES[own]]))


@pytest.mark.parametrize("write", [write_maf, write_tsv, write_arrays])
def test_imported_features_are_exact(write, tmp_path):
    write(tmp_path)
    store = import_features(tmp_path, PICTURES, tmp_path / "store.h5")
    for name, own in zip(PICTURES, reversed(ROWS.values()), strict=True):
        assert (store[name].features.tolist(), store[name].boxes.tolist()) == (
            FEATURES[own].tolist(),
            BOXES[own].tolist(),
        )
    assert store[name].labels == (("dog", "hot dog") if write is write_maf else ())
    assert store.read(list(PICTURES), "counts").tolist() == [3, 2]
    with pytest.raises(InputError, match=r"no features for 1 image\(s\), such as 8"):
        import_features(tmp_path, PICTURES | {"8": Picture(Path("8"))}, tmp_path / "store.h5")
    assert len(RegionStore(tmp_path / "store.h5")) == 2  # the failed import left the earlier store whole


@pytest.mark.parametrize(
    ("box", "frame"),
    [([0.1, 0.2, 0.5, 1], "fractions"), ([300, 200, 50, 40], "x, y, width"), ([0, 0, 990, 800], "on a larger grid")],
)
def test_boxes_that_are_not_corners_in_pixels_are_refused(box, frame, tmp_path):
    (tmp_path / "det_feats").mkdir()
    np.save(tmp_path / "det_feats/7.npy", [[5, 5, *box]])
    with pytest.raises(InputError, match=f"image 7: the boxes seem to be {frame}"):
        import_features(tmp_path, {"7": Picture(Path("7"), (500, 375))}, tmp_path / "store.h5")


@pytest.mark.parametrize("write", [write_tsv, write_arrays, write_ban_with_two_each])
def test_a_second_set_of_features_is_refused(write, tmp_path):
    write_maf(tmp_path)
    write(tmp_path)
    with pytest.raises(InputError, match=r"has (2|two) sets of features"):
        import_features(tmp_path, PICTURES, tmp_path / "store.h5")


def test_an_extractor_is_named_by_its_data_and_the_files_that_it_names(tmp_path):
    extractor, file = BlobExtractor(), tmp_path / "names.txt"
    file.write_text("dog")
    keys = []
    for value in ([], [1], [2], {"a": [1]}, {"a": [2]}, np.ones(2), np.zeros(2), tmp_path / "x", tmp_path / "y"):
        extractor.option = value
        keys.append(extractor_key(extractor))
    for extractor.option in (file, str(file), tmp_path):
        for text in ("a cat", "a horse"):
            file.write_text(text)
            keys.append(extractor_key(extractor))
    assert len(set(keys)) == len(keys)
    extractor.network = torch.nn.Linear(1, 1)  # as if loaded on first use
    assert extractor_key(extractor) == keys[-1]


def test_labels_are_found_a_folder_above_the_features(tmp_path, monkeypatch):
    (own := tmp_path / "flickr30k").mkdir()
    write_maf(own)
    labels = (own / "val_detection_dict.json").rename(tmp_path / "aside")
    without = find_features(own, PICTURES)
    name, content = without.name, without.content
    labels.rename(tmp_path / "val_detection_dict.json")

    monkeypatch.chdir(own)
    for folder in (tmp_path, own, Path()):
        store = import_features(folder, PICTURES, tmp_path / "store.h5")
        assert store["COCO_val2014_000000000007.jpg"].labels == ("dog", "hot dog")
        found = find_features(folder, PICTURES)
        assert found.name == name  # so a model that was trained without the labels still accepts these features
        assert found.content != content  # and a store that was made without them is not reused

    (own / "val_detection_dict.json").write_text(json.dumps({"7": {"classes": ["cat", "hat"]}}))
    assert import_features(own, PICTURES, tmp_path / "own.h5")["COCO_val2014_000000000007.jpg"].labels == ("cat", "hat")


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_maf, "val_features_compress.hdf5"),
        (write_maf, "val_imgid2idx.pkl"),
        (write_tsv, "resnet101.tsv"),
        (write_arrays, "det_feats/7.npy"),
    ],
)
def test_truncated_features_are_named(write, name, tmp_path):
    write(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-11])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        import_features(tmp_path, PICTURES, tmp_path / "store.h5")


@pytest.mark.parametrize("name", ["16-ban", "24-lxmert"])
def test_other_layouts_give_mafs_regions(name, fixtures, tmp_path):
    pictures = load_corpus(fixtures / "readers/tiny-release/captions.csv").pictures
    found, clean = (import_features(fixtures / "readers" / n, pictures, tmp_path / n) for n in (name, "16-maf-clean"))
    for field in ("features", "boxes", "counts"):
        np.testing.assert_array_equal(found.read(list(pictures), field), clean.read(list(pictures), field))


def test_a_fixed_number_of_regions_for_each_image(fixtures, tmp_path):
    write_ban_with_two_each(tmp_path)
    boxes, features, *_ = import_features(tmp_path, PICTURES, tmp_path / "ban.h5")[f"{2**33}.jpg"]
    assert (boxes.tolist(), features.tolist()) == (BOXES[2:4].tolist(), FEATURES[2:4].tolist())
    scan = load_corpus(fixtures / "readers/25-scan")
    store = import_features(scan.folder, scan.pictures, tmp_path / "scan.h5")
    expected = np.load(scan.folder / "train_ims.npy")[1]
    np.testing.assert_array_equal(store[scan.splits["train"][5].image].features, expected)


def test_blobs_find_every_thing_in_the_frame_of_the_annotation(scenes, tmp_path):
    corpus = load_corpus(scenes)
    store = extract_regions(corpus.pictures, BlobExtractor(), tmp_path / "a.h5")
    assert ceilings(corpus.splits["train"], store) == {"grounding_accuracy": 100}
    annotated_larger = {"x": replace(corpus.pictures["val00000"], size=(512, 256))}
    scaled = extract_regions(annotated_larger, BlobExtractor(), tmp_path / "b.h5")
    np.testing.assert_allclose(scaled["x"].boxes, store["val00000"].boxes * [4, 2, 4, 2])


def test_extraction_resumes_where_it_stopped(scenes, tmp_path, monkeypatch):
    class Counting(BlobExtractor):
        def __init__(self, limit):
            self.limit, self.seen = limit, 0

        def __call__(self, images, count):
            self.seen += len(images)
            if self.seen > self.limit:
                raise KeyboardInterrupt
            return super().__call__(images, count)

    monkeypatch.setattr(extract, "_PART", 4)
    pictures = load_corpus(scenes).pictures
    with pytest.raises(KeyboardInterrupt):
        extract_regions(pictures, Counting(10), tmp_path / "a.h5")
    resumed = extract_regions(pictures, second := Counting(99), tmp_path / "a.h5")
    whole = extract_regions(pictures, BlobExtractor(), tmp_path / "b.h5")
    assert second.seen == len(pictures) - 8
    np.testing.assert_array_equal(resumed.read(list(pictures), "features"), whole.read(list(pictures), "features"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_open_store_survives_a_fork_and_a_pickle(examples):
    store = examples.regions
    expected = store["image3"].features.tolist()
    assert pickle.loads(pickle.dumps(store))["image3"].features.tolist() == expected
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(store["image3"].features.tolist()))
    child.start()
    child.join()
    assert child.exitcode == 0 and queue.get() == expected


def test_iou_and_suppression():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 9], [5, 0, 15, 10], [3, 3, 3, 3]])
    assert iou(boxes[0], boxes).tolist() == pytest.approx([1, 0.9, 1 / 3, 0])
    assert suppress(boxes, np.array([2, 3, 1, 0]), 2) == [1, 2]


def test_supplied_flickr_regions_have_the_documented_ceiling(real_data, tmp_path):
    corpus = load_corpus(real_data / "flickr")
    held_out = {c.image: corpus.pictures[c.image] for split in ("val", "test") for c in corpus.splits[split]}
    store = import_features(corpus.folder, held_out, tmp_path / "store.h5")
    found = [ceilings(corpus.splits[split], store)["grounding_accuracy"] for split in ("val", "test")]
    assert found == pytest.approx([84.2, 80.7], abs=0.05)


def test_owlvit_covers_the_phrases_of_resized_photographs(real_data, tmp_path):
    corpus = load_corpus(real_data / "flickr")
    captions = corpus.splits["val"][:80]
    store = extract_regions({c.image: corpus.pictures[c.image] for c in captions}, OwlVitExtractor(), tmp_path / "a.h5")
    assert store[captions[0].image].features.shape == (36, 512)
    assert ceilings(captions, store)["grounding_accuracy"] > 75


def test_a_copy_of_the_detector_stands_in_for_it(real_data, tmp_path):
    folder = snapshot_download(DETECTOR, revision=REVISIONS[DETECTOR], allow_patterns=["*.safetensors"])
    assert OwlVitExtractor(weights=folder).name == OwlVitExtractor().name
    with pytest.raises(InputError, match="expected a folder that holds"):
        OwlVitExtractor(weights=tmp_path)
    save_file({"weight": torch.ones(2)}, tmp_path / "model.safetensors")
    assert OwlVitExtractor(weights=tmp_path).name != OwlVitExtractor().name


@pytest.mark.skipif(not find_spec("torchvision"), reason="torchvision is not installed")
def test_faster_rcnn_with_seeded_weights(scenes, tmp_path):
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    model = fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=5)
    for name, weight in model.named_parameters():
        if name.endswith("bn3.weight"):  # or untrained residual blocks blow the activations up
            weight.data.fill_(0.1)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    pictures = dict(list(load_corpus(scenes).pictures.items())[:2])
    extractor = FasterRcnnExtractor(tmp_path / "weights.pt")
    store = extract_regions(pictures, extractor, tmp_path / "a.h5")
    first, second = (store[image] for image in pictures)
    assert first.features.shape == (36, 2048) and 0 <= first.boxes.min() < first.boxes.max() <= 128
    assert len(np.unique(first.features, axis=0)) == 36 and not np.allclose(first.features, second.features)
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pt")
    other = FasterRcnnExtractor(tmp_path / "other.pt")
    assert other.name != extractor.name
    with pytest.raises(InputError, match=r"cannot load .* from .*other\.pt"):
        extract_regions(pictures, other, tmp_path / "b.h5")


@pytest.mark.skipif(bool(find_spec("torchvision")), reason="torchvision is installed")
def test_faster_rcnn_says_that_it_needs_torchvision(scenes, tmp_path):
    with pytest.raises(InputError, match="needs a torchvision"):
        extract_regions(load_corpus(scenes).pictures, FasterRcnnExtractor(), tmp_path / "a.h5")
