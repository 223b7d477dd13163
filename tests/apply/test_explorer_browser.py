"""The explorer and the progress bar in JupyterLab, driven by Chromium. The tests share one page."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import nbformat
import numpy as np
import pytest
from PIL import Image

playwright = pytest.importorskip("playwright.sync_api", reason="the browser tests need `pip install playwright`")
expect = playwright.expect
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="the browser tests need Chromium on PATH")

CELL = """
import cliora.apply.explorer_systems
from cliora.progress import show_progress
from cliora.apply import Explorer
from cliora.workbook import Settings, Study

cliora.apply.explorer_systems.extractor_named = lambda *_, **__: None  # no detector to load
show_progress()
study = Study(Settings(preset="quick", out="out", train_captions=60, dim=8))
study.train("cliora")
explorer = Explorer(study)
explorer.upload.limit = 13_000_000
explorer
"""
LONG = (
    "a young man in a red shirt and blue jeans is standing next to an old woman with a hat "
    "while two small children play with a dog on grass"
)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The address of a notebook in a JupyterLab that sees none of the user's settings."""
    folder = tmp_path_factory.mktemp("lab")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata=kernel), folder / "a.ipynb"
    )
    places = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    options = """--no-browser --allow-root --ip=127.0.0.1 --expose-app-in-browser --LabApp.news_url=None
        --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate --LabApp.extension_manager=readonly"""
    command = [sys.executable, "-m", "jupyterlab", *options.split()]
    with subprocess.Popen(command, cwd=folder, env=os.environ | places) as server:
        try:
            about, deadline = folder / "RUNTIME" / f"jpserver-{server.pid}.json", time.monotonic() + 120
            while not about.with_name(f"{about.stem}-open.html").exists():
                assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
                time.sleep(0.1)
            yield "{url}lab/tree/a.ipynb?token={token}".format_map(json.loads(about.read_text()))
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def opened(lab):
    flags = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM, args=flags.split()).new_page()
        page.set_viewport_size({"width": 1100, "height": 2000})
        page.set_default_timeout(120_000)
        expect.set_options(timeout=60_000)
        addresses = []
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        page.evaluate("jupyterapp.shell.collapseLeft(); void jupyterapp.commands.execute('notebook:run-all-cells')")
        page.locator(".cliora-explorer .node, [data-mime-type='application/vnd.jupyter.stderr']").first.wait_for()
        yield page
        assert not [url for url in addresses if not re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url)]


@pytest.fixture
def page(opened):
    """With CLIORA on its worst caption, a test's starting point."""
    opened.get_by_label("System").select_option(label="CLIORA")
    worst = opened.get_by_label("Worst")
    expect(worst).to_contain_text("mistakes")
    worst.select_option(index=1)
    words = " ".join(worst.locator("option").nth(1).inner_text().split()[2:])
    expect(opened.locator(".cliora-explorer .caption").first).to_have_text(words)
    return opened


def first(page):
    return page.locator(".cliora-explorer section").first


