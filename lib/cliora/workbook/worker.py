"""The program that `launch` starts: ``python -m cliora.workbook.worker JOB``, or the same under torchrun."""

import logging
import os
import pickle
import sys
import threading
from pathlib import Path

from cliora.errors import ClioraError
from cliora.progress import log, show_progress
from cliora.training.distributed import process_group, rank
from cliora.workbook.artefacts import claim
from cliora.workbook.launch import WATCH_PARENT


def work(job_file: Path) -> None:
    with job_file.open("rb") as file:
        folder, sys.path[:], inputs_type, settings = pickle.load(file)
        os.chdir(folder)
        inputs = inputs_type(settings)
        settings.own_systems()  # defines their classes
        wanted = pickle.load(file)
    # A run has another key here if the launcher's code was patched, or edited since. The launcher then trains it.
    runs = [run for kind, arguments, key in wanted if (run := kind(inputs, *arguments)).key == key]
    if settings.uses_torchrun:  # the launcher holds the claim for all of us
        if not runs:
            raise ClioraError(
                "the code has been patched or edited since this kernel started; restart it to use processes"
            )
        with process_group(inputs.device):
            log.setLevel(logging.WARNING if rank() else logging.INFO)
            runs[0].train()
        return
    for run in runs:
        with claim(run.model_path, wait=False) as ours:
            if ours and not run.is_trained():
                run.train()
                _ = run.scored


def _exit_with_parent() -> None:
    """The launcher's end of our standard input closes when it dies, however it dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    show_progress()
    if WATCH_PARENT in os.environ:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        work(Path(sys.argv[1]))
    except ClioraError as error:
        sys.exit(f"error: {error}")
