import ast
import inspect
import re
import subprocess
import sys
import textwrap

import nbformat
import pytest

from cliora import ClioraError, figures
from cliora.evaluation import read_results
from cliora.models import Cliora, losses
from cliora.storage import claim
from cliora.systems.catalogue import ABLATIONS, ADDITIONS
from cliora.workbook import Settings, Study
from cliora.workbook.runner import Job, bundled_notebooks, execute, find_notebook


def shown(out, name):
    """All the text of a notebook that has run into the folder `out`."""
    cells = nbformat.read(out / "notebooks" / f"{name}.ipynb", 4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    return "\n".join(output.get("text") or output.data.get("text/markdown", "") for output in outputs)


@pytest.mark.parametrize("path", bundled_notebooks(), ids=lambda path: path.stem)
def test_committed_notebooks_are_small_run_and_declare_only_settings(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell for cell in code if "parameters" in cell.metadata.get("tags", ())] == code[:1]
    declared = {}
    exec(code[0].source, {}, declared)
    assert Settings(**declared).model_dump() == Settings().model_dump()
    kinds = {output.output_type for cell in code for output in cell.outputs}
    assert "display_data" in kinds and "error" not in kinds
    assert path.stat().st_size < 500_000


def test_notebooks_4_and_5_show_the_whole_of_the_papers_model(monkeypatch):
    displayed = []
    monkeypatch.setattr(figures.teaching, "display", lambda markdown: displayed.append(markdown.data))
    for name in ("diora", "cliora"):
        for cell in nbformat.read(find_notebook(name), 4).cells:
            if cell.source.startswith("figures.show_source("):
                exec(cell.source, {"figures": figures, "Cliora": Cliora, "losses": losses})
    source = inspect.getsource(inspect.getmodule(Cliora))
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    texts = [textwrap.dedent(ast.get_source_segment(source, node, padded=True)) for node in functions]
    assert len(texts) > 20
    assert [text.partition("\n")[0] for text in texts if text not in "".join(displayed)] == []


def test_every_notebook_runs(cliora, quick_artefacts, tmp_path, monkeypatch, request):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)  # so two run side by side
    out = tmp_path / "a {b} 'c'"
    assert cliora("run", "--preset", "quick", "--out", out, "-p", "artefacts", quick_artefacts) == [{"out": str(out)}]
    assert sorted(path.name for path in out.glob("notebooks/*.ipynb")) == [path.name for path in bundled_notebooks()]
    results = read_results(out)
    f1 = results[results.metric == "corpus_f1"]
    expected = {(system, "default") for system in ("left", "right", "random", "diora", "cliora")}
    expected |= {(recipe.system, name) for name, recipe in ABLATIONS.items()}
    expected |= {(system, "default") for system in ("cpcfg", "vcpcfg", "vgnsl", "vgnsl_hi", "ensemble")}
    expected |= {("diora_maf_star", "default"), ("diora", "random_words"), ("cliora", "random_words")}
    expected |= {(system, "default") for system in ("diora_plus", "cliora_plus", "diora_plus_maf_star")}
    expected |= {("cliora_plus", name) for name in (*ADDITIONS, "geometry")}
    assert {"maf", "maf_star", "vlgrammar", "lpcfg", "vpcfg"} <= set(results.system)
    for split in ("val", "test"):
        assert expected <= set(zip(f1.system[f1.split == split], f1.variant[f1.split == split], strict=True))
    assert results.value.between(0, 100).all()
    for pattern, count in (("*.pdf", 13), ("*.png", 12), ("*.md", 9), ("*.tex", 11)):
        assert len(list(out.glob(pattern))) == count
    assert all(own.label in (out / "plus.md").read_text() for own in ADDITIONS.values())
    for table in ("table2", "table3"):  # both models, each with its gain and an interval
        assert re.findall(r"^\| (CLIORA\+?) \|.*\[", (out / f"{table}.md").read_text(), re.M) == ["CLIORA", "CLIORA+"]

    loop = shown(out, "05_cliora")
    by_hand, library = (re.search(f"{who}: +(.*)", loop)[1].split() for who in ("By hand", "The library"))
    assert [*map(float, by_hand)] == pytest.approx([*map(float, library)], rel=0.02)
    before, after = map(float, re.search(r"Grounding \(%\): from (\S+) to (\S+)", loop).groups())
    assert after > before + 10
    assert not (out / "earlier").exists()  # so every kernel gave the code the same name
    assert "Induced trees" in request.getfixturevalue("compile_paper")(out / "paper.tex")


def test_photographs_and_captions_go_from_pixels_to_figures_and_boxes(real_data, cliora, tmp_path):
    sample = real_data / "mscoco-sample"
    cliora(
        "run",
        "1",
        "2",
        "5",
        "6",
        "9",
        "--data",
        sample,
        "--preset",
        "quick",
        "--out",
        tmp_path,
        "-p",
        "ablations",
        "shuffled",
    )
    assert {path.stem for path in tmp_path.glob("*.png")} == {"training_curves", "case_study", "case_systems"}
    assert "has no reference trees, so there will be no F1" in (tmp_path / "notebooks" / "01_corpus.ipynb").read_text()
    (tmp_path / "mine.csv").write_text("photo;caption\n000000006818.jpg;Two buckets in a white room.\n")
    model = tmp_path / "models" / "cliora-seed0.safetensors"
    (line,) = cliora("parse", tmp_path / "mine.csv", "--images", sample, "--model", model)
    assert len(line["boxes"]) == 11 and all(
        0 <= x1 < x2 <= 427 and 0 <= y1 < y2 <= 640 for x1, y1, x2, y2 in line["boxes"]
    )