def type_caption(page, text, read=None):
    page.get_by_label("Caption", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(first(page).locator(".caption")).to_have_text(read or text)


def upload(page, path):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Photograph").click()
    chooser.value.set_files(path)


def upload_and_describe(page, path):
    upload(page, path)
    expect(page.get_by_text("Type a caption for this photograph")).to_be_visible()
    expect(page.get_by_alt_text("your photograph")).to_be_visible()
    expect(page.get_by_label("Caption", exact=True)).to_have_value("")
    type_caption(page, "a star")


def test_training_shows_bars_and_nothing_red(opened):
    lines = opened.locator("[data-mime-type='application/vnd.jupyter.stdout']").first
    expect(lines).to_contain_text(re.compile(r"100%\|.*loss"))
    expect(opened.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)


def test_pointing_lights_a_box_and_clicking_selects(page):
    type_caption(page, "the star near the cross")
    for node in first(page).locator(".node:not(:has(.word))").all():
        node.locator(".dot").hover()
        i, j = map(int, node.get_attribute("data-span").split(","))
        expect(first(page).locator("mark")).to_have_text(" ".join(["the", "star", "near", "the", "cross"][i:j]))
        colours = node.locator(".dot").evaluate("e => getComputedStyle(e).fill")
        expect(first(page).locator(".lit")).to_have_css("stroke", colours)
    first(page).locator(".word", has_text="the").first.click()  # words are drawn from the right
    expect(page.get_by_label("Node").locator("option:checked")).to_have_text("the (word 4)")
    page.get_by_label("Node").select_option(index=0)
    ring = first(page).locator('.selected[data-span="0,5"] .ring')
    expect(ring).to_have_css("stroke", first(page).evaluate("e => getComputedStyle(e).color"))  # ink, not red


def test_every_counted_mistake_is_on_the_page(page):
    count = int(page.get_by_label("Worst").locator("option:checked").inner_text().split()[0])
    expect(first(page).locator(".mistake")).to_have_count(count)
    first(page).locator(".wrong-box .square").first.hover()
    expect(first(page).locator(".reference")).to_have_count(1)
    expect(first(page).locator(".note")).to_contain_text("The wrong box")


def test_a_click_on_a_mistake_selects_that_mistake(page):
    for mark in first(page).locator(".mistake").all():
        mark.click()
        page.mouse.move(0, 0)
        expect(mark).to_have_class(re.compile("selected"))
        wrong_box = "wrong-box" in mark.get_attribute("class")
        expect(first(page).locator(".note")).to_contain_text("The wrong box" if wrong_box else "this tree lacks")
        expect(first(page).locator(".lit ~ .reference")).to_have_count(int(wrong_box))  # on top, so never hidden


def test_a_letter_typed_on_a_menu_is_not_a_command(page):
    page.get_by_label("Against").focus()
    page.keyboard.press("m")
    page.get_by_label("System").focus()
    page.keyboard.press("d")
    expect(first(page).locator("header b")).to_have_text("DIORA")
    expect(page.locator(".jp-MarkdownCell")).to_have_count(0)


def test_thirty_words_keep_their_size_and_fit(page):
    type_caption(page, LONG)
    on_screen = "e => parseFloat(getComputedStyle(e).fontSize) * Math.hypot(e.getScreenCTM().a, e.getScreenCTM().b)"
    sizes = first(page).locator(".word").evaluate_all(f"all => all.map({on_screen})")
    assert sizes == pytest.approx([14] * 30)
    assert first(page).locator(".scroll").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_unknown_words_are_marked_and_text_stays_text(page):
    type_caption(page, "a star 猫が走る x<img/src=x>y a$b$c", "a star 猫が走る x img/src=x y a$b$c")
    expect(first(page).locator(".word.unknown")).to_have_text(["a$b$c", "y", "img/src=x", "x", "猫が走る"])
    expect(first(page).locator(".parse img, header img, mjx-container")).to_have_count(0)
    first(page).locator(".word.unknown").last.hover()
    expect(first(page).locator(".lit.guess")).to_have_count(1)


def test_large_repeated_and_oversized_uploads(page, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(1600, 2500, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "large.bmp")
    Image.fromarray(noise[:20, :30]).save(tmp_path / "small.png")
    (tmp_path / "huge.jpg").write_bytes(bytes(14_000_000))
    assert (tmp_path / "large.bmp").stat().st_size > 12e6
    frame, listed = (
        first(page).locator(".picture svg"),
        page.get_by_label("Worst").locator("option:checked").inner_text(),
    )
    upload_and_describe(page, tmp_path / "large.bmp")
    expect(frame).to_have_attribute("viewBox", "0 0 2500 1600")
    upload(page, tmp_path / "huge.jpg")
    expect(page.get_by_text("huge.jpg: is 14.0 MB; the limit is 13 MB")).to_be_visible()
    for _ in range(2):
        upload_and_describe(page, tmp_path / "small.png")
        expect(frame).to_have_attribute("viewBox", "0 0 30 20")
    expect(page.get_by_label("Worst")).to_contain_text(re.compile(r"\(shipped\).*mistakes:", re.DOTALL))
    page.get_by_role("button", name="Back", exact=True).click()
    expect(page.get_by_label("Worst").locator("option:checked")).to_have_text(listed)
    expect(frame).not_to_have_attribute("viewBox", "0 0 30 20")


@pytest.mark.parametrize(
    ("label", "suffix", "mark"), [("PNG", "png", b"\x89PNG"), ("PDF", "pdf", b"%PDF"), ("LaTeX", "tex", b"[{star}]")]
)
def test_the_save_buttons_download(page, label, suffix, mark):
    type_caption(page, "a red star")
    with page.expect_download() as download:
        first(page).get_by_role("button", name=label).click()
    assert download.value.suggested_filename == f"cliora-a-red-star.{suffix}"
    assert mark in download.value.path().read_bytes()
