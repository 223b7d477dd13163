"""paper.tex, through a real LaTeX."""

from pathlib import Path

import pandas as pd
import pytest
from matplotlib.text import Text

from cliora import figures
from cliora.errors import InputError
from cliora.evaluation import outcomes, trivial_parses
from cliora.figures import Paper, Report, Table, style
from cliora.figures.latex import FOREIGN, escape
from cliora.vlgrammar.tables import part_tables

COMMITTED = Path(__file__).parents[2] / "figures"
AWKWARD = r"50% & $5_{x} #1 ~^ \input{x} <γ>"

# Each venue's class options, its style file, and the page that the style sets, for a TeX that lacks the file.
ONE_COLUMN = r"\usepackage[letterpaper,textwidth=5.5in,textheight=9in]{geometry}"
LAYOUTS = {
    "iclr": ("10pt", "iclr2025_conference", ONE_COLUMN),
    "neurips": ("10pt", "neurips_2024", ONE_COLUMN),
    "acl": (
        "11pt,twocolumn",
        "acl",
        r"\usepackage[a4paper,margin=2.5cm,columnsep=0.6cm]{geometry}\usepackage[font=small]{caption}",
    ),
    "cvpr": (
        "10pt,twocolumn,letterpaper",
        "cvpr",
        r"\usepackage[textwidth=6.875in,textheight=8.875in,columnsep=0.3125in]{geometry}\usepackage[font=small]{caption}",
    ),
}
SCRIPTS = ["собака бежит", "σκύλος τρέχει", "người đàn ông", "개가 달린다", "कुत्ता दौड़ता", "كلب يركض", "犬が走る", "✓"]


def in_layout(paper, venue):
    """The floats of a paper.tex in a submission, with only the packages that the manual asks for."""
    options, package, page = LAYOUTS[venue]
    preamble = rf"""\documentclass[{options}]{{article}}
        \IfFileExists{{{package}.sty}}{{\usepackage{{{package}}}}}{{{page}}}
        \usepackage{{times,booktabs,graphicx}}\extrafloats{{100}}\sloppy"""
    (path := paper.with_name(f"{venue}.tex")).write_text(
        preamble + "".join(paper.read_text().partition(r"\begin{document}")[1:])
    )
    return path


@pytest.mark.parametrize("venue", ["iclr", "acl", "cvpr"])
def test_every_table_and_plot_of_the_real_results_fits_the_venues_page(venue, tmp_path, compile_paper, caplog):
    figures.use_style(venue)
    report, paper = Report(COMMITTED / "flickr"), Paper(tmp_path)
    tables = figures.paper_tables(report) | part_tables(Report(COMMITTED / "parts"))
    names = "recall_by_label recall_by_length constituents punctuation curves comparison"
    plots = {name: getattr(figures, f"plot_{name}")(report) for name in names.split()}
    recipe = Report(COMMITTED / "flickr-overnight")  # which has the ablations
    tables |= {name: figures.paper_tables(recipe)[name] for name in ("table4", "table6")}
    plots["ablations"] = figures.plot_ablations(recipe)
    for name, item in (tables | plots).items():
        paper.add(name, item)
    path, page = paper.write(), style.page()
    for other, own in style.VENUES.items():
        if (own.text, own.column) == (page.text, page.column):
            text = compile_paper(in_layout(path, other))
    assert "too wide" not in caplog.text
    assert f"Table {len(tables)}:" in text and f"Figure {len(plots)}:" in text and len(tables) >= 7
    helped = "CLIORA+: a prior for large boxes, minimum-risk decoding, a teacher tuned on validation trees"
    assert helped in tables["table3"].caption
    assert "nan" not in text.lower().split() and "−0.0" not in text
    bases = {"plus": "laptop; seed 0)"} | dict.fromkeys(("table4", "table6"), "overnight; seeds 0, 1, 2, 3)")
    for name, table in tables.items():
        assert f"preset {bases.get(name, 'laptop; seeds 0, 1, 2, 3')}" in table.caption, name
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


def test_pdflatex_builds_a_paper_in_any_script(tmp_path, compile_paper, caplog):
    figures.use_style("acl")
    paper, everything = Paper(tmp_path), " ".join(SCRIPTS)
    latin = " ".join(own for own in map(chr, range(0x20, 0x2100)) if not FOREIGN.match(own))
    paper.add("table", Table(everything, ("γ", SCRIPTS[0]), tuple((text, "1.0") for text in SCRIPTS)))
    paper.add("long", Table(f"{latin} {'犬が走る' * 20} {'собака ' * 20}", ("a",), ()))
    rows = pd.DataFrame({"label": SCRIPTS, "metric": "corpus_f1", "value": 1.0})
    paper.add("plot", figures.plot_results(rows, subject=everything))
    figures.save_tree(everything.split(), [(0, 2)], tmp_path, "tree")
    paper.include("tree.tex", everything)
    text = compile_paper(paper.write())
    assert text.count("собака бежит") >= 6 and text.count("σκύλος τρέχει") >= 5 and text.count("✓") >= 6
    assert SCRIPTS[0] in (tmp_path / "table.tex").read_text()  # for a document that has the fonts
    assert escape("γ σκύλος e\u0301") == r"$\gamma$ σκύλος é"
    if {"FreeSerif", "WenQuanYi Micro Hei"} <= set(style.fonts()):
        assert "no installed font" not in caplog.text and "개가" in text and "क" in text


def test_an_overfull_box_is_noticed(tmp_path, case, compile_paper):
    paper = Paper(tmp_path)
    paper.add("wide", figures.case_study(case[0], [case[1:]] * 2, width=9, reference=True))
    with pytest.raises(AssertionError, match="Overfull"):
        compile_paper(paper.write())
    with pytest.raises(InputError, match="cannot name a file"):
        paper.add("a}b", Table("", ("",), ()))
