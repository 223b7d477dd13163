"""The one door from the plain code to `cliora.kernels`."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable)


def has_kernel(plain: Function) -> Function:
    """Let a kernel stand in for this function, for as long as its source is what the kernel was tested against.

    So edit or override it freely: your code then runs as it is written.
    """

    @wraps(plain)
    def call(*arguments: Any, **options: Any) -> Any:
        result = import_module("cliora.kernels").stand_in(plain, *arguments, **options)
        return plain(*arguments, **options) if result is None else result

    return cast(Function, call)
