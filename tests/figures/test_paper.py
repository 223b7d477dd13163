"""paper.tex, through a real LaTeX."""

from pathlib import Path

import pytest
from matplotlib.text import Text

from cliora import figures
from cliora.errors import InputError
from cliora.evaluation import outcomes, trivial_parses
from cliora.figures import Paper, Report, Table
from cliora.vlgrammar.tables import part_tables

COMMITTED = Path(__file__).parents[2] / "figures"
AWKWARD = r"50% & $5_{x} #1 ~^ \input{x} <γ>"


@pytest.mark.parametrize("venue", ["iclr", "acl"])
def test_every_table_and_plot_of_the_real_results_fits_the_page(venue, tmp_path, compile_paper):
    figures.use_style(venue)
    report, paper = Report(COMMITTED / "flickr"), Paper(tmp_path)
    tables = figures.paper_tables(report) | part_tables(Report(COMMITTED / "parts"))
    names = "recall_by_label recall_by_length constituents punctuation curves ablations comparison"
    plots = {name: getattr(figures, f"plot_{name}")(report) for name in names.split()}
    for name, item in (tables | plots).items():
        paper.add(name, item)
    text = compile_paper(paper.write())
    assert f"Table {len(tables)}:" in text and f"Figure {len(plots)}:" in text and len(tables) >= 7
    helped = "CLIORA+: a prior for large boxes, minimum-risk decoding, an induced grammar as teacher"
    assert helped in tables["table3"].caption
    assert "nan" not in text.lower().split() and "−0.0" not in text
    assert all("preset laptop; seeds 0, 1, 2, 3" in tables[name].caption for name in tables.keys() - {"plus"})
    assert "preset laptop; seed 0)" in tables["plus"].caption
    assert min(own.get_fontsize() for plot in plots.values() for own in plot.findobj(Text) if own.get_text()) >= 7


def test_users_tables_trees_and_cases_fit_a_narrow_page(tmp_path, case, long_caption, compile_paper):
    figures.use_style("4in")
    (corpus, caption, parse), paper = case, Paper(tmp_path)
    (long_parse,) = trivial_parses([long_caption], "right")
    for columns in range(1, 14, 2):
        header = "System", *(f"Measure number {k}" for k in range(columns))
        rows = [(label, *["100.0 ± 10.0"] * columns) for label in ("[a]", "*b", AWKWARD, "a long name " * columns)]
        table = Table(AWKWARD, header, tuple(rows), groups=((1, AWKWARD),), spanners=(("All", 1, columns),))
        paper.add(f"table_{columns}", table)
    paper.add("case", figures.case_study(corpus, [(caption, {"A": parse})], reference=True))
    paper.add("long_case", figures.case_study(corpus, [(long_caption, long_parse)]))
    paper.add("grounding", figures.plot_grounding({"CLIORA": outcomes(corpus, "val", [parse])}), AWKWARD)
    figures.save_tree(AWKWARD.split()[:4], [(0, 2)], tmp_path, "awkward", {(0, 2): "[N,P=]"})
    paper.include("awkward.tex", "A tree")
    figures.save_tree(long_caption.tokens, long_parse.spans, tmp_path, "long")
    paper.include("long.tex", "Thirty words")
    figures.save_figure(figures.parse_figure(caption, parse, corpus.pictures["dog"], width=6), tmp_path, "drawn")
    paper.include("drawn.pdf", "Drawn for another page")
    text = compile_paper(paper.write())
    assert r"50% & $5_{x} #1 ~^ \input{x} <γ>" in text and "[N,P=]" in text and "Table 7" in text


def test_an_overfull_box_is_noticed(tmp_path, case, compile_paper):
    paper = Paper(tmp_path)
    paper.add("wide", figures.case_study(case[0], [case[1:]] * 2, width=9, reference=True))
    with pytest.raises(AssertionError, match="Overfull"):
        compile_paper(paper.write())
    with pytest.raises(InputError, match="cannot name a file"):
        paper.add("a}b", Table("", ("",), ()))
