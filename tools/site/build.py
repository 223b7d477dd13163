"""Build the site: the manual, the notebooks as they are committed, and a reference. A broken link is an error.

Usage: python tools/site/build.py site

There is no list of pages to keep. The manual is docs/*.md, in the order of the README's table. The reference has every
name of a package that the manual, a notebook or an example shows. Whatever a page links to comes along.
"""

import gc
import inspect
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

import nbformat
from sphinx.cmd.build import build_main

ROOT = Path(__file__).resolve().parents[2]
_LINK = re.compile(r"(!?)\[[^\]]*\]\(([^)#:\s]+)(?:#[^)]*)?\)")
_ANCHOR = re.compile(r"(\]\([^)#:\s]*#)([^)]*)")  # Jupyter's keep their capitals
_LANGUAGES = {
    ".py": "python",
    ".sh": "bash",
    ".cff": "yaml",
    ".yml": "yaml",
    ".toml": "toml",
    ".txt": "text",
    "": "text",
}


def text_of(path: Path, kinds: tuple[str, ...] = ("markdown",)) -> str:
    if path.suffix != ".ipynb":
        return path.read_text("utf-8")
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type in kinds)


class Sources:
    """Sphinx's source folder. It is laid out as the repository is, so links stay as they are written."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._added: set[Path] = set()

    def add(self, path: Path) -> None:
        """Give a file or a folder its page, or else offer it as a download. Sphinx reports one that is missing."""
        if path in self._added or not path.exists() or ROOT not in path.parents:
            return
        self._added.add(path)
        name = path.relative_to(ROOT).as_posix()
        title = f"# {name}\n\n"
        if path.is_dir():
            files = sorted(file for file in path.iterdir() if not file.name.startswith((".", "__pycache__")))
            items = (f"[`{x.name}`]({path.name}/{x.name})" if x.is_file() else f"`{x.name}/`" for x in files)
            self.page(f"{name}.md", title + "".join(f"- {item}\n" for item in items))
        elif path.suffix == ".md":
            text = text_of(path)
            self.page(name, text if text.startswith("# ") else title + text)
        elif path.suffix == ".png":
            self.copy(path, picture := f"pictures/{name}")
            self.write(f"{name}.md", f"{title}![{name}](/{picture})\n")
        elif path.suffix in _LANGUAGES:
            self.write(f"{name}.md", f"{title}``````{_LANGUAGES[path.suffix]}\n{text_of(path)}\n``````\n")
        elif path.suffix == ".ipynb":
            self.write(name, _ANCHOR.sub(lambda anchor: anchor[1] + anchor[2].lower(), path.read_text("utf-8")))
            self._follow(name, text_of(path))
        else:
            self.copy(path, name)

    def page(self, name: str, text: str) -> None:
        self.write(name, text)
        self._follow(name, text)

    def write(self, name: str, text: str) -> None:
        self._place(name).write_text(text, "utf-8")

    def copy(self, path: Path, name: str) -> None:
        shutil.copy(path, self._place(name))

    def _place(self, name: str) -> Path:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def _follow(self, name: str, text: str) -> None:
        for shown, link in _LINK.findall(text):
            target = ((ROOT / name).parent / link).resolve()
            if shown and target.is_file():
                self.copy(target, target.relative_to(ROOT).as_posix())
            else:
                self.add(target)


def reference(package: str, words: set[str]) -> str:
    """The page of those of `words` that a package offers; empty if there are none."""
    module, entries = import_module(package), []
    for name in sorted(words, key=lambda word: (word.lower(), word)):
        value = getattr(module, name, None)
        if getattr(value, "__module__", "").startswith(package) and callable(value):
            entries.append(f".. auto{'class' if inspect.isclass(value) else 'function'}:: {name}\n")
        elif name.isupper() and isinstance(value, dict):
            entries.append(f".. data:: {name}\n\n   Its keys: {', '.join(f'``{key}``' for key in value)}.\n")
    head = f"{package}\n{'=' * len(package)}\n\n.. automodule:: {package}\n   :no-members:\n"
    return "\n".join([head, *entries]) if entries else ""


def contents(caption: str, names: Iterable[str]) -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *names, "```", ""])


def build(site: Path) -> int:
    if any(site.glob("*")) and not (site / ".buildinfo").exists():
        sys.exit(f"{site}: would be replaced, but is not an earlier build of the site")
    readme = text_of(ROOT / "README.md")
    manual = sorted(ROOT.glob("docs/*.md"), key=lambda page: readme.rfind(f"](docs/{page.name})") % (len(readme) + 1))
    parts = {"Manual": [*manual, ROOT / "CHANGELOG.md"], "Notebooks": sorted(ROOT.glob("notebooks/*.ipynb"))}
    shown = [*manual, *parts["Notebooks"], *ROOT.glob("examples/*.py"), ROOT / "README.md"]
    words = {word for path in shown for word in re.findall(r"\b[A-Za-z]\w*", text_of(path, ("markdown", "code")))}
    packages = ["cliora", *sorted(f"cliora.{path.parent.name}" for path in ROOT.glob("lib/cliora/*/__init__.py"))]
    references = {f"reference/{name}.rst": page for name in packages if (page := reference(name, words))}

    with tempfile.TemporaryDirectory() as scratch:
        sources, built = Sources(Path(scratch, "sources")), Path(scratch, "site")
        for caption, pages in parts.items():
            readme += contents(caption, (path.relative_to(ROOT).as_posix() for path in pages))
            for path in pages:
                sources.add(path)
        for name, text in references.items():
            sources.write(name, text)
        sources.page("index.md", readme + contents("Reference", references))
        options = ["-qW", "-b", "html", "-c", Path(__file__).parent, "-d", Path(scratch, "trees")]
        if status := build_main([str(word) for word in (*options, sources.folder, built)]):
            return status
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(built, site)
    print(f"Open {site / 'index.html'}")
    return 0


if __name__ == "__main__":
    gc.disable()  # Sphinx keeps nearly all that it makes
    sys.exit(build(Path(sys.argv[1])))
