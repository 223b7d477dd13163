"""The program that `launch` starts: ``python -m cliora.workbook.worker JOB``, or the same under torchrun."""

import logging
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from cliora.errors import ClioraError
from cliora.progress import log, show_progress
from cliora.storage import claim
from cliora.training.distributed import rank
from cliora.workbook.launch import WATCH_PARENT
from cliora.workbook.run import Run


def work(job_file: Path) -> None:
    with job_file.open("rb") as file:
        folder, sys.path[:], task_type, settings = pickle.load(file)
        os.chdir(folder)
        task = task_type(settings)
        settings.own_systems()  # defines their classes
        wanted = pickle.load(file)
    # A run has another identity here if the launcher's code was patched, or edited since. The launcher then trains it.
    runs = [run for *arguments, identity in wanted if (run := Run(task, *arguments)).identity == identity]
    if settings.uses_torchrun:  # the launcher holds the claim for all of us
        if not runs:
            raise ClioraError(
                "the code has been patched or edited since this kernel started; restart it to use processes"
            )
        with process_group(task.device):
            log.setLevel(logging.WARNING if rank() else logging.INFO)
            runs[0].train(runs[0].model_path)
        return
    for run in runs:
        with claim(path := run.model_path, wait=False) as ours:
            if ours and not run.is_trained():
                run.train(path)
                _ = run.scored


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes if ``torchrun`` started this one."""
    if "WORLD_SIZE" not in os.environ:
        yield
        return
    # The others wait while the first process scores the validation split.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=1))
    try:
        yield
    finally:
        dist.destroy_process_group()


def exit_with_parent() -> None:
    """The launcher's end of our standard input closes when it dies, however it dies.

    The pipe is first moved out of everyone else's reach: on Windows, a child process or a library that touches a pipe
    hangs for as long as a thread is reading it.
    """
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    show_progress()
    if WATCH_PARENT in os.environ:
        exit_with_parent()
    try:
        work(Path(sys.argv[1]))
    except ClioraError as error:
        sys.exit(f"error: {error}")
