"""Running the notebooks through papermill, one after another or side by side."""

import ast
import logging
import re
import sys
import warnings
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
import papermill
import torch
from ipykernel.kernelspec import get_kernel_dict
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from cliora.errors import ClioraError, InputError, unknown_name
from cliora.evaluation.recording import open_for_writing
from cliora.progress import log
from cliora.storage import check_own, claim, own_file, require, write_text, written_files
from cliora.systems.catalogue import SYSTEMS, TAKEN
from cliora.workbook.part_study import PartStudy
from cliora.workbook.provenance import COMMAND, command_line
from cliora.workbook.settings import PARAMETERS, Settings, assigned_names, check_names
from cliora.workbook.study import Study

_SAVES = re.compile(r"\.save\(|save_figure|Paper\(")  # in a notebook that writes tables or figures
_DRAWN = re.compile(
    r"(paper\.tex|(table\d|figure\d+_\w+|tree|systems|plus|ablations|comparison)\.(tex|md|pdf|png|svg))"
)


class Job(NamedTuple):
    output: Path
    parameters: dict[str, Any]
    after: Collection[Path] = ()  # earlier notebooks, whose results it shows


def _bundled(name: str) -> Path:
    """The folder ``notebooks`` or ``docs``: the installed copy, or the checkout's."""
    package = Path(__file__).parents[1]
    return (package if (package / "notebooks").is_dir() else package.parents[1]) / name


def bundled_notebooks() -> list[Path]:
    """The workbook in running order."""
    return sorted(_bundled("notebooks").glob("[0-9]*.ipynb"))


def find_notebook(name: str) -> Path:
    """A notebook by path, or a bundled one by number (``4``), name (``diora``) or both (``04_diora``)."""
    if Path(name).is_file():
        return Path(name)
    known: dict[str, Path] = {}
    for path in bundled_notebooks():
        number, title = path.stem.split("_", 1)
        known |= dict.fromkeys((number, str(int(number)), title, path.stem, path.name), path)
    if name not in known:
        raise unknown_name("notebook", name, [key for key in known if not key.isdigit() and "." not in key])
    return known[name]


def copy_notebooks(folder: Path) -> list[Path]:
    """Copy the workbook into `folder`, for editing, and the manual that it links to into its ``docs``.

    Nothing is copied if that would overwrite an edit.
    """
    notebooks = {folder / own.name: own.read_bytes().replace(b"](../docs/", b"](docs/") for own in bundled_notebooks()}
    copies = notebooks | {folder / "docs" / page.name: page.read_bytes() for page in _bundled("docs").glob("*.md")}
    for path, content in copies.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path}: exists and differs from the original; choose another folder")
    for path, content in copies.items():
        write_text(path, content.decode())
    return list(notebooks)


def run_notebooks(names: Sequence[str], parameters: dict[str, Any]) -> Path:
    """Run the named notebooks, or all that the corpus allows, and return the results folder."""
    # The paper and the explorer show what all the others have trained.
    whole = sorted(bundled_notebooks(), key=lambda path: path.name.startswith(("09_", "10_")))
    notebooks = {path: _read(path) for path in [find_notebook(name) for name in names] or whole}
    declared = {path: _declared(path, notebook) for path, notebook in notebooks.items()}
    check_names(parameters, set().union(*declared.values()))
    own = {name: _literal(value) for name, value in parameters.items() if name not in PARAMETERS}
    settings = Settings(**{name: value for name, value in parameters.items() if name not in own})
    folder = settings.out_folder / "notebooks"
    with claim(folder, wait=False) as ours:
        if not ours:
            raise ClioraError(f"another `cliora run` is writing to {settings.out_folder}; give this one its own --out")
        open_for_writing(settings.out_folder)
        _check_outputs(settings.out_folder, list(notebooks))
        study = Study(settings)  # so that bad input is refused before any notebook starts
        has_images, _ = study.has_images, study.example
        if not any(path.name.startswith("01_") for path in notebooks):  # that one announces it itself
            study.announce()
        _check_parameters_act(settings, has_images)
        if settings.sweep:
            settings.swept_system(has_images)
        for file in settings.prediction_files().values():
            require(file)
        del study
        if settings.parts:
            PartStudy(settings)
        folder.mkdir(exist_ok=True)
        checked, jobs = settings.model_dump(mode="json", include=set(parameters)), {}
        for path, notebook in notebooks.items():
            needs = notebook.metadata.get("cliora", {})
            if needs.get("needs_images") and not has_images and not names:
                log.info("skipping %s: the corpus has no images", path.name)
            elif needs.get("needs_objects") and settings.data and not settings.parts and not names:
                log.info("skipping %s: it does not read this corpus; name it to run it", path.name)
            else:
                jobs[path] = Job(
                    folder / path.name, checked | {name: own[name] for name in own.keys() & declared[path]}
                )
        environment = {COMMAND: command_line(names, parameters).replace("$", "$$")}  # Jupyter expands $NAME
        small = not (names or settings.data or settings.parts or settings.preset == "paper" or settings.uses_torchrun)
        if small and settings.jobs == 1 and torch.get_num_threads() > 1:  # such models gain little from a second thread
            threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
            execute(_side_by_side(jobs), environment | threads, min(torch.get_num_threads(), 3))
        else:
            execute(jobs, environment)
    return settings.out_folder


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


def _check_outputs(out: Path, notebooks: list[Path]) -> None:
    """Stop now, and not after the training, if these notebooks would replace somebody's work."""
    files = [out / "notebooks" / path.name for path in notebooks]
    if any(_SAVES.search(path.read_text("utf-8")) for path in notebooks):
        files += [*written_files(out), *(path for path in out.iterdir() if _DRAWN.fullmatch(path.name))]
    check_own(dict.fromkeys(files))


def _check_parameters_act(settings: Settings, has_images: bool) -> None:
    systems = [own for own in (*SYSTEMS.values(), *settings.own_systems()) if has_images or not own.uses_regions]
    plans = [system.plan(settings) for system in systems]
    for name in settings.given.keys() & TAKEN.keys() - {"decoding"}:
        fewer = settings.replace(**{name: None})
        others = [system.plan(fewer) for system in systems]
        if plans == others and [own.config for own in plans] != [own.config for own in others]:
            raise InputError(f"parameter {name} cannot act on any system that this corpus and these settings allow")


def _side_by_side(jobs: dict[Path, Job]) -> dict[Path, Job]:
    """The whole workbook, each notebook after those whose results it shows. The two longest start soonest."""
    number = {path: int(path.name[:2]) for path in jobs}
    shows = dict.fromkeys((4, 5, 6, 7, 11), (1, 2)) | {9: (*range(1, 9), 11), 10: (*range(1, 8), 11)}
    after = {path: [other for other in jobs if number[other] in shows.get(number[path], ())] for path in jobs}
    order = sorted(jobs, key=lambda path: {8: 0, 1: 1, 2: 2, 11: 3}.get(number[path], 4))
    return {path: jobs[path]._replace(after=after[path]) for path in order}


def _read(path: Path) -> nbformat.NotebookNode:
    try:
        return nbformat.read(path, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{path}: not a Jupyter notebook") from error


def _declared(path: Path, notebook: nbformat.NotebookNode) -> set[str]:
    """The names that a notebook's parameters cell assigns."""
    cells = [cell.source for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    try:
        return assigned_names("\n".join(cells))
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno} of the parameters cell: {error.msg}") from error


def _literal(value: Any) -> Any:
    """A user's own parameter: a number, a truth value or a list if it reads as one, and otherwise text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError, TypeError):
        return value
