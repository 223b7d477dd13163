"""Copy the outputs of a default run into notebooks/, and its figures into figures/scenes/.

Usage: python tools/refresh_notebooks.py runs/scenes
"""

import base64
import io
import re
import shutil
import sys
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from PIL import Image

ROOT = Path(__file__).parents[1]
# Progress that a later line ends.
_INTERIM = re.compile(r"^.*(: starting|; starting|; about .* left|; waiting for it)\n", re.MULTILINE)
_MOST_COLOURS = 20_000  # only a photograph has more


def shrink(data: dict[str, str]) -> None:
    """Store an output's PNG with a palette or, if it shows a photograph, as a JPEG."""
    image = Image.open(io.BytesIO(base64.b64decode(data.pop("image/png")))).convert("RGB")
    file = io.BytesIO()
    if image.getcolors(_MOST_COLOURS):
        image.quantize(256).save(file, kind := "png", optimize=True)
    else:
        image.save(file, kind := "jpeg", quality=72, subsampling=0)
    data[f"image/{kind}"] = base64.b64encode(file.getvalue()).decode()


def for_reading(outputs: list[NotebookNode]) -> list[NotebookNode]:
    """A cell's outputs, as they are committed: small, and with the log's lasting lines as plain text."""
    kept: list[NotebookNode] = []
    for output in outputs:
        data = output.get("data", {})
        if output.output_type == "stream":
            earlier = kept.pop().text if kept and kept[-1].output_type == "stream" else ""
            if text := _INTERIM.sub("", earlier + output.text):
                kept.append(nbformat.v4.new_output("stream", name="stdout", text=text))
        elif not any("widget" in kind for kind in data):  # nothing without its kernel; a still picture follows each
            if "image/png" in data:
                shrink(data)
            kept.append(output)
    return kept


def copy_outputs(path: Path, run: Path) -> None:
    notebook, executed = (nbformat.read(file, 4) for file in (path, run / "notebooks" / path.name))
    cells = [cell for cell in executed.cells if "injected-parameters" not in cell.metadata.get("tags", ())]
    if [cell.source for cell in cells] != [cell.source for cell in notebook.cells]:
        sys.exit(f"{path.name} has changed since it was run")
    code = [(own, ran) for own, ran in zip(notebook.cells, cells, strict=True) if own.cell_type == "code"]
    for count, (own, ran) in enumerate(code, start=1):
        own.outputs = for_reading(ran.outputs)
        for item in (own, *own.outputs):
            if "execution_count" in item:
                item.execution_count = count
    nbformat.write(notebook, path)


def refresh(run: Path) -> None:
    for path in sorted((ROOT / "notebooks").glob("*.ipynb")):
        copy_outputs(path, run)
    target = ROOT / "figures" / "scenes"
    target.mkdir(parents=True, exist_ok=True)
    for file in run.iterdir():
        if file.is_file() and not file.name.startswith("."):
            shutil.copy(file, target)


if __name__ == "__main__":
    refresh(Path(sys.argv[1]))
