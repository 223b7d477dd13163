"""Write the tables of docs/parameters.md from the parameters' declarations.

Usage: python tools/parameter_tables.py
"""

import re
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from cliora.models import FORMULATIONS
from cliora.plus import PlusConfig
from cliora.systems import SYSTEMS
from cliora.systems.parameters import FORMULATION, Parameters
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
    lines = [[f"`{name}`", *cells, _meaning(name)] for name, cells in rows.items()]
    return _markdown([["Name", *header, "Meaning"], *lines])


def _declared(config_type: Any) -> list[Any]:
    return [field for field in fields(config_type) if "meaning" in field.metadata]


def _plus() -> str:
    lines = [[f"`{own.name}`", _cell(own.default), own.metadata["meaning"]] for own in _declared(PlusConfig)[::-1]]
    return _markdown([["Field", "Default", "Meaning"], *lines])


def _sizes() -> str:
    presets = ("quick", "laptop", "overnight", "paper")
    lines = [["System", *(f"`{preset}`" for preset in presets)]]
    for system in (SYSTEMS[name] for name in ("vcpcfg", "vgnsl", "maf_star", "maf", "vlgrammar")):
        plans = [system.plan(Settings(data="corpus", preset=preset)) for preset in presets]
        values = [plan.acting | plan.schedule for plan in plans]
        names = [*(field.name for field in _declared(system.model.config_type)), "epochs", "rate", "batch_size"]
        cells = ([f"{name} {_cell(own[name])}" for name in names if name in own] for own in values)
        lines.append([f"`{system.model.kind}`", *map(", ".join, cells)])
    return _markdown(lines)


def _markdown(lines: list[list[str]]) -> str:
    first, *rest = ("| " + " | ".join(line) + " |\n" for line in lines)
    return "".join([first, "|---" * len(lines[0]) + "|\n", *rest])


def tables() -> dict[str, str]:
    defaults = {
        name: [field.json_schema_extra["shown"] or ("preset" if field.is_required() else _cell(field.default))]
        for name, field in Settings.model_fields.items()
        if name not in FORMULATION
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
        "plus": _plus(),
        "sizes": _sizes(),
    }


def renewed(page: str) -> str:
    written = tables()
    return re.sub(r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*", lambda found: found[1] + written[found[2]], page)


if __name__ == "__main__":
    PAGE.write_text(renewed(PAGE.read_text("utf-8")), "utf-8")
