"""Files of the kinds that people in this field report, each with its right value. The text in them is made up."""

import gzip
import json
import shutil
import tracemalloc
import zipfile
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from cliora import InputError
from cliora.corpus import Picture, load_corpus, read_trees
from cliora.corpus.load import read_in_order
from cliora.corpus.vectors import read_vectors


@pytest.fixture
def inputs(fixtures):
    return fixtures / "readers"


def texts(path, **options):
    return [" ".join(item.caption.tokens) for item in read_in_order(path, **options)]


def images(path):
    return {name: [c.image for c in split] for name, split in load_corpus(path).splits.items()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("05-banner.mrg", {"captions": 2, "trees": 2}),
        ("13-imagefolder-csv", {"images": 6, "image_files": 6, "captions": 6}),
        ("13-imagefolder-jsonl", {"images": 6, "image_files": 6, "captions": 6}),
        ("14-captions.en.gz", {"captions": 6}),
        ("17-conceptual.tsv", {"images": 3, "captions": 3}),
        ("19-list-cell-caption.csv", {"images": 3, "captions": 6}),
        ("19-list-cell-raw.csv", {"images": 3, "captions": 6}),
        ("20-path-colon.txt", {"images": 3, "captions": 3}),
        ("25-scan", {"images": 3, "captions": 15}),
        ("26-sidecar", {"images": 3, "image_files": 3, "captions": 3}),
        ("33-bare-ids.caption.txt", {"images": 3, "captions": 6}),
        ("33-tagged-ids.caption.txt", {"images": 3, "captions": 6}),
        ("34-wide.csv", {"images": 3, "captions": 6}),
        ("36-flagged.json", {"images": 3, "captions": 6}),
        ("37-mdetr.json", {"images": 3, "captions": 6}),
        ("37-odvg.jsonl", {"images": 3, "captions": 6}),
        ("38-region-descriptions.json", {"images": 3, "captions": 6}),
        ("39-filepath-title.csv", {"images": 3, "captions": 6}),
        ("sidecar", {"images": 2, "image_files": 2, "captions": 2}),
        ("stray-quote", {"images": 4, "captions": 4}),
    ],
)
def test_counts(name, expected, inputs):
    summary = load_corpus(inputs / name).summary()
    assert {key: summary[key] for key in expected} == expected and not summary["skipped"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("01-id-lists", "holds ids"),
        ("01-id-pairs.txt", "holds ids"),
        ("28-lemma-nodes.gld", "more than their words"),
        ("29-indexed-leaves.discbracket", "more than their words"),
        ("29-discontinuous.discbracket", "more than their words"),
        ("30-tagged-morphemes.txt", "more than their words"),
        ("31-parse-bits.gold_conll", "CoNLL"),
        ("mixed-encoding.csv", "line 4: not text in utf-8"),
    ],
)
def test_refusals(name, message, inputs):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_corpus(inputs / name)


@pytest.mark.parametrize("encoding", ["sjis", "gbk", "cp1251"])
def test_an_encoding_is_detected_unless_it_is_named(encoding, inputs):
    path = inputs / f"{encoding}.csv"
    rows = path.read_bytes().decode(encoding).lower().splitlines()[1:]
    assert texts(path) == texts(path, encoding=encoding) == [row.split(",")[1] for row in rows]
    with pytest.raises(InputError, match="line 2: not text in ascii"):
        load_corpus(path, encoding="ascii")
    with pytest.raises(InputError, match="unknown encoding 'zip'"):
        load_corpus(path, encoding="zip")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "mały chłopiec biegnie przez łąkę z żółtą piłką"),
        ("cp1254", "küçük bir çocuk yeşil ağacın altında oynuyor"),
        ("cp1252", "un garçon très âgé boit un café à la fenêtre"),
    ],
)
def test_a_windows_code_page_is_told_from_the_others(encoding, text, tmp_path):
    (tmp_path / "a.csv").write_text(f"image,caption\n1.jpg,{text}\n", encoding)
    assert texts(tmp_path) == [text]


def test_one_row_of_utf8_among_many_of_a_code_page_is_refused(tmp_path):
    (tmp_path / "a.txt").write_bytes("un café\n".encode() + "un garçon très âgé\n".encode("cp1252") * 50)
    with pytest.raises(InputError, match="line 2: not text in utf-8"):
        texts(tmp_path / "a.txt")


@pytest.mark.parametrize("body", ["(S (NP a dog) runs)", '{"caption": "a dog runs"}', "image,caption\n1,a dog runs"])
def test_markdown_fences_and_colours_are_no_text(body, tmp_path):
    (tmp_path / "a.txt").write_text(f"```text\n\x1b[32m{body}\x1b[0m\n```\n")
    assert texts(tmp_path / "a.txt", encoding="utf-8") == ["a dog runs"]


