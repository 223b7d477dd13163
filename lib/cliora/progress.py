"""Progress as plain log lines, which suit a terminal, a notebook and a headless log alike."""

import logging
import sys
import time

log = logging.getLogger("cliora")
_SECONDS_BETWEEN_LINES = 60


class _ToStderr(logging.Handler):
    """Looks standard error up for every line, because notebooks and test runners replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def show_progress() -> None:
    """Send the package's log lines to standard error."""
    if not any(isinstance(handler, _ToStderr) for handler in log.handlers):
        log.addHandler(_ToStderr())
        log.setLevel(logging.INFO)
        log.propagate = False


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """Counts finished units of work, and logs the time left about once a minute."""

    def __init__(self, name: str, total: int, done: int = 0) -> None:
        self.name, self.total, self.done = name, total, done
        self._done_before = done
        self._started = self._logged = time.monotonic()

    def advance(self, units: int = 1) -> None:
        self.done += units
        if time.monotonic() - self._logged > _SECONDS_BETWEEN_LINES:
            self.report(f"{self.done / self.total:.0%}")

    def report(self, message: str) -> None:
        """Log `message` now, with the estimate."""
        self._logged = time.monotonic()
        elapsed = self._logged - self._started
        left = elapsed / max(self.done - self._done_before, 1) * (self.total - self.done)
        ending = f"about {_duration(left)} left" if left > 0 else f"done in {_duration(elapsed)}"
        log.info("%s: %s; %s", self.name, message, ending)
