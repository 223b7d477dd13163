"""Every kind of caption file, in the forms in which people save it, gives the same captions."""

import csv
import io
import json
import unicodedata
from contextlib import suppress
from unittest.mock import MagicMock, Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cliora import InputError
from cliora.corpus import load_corpus
from cliora.corpus.files import read_caption_file
from cliora.corpus.text import tokenise

ROWS = [("1.jpg", 'A café, with a "sign" (red) [old].'), ("1.jpg", "Two dogs; one ball"), ("é 2.jpg", "It’s a cat")]
EXPECTED = [
    ("1.jpg", ("a", "café", "with", "a", "sign", "red", "old")),
    ("1.jpg", ("two", "dogs", "one", "ball")),
    ("é 2.jpg", ("it", "'s", "a", "cat")),
]


def table(delimiter=",", header=("image", "caption"), rows=ROWS):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


FILES = {
    "captions.txt": table(),
    "semicolons.csv": "My holiday;;\n;;\n" + table(";", (" Image Name", "CAPTION")).replace("\n", ";\n;;\n"),
    "swapped.tsv": table("\t", ("notes", "Text", "file_name"), [("", text, image) for image, text in ROWS]),
    "indexed.tsv": table("\t", ("", "image", "caption"), [(k, *row) for k, row in enumerate(ROWS)]),
    "unquoted.csv": "image,caption\n" + "".join(f"{image},{text}\n" for image, text in ROWS),
    "results.csv": "image_name| comment_number| comment\n{}| 0| {}\n{}| 4   {}\n{}| 0| {}\n".format(*sum(ROWS, ())),
    "Flickr8k.token.txt": "".join(f"{image}#{k}\t{text}\n" for k, (image, text) in enumerate(ROWS)),
    "titled.token": "Exported today\n\n" + table(";", ("1.jpg#0", ROWS[0][1]), [(f"{i}#1", t) for i, t in ROWS[1:]]),
    "python.csv": table(rows=[(i, [t for j, t in ROWS if i == j]) for i in dict(ROWS)]),
    "numpy.csv": table(rows=[(i, "[" + "\n ".join(repr(t) for j, t in ROWS if i == j) + "]") for i in dict(ROWS)]),
    "words.jsonl": "\n".join(dumps({"image": image, "sentence": text.split()}) for image, text in ROWS),
    "lines.jsonl": "\n\n".join(dumps({"Image": image, "caption": text}) for image, text in ROWS),
    "list.json": dumps([{"image": i, "captions": [t for j, t in ROWS if i == j]} for i in dict(ROWS)], indent=1),
    "coco.json": dumps(
        {
            "images": [{"id": len(image), "file_name": image} for image in dict(ROWS)],
            "annotations": [{"image_id": len(image), "caption": text} for image, text in ROWS],
        }
    ),
    "karpathy.json": dumps(
        {"images": [{"filename": i, "split": "restval", "sentences": [{"raw": t}]} for i, t in ROWS]}
    ),
}
SAVED = {
    "utf-8": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
}


def read(path):
    return [(r.image, r.without_punctuation().tokens) for r in read_caption_file(path)[1]]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_same_captions(name, saved, tmp_path):
    (tmp_path / name).write_bytes(SAVED[saved](FILES[name]))
    assert read(tmp_path / name) == EXPECTED


@pytest.mark.parametrize("first", ["(Blurry) a dog", "[sic] a dog", "Text, and more text", "{a dog}"])
def test_plain_captions_are_not_taken_for_another_format(first, tmp_path):
    (tmp_path / "lines.txt").write_text(f"{first}\n\nA cat, asleep.\n")
    kind, records = read_caption_file(tmp_path / "lines.txt")
    assert (kind, [r.tokens for r in records]) == (
        "one caption a line",
        [tokenise(first), tokenise("A cat, asleep.")],
    )


