"""The layout, the dependency lists, the docs' links and site, and the benchmark's command."""

import ast
import json
import re
import runpy
import tomllib
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from cliora import __version__
from cliora.workbook import Settings

ROOT = Path(__file__).parents[1]
LIBRARY, CORE = ROOT / "lib" / "cliora", ("chart", "models", "training", "evaluation")
PACKAGES = {path.parent.name for path in LIBRARY.glob("*/__init__.py")}


def imported_packages(package):
    """Those that its modules import when they are loaded."""
    trees = [ast.parse(path.read_bytes()) for path in (LIBRARY / package).glob("*.py")]
    modules = {node.module for tree in trees for node in tree.body if isinstance(node, ast.ImportFrom)}
    return {module.split(".")[1] for module in modules if module.startswith("cliora.")} & PACKAGES


def lines(*paths):
    return sum(len(path.read_bytes().splitlines()) for path in paths)


def test_the_core_imports_no_room():
    for index, package in enumerate(CORE[:3]):
        assert imported_packages(package) <= set(CORE[: index + 1]), package
    assert imported_packages("evaluation") == {"evaluation"}
    assert imported_packages("plus") == {"chart", "models", "plus"}


def test_the_papers_model_and_the_core_stay_small():
    assert lines(LIBRARY / "models" / "cliora.py") <= 200
    assert lines(*(path for package in CORE for path in (LIBRARY / package).glob("*.py"))) <= 2600


def test_our_additions_use_nothing_private_of_the_papers_model():
    for path in (LIBRARY / "plus").glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)}
        assert used - {"_replace"} <= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}, path


def test_training_and_the_benchmark_need_only_torch_and_numpy(run_python):
    done = run_python("""
        import sys
        for name in "matplotlib IPython pandas pydantic nltk h5py PIL safetensors numba scipy bs4".split():
            sys.modules[name] = None
        import cliora.cli, cliora.benchmark.step as bench
        setup = dict(device="cpu", threads=2, model="cliora_plus", dim=8, backend="auto", batch=2, length=3, steps=1)
        print(bench._measure(setup | dict(bf16=False))["seconds"] > 0)
    """)
    assert done.stdout == "True\n", done.stderr[-3000:]


def test_bench_times_epochs(cliora, scenes, small_features):
    small_features(scenes)
    (corpus,) = cliora("bench", "--data", scenes, "--dim", 8)
    (store,) = cliora("bench", "--images", 5, "--dim", 8, "--length", 3, "--batch", 2)
    assert (corpus["epoch_captions"], store["epoch_captions"]) == (36, 5)
    assert store["store_mb"] == pytest.approx(5 * 36 * 2048 * 4 / 1e6, rel=0.02)


def test_environment_yml_is_in_step_with_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    *conda, _ = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    names = {re.sub(r"^pytorch", "torch", entry).replace("-base", "") for entry in conda[1:]} - {"pip"}
    wanted = {*project["dependencies"], *project["optional-dependencies"]["frcnn"]}
    assert names == {entry for entry in wanted if not entry.startswith("pillow-heif")}  # pip brings that one


def test_the_citation_is_in_step_with_pyproject_and_the_readme():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    citation, readme = yaml.safe_load((ROOT / "CITATION.cff").read_text()), (ROOT / "README.md").read_text()
    assert citation["version"] == project["version"] == __version__
    assert all(citation[field] == project[field] for field in ("authors", "license", "keywords"))
    paper = citation["references"][0]
    authors = " and ".join("{family-names}, {given-names}".format_map(author) for author in paper["authors"])
    assert all(text in readme for text in (f"{{{paper['title']}}}", f"{{{authors}}}", f"({paper['url']})"))


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return import_module


def test_every_parameter_is_documented_as_it_is_declared(tool):
    page, tables = (ROOT / "docs" / "parameters.md").read_text(), tool("parameter_tables")
    assert set(Settings.model_fields) <= set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE))
    assert tables.filled(page, tables.tables()) == page


def test_the_manual_stays_short():
    pages = [re.sub(r"<!-- table: \w+ -->\n(\|.*\n)*", "", page.read_text()) for page in ROOT.glob("docs/*.md")]
    assert sum(len(page.split()) for page in pages) <= 10_000  # as wc counts them, less the generated tables


def test_the_docs_scores_are_those_of_the_results_files(tool):
    results = tool("result_tables")
    written = results.tables()
    pages = [page.read_text() for page in results.PAGES]
    assert [results.filled(page, written) for page in pages] == pages
    assert all(table in "".join(pages) for table in written.values())
    prose = pages[0].partition("## Results")[2].partition("\n## ")[0] + pages[1].partition("## Protocol")[0]
    assert re.findall(r"\d\d\.\d|±\s*\d", results.filled(prose, dict.fromkeys(written, ""))) == []


def test_each_committed_folder_is_of_one_cpu_and_one_state_of_the_code(tool):
    folders = {path.parent.name: json.loads(path.read_text()) for path in ROOT.glob("figures/*/config.json")}
    assert folders.keys() == {"scenes", *tool("rebuild").FOLDERS}
    code = defaultdict(set)
    for name, config in folders.items():
        (cpu,) = {run["environment"]["cpu"] for run in config["runs"].values()}
        assert cpu, name
        for source, identity in (item for row in config["rows"].values() for item in row["sources"].items()):
            code[source].add(identity)
    assert {len(found) for source, found in code.items() if source.startswith("the code of")} == {1}


def test_every_link_in_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", ROOT / "data/README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("lib/**/*.md")):
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], page


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")  # between Sphinx and its extensions
def test_the_site_follows_links_and_refuses_broken_ones(tmp_path, capsys, monkeypatch):
    build = runpy.run_path(str(ROOT / "tools" / "site" / "build.py"))["build"]
    monkeypatch.setitem(build.__globals__, "ROOT", tmp_path)
    page = "# Zebra\n\n[a](apple.md#part), [b](../examples), `Parse` and $\\arg\\max_i x_i$"
    files = {"README.md": "# Home\n\n[z](docs/zebra.md) [a](docs/apple.md)", "CHANGELOG.md": "# Changes"}
    files |= {"docs/zebra.md": page, "docs/apple.md": "# Apple\n\n## Part", "examples/idea.py": "idea = '<b>'"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    site = tmp_path / "site"
    assert build(site) == 0
    html = (site / "docs" / "zebra.html").read_text()
    assert html.index('href="#">Zebra<') < html.index(">Apple<") and "<math" in html
    assert not re.search(r'(src|<link[^>]*href)="(https?:)?//', html)
    assert "&lt;b&gt;" in (site / "examples" / "idea.py.html").read_text()
    assert 'id="cliora.Parse"' in (site / "reference" / "cliora.html").read_text()

    broken = {"[a](apple.md#gone)": "gone", "[b](../examples/lost.py)": "lost.py", "![c](no.png)": "no.png"}
    broken[r"$\unheard$"] = "unheard"
    (tmp_path / "docs" / "zebra.md").write_text(" ".join([page, *broken]))
    assert build(site) != 0 and (site / "docs" / "zebra.html").read_text() == html
    errors = capsys.readouterr().err
    assert [cause for cause in broken.values() if cause not in errors] == []
    with pytest.raises(SystemExit, match="not an earlier build"):
        build(tmp_path / "docs")
