"""Write the tables of docs/parameters.md from the parameters' declarations.

Usage: python tools/parameter_tables.py
"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from cliora.models import FORMULATIONS
from cliora.systems import SYSTEMS
from cliora.systems.parameters import FORMULATION, Parameters, sizes_of
from cliora.workbook import Settings

PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return (
        f"{value:g}" if isinstance(value, int | float) else f"`{value if isinstance(value, str) else ','.join(value)}`"
    )


def _meaning(name: str) -> str:
    field = Settings.model_fields[name]
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return ": ".join(filter(None, [", ".join(map(_cell, choices)), field.description]))


def _table(header: list[str], rows: dict[str, list[str]]) -> str:
    lines = [["Name", *header, "Meaning"], *([f"`{name}`", *cells, _meaning(name)] for name, cells in rows.items())]
    first, *rest = ("| " + " | ".join(line) + " |\n" for line in lines)
    return "".join([first, "|---" * len(lines[0]) + "|\n", *rest])


def tables() -> dict[str, str]:
    sizes: dict[str, list[str]] = {}
    for system in (SYSTEMS[name] for name in ("vcpcfg", "vgnsl", "maf_star", "maf", "vlgrammar")):
        plans = [
            system.plan(Settings(data="corpus", preset=preset)) for preset in ("quick", "laptop", "overnight", "paper")
        ]
        for field, name in sizes_of(system.model).items():
            values = [(plan.config | plan.schedule).get(field) for plan in plans]
            sizes[name] = ["all" if value is None else _cell(value) for value in values]
    defaults = {
        name: [field.json_schema_extra["shown"] or ("preset" if field.is_required() else _cell(field.default))]
        for name, field in Settings.model_fields.items()
        if name not in (*FORMULATION, *sizes)
    }
    forms = {name: asdict(formulation) for name, formulation in FORMULATIONS.items()}
    return {
        "results": _table(
            ["Default"], {name: own for name, own in defaults.items() if name in Parameters.model_fields}
        ),
        "rows": _table(
            ["Default"], {name: own for name, own in defaults.items() if name not in Parameters.model_fields}
        ),
        "formulation": _table(
            [f"`{name}`" for name in forms],
            {name: [_cell(form[name]) for form in forms.values()] for name in FORMULATION},
        ),
        "sizes": _table(["`quick`", "`laptop`", "`overnight`", "`paper`"], sizes),
    }


def renewed(page: str) -> str:
    written = tables()
    return re.sub(r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*", lambda found: found[1] + written[found[2]], page)


if __name__ == "__main__":
    PAGE.write_text(renewed(PAGE.read_text("utf-8")), "utf-8")