@given(st.lists(st.text('ab ,;|\t"\n', max_size=12), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_wrote_is_read(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(table(delimiter, ("image", "caption", "n"), [("x.jpg", text, 1) for text in texts]))
    assert [record.tokens for record in read_caption_file(path)[1]] == list(map(tokenise, texts))


@given(
    st.sampled_from(sorted(FILES)),
    st.integers(0, 200),
    st.integers(0, 30),
    st.binary(max_size=3) | st.sampled_from([b'"', b"[", b"\r", b"null", b"\n("]),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, name, at, cut, junk):
    data, path = FILES[name].encode(), tmp_path_factory.getbasetemp() / name
    path.write_bytes(data[:at] + junk + data[at + cut :])
    with suppress(InputError):
        list(read_caption_file(path)[1])


@given(
    st.sampled_from(["a.csv", "a.tsv", "a.txt", "a.jsonl"]),
    st.sampled_from(["", "image,caption\n", "caption\timage\tsplit\n", "1.jpg#0\t"]),
    st.lists(st.sampled_from([*"\"',;|\t\n\r[]{}\\ ", "1.jpg", "a", "test", "http://a"]) | st.text(max_size=2)),
)
def test_any_text_gives_a_corpus_or_a_refusal(tmp_path_factory, name, header, pieces):
    path = tmp_path_factory.mktemp("any") / name
    path.write_text(header + "".join(pieces), "utf-8")
    with suppress(InputError):
        summary = load_corpus(path).summary()
        assert summary["captions"] or summary["skipped"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('caption\timage\n"Stop\t1\nA pipe of 12"\t2\n', ["stop", "a pipe of 12"]),
        ('image\tcaption\n1\t"A dog\nruns"\n', ["a dog runs"]),
        ('image,caption\n1,"Stop", it says\n2,a pipe of 12"\n', ["stop it says", "a pipe of 12"]),
        ('image,caption\n1,"A dog\nruns, fast"\n', ["a dog runs fast"]),
    ],
)
def test_stray_quotes_merge_no_rows(text, expected, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert [" ".join(tokens) for _, tokens in read(tmp_path / "a.csv")] == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "1.jpg,a dog\n", "line 1: a table needs a header"),
        ("a.txt", "foto;tekst\n1.jpg;a dog\n", "line 1: a table needs a header"),
        ("a.csv", "image,caption,Caption\n1.jpg,a,b\n", "line 1: two columns are named 'caption'"),
        ("a.csv", "caption,image\na dog, asleep,1.jpg\n", "line 2: 3 cells under 2 columns"),
        ("a.csv", 'image,caption\n1.jpg,ok\n1.jpg,"a dog\n2.jpg,a cat"\n', "line 3: a quotation mark"),
        ("a.csv", 'image,caption\n1,"Stop\n2,a pipe of 12"\n', "line 2: a quotation mark"),
        ("a.csv", "image,caption,split\n1.jpg,a dog,tarin\n", "line 2: the split must be"),
        ("a.csv", "image,caption\n1.00009E+09,a dog\n", "line 2: a spreadsheet has rounded"),
        ("a.json", '{"images": [\n{"id": 1', "line 2, column 9: truncated"),
        ("a.json", '{"images": [], "annotations": [{"image_id": 4}]}', r"annotations\[0\]: image_id 4 is not among"),
        ("a.jsonl", '{"caption": "a"}\n{"caption": 7}', "line 2: the caption must be text"),
        ("a.txt", "0 0.5 0.5\n1 0.2 0.7\n", "holds ids or numbers"),
        ("a.txt", "a dog\t1.jpg#0\n", "line 1: a table needs a header"),
        ("a.csv", "1.jpg,a dog\nimage,caption\n2.jpg,a cat\n", "line 1: a table needs a header"),
        ("a.txt", "1.jpg#0\ta dog\nasleep\n", "line 2: expected an image and a caption"),
        ("a.csv", 'image,caption\n1,"Go" it says\n', "line 2: a quotation mark"),
        ("a.tsv", 'image\tcaption\n1\t"Stop\n2\t"A dog\nruns"\n', "line 2: a quotation mark"),
        ("a.csv", 'caption\n"Stop\na pipe of 12"\n', "line 2: a quotation mark"),
        ("a.csv", "image,caption,is_test\n1.jpg,a dog,1\n", "line 2: the split must be"),
        ("a.csv", "image,caption,use\n1,a,train\n2,b,test\n3,c,testB\n", "line 4: the split must be"),
        ("a.jsonl", '{"alt": "a dog"}', "line 1: expected a 'caption'.*alt"),
        ("a.txt", "1#0\ta dog\tblurry\n", "line 1: a table needs a header"),
        ("a.txt", "Parsed today\n(S (N dogs) (V run))\n(S (N cats) (V sit))\n", "line 1: a tree must start"),
        ("a.csv", "image,caption\n", "holds no captions"),
        ("a.xlsx", "PK\3\4", "spreadsheet"),
    ],
    ids=range(25),
)
def test_an_ambiguous_file_is_refused_with_its_place(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_corpus(tmp_path / name)


def test_what_is_skipped_is_listed(tmp_path):
    (tmp_path / "a.csv").write_text("image,caption\n1.jpg,a dog\n1.jpg,\n,a cat\n1.jpg,...\ngone.jpg.1,a cow\n")
    (tmp_path / "Images").mkdir()
    Image.new("RGB", (4, 4)).save(tmp_path / "Images" / "1.JPG", "jpeg")
    corpus = load_corpus(tmp_path)
    assert (corpus.summary()["captions"], corpus.summary()["image_files"]) == (2, 1)
    assert [entry.split("a.csv, ")[1] for entry in (*corpus.skipped, *corpus.unreadable_images())] == [
        "line 3: the caption has no words",
        "line 4: the caption names no image",
        "line 5: the caption has no words",
        "line 6: there is no image file 'gone.jpg.1'",
    ]


def test_ids_that_a_data_frame_made_floats_find_their_images(tmp_path):
    (tmp_path / "a.csv").write_text("image,caption,split\n7.0,a dog,val\nNaN,a cat,val\n8.0,,\n")
    corpus = load_corpus(tmp_path)
    assert [(c.image, c.tokens) for c in corpus.splits["val"]] == [("7", ("a", "dog"))] and len(corpus.skipped) == 2


def test_a_spreadsheet_has_a_sheet_for_each_split(monkeypatch, tmp_path):
    rows = {"Train": [["", ""], ["image", "caption"], [7.0, "a dog"]], "Notes": [["hello"]]}
    rows["val"] = [["image", "caption"], [8.0, "a cat"]]
    book = MagicMock(sheet_names=list(rows))
    book.__enter__.return_value = book
    book.get_sheet_by_name = lambda name: Mock(to_python=lambda **_: rows[name])
    monkeypatch.setattr("python_calamine.CalamineWorkbook", Mock(from_path=lambda _: book))
    assert [(c.image, c.split) for c in read_caption_file(tmp_path / "a.xlsx")[1]] == [("7", "train"), ("8", "val")]


def test_a_drawn_split_is_by_image_and_ignores_the_order_of_rows(tmp_path):
    rows, found = [(f"{image}.jpg", f"caption {k}") for image in range(50) for k in range(3)], []
    for ordered in (rows, rows[::-1]):
        (tmp_path / "a.csv").write_text(table(rows=ordered))
        found.append({name: {c.image for c in split} for name, split in load_corpus(tmp_path).splits.items()})
    assert found[0] == found[1]
    assert {name: len(images) for name, images in found[0].items()} == {"train": 40, "val": 5, "test": 5}


def test_given_splits_are_kept(tmp_path):
    def images(path):
        return {name: [c.image for c in split] for name, split in load_corpus(path).splits.items()}

    for name, image in (("captions_train2017.csv", "1.jpg"), ("captions_val2017.csv", "2.jpg")):
        (tmp_path / name).write_text(table(rows=[(image, "a dog")]))
    assert images(tmp_path) == {"train": ["1.jpg"], "val": ["2.jpg"]}

    (tmp_path / "x.token").write_text("".join(f"{image}.jpg#0\ta dog\n" for image in range(3)))
    for image, split in enumerate(("test", "dev", "train")):
        (tmp_path / f"Flickr_8k.{split}Images.txt").write_text(f"{image}.jpg\n")
    assert images(tmp_path / "x.token") == {"train": ["2.jpg"], "val": ["1.jpg"], "test": ["0.jpg"]}
    with pytest.raises(InputError, match="both hold captions"):
        load_corpus(tmp_path)


def test_other_files_in_the_folder_are_passed_over_and_listed(tmp_path):
    (tmp_path / "notes.txt").write_text("buy milk\n")
    (tmp_path / "camera.json").write_text('{"iso": 100}')
    with pytest.raises(InputError, match=r"camera\.json, line 1"):
        load_corpus(tmp_path)
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations" / "all.csv").write_text(table())
    corpus = load_corpus(tmp_path)
    assert corpus.summary()["captions"] == 3
    assert ["camera.json" in corpus.skipped[0], "notes.txt" in corpus.skipped[1]] == [True, True]
    (tmp_path / "annotations" / "val.csv").write_text("1.jpg,no header\n")
    with pytest.raises(InputError, match=r"val\.csv, line 1"):
        load_corpus(tmp_path)


def test_two_spellings_of_one_file_are_one_image(tmp_path):
    (tmp_path / "a.csv").write_text(table(rows=[("1.jpg", "a dog"), ("1.JPG", "a cat"), ("1", "a cow")]))
    (tmp_path / "1.jpg").touch()
    assert load_corpus(tmp_path).summary()["images"] == 1


def test_an_image_name_that_two_files_have_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text(table(rows=[("1.jpg", "a dog")]))
    for folder in ("x", "y"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.jpg").touch()
    with pytest.raises(InputError, match=r"'1\.jpg' could be"):
        load_corpus(tmp_path)
