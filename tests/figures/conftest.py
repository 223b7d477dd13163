from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import pytest
from PIL import Image

from cliora import figures
from cliora.corpus import Caption, Corpus, Picture
from cliora.corpus.types import Constituent, Phrase
from cliora.structure import Parse, top_down

DOG, BALL, GRASS = (10, 20, 110, 120), (150, 90, 170, 110), (0, 100, 200, 150)


@pytest.fixture(autouse=True)
def styled():
    with matplotlib.rc_context():
        figures.use_style()
        yield
        figures.use_style()
    plt.close("all")


@pytest.fixture
def case(tmp_path):
    """A corpus of one caption, and its parse: the first phrase is right, the second is no node and has the first's
    box, and the third is one word and right."""
    Image.new("RGB", (200, 150), "beige").save(tmp_path / "dog.png")
    tree = {(0, 7): "S", (0, 2): "NP", (2, 7): "VP", (3, 5): "NP", (5, 7): "PP", (6, 7): "NP"}
    caption = Caption(
        ("a", "dog", "chases", "its", "ball", "on", "grass"),
        "dog",
        tuple(Constituent(*entry) for entry in tree.items()),
        (Phrase((0, 2), (DOG,)), Phrase((3, 5), (BALL,)), Phrase((6, 7), (GRASS,))),
        phrase_types=(("animals",), ("other", "toys"), ("scene",)),
    )
    spans = top_down([(0, 7), (0, 2), (2, 7), (2, 5), (2, 4), (5, 7), *((i, i + 1) for i in range(7))])
    words = Parse(spans, None, (DOG,) * 5 + (GRASS,) * 2, (0, 9, 5, 0, 8, 0, 7))
    corpus = Corpus("one", tmp_path, {"val": [caption]}, {"dog": Picture(tmp_path / "dog.png")})
    return corpus, caption, replace(words, boxes=tuple(map(words.ground, spans)))


@pytest.fixture
def long_caption():
    text = "a young woman wearing a striped shirt and sunglasses is standing beside her bicycle while two children play"
    return Caption(tuple(f"{text} with a brown dog in the shallow water near the wooden bridge".split()), "dog")
