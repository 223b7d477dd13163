"""What the notebooks show beside their own work, and how their outputs are committed."""

import base64
import csv
import io
import runpy
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from nbformat.v4 import new_output
from PIL import Image

from cliora import Parse, figures
from cliora.figures import teaching
from cliora.regions import OwlVitExtractor
from cliora.vlgrammar.objects import write_objects
from cliora.vlgrammar.partit import read_partit
from cliora.vlgrammar.views import draw_object, part_tiles
from cliora.workbook import Settings

ROOT = Path(__file__).parents[2]


def test_a_run_stands_beside_the_numbers_of_the_committed_file(tmp_path):
    rows = "corpus,system,variant,split,seed,metric,value\nmine,diora,default,val,0,corpus_f1,12.34\n"
    (tmp_path / "results.csv").write_text(rows)
    with (ROOT / "figures/flickr/results.csv").open() as file:
        key = ["diora", "default", "test", "corpus_f1"]
        real = [float(row[6]) for row in csv.reader(file) if [*row[1:4], row[5]] == key]
    table = figures.beside_flickr(figures.Report(tmp_path), ("diora", "maf", "best_binary"), ("corpus_f1",))
    diora, ceiling = table.rows  # MAF gives no trees
    assert diora == ("DIORA", "12.3", f"{statistics.mean(real):.1f} ± {statistics.stdev(real):.1f}")
    assert ceiling[1] == "–" and max(real) < float(ceiling[2]) < 100
    assert "This run's val split" in table.caption


def test_source_is_shown_as_text(monkeypatch):
    def example():
        return "<b>$x$</b>"

    shown = []
    monkeypatch.setattr(teaching, "display", shown.append)
    figures.show_source(example)
    assert shown[0].data == f'``````python\n# {__name__}\ndef example():\n    return "<b>$x$</b>"\n``````'


def test_the_recording_is_what_the_detector_gives(real_data):
    ((live, scores),) = OwlVitExtractor().propose([figures.portrait()])
    recorded, recorded_scores = figures.portrait_proposals()
    np.testing.assert_allclose(recorded_scores, scores, atol=0.02)
    np.testing.assert_allclose(recorded.boxes, live.boxes, atol=0.005)
    np.testing.assert_allclose(recorded.features, live.features, atol=0.05)
    assert all(recorded.labels[p] == live.labels[p] for p in np.argsort(-scores)[:10])


def test_parts_fill_their_tiles_and_stand_under_their_leaves(tmp_path):
    write_objects(tmp_path, "bag", 10, 2)
    for thing in read_partit(tmp_path, "bag")[0]["train"][:3]:
        tiles = part_tiles(thing)
        whole = tiles.min((0, 3)) < 0.95
        assert max(whole.any(0).mean(), whole.any(1).mean()) > 0.9
        assert (np.ptp(tiles, axis=3) > 0.3).any((1, 2)).all()  # each part shows in colour

        figure = draw_object(thing, *(Parse(tuple(s for s, _ in own.tree)) for own in (thing.parts, thing.words)))
        figure.canvas.draw()
        tree, strip = figure.axes[:2]
        leaves = sorted(
            tree.transData.transform(line.get_xydata()[-1])[0] for line in tree.lines if not line.get_ydata()[-1]
        )
        assert leaves == pytest.approx([strip.transData.transform((k + 0.5, 0))[0] for k in range(len(tiles))], abs=1)
        plt.close(figure)


def test_committed_outputs_keep_the_lasting_lines_and_shrink_the_pictures():
    def output(image):
        image.save(file := io.BytesIO(), "png")
        return new_output("display_data", {"image/png": base64.b64encode(file.getvalue()).decode()})

    lines = "a: starting\n", "a: epoch 1/2; about 5 s left\n", "a: epoch 2/2; done in 9 s\n", "a warning\n"
    outputs = [new_output("stream", name="stderr", text=line) for line in lines]
    outputs += [output(Image.new("RGB", (9, 9), "#0173b2")), output(figures.portrait())]
    log, plot, photograph = runpy.run_path(str(ROOT / "tools/refresh_notebooks.py"))["for_reading"](outputs)
    assert (log.name, log.text) == ("stdout", "a: epoch 2/2; done in 9 s\na warning\n")
    assert Image.open(io.BytesIO(base64.b64decode(plot.data["image/png"]))).convert("RGB").getpixel((0, 0)) == (
        1,
        115,
        178,
    )
    assert list(photograph.data) == ["image/jpeg"]


def test_the_mirror_table_has_the_committed_means_of_both_directions():
    flickr = figures.committed("flickr")
    table = figures.mirror_table(flickr, figures.Report(flickr.folder, Settings(mirror=True).variant))
    rows = pd.read_csv(flickr.folder / "results.csv").query("split == 'test' and metric == 'corpus_f1'")
    in_both = rows.query("system == 'diora_plus' and variant == 'mirror'").seed
    means = rows[rows.seed.isin(in_both)].groupby(["system", "variant"]).value.mean()
    shown = {row[0]: [float(cell.split()[0]) for cell in row[2:4]] for row in table.rows}
    assert shown["Left branching"] == shown["Right branching"][::-1]
    assert shown["DIORA+"] == means["diora_plus"][["default", "mirror"]].round(1).tolist()
