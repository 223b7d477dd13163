"""A split that is given is honoured or refused, and no run starts on a leak or without a photograph."""

import json

import pytest

from cliora import InputError
from cliora.corpus import load_corpus
from cliora.workbook import Settings, Study

TABLE = "image,caption\n1.jpg,a dog\n2.jpg,a cat\n3.jpg,a cow\n"
EXPECTED = {"train": ["2.jpg"], "val": ["3.jpg"], "test": ["1.jpg"]}
ROWS = [("1.jpg", "a dog", "Test"), ("2.jpg", "a cat", "train"), ("3.jpg", "a cow", "dev")]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


def images(path):
    return {name: [c.image for c in split] for name, split in load_corpus(path).splits.items()}


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": TABLE, "test.txt": "1", "train.txt": "2\n9", "val.txt": "3.png"},
        {"a.csv": TABLE, "splits/test_ids.lst": "1", "splits/Dev.txt": "3"},
        {"a.csv": TABLE, "test.csv": "id\n1.jpg\n01", "val_images.txt": "3"},
        {"annotations/a.csv": TABLE, "test.txt": "1", "val.txt": "3"},
        {"a.csv": TABLE, "test/1.jpg": "", "train/2.jpg": "", "val/3.jpg": ""},
        {"a.csv": "\n".join(map(",".join, [("image", "caption", "set_name"), *ROWS]))},
        {"a.csv": "\n".join(map(",".join, [("image", "caption", "usage"), *ROWS]))},
        {"a.json": json.dumps([dict(zip(("image", "caption", "fold"), row, strict=True)) for row in ROWS])},
        {
            "a.json": json.dumps(
                {
                    "images": [{"id": image, "file_name": image, "split": split} for image, _, split in ROWS],
                    "annotations": [{"image_id": image, "caption": text} for image, text, _ in ROWS],
                }
            )
        },
    ],
)
def test_a_given_split_is_honoured(files, tmp_path):
    assert images(write(tmp_path, files)) == EXPECTED


def test_a_lone_file_of_test_captions_is_not_divided(tmp_path):
    assert images(write(tmp_path, {"test.csv": TABLE})) == {"test": ["1.jpg", "2.jpg", "3.jpg"]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test.txt": "1.npy"}, r"test\.txt, line 1: '1\.npy' is no image of a\.csv"),
        ({"test.txt": "1.jpg\n2.jpg 0"}, r"test\.txt, line 2: '2\.jpg 0' is no image"),
        ({"test_names.txt": "1.jpg"}, r"test_names\.txt: holds ids"),
        ({"test.txt": "1", "a.csv": "image,caption,split\n1,a dog,train"}, "line 2: .* but listed for test"),
    ],
)
def test_a_list_that_cannot_be_honoured_is_refused(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_corpus(write(tmp_path, {"a.csv": TABLE} | files))


def test_an_image_in_two_splits_is_reported_and_not_trained_on(fixtures, tmp_path):
    (warning,) = load_corpus(path := fixtures / "readers/leak.csv").summary()["warnings"]
    assert warning.startswith("2 image(s) are in two splits") and "line 2" in warning and "line 3" in warning
    with pytest.raises(InputError, match="are in two splits"):
        Study(Settings(data=path, out=tmp_path))


@pytest.mark.parametrize(
    ("shared", "copies", "refused"), [(5, 1, False), (30, 1, True), (100, 1, True), (100, 2, True)]
)
def test_captions_may_recur_only_by_chance(shared, copies, refused, tmp_path):
    def lines(numbers):
        return "".join(f"dog {number} runs\n" for number in numbers)

    test = lines(range(200 - shared, 300 - shared)).replace("runs", "RUNS.")
    write(tmp_path, {"train.txt": lines(range(200)) * copies, "val.txt": lines([999]), "test.txt": test})
    assert load_corpus(tmp_path).summary()["captions_also_in_train"] == {"val": 0, "test": shared}
    settings = Settings(data=tmp_path, out=tmp_path / "out")
    if refused:
        with pytest.raises(InputError, match=f"{shared} of the 100 test captions are training captions"):
            Study(settings)
    else:
        assert len(Study(settings).corpus.splits["test"]) == 100


def test_a_run_stops_at_the_photographs_that_inspect_lists(scenes, small_features, tmp_path):
    small_features(scenes)
    (scenes / "images/test00001.png").unlink()
    (cut := scenes / "images/train00002.png").write_bytes(cut.read_bytes()[:200])
    problems = load_corpus(scenes).summary()["unreadable_images"]
    assert ["train00002.png: cannot be read" in problems[0], "no image file 'test00001'" in problems[1]] == [True, True]
    with pytest.raises(InputError, match=r"2 photograph\(s\) cannot be read") as refusal:
        Study(Settings(data=scenes, out=tmp_path / "out", regions="extract"))
    assert all(problem in str(refusal.value) for problem in problems)
    assert Study(Settings(data=scenes, out=tmp_path / "out")).has_images  # its features need no photographs
