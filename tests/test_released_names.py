"""Every public name of the release is still there, and takes the calls that it took.

``python tests/test_released_names.py`` prints the surface of the installed version, to pin after a release.
"""

import dataclasses
import importlib
import inspect
import json
from functools import cached_property

from cliora.cli import _parser
from cliora.workbook import Settings

PACKAGES = [
    "",
    ".boxes",
    ".corpus",
    ".regions",
    ".chart",
    ".models",
    ".training",
    ".evaluation",
    ".figures",
    ".workbook",
]


def arguments(function):
    """Each as ``name``, ``*name`` if keyword-only, with ``=`` if optional; ``...`` stands for ``*args``."""
    return [
        "..."
        if p.kind is p.VAR_POSITIONAL
        else "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.kind is not p.VAR_KEYWORD
    ]


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cliora")]
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    found = {name: [] for name in (*fields, *getattr(kind, "_fields", ()))}
    for name in {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}:
        member = getattr(kind, name, None)
        if inspect.isroutine(member) and not isinstance(member, cached_property):
            found[name] = arguments(member)
        elif isinstance(member, property | cached_property):
            found[name] = []
    return dict(sorted(found.items()))


def surface():
    found = {f"parameter {name}": [] for name in Settings.model_fields}
    for command, parser in _parser()._subparsers._group_actions[0].choices.items():
        found |= {f"cliora {command} {flag}": [] for action in parser._actions for flag in action.option_strings}
    for package in (importlib.import_module(f"cliora{name}") for name in PACKAGES):
        for name in package.__all__:
            value, full = getattr(package, name), f"{package.__name__}.{name}"
            ours = getattr(value, "__module__", "").startswith("cliora") and callable(value)
            plain = value is Settings or (inspect.isclass(value) and issubclass(value, Exception))
            found[full] = arguments(value) if ours and not plain and not getattr(value, "_is_protocol", 0) else []
            if ours and inspect.isclass(value):
                found |= {f"{full}.{member}": own for member, own in members(value).items()}
    return found


def accepts(now, then):
    """Whether every call that `then` took is still taken: by position, by name, and without the optional ones."""
    place = {name.strip("*="): (index, name) for index, name in enumerate(now)}
    for index, old in enumerate(then):
        at, new = place.pop(old.strip("*="), (None, None))
        if new is None or (old[0] != "*" and (at != index or new[0] == "*")) or (old[-1] == "=" != new[-1]):
            return False
    return all(name.endswith(("=", "...")) for _, name in place.values())


def test_the_check_tells_a_break_from_an_addition():
    assert accepts(["a", "b=", "c=", "*d="], ["a", "b"]) and accepts(["a", "b="], ["a", "*b="])
    assert not any(
        accepts(now, ["a", "b="]) for now in (["a"], ["b=", "a"], ["a", "b"], ["a", "*b="], ["a", "b=", "*c"])
    )


def test_every_released_name_takes_its_released_calls(fixtures):
    lines = (fixtures / "released" / "names.jsonl").read_text().splitlines()
    now = surface()
    assert [name for name, then in map(json.loads, lines) if name not in now or not accepts(now[name], then)] == []


if __name__ == "__main__":
    print(*map(json.dumps, surface().items()), sep="\n")
