"""Write the tables of docs/parameters.md from the declarations of the commands, parameters and presets.

Usage: python tools/parameter_tables.py
"""

import argparse
import re
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from cliora.cli import _parser
from cliora.models import FORMULATIONS
from cliora.plus import PlusConfig
from cliora.systems import SYSTEMS
from cliora.systems.parameters import FORMULATION, Parameters
from cliora.training import Schedule
from cliora.workbook import Settings

PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"
PRESETS = ("quick", "laptop", "overnight", "paper")


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return (
        f"{value:g}"
        if isinstance(value, int | float)
        else f"`{value if isinstance(value, str) else ','.join(map(str, value))}`"
    )


def _meaning(name: str) -> str:
    field = Settings.model_fields[name]
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return ": ".join(filter(None, [", ".join(map(_cell, choices)), field.description]))


def _table(header: list[str], rows: dict[str, list[str]]) -> str:
    lines = [[f"`{name}`", *cells, _meaning(name)] for name, cells in rows.items()]
    return markdown([["Name", *header, "Meaning"], *lines])


def _declared(config_type: Any) -> list[Any]:
    return [field for field in fields(config_type) if "meaning" in field.metadata]


def _plus() -> str:
    lines = [["Field", "Default", "Meaning", "Only in decoding"]]
    for own in _declared(PlusConfig)[::-1]:
        decoding = "yes" if own.metadata.get("decoding") else ""
        lines.append([f"`{own.name}`", _cell(own.default), own.metadata["meaning"], decoding])
    return markdown(lines)


def _sizes() -> str:
    lines = [["System", *(f"`{preset}`" for preset in PRESETS)]]
    for system in (SYSTEMS[name] for name in ("vcpcfg", "vgnsl", "maf_star", "maf", "vlgrammar")):
        plans = [system.plan(Settings(data="corpus", preset=preset)) for preset in PRESETS]
        values = [plan.acting | plan.schedule for plan in plans]
        names = [*(field.name for field in _declared(system.model.config_type)), "epochs", "rate", "batch_size"]
        cells = ([f"{name} {_cell(own[name])}" for name in names if name in own] for own in values)
        lines.append([f"`{system.model.kind}`", *map(", ".join, cells)])
    return markdown(lines)


def _presets() -> str:
    columns = {f"`{preset}`": {"data": "corpus", "preset": preset} for preset in PRESETS}
    columns["`laptop`, built-in scenes"] = {"preset": "laptop"}
    settings = [Settings(**given) for given in columns.values()]
    released = [Settings(**given, formulation="released") for given in columns.values()]
    lines = [["", *columns]]
    names = "formulation dim batch_size word_length feature_scale plateau train_captions seeds categories score_rate"
    for name in names.split():
        lines.append([f"`{name}`", *("all" if (x := getattr(own, name)) is None else _cell(x) for own in settings)])
    for system in (SYSTEMS[name] for name in ("diora", "cliora", "diora_plus", "cliora_plus")):
        schedules = [system.plan(own).schedule for own in settings]
        cells = (", ".join(_cell(own[name]) for name in ("epochs", "rate", "max_length")) for own in schedules)
        lines.append([f"{system.label}: epochs, rate, `max_length`", *cells])
    plans = (Schedule(**SYSTEMS["cliora"].plan(own).schedule) for own in settings)
    steps = (f"{own.epoch_steps or 'a pass'}, {own.batch_size}, {own.group_size or 'the batch'}" for own in plans)
    lines.append(["CLIORA: `epoch_steps`, `batch_size`, `group_size`", *steps])
    rates = (f"{own.diora_rate:g}, {own.cliora_rate:g}" for own in released)
    return markdown([*lines, ["DIORA's and CLIORA's rates under `released` and `printed`", *rates]])


def _commands() -> str:
    (commands,) = (action.choices for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    lines = [["Command", "Argument", "Meaning"]]
    for name, command in commands.items():
        lines.append([f"**`cliora {name}`**", "", command.description])
        for action in (own for own in command._actions if own.dest != "help"):
            values = [action.metavar] if isinstance(action.metavar, str) else action.metavar or []
            usage = " ".join([*action.option_strings, *values]).replace("|", "` or `")
            meaning = ": ".join(filter(None, [", ".join(map(_cell, action.choices or ())), action.help]))
            lines.append(["", f"`{usage}`", re.sub(r"--[\w-]+|[\w:/]*<\w+>", r"`\g<0>`", meaning)])
    return markdown(lines)


def markdown(lines: list[list[str]]) -> str:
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
        "commands": _commands(),
        "presets": _presets(),
        "plus": _plus(),
        "sizes": _sizes(),
    }


def filled(page: str, written: dict[str, str]) -> str:
    """`page`, with each table that follows a ``<!-- table: NAME -->`` as it is `written`."""
    return re.sub(r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*", lambda found: found[1] + written[found[2]], page)


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text("utf-8"), tables()), "utf-8")
