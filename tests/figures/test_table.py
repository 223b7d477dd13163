import pytest

from cliora import figures
from cliora.errors import InputError
from cliora.figures import Table, Typeset
from cliora.figures.style import page_of
from cliora.figures.table import number, spread


def test_the_best_as_printed_is_bold():
    rows = (("a", "9.5 ± 0.1", "1.0", "−3.0"), ("b", "10.0", "1.0", "–"), ("c", "10.0 ± 2.0", "1.0", "−2.0"))
    table = Table("", ("", "x", "y", "z"), (*rows, ("ceiling", "99.0", "99.0", "–")), groups=((3, "Bounds"),))
    assert table.with_best([1, 2, 3], range(3)).bold == {(1, 1), (2, 1), (2, 3)}
    assert table.with_best([1], lowest=True).bold == {(0, 1)}
    table = table.with_best([1], range(3))
    assert "| c | **10.0** ± 2.0 |" in table.markdown() and "| *Bounds* |" in table.markdown()
    assert r"c & \textbf{10.0}\,$\pm$\,2.0 &" in table.latex() and r"a & \phantom{1}9.5" in table.latex()


def test_mathematics_only_where_it_is_asked_for(tmp_path):
    table = Table("γ = 1", ("$F_1$", Typeset("F1", "$F_1$")), ())
    assert table.header[1] == "F1" and r"\$F\_1\$ & $F_1$ \\" in table.latex()
    table.save(tmp_path, "my table")
    assert r"\caption{$\gamma$ = 1}\label{tab:my-table}" in (tmp_path / "my table.tex").read_text()
    with pytest.raises(InputError, match="row 1 of the table has 1 cells"):
        Table("", ("a", "b"), (("a",),))


def test_no_signed_zero_and_no_nan():
    assert [number(x, signed=True) for x in (-0.04, 0.04, -0.06, 0.06)] == ["0.0", "0.0", "−0.1", "+0.1"]
    assert (spread(-0.01, float("nan")), spread(float("nan"), 1)) == ("0.0", "–")


def test_venues_and_widths():
    assert [page_of(text).column for text in (" ICLR", "13.97 cm", "397.485pt")] == pytest.approx([5.5] * 3)
    for text, message in (("nurips", "Did you mean 'neurips'"), ("5.5", "with its unit"), ("1cm", "from 3in")):
        with pytest.raises(InputError, match=message):
            figures.use_style(text)
    figures.use_style("cvpr")
    narrow, wide = (Table("", ("a",) * n, (("10.0 ± 1.0",) * n,)).latex() for n in (3, 8))
    assert r"\begin{table}" in narrow and r"\begin{table*}" in wide


def test_a_table_that_is_too_wide_for_the_smallest_type_says_so(caplog):
    Table("", ("Any-box accuracy",) * 10, (("10.0 ± 1.0",) * 10,), label="fits").latex()
    assert not caplog.text
    Table("", ("a",) * 20, (("10.0 ± 1.0",) * 20,), label="wide").latex()
    assert "'wide' is too wide for 7 pt" in caplog.text
