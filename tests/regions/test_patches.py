import pickle
from itertools import combinations

import numpy as np
import pytest
import transformers
from huggingface_hub import snapshot_download

import cliora
from cliora import InputError, figures
from cliora.corpus import load_corpus
from cliora.evaluation import ceilings
from cliora.hub import PATCH_ENCODER, REVISIONS
from cliora.models import Checkpoint, save_checkpoint
from cliora.regions import ImageTree, PatchExtractor, Regions, extract_regions
from cliora.regions.patches import patch_regions
from cliora.regions.store import write_store
from cliora.regions.tree import merge_patches

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


@pytest.mark.parametrize("side", [1, 2, 3, 5])
def test_merging_equals_a_search_over_all_pairs(side):
    patches = np.random.default_rng(side).normal(size=(side, side, 3))

    def cost(a, b):
        if not any(abs(y - v) + abs(x - u) == 1 for y, x in a for v, u in b):
            return np.inf
        p, q = (np.mean([patches[cell] for cell in own], 0) for own in (a, b))
        return (1 - p @ q / np.sqrt((p @ p) * (q @ q))) * (len(a) * len(b) / (len(a) + len(b))) ** 0.3

    tree, costs = merge_patches(patches)
    clusters = {frozenset([cell]) for cell in np.ndindex(side, side)}
    for mask, found in zip(tree.masks()[side**2 :], costs, strict=True):
        a, b = min(combinations(clusters, 2), key=lambda pair: cost(*pair))
        clusters = clusters - {a, b} | {a | b}
        assert set(map(tuple, np.argwhere(mask))) == a | b and found == pytest.approx(cost(a, b))
    assert len(clusters) == 1 and (tree.parents() == -1).nonzero()[0].tolist() == [2 * side**2 - 2]


def test_a_thing_and_its_part_are_the_first_regions():
    patches = np.tile([1.0, 0, 0], (8, 8, 1))
    patches[1:5, 2:8], patches[1:3, 2:4] = (0, 2, 0), (0, 2, 1)
    found = patch_regions(patches, 4)
    thing, part = (abs(found.boxes * 8 - box).max(1).argmin() for box in ([2, 1, 8, 5], [2, 1, 4, 3]))
    assert thing < 2 <= part and found.tree.parents()[found.tree.nodes[part]] == found.tree.nodes[thing]
    np.testing.assert_allclose(found.boxes[thing] * 8, [2.09, 1.06, 7.91, 4.94])  # 1.5% off each side
    np.testing.assert_allclose(found.features[part], np.array([0, 2, 1]) * (3 / 5) ** 0.5, atol=1e-3)


def test_a_blank_image_has_finite_regions():
    found = patch_regions(np.ones((4, 4, 3)), 99)
    assert len(found.boxes) == 30 and np.isfinite(found.features).all()
    assert (found.boxes[:, :2] < found.boxes[:, 2:]).all()


def test_a_store_refuses_trees_for_only_some_images(tmp_path):
    plain = Regions(np.ones((1, 4)), np.ones((1, 2)))
    with_tree = plain.with_tree(ImageTree(np.array([[0, 1], [2, 3], [4, 5]]), np.array([4])))
    assert pickle.loads(pickle.dumps(with_tree)).tree.nodes.tolist() == [4]
    for pair in ((plain, with_tree), (with_tree, plain)):
        with pytest.raises(InputError, match="images a and b need trees of one size"):
            write_store(tmp_path / "a.h5", zip("ab", pair, strict=True), 2, 1, "mine")


def test_a_local_encoder_serves_extraction_and_parsing(scenes, make_model, tmp_path):
    transformers.Dinov2Model(transformers.Dinov2Config(patch_size=56, **SMALL)).save_pretrained(tmp_path / "dino")
    extractor, picture = PatchExtractor(weights=tmp_path / "dino"), load_corpus(scenes).pictures["val00000"]
    stored = extract_regions({"a": picture}, extractor, tmp_path / "a.h5", 5)["a"]
    np.testing.assert_array_equal(stored.tree.merges, merge_patches(extractor.encode(picture.open()))[0].merges)
    np.testing.assert_allclose(stored.tree.boxes()[stored.tree.nodes] * 128, stored.boxes, rtol=1e-6)

    words, model = ("<unk>", *"abcdefghijklmnopqrs"), tmp_path / "model"
    save_checkpoint(Checkpoint(make_model(feature_dim=8), words, extractor.name, {"region_count": 1}), model)
    parsed = cliora.parse("a b", picture.path, model=model, detector_weights=tmp_path / "dino")
    np.testing.assert_allclose(parsed.parse.boxes[0], stored.boxes[0], rtol=1e-5)
    with pytest.raises(InputError, match="none of the extractors here makes"):
        cliora.parse("a b", picture.path, model=model)

    transformers.ViTModel(transformers.ViTConfig(intermediate_size=8, **SMALL)).save_pretrained(tmp_path / "vit")
    with pytest.raises(InputError, match="vit: holds a model of type vit"):
        PatchExtractor(weights=tmp_path / "vit")([picture.open()], 1)


def test_patches_cover_the_phrases_of_photographs(real_data, tmp_path):
    folder = snapshot_download(PATCH_ENCODER, revision=REVISIONS[PATCH_ENCODER], allow_patterns=["*.safetensors"])
    assert PatchExtractor(weights=folder).name == PatchExtractor().name
    np.testing.assert_allclose(figures.portrait_patches(), PatchExtractor().encode(figures.portrait()), atol=0.05)
    corpus = load_corpus(real_data / "flickr")
    captions = corpus.splits["val"][:20]
    store = extract_regions({c.image: corpus.pictures[c.image] for c in captions}, PatchExtractor(), tmp_path / "a.h5")
    assert store[captions[0].image].features.shape == (36, 384)
    assert ceilings(captions, store)["grounding_accuracy"] > 60
