"""The same passes, fast. A kernel stands in only for code whose source is the one that it was tested against.

Any edit or override, in a subclass or in the library, therefore takes the plain path. Comments and docstrings do not
count. After changing both a function and its kernel, take the new digest from the failure of tests/kernels.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from cliora.chart import Backend, Cells, Chart, passes, table
from cliora.dispatch import has_kernel
from cliora.storage import fingerprint

TESTED = {
    "Chart.forward": "07338ada26f918f7",
    "Chart.new_table": "eef294e71637ea82",
    "Table.__init__": "cf8d614f47a2c737",
    "Table.put": "ab17c468675eafd7",
    "Table.mix": "1a7779e45d88b26e",
    "unit": "0d33aca33ca57c4e",
    "Cliora.fuse": "a2a1ef3ef27b134d",
    "expected_uses": "4817453f6995dfd1",
    "best_region_scores": "db91c820472e8e77",
}
_DISPATCH = has_kernel(lambda: None).__code__


@cache
def digest(code: CodeType) -> str | None:
    """Names a function's source. None if it has none, as when it was made by ``exec``."""
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    except (OSError, SyntaxError, ValueError):
        return None
    if isinstance(function, ast.FunctionDef) and ast.get_docstring(function):
        del function.body[0]
    return fingerprint(ast.unparse(function))


def is_tested(name: str, function: Any) -> bool:
    """Whether `function`, or a method, has the source that `TESTED` has under this `name`."""
    if getattr(function, "__code__", None) is _DISPATCH:
        function = function.__wrapped__
    return hasattr(function, "__code__") and digest(function.__code__) == TESTED[name]


@cache
def _has_numba() -> bool:
    return find_spec("numba") is not None


def are_used(backend: Backend, like: Tensor) -> bool:
    """The kernels are Numba's, for a CPU. Every other device takes PyTorch's own operations."""
    exact = like.dtype in (torch.float32, torch.float64) and not torch.is_autocast_enabled("cpu")
    return backend == "auto" and like.is_cpu and exact and _has_numba()


def stand_in(plain: Callable, *arguments: Any, **options: Any) -> Any:
    """What a kernel gives for this call of a function that `has_kernel`; None if no kernel may serve it."""
    kernel: Any = {"Chart.forward": _passes, "Chart.new_table": _table, "best_region_scores": _matching}
    kernel["expected_uses"] = _grammar
    name = plain.__qualname__
    return kernel[name](*arguments, **options) if name in kernel and is_tested(name, plain) else None


def _has_our_table(chart: Chart, leaves: Tensor) -> bool:
    methods = all(is_tested(f"Table.{name}", getattr(passes.Table, name)) for name in ("__init__", "put", "mix"))
    return are_used(chart.backend, leaves) and methods and is_tested("unit", table.unit)


def _table(chart: Chart, leaves: Tensor, rows: int) -> Any:
    if not _has_our_table(chart, leaves):
        return None
    from cliora.kernels.fused import FusedTable  # Numba is slow to import

    return FusedTable(chart, leaves, rows)


def _passes(chart: Chart, leaves: Tensor, fuse: Any = None, *seen: Any, outside: bool = True) -> Cells | None:
    ours = _has_our_table(chart, leaves) and is_tested("Chart.new_table", chart.new_table)
    if not (ours and is_tested("unit", passes.unit)):
        return None
    if fuse and not (is_tested("Cliora.fuse", fuse) and is_tested("unit", fuse.__globals__["unit"])):
        return None
    from cliora.kernels.small import LARGEST_DIM, Attention, small_passes

    if leaves.shape[-1] > LARGEST_DIM:
        return None
    if not fuse:
        return small_passes(chart, leaves, None, outside)
    model, (context, mask) = fuse.__self__, seen
    attention = Attention(context, mask, model.form.gamma, model.form.attention_dropout if model.training else 0.0)
    return small_passes(chart, leaves, attention, outside)


def _matching(vectors: Tensor, regions: Tensor, mask: Tensor | None, backend: Backend = "auto") -> Tensor | None:
    if not are_used(backend, vectors):
        return None
    from cliora.kernels.matching import best_region_scores

    return best_region_scores(vectors, regions, mask)


def _grammar(root: Tensor, rules: Tensor, leaves: Tensor, potentials: Tensor | None, backend: Backend) -> tuple | None:
    given = root, rules, leaves, potentials
    if not are_used(backend, root) or any(x is not None and x.requires_grad for x in given):
        return None
    from cliora.kernels.grammar import expected_uses

    return expected_uses(*given)