def test_a_users_copy_takes_its_own_parameter_a_file_of_systems_and_a_sweep(cliora, quick_artefacts, tmp_path):
    notebook = nbformat.read(find_notebook("ablations"), 4)
    notebook.cells[1].source += "\ntemperature = 1"
    notebook.cells.append(nbformat.v4.new_code_cell("assert temperature == 0.5"))
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    given = {"temperature": 0.5, "artefacts": quick_artefacts, "sweep": "gamma=0,1"}
    given["ablations"] = "flf,geometry,geometry_shuffled"
    given["systems"] = find_notebook("ablations").parents[1] / "examples" / "own_fusion.py"
    options = [word for pair in given.items() for word in ("-p", *pair)]
    cliora("run", tmp_path / "mine.ipynb", "--preset", "quick", "--out", tmp_path, *options)
    variants = set(read_results(tmp_path).variant)
    of_geometry = {"geometry", "geometry_shuffled", "shuffled"}  # the last is where the control starts
    assert variants == {"default", "flf", "gamma=0.0", "averaged", "weak_fusion", *of_geometry}
    results = read_results(tmp_path).query("split == 'test' and metric == 'attachment_accuracy'").set_index("variant")
    for label, variant in ("CLIORA+ with geometry", "geometry"), ("The same, shuffled images", "geometry_shuffled"):
        assert f"| {label} | {results.value[variant]:.1f} |" in shown(tmp_path, "mine").replace("*", "")
    assert (tmp_path / "sweep_gamma.pdf").exists() and "averaged" in (tmp_path / "systems.md").read_text()


def test_captions_alone_give_both_dioras_and_no_score_of_the_scenes_in_the_log(
    cliora, scenes, quick_artefacts, tmp_path
):
    captions = Study(Settings(data=scenes, out=tmp_path / "read")).corpus.splits["train"]
    (tmp_path / "mine.txt").write_text("".join(" ".join(caption.tokens) + "\n" for caption in captions))
    options = "--preset", "quick", "-p", "word_vectors", "contexts", "-p", "artefacts", quick_artefacts
    cliora("run", "ablations", "plus", "--data", tmp_path / "mine.txt", "--out", tmp_path / "out", *options)
    assert set(read_results(tmp_path / "out", "curves").system) == {"diora", "diora_plus"}
    assert "best_only" in set(read_results(tmp_path / "out" / "try").variant)
    assert not re.search(r"seed 0: .*grounding", shown(tmp_path / "out", "06_ablations"))


def test_a_failure_stops_the_notebooks_beside_it_and_after_it(tmp_path):
    sources = {
        "slow": "import time; time.sleep(600)",
        "bad": "import os; raise KeyError(os.environ['MARK'])",
        "late": "1",
    }
    jobs = {}
    for name, source in sources.items():
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, tmp_path / f"{name}.ipynb")
        jobs[tmp_path / f"{name}.ipynb"] = Job(tmp_path / f"{name}-out.ipynb", {}, list(jobs) if name == "late" else ())
    with pytest.raises(ClioraError, match="KeyError: 'given'"):
        execute(jobs, {"MARK": "given"}, 2)
    assert not (tmp_path / "late-out.ipynb").exists()


def test_plain_papermill_refuses_a_misspelt_parameter(tmp_path):
    command = [sys.executable, "-m", "papermill", find_notebook("ablations"), "out.ipynb", "-p", "ablation", "flf"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode and "unknown parameter 'ablation'. Did you mean 'ablations'?" in done.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("diroa", "unknown notebook 'diroa'. Did you mean 'diora'?"),
        ("-p dimm 3", "Did you mean 'dim'?"),
        ("-p dim 3 -p dim 4", "given twice"),
        ("--data nowhere", "nowhere: no such file or folder"),
    ],
)
def test_run_refuses_before_any_notebook_starts(arguments, message, cliora, tmp_path):
    assert message in cliora("run", *arguments.split(), "--out", tmp_path, fails=True)
    assert not (tmp_path / "notebooks").exists()


def test_a_second_run_in_one_folder_is_refused(cliora, tmp_path):
    with claim(tmp_path / "notebooks"):
        assert "another `cliora run` is writing" in cliora("run", "--out", tmp_path, fails=True)


def test_a_copied_notebooks_links_lead_to_the_manual(cliora, tmp_path):
    (copied,) = cliora("notebooks", tmp_path)
    cells = [cell for path in copied["notebooks"] for cell in nbformat.read(path, 4).cells]
    links = [
        link for cell in cells if cell.cell_type == "markdown" for link in re.findall(r"\]\(([^)#:]+)[)#]", cell.source)
    ]
    assert len(links) > 5 and [link for link in links if ".." in link or not (tmp_path / link).exists()] == []


def test_copying_the_notebooks_never_overwrites_an_edit(cliora, tmp_path):
    (copied,) = cliora("notebooks", tmp_path)
    assert len(copied["notebooks"]) == len(bundled_notebooks()) >= 7
    (tmp_path / "03_chart.ipynb").write_text("mine")
    assert "03_chart.ipynb: exists and differs" in cliora("notebooks", tmp_path, fails=True)
    assert (tmp_path / "03_chart.ipynb").read_text() == "mine"