def test_an_endless_line_is_refused_in_little_memory(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"(S a dog) " * 2_000_000)
    tracemalloc.start()
    with pytest.raises(InputError, match=r"a\.txt: has a line of over 8 MB"):
        read_trees(tmp_path / "a.txt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


def test_an_accent_late_in_a_file_counts(tmp_path):
    (tmp_path / "a.txt").write_text("a dog runs along the beach\n" * 10_000 + "a café", "utf-8")
    assert texts(tmp_path / "a.txt")[-1] == "a café"


@pytest.mark.parametrize("name", ["02-moses", "21-bracket-in-word"])
def test_escapes_give_the_clean_files_captions(name, inputs):
    found, clean = ([item.caption for item in read_in_order(inputs / f"{name}{end}.txt")] for end in ("", "-clean"))
    assert found == clean and {"'s", "dog(s)"} & set(found[0].tokens)


def test_text_without_spaces_is_cut_into_words(inputs):
    assert all(len(item.caption.tokens) > 3 for item in read_in_order(inputs / "unsegmented.csv"))


@pytest.mark.parametrize(
    ("name", "corpus_f1", "sentence_f1"),
    [
        ("04-bare-traces.txt", 54.55, 66.67),
        ("05-banner.mrg", 66.67, 66.07),
        ("06-nbsp-leaf.txt", 66.67, 66.67),
        ("07-bare-brackets-tagged.txt", 44.44, 44.44),
        ("07-bare-brackets-untagged.txt", 44.44, 44.44),
        ("11-long-tree.txt", 4.13, 29.85),
        ("18-disfluency-marks.mrg", 66.67, 66.07),
        ("22-escaped-bracket.txt", 66.67, 66.67),
    ],
)
def test_right_branching_scores(name, corpus_f1, sentence_f1, inputs, cliora):
    (scores,) = cliora("score", inputs / name, "--baseline", "right")
    assert (scores["corpus_f1"], scores["sentence_f1"]) == pytest.approx((corpus_f1, sentence_f1), abs=0.006)


def test_a_treebanks_notes_are_no_words(inputs):
    (caption,) = read_trees(inputs / "keyaki-style.psd")
    assert caption.tokens == ("犬", "を", "見る")
    assert caption.tree == (((0, 3), "IP"), ((0, 2), "PP"), ((0, 1), "NP"))


def test_keyaki_gives_its_documented_figures(real_data, cliora):
    corpus = load_corpus(real_data / "keyaki")
    assert [len(split) for split in corpus.splits.values()] == [17208 - 3, 1205, 1208] and len(corpus.skipped) == 3
    assert max(len(caption.tokens) for caption in corpus.splits["train"]) == 186
    found = [
        cliora("score", real_data / "keyaki" / f"{split}.psd", "--baseline", side)[0]["corpus_f1"]
        for side in ("left", "right")
        for split in ("val", "test")
    ]
    assert found == pytest.approx([17.36, 18.37, 0.26, 0.25], abs=0.006)


def test_given_validation_and_test_rows_never_move(inputs):
    names = [f"{number}.jpg" for number in range(20)]
    assert images(inputs / "valtest.csv") == {"val": names[:10], "test": names[10:]}
    assert images(inputs / "testonly.csv") == {"test": names}


@pytest.mark.parametrize("kind", ["root", "csv", "jsonl"])
def test_an_image_folders_splits_are_its_folders(kind, inputs):
    folder = inputs / f"13-imagefolder-{kind}"
    found = [(item.caption.image, item.picture.path) for item in read_in_order(folder, split="test")]
    assert found == [(name, folder / name) for name in ("test/0.png", "test/1.png")]
    assert "no val split is given, so 1 training caption" in load_corpus(folder).warnings[0]


def test_an_absent_image_is_not_replaced_by_another_splits(inputs, tmp_path):
    shutil.copytree(inputs / "13-imagefolder-csv", tmp_path / "a")
    (tmp_path / "a/test/0.png").unlink()
    (problem,) = load_corpus(tmp_path / "a").unreadable_images()
    assert problem.endswith("line 2: there is no image file 'test/0.png'")


def test_a_folder_is_read_in_its_own_order(inputs):
    assert texts(inputs / "order") == [f"dog {number} runs" for number in range(20)]


def test_a_long_caption_loses_no_other_except_in_a_benchmark(inputs, tmp_path):
    first, long, last = read_in_order(inputs / "one-long.txt")
    assert first.problem is last.problem is None and long.problem.endswith("tokens; the limit is 200")
    summary = load_corpus(inputs / "one-long.txt").summary()
    assert summary["captions"] == 2 and summary["skipped"] == [f"{long.caption.place}: {long.problem}"]
    shutil.copy(inputs / "one-long.txt", tmp_path / "test_caps.txt")
    with pytest.raises(InputError, match=r"line 2: .* the limit is 200"):
        load_corpus(tmp_path)


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("a.txt", "", "a dog runs"),
        ("a.csv", "image,caption\n", "1.jpg,a dog runs"),
        ("a.jsonl", "", json.dumps({"caption": "a dog runs"})),
        ("a.mrg", "", "(S (NP a dog) runs)"),
    ],
)
def test_captions_are_made_as_they_are_asked_for(name, head, line, tmp_path):
    (tmp_path / name).write_text(head + f"{line}\n" * 100_000)
    tracemalloc.start()
    found = [item.caption.tokens for item in islice(read_in_order(tmp_path / name), 300)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [("a", "dog", "runs")] * 300 and peak < 200 * 100_000  # bytes: the lines, and nothing made of them


@pytest.mark.parametrize(("name", "cause"), [("corrupt", "the file is empty"), ("missing", "no image file 'absent")])
def test_absent_and_empty_photographs_are_listed(name, cause, inputs):
    (problem,) = load_corpus(inputs / name).summary()["unreadable_images"]
    assert "captions.csv, line 3" in problem and cause in problem


@pytest.mark.parametrize("suffix", ["jpg", "jfif", "png", "bmp", "webp", "tif", "heic"])
def test_every_kind_of_photograph_is_found_and_a_truncated_one_listed(suffix, tmp_path):
    import pillow_heif

    image = Image.effect_noise((64, 48), 9).convert("RGB")
    (pillow_heif.from_pillow(image) if suffix == "heic" else image).save(tmp_path / f"1.{suffix}")
    data = (tmp_path / f"1.{suffix}").read_bytes()
    (tmp_path / f"2.{suffix}").write_bytes(data[: len(data) * 3 // 4])
    (tmp_path / "a.csv").write_text("image,caption\n1,a dog\n2,a cat\n")
    (problem,) = (corpus := load_corpus(tmp_path)).unreadable_images()
    assert f"2.{suffix}: cannot be read" in problem
    assert np.asarray(corpus.pictures["1"].open(), float) == pytest.approx(np.asarray(image), abs=40)


@pytest.mark.parametrize(("name", "white"), [("float.tif", 1), ("grey16be.tif", 65535)])
def test_deep_tiffs_keep_their_greys(name, white, inputs):
    with Image.open(inputs / "tif" / name) as file:
        expected = np.asarray(file) / white * 255
    assert expected.max() > 100
    assert np.asarray(Picture(inputs / "tif" / name).open())[..., 0] == pytest.approx(expected, abs=0.51)


def test_a_spreadsheet_is_a_table(inputs):
    (item,) = read_in_order(inputs / "xlsx")
    assert (item.caption.image, item.caption.tokens, item.caption.place[-6:]) == (
        "0.jpg",
        ("a", "dog", "runs"),
        "line 2",
    )


@pytest.mark.parametrize(
    "name",
    [
        *("03-spaces-overwrite.vec", "03-spaces-number.txt"),
        *("15-word2vec.bin", "15-word2vec.bin.gz", "15-fasttext.vec.gz", "15-glove.zip"),
    ],
)
def test_vector_files_give_the_clean_files_vectors(name, inputs):
    rows = map(str.split, (inputs / "tiny-release/vectors.txt").read_text().splitlines())
    expected = {word: list(map(float, numbers)) for word, *numbers in rows}
    found = read_vectors(list(expected), inputs / name)
    assert {word: found[word].tolist() for word in expected} == expected


@pytest.mark.parametrize("name", ["15-word2vec.bin", "15-fasttext.vec.gz", "15-glove.zip", "14-captions.en.gz"])
def test_a_truncated_download_is_named(name, inputs, tmp_path):
    (tmp_path / name).write_bytes((inputs / name).read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{name}: truncated"):
        load_corpus(tmp_path / name) if "captions" in name else read_vectors(["dog"], tmp_path / name)


def test_of_several_sizes_in_an_archive_the_largest_is_read_and_named(tmp_path, caplog):
    with zipfile.ZipFile(tmp_path / "glove.zip", "w") as archive:
        archive.writestr("glove.3d.txt", "dog 1 2 3\n")
        archive.writestr("glove.2d.txt", "dog 1 2\n")
    assert read_vectors(["dog"], tmp_path / "glove.zip")["dog"].tolist() == [1, 2, 3]
    assert "glove.3d.txt" in caplog.text


@pytest.mark.parametrize(
    "row", ["https://photos.invalid/a.jpg\tA dog", "A dog\thttps://photos.invalid/a\tdog,pet\t0.9"]
)
def test_a_caption_beside_an_address(row, tmp_path):
    (tmp_path / "a.tsv").write_text(row)
    assert texts(tmp_path) == ["a dog"]


def test_a_compressed_table_is_found_in_its_folder(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"caption\nA dog\n"))
    assert texts(tmp_path) == ["a dog"]


def test_reading_captions_imports_nothing_heavy(inputs, run_python):
    code = """
        import sys
        from cliora.corpus import load_corpus
        load_corpus(sys.argv[1]).summary()
        print({"scipy", "transformers", "h5py", "torch", "nltk", "python_calamine"} & set(sys.modules))
    """
    assert run_python(code, inputs / "26-sidecar").stdout == "set()\n"
