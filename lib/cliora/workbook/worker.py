"""The program that `launch` starts: ``python -m cliora.workbook.worker JOB.json``, or the same under torchrun."""

import json
import logging
import os
import sys
import threading
from pathlib import Path

from cliora.errors import ClioraError
from cliora.progress import log, show_progress
from cliora.training.distributed import process_group, rank
from cliora.workbook.artefacts import claim
from cliora.workbook.inputs import Inputs
from cliora.workbook.launch import WATCH_PARENT
from cliora.workbook.run import Run
from cliora.workbook.settings import Settings


def work(job_file: Path) -> None:
    job = json.loads(job_file.read_text())
    os.chdir(job["folder"])
    inputs = Inputs(Settings(**job["settings"]))
    runs = [Run(inputs, name, seed) for name, seed in job["runs"]]
    if inputs.settings.uses_torchrun:  # the launcher holds the claim for all of us
        with process_group(inputs.device):
            log.setLevel(logging.WARNING if rank() else logging.INFO)
            runs[0].train()
        return
    for run in runs:
        with claim(run.model_path, wait=False) as ours:
            if ours and not run.model_path.exists():
                run.train()
                run.scores()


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
