import json

import pandas as pd
import pytest

from cliora import figures
from cliora.errors import InputError
from cliora.evaluation.recording import record
from cliora.figures.series import looks
from cliora.workbook import Settings


def scores(corpus, system, *values, metric="corpus_f1"):
    return [(corpus, system, "default", "test", seed, metric, value) for seed, value in enumerate(values)]


@pytest.fixture
def folders(tmp_path):
    results = scores("a", "diora", 50, 54) + scores("a", "cliora", 60, 61) + scores("a", "right", 40, 40)
    bounds = [("a", "best_binary", "default", "test", "corpus_f1", 90)]
    runs = {"diora/default/0": {"model": {"formulation": {"right_edge": 0.25}}}, "cliora/default/0": {"model": {}}}
    record(tmp_path / "a", {"preset": "quick"}, {"results": results, "bounds": bounds}, runs)
    results = scores("b", "diora", 30) + scores("b", "right", 35) + scores("b", "diora", 7, metric="recall_NP")
    record(tmp_path / "b", {"preset": "laptop"}, {"results": results})
    return {"First": tmp_path / "a", "Another": tmp_path / "b"}


def test_any_rows_of_several_folders(folders):
    rows = figures.gather(folders, {"right": "Trivial", "cliora": "Ours", "diora": "DIORA", "best_binary": "Bound"})
    table = figures.results_table(rows, ["corpus_f1", "recall_NP"])
    assert table.header == ("System", "First: Corpus F1", "Another: Corpus F1", "Another: NP recall")
    assert table.rows == (
        ("Trivial", "40.0", "35.0", "–"),
        ("Ours", "60.5 ± 0.7", "–", "–"),
        ("DIORA", "52.0 ± 2.8", "30.0", "7.0"),
        ("Bound", "90.0", "–", "–"),
    )
    assert table.bold == {(1, 1), (0, 2)} and table.spanners == (("First", 1, 1), ("Another", 2, 3))
    assert "First: a, test split; preset quick; seeds 0, 1." in table.caption
    assert "Another: b, test split; preset laptop; seed 0)." in table.caption
    assert table.caption.endswith("deviation. First: Extra help and supervision. DIORA: a right-edge bonus.")
    (axes,) = figures.plot_results(rows).axes
    means = {(line.get_marker(), line.get_xdata()[0]) for line in axes.lines if line.get_label() in folders}
    assert means == {("o", 40), ("o", 60.5), ("o", 52), ("o", 90), ("s", 35), ("s", 30)}


def test_rows_that_would_mislead_are_refused(folders):
    with pytest.raises(InputError, match="Did you mean 'diora'"):
        figures.gather(folders, ["diroa"])
    with pytest.raises(InputError, match="no test results for cliora"):
        figures.gather(folders["Another"], ["diora", "cliora"])
    rows = figures.gather(folders["First"], ["diora", "cliora"])
    for spoilt, message in (
        (pd.concat([rows, rows.assign(split="val")]), "several splits"),
        (rows.assign(label="Same"), "two values for one seed"),
        (rows.drop(columns="value"), "lack the column value"),
    ):
        with pytest.raises(InputError, match=message):
            figures.results_table(spoilt)
    with pytest.raises(InputError, match="Did you mean 'corpus_f1'"):
        figures.plot_results(rows, ["corpus_fl"])
    plain = pd.DataFrame({"label": ["x", "x"], "metric": "BLEU", "value": [1.0, 3.0]})
    assert figures.results_table(plain, ["BLEU"]).rows == (("x", "2.0 ± 1.4"),)
    assert "standard deviation" in figures.results_table(plain, ["BLEU"]).caption


def test_a_caption_says_only_what_applies(folders):
    first, second = (figures.paper_tables(figures.Report(folder))["table1"] for folder in folders.values())
    assert "DIORA: a right-edge bonus." in first.caption and "deviation" in first.caption
    assert not any(word in second.caption for word in ("bonus", "deviation", "IoU"))
    assert [first.rows[row][0] for row, _ in first.bold] == ["CLIORA"]  # not the best binary tree


def curves_of(axes):
    """The points of each line, by the label that the key has for its colour."""
    labels = {line.get_color(): line.get_label() for line in axes.lines if not line.get_label().startswith("_")}
    drawn = (line for line in axes.lines if line.get_color() in labels and len(line.get_xydata()))
    return {labels[line.get_color()]: line.get_xydata().tolist() for line in drawn}


