"""Japanese and Chinese, captions that lie apart from their photographs, and further captions to train on."""

import json
import shutil
import subprocess
import sys

import pytest
from matplotlib.font_manager import FontProperties, findfont, get_font

from cliora import InputError
from cliora.cli import main
from cliora.corpus import load_corpus, segmenting
from cliora.corpus.load import read_in_order
from cliora.corpus.vectors import DEFAULT_MODEL, MULTILINGUAL_MODEL
from cliora.figures import save_tree, style
from cliora.systems import SYSTEMS
from cliora.workbook import Settings, Study
from cliora.workbook.inputs import Inputs

JAPANESE = ["白い 猫 が 窓 の 外 を 見 て いる", "3 人 の 学生 が 駅 で 電車 を 待つ", "赤い 傘 と 青い 靴"]
CHINESE = ["两个 学生 在 图书馆 看书", "老师 喜欢 音乐", "妈妈 在 厨房 做饭"]
KANJI = "東京 大学 図書 館"  # as UniDic cuts it


def written(folder, lines, name="captions.txt", encoding="utf-8"):
    (folder / name).write_text("\n".join(lines), encoding)
    return folder / name


def raw(lines):
    return [line.replace(" ", "") + "。" for line in lines]


def read(path, **options):
    return [" ".join(item.caption.tokens) for item in read_in_order(path, **options)]


@pytest.fixture
def no_extra(monkeypatch):
    for module in ("fugashi", "rjieba"):
        monkeypatch.setitem(sys.modules, module, None)
    segmenting._segmenter.cache_clear()


@pytest.mark.parametrize(
    ("language", "lines", "encoding"), [("japanese", [*JAPANESE, KANJI], "shift_jis"), ("chinese", CHINESE, "gbk")]
)
def test_a_file_and_its_folder_are_cut_into_the_same_words(language, lines, encoding, tmp_path, capsys):
    path = written(tmp_path, raw(lines), encoding=encoding)
    assert read(path, encoding=encoding) == read(tmp_path, encoding=encoding) == lines
    assert read(path, encoding=encoding, keep_punctuation=True) == [f"{line} 。" for line in lines]
    assert main(["inspect", str(path), "--encoding", encoding]) == 0
    assert json.loads(capsys.readouterr().out)["language"] == language


def test_a_models_language_decides_for_a_caption_without_kana(tmp_path):
    path = written(tmp_path, raw([KANJI]))
    assert read(path, language="japanese") == [KANJI] != read(path)
    assert read(path, language="japanese", mirror=True) == ["館 図書 大学 東京"]


def test_full_width_digits_half_width_kana_and_inner_marks_make_no_difference(tmp_path):
    lines = ["３人の学生がﾊﾞｽを待つ", "3人の学生が、バスを待つ！", "3 人の学生が　バスを待つ"]
    assert read(written(tmp_path, lines)) == ["3 人 の 学生 が バス を 待つ"] * 3


def test_words_that_are_given_stay_and_need_no_extra(tmp_path, no_extra):
    lines = ["白い猫 が 外 を 見ている", "学生 が 電車 を 待つ", "図書館", "a sign that says 東京大学図書館 in red"]
    assert read(written(tmp_path, lines)) == lines
    trees = written(tmp_path, ["(IP (NP (N 東京大学図書館)) (VB 閉まっている))"], "trees.psd")
    assert read(trees) == ["東京大学図書館 閉まっている"]


@pytest.mark.parametrize("lines", [raw(JAPANESE), raw(CHINESE), [*raw(JAPANESE[:1]), *JAPANESE]])
def test_without_the_extra_the_error_names_it(lines, tmp_path, no_extra):
    with pytest.raises(InputError, match=r"captions\.txt, line 1: .* pip install 'cliora\[cjk\]'"):
        load_corpus(written(tmp_path, lines))


def test_a_script_without_a_segmenter_needs_spaces(tmp_path):
    with pytest.raises(InputError, match="line 1: no segmenter here knows this script"):
        load_corpus(written(tmp_path, ["แมวสีขาวนอนหลับ บนเก้าอี้ในห้อง"] * 5))
    assert read(written(tmp_path, ["ผู้หญิง ถือ โทรศัพท์"])) == ["ผู้หญิง ถือ โทรศัพท์"]
    path = written(tmp_path, [*(f"adogruns{number}" for number in range(9)), "a dog", "a cat", "a cow"])
    with pytest.raises(InputError, match="most training captions are one word"):
        Study(Settings(data=path, out=tmp_path / "out"))


