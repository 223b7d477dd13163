"""Two settings of the process that training on a Linux CPU gains from. Neither changes a result."""

import ctypes
import os
import platform
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch


@cache
def keep_freed_memory() -> None:
    """Have glibc keep what a step frees for the next step. Faulting it back in takes a tenth of the time."""
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 25)


def share_busy_cores() -> None:
    """Call between steps. While other programs want the cores, have waiting threads sleep and not spin.

    GNU OpenMP's threads spin for milliseconds, which is fastest on an idle machine. On a busy one each spins away
    its turn, waiting for a thread that is off its core. The threads' number stays, because results depend on it.
    """
    if torch.get_num_threads() > 1:
        with suppress(OSError, AttributeError):  # not Linux, or not GNU OpenMP
            _watch(os.getpid()).update()


class _Watch:
    def __init__(self) -> None:
        self.due, self.ran, self.queued = 0.0, 0, 0
        self.idle_team: threading.Event | None = None

    def update(self) -> None:
        if time.monotonic() < self.due:
            return
        self.due = time.monotonic() + 0.1
        times = [path.read_text().split() for path in Path("/proc/self/task").glob("*/schedstat")]
        ran, queued = (sum(int(own[column]) for own in times) for column in (0, 1))  # on a core, and waiting for one
        busy, valid = queued - self.queued > (ran - self.ran) / 6, ran > self.ran  # an ended thread takes its times
        self.ran, self.queued = ran, queued
        if valid and busy and not self.idle_team:
            self.idle_team = _start_idle_team()
        elif valid and self.idle_team and not busy:
            self.idle_team.set()
            self.idle_team = None


@cache
def _watch(process: int) -> _Watch:
    return _Watch()


def _start_idle_team() -> threading.Event:
    """More OpenMP threads than cores, which sleep until the event is set.

    GNU OpenMP reads its waiting policy only when it is loaded, but it hardly spins while it has that many threads.
    """
    library, done = ctypes.CDLL("libtorch_cpu.so"), threading.Event()
    parallel, nothing, size = library.GOMP_parallel, library.getpid, len(os.sched_getaffinity(0)) + 1

    def hold() -> None:
        parallel(nothing, None, size, 0)
        done.wait()  # the team ends with this thread

    threading.Thread(target=hold, name="cliora-idle-team", daemon=True).start()
    return done
