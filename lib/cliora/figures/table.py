"""A table of text, as Markdown and as booktabs LaTeX that fits the page."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from cliora.errors import InputError
from cliora.figures.latex import Typeset, escape, fitted, floated
from cliora.figures.style import NORMAL, SMALL, SMALLEST, TIMES, page, save_text, text_width
from cliora.progress import log

ABSENT = "–"
_NUMBER = re.compile(r"[+−-]?\d+(\.\d+)?(?=$| [±\[(])")  # that a cell opens with
_PADDING = {NORMAL: 5, SMALL: 3.5, SMALLEST: 2}  # points on each side of a column, by size of type
Groups = Sequence[tuple[str, Sequence[str]]]  # each group's title, and the names of its rows


class Column(NamedTuple):
    title: str
    cells: Mapping[str, str]  # by the row's name
    ranked: bool = False  # whether its best is bold


@dataclass(frozen=True)
class Table:
    """Plain text in cells, escaped on the way out; a `Typeset` cell brings its own LaTeX. It draws itself.

    Attributes:
        label: for ``\\ref{tab:<label>}``; `save` defaults it to the file's name.
        groups: the first row of each group, with its title or, for a rule alone, an empty one.
        spanners: titles over several columns, each with its first and last column.
        bold: cells, as (row, column).
        name: what a notebook shows it under.
    """

    caption: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    label: str = ""
    groups: tuple[tuple[int, str], ...] = ()
    spanners: tuple[tuple[str, int, int], ...] = ()
    bold: Collection[tuple[int, int]] = frozenset()
    name: str = ""

    def __post_init__(self) -> None:
        for index, row in enumerate(self.rows, start=1):
            if len(row) != len(self.header):
                raise InputError(f"row {index} of the table has {len(row)} cells, but its header {len(self.header)}")

    def with_best(self, columns: Iterable[int], rows: Iterable[int] | None = None, *, lowest: bool = False) -> Self:
        """Also bold, in each of `columns`, the best of `rows` as printed; none if all of them are equal."""
        among, best = list(range(len(self.rows)) if rows is None else rows), set(self.bold)
        for column in columns:
            found = {row: _NUMBER.match(self.rows[row][column]) for row in among}
            values = {row: float(match[0].replace("−", "-")) for row, match in found.items() if match}
            if len(set(values.values())) > 1:
                top = (min if lowest else max)(values.values())
                best |= {(row, column) for row, value in values.items() if value == top}
        return replace(self, bold=frozenset(best))

    def named(self, name: str) -> Self:
        return replace(self, name=name)

    def markdown(self) -> str:
        lines, titles = [list(map(_plain, self.header))], dict(self.groups)
        for r, row in enumerate(self.rows):
            if titles.get(r, "").lower() not in row[0].lower():
                lines.append([f"*{_plain(titles[r])}*", *[""] * (len(row) - 1)])
            parts = (map(_plain, _split(cell)) for cell in row)
            lines.append([f"**{a}**{b}" if (r, c) in self.bold else a + b for c, (a, b) in enumerate(parts)])
        header, *body = ("| " + " | ".join(line) + " |" for line in lines)
        return "\n".join([header, "|:--|" + "--:|" * (len(self.header) - 1), *body, "", _plain(self.caption), ""])

    def latex(self) -> str:
        """A float for the page of `use_style`; the document needs the packages booktabs and graphicx.

        To fit, headers break in two and type shrinks to 7 pt. LaTeX scales down what is then still too wide.
        """
        column, text = 72.27 * page().column, 72.27 * page().text
        trials = (column, NORMAL), (column, SMALL), (text, NORMAL), (text, SMALL), (text, SMALLEST)
        headers = [[title] for title in self.header], [_in_two(title) for title in self.header]
        for (room, size), header in product(trials, headers):
            if self._width(header, size) <= room:
                break
        else:
            log.warning("the table %r is too wide for 7 pt, and will be scaled down; split its columns", self.label)
        setting = rf"\fontsize{{{size}}}{{{size + 2}}}\selectfont\setlength{{\tabcolsep}}{{{_PADDING[size]}pt}}"
        body = fitted(f"{setting}%\n{self._tabular(header)}")
        return floated("table", body, self.caption, self.label, wide=room > column) + "\n"

    def save(self, folder: str | Path, name: str) -> None:
        """Write ``<name>.md`` and ``<name>.tex``."""
        save_text(self.markdown(), folder, f"{name}.md")
        save_text(replace(self, label=self.label or name).latex(), folder, f"{name}.tex")

    def _repr_markdown_(self) -> str:
        heading = re.sub(r"^table(?=\d+$)", "Table ", self.name)
        return f"**{_plain(heading)}**\n\n" * bool(heading) + self.markdown()

    def _width(self, header: Sequence[list[str]], size: int) -> float:
        """An estimate in points, for Times. `header` has the lines of each title."""
        columns = ([*lines, *(row[c] for row in self.rows)] for c, lines in enumerate(header))
        widths = [max(text_width(_as_printed(cell), size, TIMES) for cell in cells) for cells in columns]
        return sum(widths) + 2 * _PADDING[size] * (len(widths) - 1)

    def _column(self, c: int) -> tuple[str, list[str]]:
        """Its alignment and the source of its cells. Numbers are centred, and padded so that their points line up."""
        parts = [_split(row[c]) for row in self.rows]
        numeric = c > 0 and all(type(lead) is str and (_NUMBER.match(lead) or lead in ABSENT) for lead, _ in parts)
        most_lead, most_tail = (max((part[k] for part in parts), key=len, default="") for k in (0, 1))
        cells = []
        for r, (lead, tail) in enumerate(parts):
            source = (rf"\textbf{{{escape(lead)}}}" if (r, c) in self.bold else escape(lead)) + escape(tail)
            if numeric and lead not in ABSENT:
                source = _phantom(most_lead[: -len(lead)]) + source + _phantom(most_tail[len(tail) :])
                source = source.replace(r" $\pm$ ", r"\,$\pm$\,").replace("+", "$+$")
            cells.append(source)
        return "c" if numeric else "l", cells

    def _tabular(self, header: Sequence[list[str]]) -> str:
        kinds, columns = zip(*map(self._column, range(len(header))), strict=True)
        lines, groups = [rf"\begin{{tabular}}{{@{{}}{''.join(kinds)}@{{}}}}", r"\toprule"], {0: ""} | dict(self.groups)
        if self.spanners:
            cells, done = [], 0
            for title, first, last in self.spanners:
                cells += [*[""] * (first - done), rf"\multicolumn{{{last - first + 1}}}{{c@{{}}}}{{{escape(title)}}}"]
                done = last + 1
            rules = "".join(rf"\cmidrule(l){{{first + 1}-{last + 1}}}" for _, first, last in self.spanners)
            lines += [" & ".join(cells) + r" \\", rules]
        for titles in reversed(list(zip_longest(*map(reversed, header), fillvalue=""))):  # they end on one line
            lines.append(" & ".join(map(escape, titles)) + r" \\")
        for r, row in enumerate(zip(*columns, strict=True)):
            if r in groups:
                lines.append(r"\midrule")
            if groups.get(r):
                lines.append(rf"\multicolumn{{{len(row)}}}{{@{{}}l}}{{\emph{{{escape(groups[r])}}}}} \\")
            lines.append(" & ".join(row) + r" \\")
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def table_of(
    caption: str, groups: Groups, columns: Sequence[Column], label: Callable = str, unranked: Collection[str] = ()
) -> Table:
    """The rows of `groups` that have a cell in any column, each after its `label`. The `unranked` are never bold."""
    names, starts = list[str](), []
    for title, own in groups:
        if found := [name for name in own if name not in names and any(name in column.cells for column in columns)]:
            starts.append((len(names), title))
            names += found
    rows = tuple((label(name), *(column.cells.get(name, ABSENT) for column in columns)) for name in names)
    table = Table(caption, ("System", *(column.title for column in columns)), rows, groups=tuple(starts))
    ranked = [c for c, column in enumerate(columns, 1) if column.ranked]
    return table.with_best(ranked, [r for r, name in enumerate(names) if name not in unranked])


def _plain(text: str) -> str:
    """The Markdown that shows `text` as it is."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace("\n", " ")
    return re.sub(r"([\\`*_|\[\]$~#])", r"\\\1", text)


