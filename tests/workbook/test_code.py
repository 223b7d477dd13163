"""What does, and what does not, change the name of a piece of code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cliora
from cliora.workbook.code import code_fingerprint
from cliora.workbook.region_inputs import extractor_key

SOURCE = '''
import functools, torch
SCALE, TABLE, CALLS, WEIGHTS = 2, {"a": 1}, [], torch.ones(2)
unused = size = 1

@functools.cache
def helper(x, shift=1):
    return x + shift

def make(k):
    class Mine:
        """Prose."""
        limit = 3

        @torch.no_grad()
        def run(self, x):
            """More prose."""
            CALLS.append(x.size)  # a comment
            return [helper(y) * SCALE * k for y in x], TABLE["a"], WEIGHTS

        @property
        def kind(self):
            return "one"
    return Mine

Mine = make(5)
'''


def defined(source):
    exec(source, namespace := {"__name__": "__main__"})
    return namespace


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        *((old, new, False) for old, new in (("rose", "oetry"), ("a comment", "\n"), ("size = 1", "size = 2"))),
        *(
            (old, new, True)
            for old, new in (("= 2,", "= 4,"), ('"a": 1', '"a": 2'), ("ones", "zeros"), ("x + s", "x - s"))
        ),
        *(
            (old, new, True)
            for old, new in (("shift=1", "shift=2"), ("t = 3", "t = 4"), ("(5)", "(6)"), ('"one"', '"two"'))
        ),
        ("* SCALE", "/ SCALE", True),
    ],
)
def test_whatever_the_code_reaches_counts_and_nothing_else(old, new, changes):
    assert old in SOURCE
    first, second = (code_fingerprint(defined(source)["Mine"]) for source in (SOURCE, SOURCE.replace(old, new)))
    assert (first != second) == changes


def test_an_extractor_that_is_a_plain_function_is_named_by_its_code():
    sources = (f"def f(images, count): return {value}\nf.name = 'mine'" for value in (1, 2))
    assert len({extractor_key(defined(source)["f"]) for source in sources}) == 2


def test_a_log_that_the_code_keeps_does_not_count():
    namespace = defined(SOURCE)
    before = code_fingerprint(namespace["Mine"])
    namespace["CALLS"].append(1)
    assert code_fingerprint(namespace["Mine"]) == before


def test_a_dictionary_that_the_code_reads_counts_though_it_was_empty_at_first():
    namespace = defined("OPTIONS = {}\ndef f(): return OPTIONS.get('gamma', 1)")
    before = code_fingerprint(namespace["f"])
    namespace["OPTIONS"]["gamma"] = 0
    assert code_fingerprint(namespace["f"]) != before


def test_a_neighbouring_file_counts_however_it_is_imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    names = set()
    for value in (1, 22):
        (tmp_path / "neighbour_of_mine.py").write_text(f"VALUE = {value}")
        names.add(
            code_fingerprint(defined("def f():\n import neighbour_of_mine\n return neighbour_of_mine.VALUE")["f"])
        )
    assert len(names) == 2


def test_the_package_has_the_same_name_in_another_folder(tmp_path):
    script = """
import cliora
from cliora.systems import SYSTEMS
from cliora.workbook import inputs, part_study, run
print(cliora.__file__)
systems = {system.model: system for system in SYSTEMS.values()}.values()
print([run.code_of(task, system) for task in (inputs.Inputs, part_study.Objects) for system in systems])
"""
    package = Path(cliora.__file__).parent
    shutil.copytree(package, tmp_path / "cliora", ignore=shutil.ignore_patterns("__pycache__", "shipped"))
    here, there = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(root)}).splitlines()
        for root in (package.parent, tmp_path)
    )
    assert here[0] != there[0] and here[1:] == there[1:]