def test_the_default_text_model_follows_the_script(tmp_path):
    def chosen(lines, **given):
        inputs = Inputs(Settings(data=written(tmp_path, lines), out=tmp_path / "out", **given))
        return inputs.word_source, inputs.text_encoder

    assert chosen(["a dog", "a café", "two 犬"]) == (DEFAULT_MODEL, DEFAULT_MODEL)
    assert chosen(JAPANESE) == chosen(raw(CHINESE)) == (MULTILINGUAL_MODEL, MULTILINGUAL_MODEL)
    assert chosen(CHINESE, word_vectors=f"{DEFAULT_MODEL}@main") == (f"{DEFAULT_MODEL}@main", MULTILINGUAL_MODEL)


@pytest.mark.skipif(not shutil.which("pdftotext") or len(style._fallbacks()) < 2, reason="needs poppler and a font")
def test_a_figure_has_the_glyphs(tmp_path, recwarn, caplog):
    words = ["图书馆", "バス", "待つ"]
    font = get_font(findfont(FontProperties(family=[style._fallbacks()[1]], weight="bold"), fallback_to_default=False))
    assert "findfont" not in caplog.text
    assert all(font.get_char_index(ord(letter)) for letter in "".join(words))
    save_tree(words, [(0, 3), (1, 3)], tmp_path, "tree")
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]
    assert subprocess.check_output(["pdftotext", tmp_path / "tree.pdf", "-"], encoding="utf-8").split() == words


def test_a_missing_font_is_named_once(monkeypatch, caplog):
    monkeypatch.setattr(style, "_fallbacks", lambda: ("DejaVu Sans",))
    style._warn_of_missing_font.cache_clear()
    for word in ("dog", "猫", "窓"):
        style.text_width(word, 8, style.TIMES)
    assert caplog.text.count("fonts-wqy-microhei") == 1


def test_a_table_takes_photographs_and_features_from_another_folder(scenes, small_features, tmp_path):
    small_features(scenes)
    english = Study(Settings(data=scenes, out=tmp_path / "english"))
    rows = [f"{c.image}\t{split}\t{CHINESE[0]}" for split, own in english.corpus.splits.items() for c in own]
    (folder := tmp_path / "apart").mkdir()
    table = written(folder, ["image\tsplit\tcaption", *rows], "chinese.tsv")
    study = Study(Settings(data=table, image_folder=scenes, out=tmp_path / "chinese"))
    assert study.corpus.pictures == english.corpus.pictures  # with the frames of their annotations
    assert study.regions.path.name == english.regions.path.name
    assert study.settings.variant("cliora") == "default"
    with pytest.raises(InputError, match="neither the images of chinese nor features"):
        Study(Settings(data=table, image_folder=folder))
    with pytest.raises(InputError, match="name no images"):
        load_corpus(written(folder, CHINESE), image_folder=scenes)


def test_extra_captions_leave_out_what_is_held_out(scenes, tmp_path):
    corpus = load_corpus(scenes)
    train, val, test = (corpus.splits[split][0] for split in ("train", "val", "test"))
    rows = [
        ("new.jpg", "train", "a zebra grazes"),
        (f"{train.image}.jpg", "train", "the zebra again"),
        (f"{val.image}.jpg", "train", "a held-out photograph"),
        ("copy.jpg", "train", " ".join(test.tokens).upper() + "!"),
        ("own.jpg", "val", "its own validation"),
    ]
    path = written(tmp_path, map("\t".join, [("image", "split", "caption"), *rows]), "more.tsv")
    given = {"data": scenes, "out": tmp_path / "out", "extra_captions": path}
    inputs, mirrored = Inputs(Settings(**given)), Inputs(Settings(**given, mirror=True))
    own = corpus.splits["train"]
    assert [" ".join(c.tokens) for c in inputs.captions("train")[len(own) :]] == ["a zebra grazes", "the zebra again"]
    assert mirrored.captions("train") == [caption.mirrored() for caption in inputs.captions("train")]
    assert inputs.captions("train", with_images=True) == own
    assert "zebra" in inputs.vocabulary.words
    plain = inputs.under(inputs.settings.replace(extra_captions=None))
    assert plain.study == inputs.study and len(inputs.source_names(SYSTEMS["diora"])) > len(
        plain.source_names(SYSTEMS["diora"])
    )