def _split(cell: str) -> tuple[str, str]:
    """The number that a cell opens with, or else all of it; and the rest."""
    found = _NUMBER.match(cell) if type(cell) is str else None
    return (found[0], cell[found.end() :]) if found else (cell, "")


def _in_two(title: str) -> list[str]:
    """Its lines, broken at the space nearest to its middle. LaTeX source stays whole."""
    if isinstance(title, Typeset) or " " not in title:
        return [title]
    cut = min((space.start() for space in re.finditer(" ", title)), key=lambda place: abs(2 * place - len(title)))
    return [title[:cut], title[cut + 1 :]]


def _as_printed(cell: str) -> str:
    """Text of about the width that `cell` has in print."""
    return re.sub(r"\\[a-zA-Z]*|[{}$_^]", "", cell.latex) if isinstance(cell, Typeset) else cell.replace(" ± ", " ±")


def _phantom(text: str) -> str:
    return rf"\phantom{{{escape(text)}}}" if text else ""


def number(value: float, *, signed: bool = False) -> str:
    """To one decimal, with a true minus sign and none on zero."""
    text = ABSENT if pd.isna(value) else f"{value:{'+' if signed else ''}z.1f}".replace("-", "−")
    return "0.0" if text == "+0.0" else text


def spread(mean: float, deviation: float) -> str:
    return number(mean) if pd.isna(mean) or pd.isna(deviation) else f"{number(mean)} ± {number(deviation)}"


def summary(values: pd.Series, fixed: bool = False) -> str:
    """The mean over seeds and, unless the values are `fixed`, their unbiased deviation."""
    return spread(values.mean(), float("nan") if fixed else values.std()) if len(values) else ABSENT
