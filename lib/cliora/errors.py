"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class ClioraError(Exception):
    """A failure whose message says what happened and what to do. Commands print it without a traceback."""


class InputError(ClioraError, ValueError):
    """A file or a parameter is wrong. The message names it, the place in it and the cause."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    known = sorted(known)
    nearest = get_close_matches(name, known, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."
    return InputError(f"unknown {kind} {name!r}. {hint}")
