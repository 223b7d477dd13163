"""A table of text, as Markdown and as booktabs LaTeX that fits the page."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cliora.errors import InputError
from cliora.figures.latex import escape, label_of, printed_width
from cliora.figures.style import NORMAL, SMALL, SMALLEST, page, save_text

ABSENT = "–"
_NUMBER = re.compile(r"[+−-]?\d+(\.\d+)?(?=$| [±\[(])")  # that a cell opens with
_PADDING = {NORMAL: 5, SMALL: 4, SMALLEST: 2.5}  # points on each side of a column, by size of type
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
    """

    caption: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    label: str = ""
    groups: tuple[tuple[int, str], ...] = ()
    spanners: tuple[tuple[str, int, int], ...] = ()
    bold: Collection[tuple[int, int]] = frozenset()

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

    def markdown(self) -> str:
        def text(cell: str) -> str:
            cell = cell.replace("&", "&amp;").replace("<", "&lt;").replace("\n", " ")
            return re.sub(r"([\\`*_|\[\]$~#])", r"\\\1", cell)

        lines, titles = [list(map(text, self.header))], dict(self.groups)
        for r, row in enumerate(self.rows):
            if titles.get(r, "").lower() not in row[0].lower():
                lines.append([f"*{text(titles[r])}*", *[""] * (len(row) - 1)])
            parts = (map(text, _split(cell)) for cell in row)
            lines.append([f"**{a}**{b}" if (r, c) in self.bold else a + b for c, (a, b) in enumerate(parts)])
        header, *body = ("| " + " | ".join(line) + " |" for line in lines)
        return "\n".join([header, "|:--|" + "--:|" * (len(self.header) - 1), *body, "", text(self.caption), ""])

    def latex(self) -> str:
        """A float for the page of `use_style`; the document needs the package booktabs.

        To fit, headers break in two, type shrinks to 7 pt, and at last the columns continue in a second block.
        """
        column, text = 72.27 * page().column, 72.27 * page().text
        trials = [(column, NORMAL), (column, SMALL), (text, NORMAL), (text, SMALL), (text, SMALLEST)]
        for room, size, broken in ((*trial, broken) for trial in trials for broken in (False, True)):
            widths = self._widths(size, broken)
            if fits := sum(widths) + 2 * _PADDING[size] * (len(widths) - 1) <= room:
                break
        longest = room if fits else 0.45 * room
        for count in range(1, len(widths) + 1):
            blocks = [[0, *block.tolist()] for block in np.array_split(np.arange(1, len(widths)), count)]
            taken = (sum(min(widths[c], longest) + 2 * _PADDING[size] for c in block) for block in blocks)
            if (spare := room + 2 * _PADDING[size] - max(taken)) >= 0:
                break
        tabulars = "\n\\par\\medskip\n".join(self._tabular(block, widths, size, longest) for block in blocks)
        padding = min(_PADDING[size] + max(spare, 0) / (2 * len(widths)), _PADDING[NORMAL])
        setting = rf"\fontsize{{{size}}}{{{size + 2}}}\selectfont\setlength{{\tabcolsep}}{{{padding:.1f}pt}}"
        caption = rf"\caption{{{escape(self.caption)}}}" + (rf"\label{{tab:{label_of(self.label)}}}" * bool(self.label))
        body = f"{{{setting}\n{tabulars}\\par}}"
        parts = [caption, r"\medskip", body] if page().captions_above_tables else [body, caption]
        kind = "table*" if room > column else "table"
        return "\n".join([rf"\begin{{{kind}}}[tp]", r"\centering", *parts, rf"\end{{{kind}}}", ""])

    def save(self, folder: str | Path, name: str) -> None:
        """Write ``<name>.md`` and ``<name>.tex``."""
        save_text(self.markdown(), folder, f"{name}.md")
        save_text(replace(self, label=self.label or name).latex(), folder, f"{name}.tex")

    def _repr_markdown_(self) -> str:
        return self.markdown()

    def _widths(self, size: float, broken: bool) -> list[float]:
        """Of each column in points, with headers on one line or `broken` in two."""
        widths = []
        for c, title in enumerate(self.header):
            lead, tail = self._longest(c)
            cells = [
                printed_width(row[c], size) * (1.1 if (r, c) in self.bold else 1) for r, row in enumerate(self.rows)
            ]
            cells = (
                [printed_width((lead + tail).replace(" ± ", "\N{THIN SPACE}±\N{THIN SPACE}"), size)]
                if self._is_numeric(c)
                else cells
            )
            widths.append(max([printed_width(title, size, lines=1 + broken), *cells]))
        for title, first, last in self.spanners:
            widths[last] += max(printed_width(title, size) - sum(widths[first : last + 1]), 0)
        return widths

    def _is_numeric(self, c: int) -> bool:
        return c > 0 and all(type(row[c]) is str and (_NUMBER.match(row[c]) or row[c] in ABSENT) for row in self.rows)

    def _longest(self, c: int) -> tuple[str, str]:
        """The longest number in a column, and the longest text after one."""
        parts = [_split(row[c]) for row in self.rows] or [("", "")]
        return max((lead for lead, _ in parts), key=len), max((tail for _, tail in parts), key=len)

    def _cell(self, r: int, c: int) -> str:
        """Numbers are padded, so that their points stand in line in a centred column."""
        (lead, tail), (most_lead, most_tail) = _split(self.rows[r][c]), self._longest(c)
        source = (rf"\textbf{{{escape(lead)}}}" if (r, c) in self.bold else escape(lead)) + escape(tail)
        if not self._is_numeric(c) or lead in ABSENT:
            return source
        before, after = most_lead[: len(most_lead) - len(lead)], most_tail[len(tail) :]
        source = _phantom(before) + source + _phantom(after)
        return source.replace(r" $\pm$ ", r"\,$\pm$\,").replace("+", "$+$")

    def _tabular(self, columns: Sequence[int], widths: Sequence[float], size: float, longest: float) -> str:
        kinds, titles = [], []
        for c in columns:
            width, title = min(widths[c], longest), escape(self.header[c])
            kinds.append(f"p{{{width:.0f}pt}}" if widths[c] > longest else "c" if self._is_numeric(c) else "l")
            if printed_width(self.header[c], size) > width:
                side = r"\centering" if kinds[-1] == "c" else r"\raggedright"
                title = rf"\parbox[b]{{{width:.1f}pt}}{{{side} {title}\strut}}"
            titles.append(title)
        lines = [rf"\begin{{tabular}}{{@{{}}{''.join(kinds)}@{{}}}}", r"\toprule"]
        if self.spanners:
            cells, rules, done = [], "", 0
            for title, first, last in self.spanners:
                if own := [k for k, c in enumerate(columns) if first <= c <= last]:
                    cells += [*[""] * (own[0] - done), rf"\multicolumn{{{len(own)}}}{{c@{{}}}}{{{escape(title)}}}"]
                    rules, done = rules + rf"\cmidrule(l){{{own[0] + 1}-{own[-1] + 1}}}", own[-1] + 1
            lines += [" & ".join(cells) + r" \\", rules]
        lines.append(" & ".join(titles) + r" \\")
        groups = {0: ""} | dict(self.groups)
        for r in range(len(self.rows)):
            if r in groups:
                lines.append(r"\midrule")
            if groups.get(r):
                lines.append(rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{\emph{{{escape(groups[r])}}}}} \\")
            lines.append(" & ".join(self._cell(r, c) for c in columns) + r" \\")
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


def _split(cell: str) -> tuple[str, str]:
    """The number that a cell opens with, or else all of it; and the rest."""
    found = _NUMBER.match(cell) if type(cell) is str else None
    return (found[0], cell[found.end() :]) if found else (cell, "")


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
