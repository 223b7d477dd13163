"""Running the notebooks through papermill."""

import ast
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nbformat
import papermill
from ipykernel.kernelspec import get_kernel_dict
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from cliora.errors import ClioraError, InputError, unknown_name
from cliora.progress import log
from cliora.storage import require, write_text
from cliora.workbook.artefacts import claim
from cliora.workbook.parameters import assigned_names, check_names
from cliora.workbook.part_study import PartStudy
from cliora.workbook.provenance import COMMAND, command_line
from cliora.workbook.settings import Settings
from cliora.workbook.study import Study


class _ThisPython(AsyncKernelManager):
    """Starts kernels in this environment, whatever kernels the user has registered under any name."""

    @property
    def kernel_spec(self) -> KernelSpec:
        return KernelSpec(**get_kernel_dict(extra_arguments=["--log-level=CRITICAL"]))


def bundled_notebooks() -> list[Path]:
    """The workbook in running order: the installed copy, or the checkout's."""
    package = Path(__file__).parents[1]
    folder = package / "notebooks" if (package / "notebooks").is_dir() else package.parents[1] / "notebooks"
    return sorted(folder.glob("[0-9]*.ipynb"))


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
    """Copy the workbook into `folder`, for editing. Nothing is copied if that would overwrite an edit."""
    copies = {folder / path.name: path.read_bytes() for path in bundled_notebooks()}
    for path, content in copies.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path}: exists and differs from the original; choose another folder")
    for path, content in copies.items():
        write_text(path, content.decode())
    return list(copies)


def run_notebooks(names: Sequence[str], parameters: dict[str, Any]) -> Path:
    """Run the named notebooks, or all that the corpus allows, and return the results folder."""
    notebooks = {path: _read(path) for path in [find_notebook(name) for name in names] or bundled_notebooks()}
    declared = {path: _declared(path, notebook) for path, notebook in notebooks.items()}
    check_names(parameters, set().union(*declared.values()))
    own = {name: _literal(value) for name, value in parameters.items() if name not in Settings.model_fields}
    settings = Settings(**{name: value for name, value in parameters.items() if name not in own})
    folder = settings.out_folder / "notebooks"
    with claim(folder, wait=False) as ours:
        if not ours:
            raise ClioraError(f"another `cliora run` is writing to {settings.out_folder}; give this one its own --out")
        study = Study(settings)  # so that bad input is refused before any notebook starts
        has_images, _ = study.has_images, study.example
        if not any(path.name.startswith("01_") for path in notebooks):  # that one announces it itself
            study.announce()
        if settings.sweep:
            settings.swept_system(has_images)
        for file in settings.prediction_files().values():
            require(file)
        del study
        if settings.parts:
            PartStudy(settings)
        folder.mkdir(exist_ok=True)
        # Every notebook takes every setting, also those that its parameters cell does not list.
        logging.getLogger("papermill").setLevel(logging.ERROR)
        checked = settings.model_dump(mode="json", include=set(parameters))
        for path, notebook in notebooks.items():
            needs = notebook.metadata.get("cliora", {})
            if needs.get("needs_images") and not has_images and not names:
                log.info("skipping %s: the corpus has no images", path.name)
                continue
            if needs.get("needs_objects") and settings.data and not settings.parts and not names:
                log.info("skipping %s: it does not read this corpus; name it to run it", path.name)
                continue
            log.info("running %s", path.name)
            with patch.dict(os.environ, {COMMAND: command_line(names, parameters)}):
                _execute(path, folder / path.name, checked | {name: own[name] for name in own.keys() & declared[path]})
    return settings.out_folder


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


def _execute(path: Path, output: Path, parameters: dict[str, Any]) -> None:
    try:
        # Papermill expands braces in a path that is a string; a Path has its own braces doubled here.
        source, target = (str(p.resolve()).replace("{", "{{").replace("}", "}}") for p in (path, output))
        papermill.execute_notebook(
            source,
            target,
            parameters,
            kernel_name="python3",
            kernel_manager_class=_ThisPython,
            progress_bar=False,
            log_output=False,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename in ("ClioraError", "InputError") else f"{error.ename}: {error.evalue}"
        raise ClioraError(f"{cause}\n(in cell {error.exec_count} of {output})") from error
    except RuntimeError as error:  # what nbclient raises for a kernel that died or never started
        raise ClioraError(
            f"{path.name}: {error}. If memory ran out, lower batch_size or max_length. Finished epochs are kept."
        ) from error
