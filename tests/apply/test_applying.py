"""`cliora.parse`: lists, what a parse holds, and unknown words."""

import numpy as np
import pytest
import torch
from PIL import Image

from cliora import InputError, parse
from cliora.apply.unknown_words import with_words
from cliora.corpus import word_vectors
from cliora.models import Batch, Checkpoint, load_checkpoint, save_checkpoint
from cliora.plus.contextual import Contextual, ContextualConfig
from cliora.regions import BlobExtractor

WORDS = ("<unk>", *"abcdefghijklmnopqrs")


def test_a_list_is_parsed_as_its_items_are_and_each_photograph_is_seen_once(model, scenes, monkeypatch):
    first, second = sorted((scenes / "images").iterdir())[:2]
    blank = np.full((40, 60, 3), 255, np.uint8)  # it has fewer regions than the others
    captions = ["a b c", "d", "c b a", "e f g h", "a b zebra", "b b b", "a a"]
    images = [first, second, str(first), None, blank, Image.open(second), blank]
    alone = [parse(caption, image, model=model) for caption, image in zip(captions, images, strict=True)]
    calls, call = [], BlobExtractor.__call__
    monkeypatch.setattr(BlobExtractor, "__call__", lambda self, xs, k: calls.append(len(xs)) or call(self, xs, k))
    together = parse(captions, images, model=model)
    assert sum(calls) == 4
    for one, other in zip(alone, together, strict=True):
        assert (one.tokens, one.spans, one.boxes) == (other.tokens, other.spans, other.boxes)
        np.testing.assert_allclose(one.vectors, other.vectors, atol=1e-5)
        np.testing.assert_allclose([*one.attention.values()], [*other.attention.values()], atol=1e-5)
    assert together[3].boxes is None and together[4].unknown_words == ("zebra",)
    assert [own.boxes for own in parse(captions[:3:2], first, model=model)] == [alone[0].boxes, alone[2].boxes]
    assert [own.boxes for own in parse("a a", [None, blank], model=model)] == [None, alone[6].boxes]
    assert parse([], model=model) == []
    assert together[4].latex().startswith(r"\begin{forest}") and "zebra" in together[4].latex()


def test_a_bad_item_of_a_list_costs_only_itself(model, scenes, tmp_path):
    good = next((scenes / "images").iterdir())
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:100])
    found = parse(["?!", "a " * 201, None, "a b", "a b"], [good] * 3 + [tmp_path / "cut.png", good], model=model)
    assert [(len(own.spans), own.boxes is None) for own in found] == [(0, True)] * 3 + [(3, True), (3, False)]
    for own, cause in zip(found, ("no words", "the limit", "must be text", "cut.png"), strict=False):
        assert cause in own.error
    assert found[4].error is None
    with pytest.raises(InputError, match="1 images for 2 captions"):
        parse(["a", "b"], [good], model=model)


def test_a_nodes_vector_is_its_phrases_and_its_probability_is_its_splits(make_model, tmp_path):
    model = make_model("released", feature_dim=0).eval()
    save_checkpoint(Checkpoint(model, WORDS), tmp_path / "model")
    whole = parse("a b c", model=tmp_path / "model")
    for (i, j), vector in zip(whole.spans, whole.vectors, strict=True):
        np.testing.assert_allclose(parse(" ".join("abc"[i:j]), model=tmp_path / "model").vectors[0], vector, atol=1e-6)
    # Three words have two trees, one for each split of the root.
    with torch.no_grad():
        right, left = (
            model.encode(Batch(torch.tensor([[1, 2, 3]]))).cells.split_scores[-1].softmax(-1).flatten().tolist()
        )
    expected = [{(0, 2): left, (1, 3): right}.get(span, 1) for span in whole.spans]
    assert whole.probabilities == pytest.approx(expected)


class Placed(Contextual):
    @staticmethod
    def contextual_vectors(captions):
        return [np.array([[k, ord(word) - 96] for k, word in enumerate(words)]) for words in captions]


@pytest.mark.parametrize("mirror", [False, True])
def test_contextual_vectors_reach_their_words(mirror, tmp_path):
    model = Placed(ContextualConfig(vocabulary_size=20, word_dim=6, dim=8, contextual_dim=2)).eval()
    torch.nn.init.normal_(model.from_context.weight)
    save_checkpoint(Checkpoint(model, WORDS, record={"mirror": mirror}), tmp_path / "model")
    rows = torch.tensor([[[0, 3], [1, 1], [2, 2]][:: -1 if mirror else 1]])
    expected = model.encode(Batch(rows[..., 1], contextual=rows.float())).cells.inside_vector[0].detach()
    np.testing.assert_allclose(parse("c a b", model=tmp_path / "model").cell_vectors, expected, atol=1e-5)


def test_an_unknown_word_gets_the_vector_that_it_would_have_had(make_model, tmp_path):
    spelt, raw = [*WORDS[1:], "zebra", "as"], np.random.default_rng(0).normal(3, 2, (21, 6))
    raw[19] = raw[2]  # "zebra" means "c"
    np.savez(source := tmp_path / "vectors.npz", words=spelt, vectors=raw)
    np.savez(other := tmp_path / "other.npz", words=spelt, vectors=raw[::-1])
    model = make_model(feature_dim=0)
    model.words.weight.copy_(torch.from_numpy(word_vectors(WORDS, source)))
    save_checkpoint(Checkpoint(model, WORDS, record={"word_source": str(source)}), path := tmp_path / "model")

    plain, embedded = (parse("a zebra b okapi", model=path, embed_unknown=embed) for embed in (False, True))
    assert (plain.unknown_words, embedded.unknown_words) == (("zebra", "okapi"), ("okapi",))
    np.testing.assert_allclose(plain.vectors, parse("a <unk> b <unk>", model=path).vectors)
    np.testing.assert_allclose(embedded.vectors, parse("a c b <unk>", model=path).vectors, atol=1e-5)
    assert with_words(load_checkpoint(path), ["zebra", "as"]).model.plural[-2:].tolist() == [True, False]
    with pytest.raises(InputError, match=r"other\.npz: these are not the model's word vectors"):
        parse("zebra", model=path, embed_unknown=True, word_vectors=other)
    save_checkpoint(Checkpoint(make_model(train_words=True), WORDS), path)
    with pytest.raises(InputError, match="frozen pretrained"):
        parse("zebra", model=path, embed_unknown=True)
