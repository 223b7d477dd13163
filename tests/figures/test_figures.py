import matplotlib.pyplot as plt
import pytest
import torch

from cliora import figures
from cliora.chart import Chart
from cliora.evaluation.recording import record


@pytest.fixture
def report(tmp_path):
    def rows(system, variant, *values):
        return [
            ("flickr_b", system, variant, split, seed, "corpus_f1", value)
            for split in ("val", "test")
            for seed, value in enumerate(values)
        ]

    results = rows("diora", "default", 50, 54) + rows("cliora", "flf", 60, 61, 0) + rows("diora", "dim=9", 1, 2)
    record(tmp_path, {}, {"results": results + rows("right", "default", 40, 40)})
    yield figures.Report(tmp_path)
    plt.close("all")


def test_tables_show_our_means_beside_the_quoted_ones(report):
    tables = figures.paper_tables(report)
    assert set(tables) == {"table1", "table4"}
    assert [row for row in tables["table1"].rows if row[2] != "–"] == [
        ("Right branching", "–", "40.0", "–", "1.7"),
        ("DIORA", "2", "52.0 ± 2.8", "–", "54.3 ± 2.0"),
    ]
    assert ("CLIORA", "–", "–", "–", "56.6 ± 1.7") in tables["table1"].rows
    assert tables["table4"].rows[1][:3] == ("FLF", "2", "60.5 ± 0.7")  # DIORA has no third seed
    assert "quoted" in tables["table1"].header[-1] and r"flickr\_b" in tables["table1"].latex()


@pytest.mark.parametrize(
    ("corpus", "quote"), [("scenes", "1.7"), ("mscoco-text", "51.0"), ("keyaki", None), ("Flickr8k", None)]
)
def test_the_paper_is_quoted_only_beside_its_own_corpora(tmp_path, corpus, quote):
    record(tmp_path, {}, {"results": [(corpus, "right", "default", "test", 0, "corpus_f1", 40)]})
    table = figures.paper_tables(figures.Report(tmp_path))["table1"]
    (right,) = (dict(zip(table.header, row, strict=True)) for row in table.rows if row[0] == "Right branching")
    assert right.get("Paper (quoted)") == quote and ("Quoted" in table.caption) == bool(quote)


def test_text_stays_text():
    table = figures.Table("50% <b>", ("a|b", "$x_1$"), ((r"[\input{x}]", "&"),))
    assert table.markdown().splitlines()[::2] == [r"| a\|b | \$x\_1\$ |", r"| \[\\input{x}\] | &amp; |", "50% &lt;b>"]
    assert r"{[}\textbackslash{}input\{x\}{]} & \& \\" in table.latex()
    figure, axes = plt.subplots()
    figures.draw_tree(axes, [r"$\frac$", "x"], [(0, 2)])
    figure.canvas.draw()  # as mathematics, it would not parse


def test_the_ablation_plot_draws_mean_and_deviation(report):
    (axes,) = figures.plot_ablations(report).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["DIORA", "FLF"]
    (segment,) = axes.containers[0].lines[2][0].get_segments()
    assert segment[:, 0].tolist() == pytest.approx([52 - 8**0.5, 52 + 8**0.5])
    assert figures.plot_curves(report) is None


def test_the_stepper_redraws_at_each_step_of_both_passes():
    controls, picture = figures.chart_stepper(["a", "dog"], Chart(4)(torch.randn(1, 2, 4))).children
    _, _, forward, slider = controls.children
    seen = {bytes(picture.value)}
    for _ in range(7):
        forward.click()
        seen.add(bytes(picture.value))
    assert (slider.value, len(seen)) == (5, 6)


@pytest.mark.parametrize("sibling_first", [True, False])
def test_a_steps_weights_and_scores_give_its_cells_score(sibling_first):
    chart = Chart(4, sibling_first=sibling_first)
    cells = chart(torch.nn.functional.normalize(torch.randn(1, 4, 4), dim=-1))
    for step, score in ((9, cells.inside_score[0, 9]), (17, cells.outside_score[0, 1])):  # the root; the second word
        (text,) = figures.draw_step("abcd", cells, step, chart).axes[2].texts
        lines = [line.replace("−", "-").split() for line in text.get_text().splitlines()]
        assert len(lines) == 3
        assert sum(float(line[1]) * float(line[3]) for line in lines) == pytest.approx(score.item(), abs=0.05)
