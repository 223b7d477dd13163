"""Executing notebooks with papermill, one after another or side by side."""

import logging
import sys
import warnings
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import papermill
from ipykernel.kernelspec import get_kernel_dict
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from cliora.errors import ClioraError
from cliora.progress import log
from cliora.storage import own_file


class Job(NamedTuple):
    output: Path
    parameters: dict[str, Any]
    after: Collection[Path] = ()  # earlier notebooks, whose results it shows


def execute(jobs: Mapping[Path, Job], environment: dict[str, str], at_once: int = 1) -> None:
    """Start the notebooks in order, `at_once` at a time. The first failure, or an interrupt, stops them all."""
    logging.getLogger("papermill").setLevel(logging.ERROR)  # it warns of each setting that a notebook does not list
    warnings.filterwarnings("ignore", "The specified file .* does not end in one of")  # our temporary one
    kernels: list[Any] = []
    futures: dict[Path, Future] = {}
    stopping: list[bool] = []

    class ThisPython(AsyncKernelManager):
        """Starts kernels in this environment, whatever kernels the user has registered under any name."""

        @property
        def kernel_spec(self) -> KernelSpec:
            kernels.append(self)
            return KernelSpec(**get_kernel_dict(extra_arguments=["--log-level=CRITICAL"]), env=environment)

    def run(path: Path) -> None:
        for earlier in jobs[path].after:
            futures[earlier].result()
        if not stopping:
            log.info("running %s", path.name)
            _execute(path, jobs[path], ThisPython)

    if at_once == 1:
        for path in jobs:
            run(path)
        return
    with ThreadPoolExecutor(at_once) as pool:
        try:
            for path in jobs:
                futures[path] = pool.submit(run, path)
            for future in as_completed(futures.values()):
                future.result()
        finally:
            stopping.append(True)
            for kernel in kernels:
                with suppress(AttributeError):  # it has ended
                    kernel.provisioner.process.kill()


def _execute(path: Path, job: Job, manager: type) -> None:
    """Papermill rewrites its output after every cell, so it gets a file of its own, which a full disk may spoil."""
    failure = None
    with own_file(job.output) as output:
        # Papermill expands braces in a path that is a string; a Path has its own braces doubled here.
        source, target = (str(p.resolve()).replace("{", "{{").replace("}", "}}") for p in (path, output))
        options = {"progress_bar": False, "log_output": False, "stderr_file": sys.stderr}
        try:
            papermill.execute_notebook(
                source, target, job.parameters, kernel_name="python3", kernel_manager_class=manager, **options
            )
        except papermill.PapermillExecutionError as error:  # the notebook is whole, and shows it
            failure = error
        except RuntimeError as error:  # what nbclient raises for a kernel that died or never started
            raise ClioraError(
                f"{path.name}: {error}. If memory ran out, lower batch_size or max_length. Finished epochs are kept."
            ) from error
    if failure:
        ours = failure.ename in ("ClioraError", "InputError")
        cause = failure.evalue if ours else f"{failure.ename}: {failure.evalue}"
        raise ClioraError(f"{cause}\n(in cell {failure.exec_count} of {job.output})") from failure