def test_curves_go_on_from_the_warm_start(tmp_path):
    def points(system, metric, values):
        return [("a", system, "default", 0, epoch, f"val_{metric}", value) for epoch, value in values.items()]

    curves = points("diora", "corpus_f1", {1: 50, 2: 55}) + points("cliora", "corpus_f1", {1: 58})
    curves += points("cliora", "grounding_accuracy", {1: 40}) + points("cpcfg", "corpus_f1", {1: 30})
    record(tmp_path, {}, {"results": [], "curves": curves})  # a corpus without references has no scores
    assert "(a, val split; seed 0)" in figures.plot_curves(figures.Report(tmp_path)).get_label()

    def drawn(*names):
        axes = figures.plot_curves(figures.Report(tmp_path), names or None).axes
        return [curves_of(own) for own in axes]

    assert drawn() == [{"DIORA": [[1, 50], [2, 55]], "CLIORA": [[2, 55], [3, 58]]}]  # one dot is no curve
    assert drawn("cpcfg") == [{"C-PCFG": [[1, 30]]}]
    record(tmp_path, {}, {"steps": points("cliora", "grounding_accuracy", {0: 10, 0.5: 30})})
    assert drawn()[1] == {"CLIORA": [[2, 10], [2.5, 30], [3, 40]]}


def rows_of(system, variant, metric, *values):
    return [("a", system, variant, "test", seed, metric, value) for seed, value in enumerate(values)]


def test_an_ablation_shows_its_grounding_and_without_models_a_gain_over_seeds(tmp_path):
    results = rows_of("diora", "continued", "corpus_f1", 50, 60, 70)
    results += rows_of("cliora", "slf", "corpus_f1", 51, 62, 73)
    record(tmp_path, {}, {"results": results})
    assert "Grounding" not in figures.paper_tables(figures.Report(tmp_path))["table4"].header
    record(tmp_path, {}, {"results": results + rows_of("cliora", "slf", "grounding_accuracy", 20, 30, 40)})
    table = figures.paper_tables(figures.Report(tmp_path))["table4"]
    slf, control = (dict(zip(table.header, row, strict=True)) for row in table.rows)
    assert (slf["Grounding"], control["Grounding"]) == ("30.0 ± 10.0", "–")
    # The gains are 1, 2 and 3, and t is 4.303 for two degrees of freedom: 2 ± 4.303 / √3.
    assert (slf["Gain over extra steps"], control["Gain over extra steps"]) == ("+2.0 [−0.5, +4.5]", "–")
    assert "interval over seeds alone" in table.caption


@pytest.mark.parametrize(
    ("table", "other"), [(figures.mirror_table, "mirror"), (figures.decoding_table, "helped")], ids=["mirror", "helped"]
)
@pytest.mark.parametrize("sides", [(0,), (1,), (0, 1)])
def test_a_users_system_stands_in_a_table_of_two_sides_if_it_has_both(tmp_path, table, other, sides):
    variants, results, described = ("default", other), [], {}
    for side, variant in enumerate(variants):
        results += rows_of("diora", variant, "corpus_f1", 50 + side)
        if side in sides:
            own = ("idea", f"{other}+idea")[side]
            results += rows_of("diora", own, "corpus_f1", 60 + side)
            described["a", "diora", own] = {"name": "idea", "label": "Idea", "varies": "diora", "under": [variant]}
    record(tmp_path, {}, {"results": results})
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"rows": {"/".join(k): described[k] for k in described}}))
    settings = Settings(data="a", out=tmp_path)
    second = settings.replace(mirror=True) if other == "mirror" else settings.replace(decoding="helped")
    shown = {row[0]: row[-2:] for row in table(*(figures.Report(tmp_path, s.variant) for s in (settings, second))).rows}
    assert shown == {"DIORA": ("50.0", "51.0")} | ({"Idea": ("60.0", "61.0")} if len(sides) == 2 else {})


def test_the_decoding_table_sets_each_system_beside_its_helped_self(tmp_path):
    def table():
        settings = Settings(data="a", out=tmp_path, formulation="released")
        return figures.decoding_table(*(settings.replace(decoding=way).report() for way in ("plain", "helped")))

    record(tmp_path, {}, {"results": rows_of("diora", "released", "corpus_f1", 50)})
    assert table() is None
    results = rows_of("diora", "released+helped", "corpus_f1", 60) + rows_of("right", "default", "corpus_f1", 45)
    results += rows_of("maf_star", "default", "grounding_accuracy", 40)
    record(tmp_path, {}, {"results": results + rows_of("maf_star", "helped", "grounding_accuracy", 52)})
    assert table().header == ("System", "Corpus F1", "Helped", "Grounding", "Helped")
    assert table().rows == (
        ("Right branching", "45.0", "–", "–", "–"),
        ("DIORA", "50.0", "60.0", "–", "–"),
        ("MAF*", "–", "–", "40.0", "52.0"),
    )


