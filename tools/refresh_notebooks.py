"""Copy the outputs of a default run into notebooks/, and its figures into figures/scenes/.

Usage: python tools/refresh_notebooks.py runs/scenes
"""

import shutil
import sys
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[1]


def refresh(run: Path) -> None:
    for path in sorted((ROOT / "notebooks").glob("*.ipynb")):
        notebook, executed = (nbformat.read(file, 4) for file in (path, run / "notebooks" / path.name))
        cells = [cell for cell in executed.cells if "injected-parameters" not in cell.metadata.get("tags", ())]
        if [cell.source for cell in cells] != [cell.source for cell in notebook.cells]:
            sys.exit(f"{path.name} has changed since it was run")
        code = [(own, ran) for own, ran in zip(notebook.cells, cells, strict=True) if own.cell_type == "code"]
        for count, (own, ran) in enumerate(code, start=1):
            # A widget is nothing without its kernel; a still picture follows each.
            own.outputs = [out for out in ran.outputs if not any("widget" in kind for kind in out.get("data", ()))]
            for item in (own, *own.outputs):
                if "execution_count" in item:
                    item.execution_count = count
        nbformat.write(notebook, path)
    target = ROOT / "figures" / "scenes"
    target.mkdir(parents=True, exist_ok=True)
    for file in run.iterdir():
        if file.is_file() and not file.name.startswith("."):
            shutil.copy(file, target)


if __name__ == "__main__":
    refresh(Path(sys.argv[1]))
