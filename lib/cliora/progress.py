"""Progress: a bar in a notebook that someone is watching, and plain lines everywhere else."""

import logging
import sys
import time
import traceback
from datetime import timedelta
from types import TracebackType
from typing import Any

from cliora.errors import ClioraError

log = logging.getLogger("cliora")
_SECONDS_TO_FIRST_LINE, _SECONDS_BETWEEN_LINES = 10, 60


class _Lines(logging.Handler):
    """Looks the stream up for every line, because notebooks and test runners replace it."""

    watched = False

    def emit(self, record: logging.LogRecord) -> None:
        calm = self.watched and record.levelno < logging.WARNING  # JupyterLab paints standard error red
        print(self.format(record), file=sys.stdout if calm else sys.stderr, flush=True)


_lines = _Lines()


def show_progress() -> None:
    """Show the package's progress and log lines. In a notebook, also shorten what stops a run to its message."""
    log.addHandler(_lines)
    log.setLevel(logging.INFO)
    log.propagate = False
    shell = sys.modules["IPython"].get_ipython() if sys.modules.get("IPython") else None
    if shell is not None and hasattr(shell, "kernel"):
        # A front end with a person at it offers to answer `input()`; papermill and nbconvert do not.
        _lines.watched = shell.kernel.get_parent().get("content", {}).get("allow_stdin", False)
        shell.set_custom_exc((ClioraError, KeyboardInterrupt), _show_briefly)


def _show_briefly(shell: Any, kind: type, error: BaseException, trace: TracebackType, **_: object) -> None:
    """An interrupt of the user's own code keeps its traceback: only the workbook's stages resume."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(trace))
    if stopped := kind is KeyboardInterrupt and any(name.startswith("cliora.workbook") for name in modules):
        error = KeyboardInterrupt("finished epochs are kept; run the cell again, and it resumes from them")
    shell.showtraceback((kind, error, trace), exception_only=stopped or isinstance(error, ClioraError))


class Progress:
    """Counts finished units of work, and shows the time left: on a bar, or in a line about once a minute."""

    def __init__(self, name: str, total: int, done: int = 0) -> None:
        self.name, self.total, self.done = name, total, done
        self._started = time.monotonic()
        self._first: tuple[float, int] | None = None  # the time, and the units done, after the first advance
        self._bar, self._due = None, self._started + _SECONDS_TO_FIRST_LINE
        if done < total and _lines.watched and log.isEnabledFor(logging.INFO):
            from tqdm import tqdm  # its text needs no widget, so it survives saving

            self._bar = tqdm(desc=name, total=total, initial=done, file=sys.stdout, position=0)
        elif done < total:
            log.info("%s: starting", name)

    def advance(self, units: int = 1, *, loss: float | None = None) -> None:
        self.done += units
        self._first = self._first or (time.monotonic(), self.done)
        notes = [] if loss is None else [f"loss {loss:.2f}"]
        if self._bar is not None:
            self._bar.set_postfix_str(", ".join(notes), refresh=False)
            self._bar.update(units)
            if self.done >= self.total:
                self._bar.close()
        elif time.monotonic() >= self._due:
            self.report(", ".join([f"{self.done / self.total:.0%}", *notes]))

    def report(self, message: str) -> None:
        """Show `message` now, on a line of its own."""
        if self._bar is not None:
            self._bar.write(f"{self.name}: {message}", file=sys.stdout)
        else:
            log.info("%s: %s; %s", self.name, message, self._estimate())
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def _estimate(self) -> str:
        now, (since, before) = time.monotonic(), self._first or (0, self.done)
        if self.done >= self.total:
            return f"done in {timedelta(seconds=round(now - self._started))}"
        if self.done == before:  # the first step also compiles and loads
            return "starting"
        return f"about {timedelta(seconds=round((now - since) * (self.total - self.done) / (self.done - before)))} left"