def test_seeds_that_stop_at_different_epochs_are_drawn_one_by_one(tmp_path):
    ends = {("diora", 0): [50, 55], ("diora", 1): [40, 45, 47], ("cliora", 0): [58], ("cliora", 1): [49]}
    curves = [
        ("a", system, "default", seed, epoch, "val_corpus_f1", value)
        for (system, seed), values in ends.items()
        for epoch, value in enumerate(values, 1)
    ]
    record(tmp_path, {}, {"results": [], "curves": curves})
    figure = figures.plot_curves(figures.Report(tmp_path))
    drawn = [line.get_xydata().tolist() for line in figure.axes[0].lines]
    for line in [[1, 50], [2, 55]], [[1, 40], [2, 45], [3, 47]], [[2, 55], [3, 58]], [[3, 47], [4, 49]]:
        assert line in drawn
    assert "Each line is one seed" in figure.get_label()


def test_own_systems_and_sweeps_show_validation_beside_test(tmp_path):
    values = {("default", "val"): 50, ("default", "test"): 70, ("idea", "val"): 60, ("idea", "test"): 65}
    results = [("a", "diora", variant, split, 0, "corpus_f1", value) for (variant, split), value in values.items()]
    entry = {"name": "idea", "label": "Idea", "varies": "diora", "under": ["default"], "control": "diora"}
    record(tmp_path, {}, {"results": results}, described={("a", "diora", "idea"): entry | {"sources": {}}})
    table = figures.paper_tables(report := figures.Report(tmp_path))["systems"]
    assert [row[:3] for row in table.rows] == [
        *(("DIORA", "val", "50.0"), ("DIORA", "test", "70.0")),
        *(("Idea", "val", "60.0"), ("Idea", "test", "65.0")),
    ]
    assert table.bold == {(2, 2)} and table._repr_markdown_().startswith("**systems**\n")

    rows = report.tables["results"].assign(label="DIORA", preset="quick")
    rows["my_weight"] = rows.variant.map({"default": 0.0, "idea": 1e-5})
    table = figures.sweep_table(rows)
    assert table.header == ("my_weight", "Corpus F1, val", "Corpus F1, test") and table.bold == {(1, 1)}
    assert table.rows == (("0", "50.0", "70.0"), ("1e−5", "60.0", "65.0"))
    assert list(figures.plot_sweeps(rows)["sweep_my_weight"].axes[0].lines[0].get_ydata()) == [50, 60]


@pytest.mark.parametrize("plot", ["curves", "recall_by_label", "recall_by_length", "ablations", "comparison"])
def test_any_label_is_shown_within_the_page_and_no_axis_leaves_0_to_100(plot, tmp_path):
    figures.use_style("acl")
    labels = {"hidden": "_mine", "long": "CLIORA with a gate on the attention, " * 3 + "and a weight of 0.25"}
    entry = {"varies": "cliora", "under": ["default"], "starts_from": "diora", "sources": {}}
    described = {("a", "cliora", name): entry | {"name": name, "label": label} for name, label in labels.items()}
    metrics, seeds = ("corpus_f1", "recall_NP", "recall_length_2"), ((0, 0), (1, 100))
    rows = {
        "results": [(*key, "val", seed, metric, x) for key in described for seed, x in seeds for metric in metrics],
        "curves": [
            (*key, seed, epoch, "val_corpus_f1", x) for key in described for seed, x in seeds for epoch in (1, 2)
        ],
    }
    record(tmp_path, {}, rows, described=described)
    figure = getattr(figures, f"plot_{plot}")(figures.Report(tmp_path))
    axes, dots = figure.axes[0], plot in ("ablations", "comparison")
    figure.canvas.draw()
    texts = axes.get_yticklabels() if dots else figure.legends[0].get_texts()
    assert [" ".join(text.get_text().split()) for text in texts] == [*labels.values()]
    assert not texts[0].get_window_extent().overlaps(texts[1].get_window_extent())
    assert figure.get_tightbbox().width <= figure.get_figwidth() and axes.get_position().width > 0.15
    assert (axes.get_xlim() if dots else axes.get_ylim()) == (0, 100)


def test_our_models_look_like_the_papers_unless_they_stand_beside_them():
    def colours(*labels):
        return list(looks(labels, "palette")["palette"].values())

    assert colours("DIORA+", "CLIORA+") == colours("DIORA", "CLIORA")
    assert len(set(colours("DIORA+", "CLIORA+", "DIORA", "CLIORA"))) == 4


def test_the_table_of_additions_has_long_subjects_if_the_results_do(tmp_path):
    values = {("default", "corpus_f1"): 60, ("no_teacher", "corpus_f1"): 50, ("default", "long_subject_recall"): 33}
    record(tmp_path, {}, {"results": [row for key, x in values.items() for row in rows_of("cliora_plus", *key, x)]})
    table = figures.paper_tables(figures.Report(tmp_path))["plus"]
    assert dict(zip(table.header, table.rows[0], strict=True))["Long subjects"] == "33.0" and "IoU" not in table.caption
