"""The model in the package, and `cliora.parse`."""

import io
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from cliora import InputError, parse
from cliora.apply.loading import SHIPPED_MODEL
from cliora.boxes import iou
from cliora.corpus import load_corpus
from cliora.models import Batch, Checkpoint, Cliora, ModelConfig, load_checkpoint
from cliora.regions import OwlVitExtractor


def test_the_shipped_model_is_small_and_fits_our_extractor():
    assert SHIPPED_MODEL.stat().st_size <= 15_000_000
    assert load_checkpoint(SHIPPED_MODEL).extractor == OwlVitExtractor().name


def test_a_folded_model_scores_full_features_as_its_source_scores_reduced_ones():
    folded = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "fold_shipped_model.py"))["folded"]
    torch.manual_seed(0)
    model = Cliora(ModelConfig(vocabulary_size=4, word_dim=5, dim=6, feature_dim=3)).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    basis, mean = torch.randn(3, 16), torch.randn(16)
    reduced = Batch(torch.tensor([[1, 2, 3]]), features=torch.randn(1, 7, 3))
    full = replace(reduced, features=(reduced.features @ basis + mean) * 16**0.5)
    ours = folded(Checkpoint(model, ("<unk>", "a", "b", "c"), "reduced", {}), basis, mean).model.encode(full)
    theirs = model.encode(reduced)
    torch.testing.assert_close((ours.cells, ours.word_scores), (theirs.cells, theirs.word_scores), atol=1e-4, rtol=1e-4)


def test_captions_alone_need_no_download_and_no_kernel_and_come_out_as_utf8(tmp_path):
    (tmp_path / "captions.txt").write_text("A man is riding a zorblätt猫.\n", "utf-8")
    code = "import sys; sys.modules.update(transformers=None, scipy=None); import cliora.cli; cliora.cli.main()"
    command = [sys.executable, "-c", f"{code}; sys.exit('numba' in sys.modules)", "parse", tmp_path / "captions.txt"]
    western = os.environ | {"PYTHONIOENCODING": "cp1252"}  # as for a pipe on Windows
    done = subprocess.run([*command, "--format", "brackets"], env=western, capture_output=True, check=False)
    assert done.returncode == 0 and "'zorblätt猫'" in done.stderr.decode(), done.stderr
    assert "( a man )" in done.stdout.decode() and "( a zorblätt猫 )" in done.stdout.decode()


def test_the_shipped_model_keeps_its_f1_on_text_alone(real_data, cliora, tmp_path):
    flickr = real_data / "flickr"
    (tmp_path / "pred").write_text(cliora("parse", flickr, "--split", "val", raw=True))
    (scores,) = cliora("score", flickr / "trees" / "val.txt", "--pred", tmp_path / "pred")
    assert scores["corpus_f1"] > 76 and scores["long_subject_recall"] > 60
    row = f"| Validation | captions | {scores['corpus_f1']:.1f} | {scores['long_subject_recall']:.1f} |"
    assert row in (SHIPPED_MODEL.parent / "README.md").read_text()


def test_a_photograph_of_any_size_and_shape_gets_the_same_box(real_data):
    corpus = load_corpus(real_data / "flickr")
    caption = next(c for c in corpus.splits["val"] if c.tokens[:2] == ("a", "dog") and c.phrases[0].span == (0, 2))
    picture = corpus.pictures[caption.image]
    for size in ((2400, 500), (150, 400)):
        found = parse(" ".join(caption.tokens), np.asarray(picture.open().resize(size)))
        box = np.array(found.boxes[found.spans.index((0, 2))]) / (size * 2) * (picture.size * 2)
        assert iou(box, caption.phrases[0].boxes[0]) > 0.5
    assert Image.open(io.BytesIO(found._repr_png_())).width > 500


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["?!"], "has no words"),
        (["a " * 999], "the limit"),
        (["a", "lost.jpg"], "lost.jpg"),
        (["a", np.ones(3)], "uint8"),
    ],
)
def test_bad_input_is_refused_before_any_download(arguments, cause):
    with pytest.raises(InputError, match=cause):
        parse(*arguments)
