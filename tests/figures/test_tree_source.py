"""A tree's ``.tex`` builds with pdflatex or else, as its first lines say, with XeLaTeX."""

import shutil
import subprocess

import pytest

from cliora import figures

SPANS = [(0, 2), (2, 5), (2, 4)]


def build(engine, preamble, folder):
    if not (shutil.which(engine) and shutil.which("pdftotext")):
        pytest.skip(f"needs {engine} and pdftotext")
    document = (
        rf"\documentclass{{article}}{preamble}\pagestyle{{empty}}\begin{{document}}\input{{tree}}\end{{document}}"
    )
    (folder / "main.tex").write_text(document)
    command = [engine, "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "main.tex"]
    return subprocess.run(command, cwd=folder, capture_output=True, timeout=300, check=False)


def test_a_japanese_tree_builds_with_the_engine_and_the_preamble_that_it_names(tmp_path):
    words = ["犬", "が", "公園", "を", "走る"]
    (tmp_path / "tree.tex").write_text(source := figures.forest(words, SPANS, {(0, 2): "PP"}), "utf-8")
    advice, preamble, *_ = source.splitlines()
    assert "xelatex" in advice
    if "a font that has them" in preamble:
        pytest.skip("needs a Japanese font")
    done = build("xelatex", preamble.removeprefix("% "), tmp_path)
    assert done.returncode == 0 and b"Missing character" not in (tmp_path / "main.log").read_bytes(), done.stdout[
        -2000:
    ]
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "main.pdf", "-"], encoding="utf-8")
    assert "".join(text.split()) == "PP" + "".join(words)
    refused = build("pdflatex", r"\usepackage{forest}", tmp_path)
    assert refused.returncode and b"This tree needs xelatex" in refused.stdout


def test_only_letters_that_pdflatex_lacks_ask_for_another_engine():
    assert figures.forest(["un", "café", "α", "50%", "ß"], SPANS).startswith(r"\begin{forest}")
    assert r"\setmainfont{DejaVu Sans}" in figures.forest(["собака", "бежит"], [])
