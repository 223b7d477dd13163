import pickle

import h5py
import numpy as np
import pytest
from PIL import Image

from cliora import InputError
from cliora.corpus import Picture, pictures, word_vectors
from cliora.corpus.vectors import DEFAULT_MODEL, context_vectors


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 90, "a.png", (90, 90, 90)),
        ("I;16", 90 * 257, "a.png", (90, 90, 90)),
        ("CMYK", (0, 255, 255, 0), "a.tif", (255, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "a.png", (255, 255, 255)),
        ("LA", (0, 0), "a.png", (255, 255, 255)),
    ],
)
def test_any_mode_opens_as_rgb(mode, colour, name, expected, tmp_path):
    Image.new(mode, (3, 2), colour).save(tmp_path / name)
    assert Picture(tmp_path / name).open().getpixel((0, 0)) == expected


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_photograph_is_turned_upright(name, tmp_path):
    image, exif = Image.new("RGB", (32, 16), "white"), Image.Exif()
    image.paste("black", (0, 0, 16, 16))
    exif[0x0112] = 6  # the left edge is the top
    image.save(tmp_path / name, exif=exif)
    upright = Picture(tmp_path / name).open()
    assert Picture(tmp_path / name).stored_size() == (16, 32)
    assert upright.size == (16, 32) and upright.getpixel((8, 4))[0] < 20 < upright.getpixel((8, 28))[0]


def test_truncated_and_oversized_images_are_named(tmp_path, monkeypatch):
    path = tmp_path / "a.jpg"
    Image.effect_noise((99, 99), 50).save(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"a\.jpg: cannot be read as an image"):
        Picture(path).open()
    monkeypatch.setattr(pictures, "MAX_PIXELS", 9000)
    with pytest.raises(InputError, match=r"a\.jpg: the image has over 9,000 pixels"):
        Picture(path).check()


WORDS, TABLE = ["Dog", "cat", "cow"], np.array([[1.0, 10], [3, 30], [7, 7]])


@pytest.mark.parametrize("name", ["glove.txt", "word2vec.vec", "table.npz", "table.npy", "elmo.hdf5", "dict.pkl"])
def test_every_source_gives_the_same_standardised_vectors(name, tmp_path):
    path = tmp_path / name
    lines = "".join(f"{word} {a} {b}\n" for word, (a, b) in zip(WORDS, TABLE, strict=True))
    (tmp_path / "glove.txt").write_text(lines + "cat food 1 2\n")
    (tmp_path / "word2vec.vec").write_text("3 2\n" + lines)
    (tmp_path / "dict.pkl").write_bytes(pickle.dumps(dict(zip(WORDS, TABLE, strict=True))))
    np.savez(tmp_path / "table.npz", words=WORDS, vectors=TABLE)
    np.save(tmp_path / "table.npy", TABLE)
    with h5py.File(tmp_path / "elmo.hdf5", "w") as file:
        file["embedding"] = TABLE
    for listing in ("table.txt", "elmo.txt"):
        (tmp_path / listing).write_text("\n".join(WORDS))
    assert word_vectors(["<unk>", "cat", "dog", "yak"], path).tolist() == [[0, 0], [1, 1], [-1, -1], [0, 0]]


def test_bad_vector_files_are_named(tmp_path):
    (tmp_path / "v.txt").write_text("dog 1 2\ncat 1\n")
    with pytest.raises(InputError, match=r"v\.txt, line 2: expected a word and 2 numbers"):
        word_vectors(["dog", "cat"], tmp_path / "v.txt")
    with pytest.raises(InputError, match=r"glove\.txt: no such file"):
        word_vectors(["dog", "cat"], "glove.txt")


def test_vectors_that_lack_most_words_are_refused(tmp_path):
    (tmp_path / "v.txt").write_text("dog 1 2\ncat 3 4\n")
    with pytest.raises(InputError, match=r"only 2 of the vocabulary's 5 words, and none for \['hund'"):
        word_vectors(["dog", "cat", "hund", "katze", "kuh"], tmp_path / "v.txt")


def test_words_used_alike_get_the_same_context_vector():
    table = context_vectors([[0, 1, 3], [0, 2, 3], [3, 4]], 5)
    np.testing.assert_allclose(table[1], table[2], atol=1e-5)
    assert np.abs(table[1] - table[4]).max() > 0.5


def test_pretrained_vectors_know_that_a_puppy_is_a_dog(real_data):
    dog, *others = word_vectors(["dog", "puppy", "street", "seven", "skateboarder", "slowly"], DEFAULT_MODEL)
    assert np.argmax(np.array(others) @ dog) == 0
