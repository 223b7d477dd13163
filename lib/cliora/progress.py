"""Progress: a bar and a loss curve in a notebook that someone is watching, and plain lines everywhere else.

The bar is an ordinary HTML output that is updated in place, so it needs no widget and survives saving.
"""

import html
import logging
import math
import sys
import time
from statistics import fmean
from typing import Any

from cliora.errors import ClioraError

log = logging.getLogger("cliora")
_SECONDS_TO_FIRST_LINE, _SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_FRAMES = 10, 60, 0.25
_POINTS, _WIDTH, _HEIGHT = 240, 240, 56  # of the loss curve


class _Lines(logging.Handler):
    """Looks the stream up for every line, because notebooks and test runners replace it."""

    watched = False

    def emit(self, record: logging.LogRecord) -> None:
        calm = self.watched and record.levelno < logging.WARNING  # JupyterLab paints standard error red
        print(self.format(record), file=sys.stdout if calm else sys.stderr, flush=True)


_lines = _Lines()


def show_progress() -> None:
    """Show the package's progress and log lines. In a notebook, also show a `ClioraError` without its traceback."""
    if _lines not in log.handlers:
        log.addHandler(_lines)
        log.setLevel(logging.INFO)
        log.propagate = False
    shell = sys.modules["IPython"].get_ipython() if sys.modules.get("IPython") else None
    if hasattr(shell, "kernel"):
        assert shell is not None
        # A front end with a person at it offers to answer `input()`; papermill and nbconvert do not.
        _lines.watched = shell.kernel.get_parent().get("content", {}).get("allow_stdin", False)
        shell.set_custom_exc((ClioraError,), _show_message)


def _show_message(shell: Any, *error: Any, **_: Any) -> None:
    shell.showtraceback(error, exception_only=True)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class _Curve:
    """A run's losses as at most `_POINTS` means, each over the same number of steps."""

    def __init__(self) -> None:
        self.means: list[float] = []
        self._steps, self._pending = 1, list[float]()

    def add(self, loss: float) -> None:
        self._pending.append(loss)
        if len(self._pending) == self._steps:
            self.means.append(fmean(self._pending))
            self._pending = []
        if len(self.means) == _POINTS:
            self.means = [fmean(self.means[k : k + 2]) for k in range(0, _POINTS, 2)]
            self._steps *= 2

    def svg(self) -> str:
        if not self.means:
            return ""
        low, high, last = min(self.means), max(self.means), max(len(self.means) - 1, 1)
        ys = [4 + (_HEIGHT - 8) * (high - mean) / (high - low or 1) for mean in self.means]
        points = " ".join(f"{_WIDTH * k / last:.0f},{y:.1f}" for k, y in enumerate(ys))
        return (
            f'<svg width="{_WIDTH + 70}" height="{_HEIGHT}" style="flex:none" fill="currentColor" font-size="11">'
            f'<polyline points="{points}" fill="none" stroke="#0072b2" stroke-width="1.5"/>'
            f'<text x="{_WIDTH + 6}" y="11" opacity=".6">{high:.3g}</text>'
            f'<text x="{_WIDTH + 6}" y="{_HEIGHT / 2 + 4}">loss {self.means[-1]:.3g}</text>'
            f'<text x="{_WIDTH + 6}" y="{_HEIGHT - 2}" opacity=".6">{low:.3g}</text></svg>'
        )


class Progress:
    """Counts finished units of work, and shows the time left: on a bar, or in a line about once a minute."""

    def __init__(self, name: str, total: int, done: int = 0) -> None:
        self.name, self.total, self.done = name, total, done
        self._started = time.monotonic()
        self._first: tuple[float, int] | None = None  # the time, and the units done, after the first advance
        self._curve, self._reports = _Curve(), list[str]()
        self._bar, self._due = None, self._started + _SECONDS_TO_FIRST_LINE
        if _lines.watched and log.isEnabledFor(logging.INFO):
            from IPython.display import display

            self._bar, self._due = display(self._frame(), raw=True, display_id=True), self._started
        elif done < total:
            log.info("%s: starting", name)

    def advance(self, units: int = 1, *, loss: float | None = None) -> None:
        self.done, now = self.done + units, time.monotonic()
        self._first = self._first or (now, self.done)
        if loss is not None and math.isfinite(loss):
            self._curve.add(loss)
        if now >= self._due or (self._bar and self.done >= self.total):
            self._show(f"{self.done / self.total:.0%}" + ("" if loss is None else f", loss {loss:.2f}"))

    def report(self, message: str) -> None:
        """Show `message` now, with the estimate."""
        self._reports.append(message)
        self._show(message)

    def _show(self, line: str) -> None:
        self._due = time.monotonic() + (_SECONDS_BETWEEN_FRAMES if self._bar else _SECONDS_BETWEEN_LINES)
        if self._bar:
            self._bar.update(self._frame(), raw=True)
        else:
            log.info("%s: %s; %s", self.name, line, self._estimate())

    def _estimate(self) -> str:
        now = time.monotonic()
        if self.done >= self.total:
            return f"done in {_duration(now - self._started)}"
        if self._first is None or self.done == self._first[1]:  # the first step also compiles and loads
            return "starting"
        since, before = self._first
        return f"about {_duration((now - since) / (self.done - before) * (self.total - self.done))} left"

    def _frame(self) -> dict[str, str]:
        *earlier, latest = [html.escape(report) for report in self._reports] or [""]
        if earlier:
            latest = f"<details><summary>{latest}</summary>{'<br>'.join(earlier)}</details>"
        estimate = self._estimate()
        return {
            "text/plain": f"{self.name}: {'; '.join([*self._reports[-1:], estimate])}",
            "text/html": '<div style="display:flex;gap:0 1.5em;flex-wrap:wrap;margin:6px"><div style="width:42em">'
            f"<b>{html.escape(self.name)}</b> {estimate}<br>"
            f'<progress value="{self.done}" max="{self.total}" style="width:100%;accent-color:#0072b2"></progress>'
            f"<div>{latest}</div></div>{self._curve.svg()}</div>",
        }
