"""Each notebook's exercises, done as a reader would, and the orders in which readers run notebooks.

The cells run in this process, on a few scenes whose models all the tests share, and nothing is rendered.
"""

import re
from typing import NamedTuple

import matplotlib
import matplotlib.pyplot as plt
import nbformat
import pytest
import torch

from cliora import InputError, figures
from cliora.regions import OwlVitExtractor, PatchExtractor
from cliora.systems.presets import SCENES
from cliora.workbook import part_study
from cliora.workbook.runner import find_notebook


class Answer(NamedTuple):
    """What a reader does for an exercise, beyond setting the parameters that its text sets.

    ``$1`` in `code` stands for the first piece of code in that text.
    """

    cells: str = ""  # a pattern for the cells to run again; the first two always are
    code: str = ""  # for a new cell at the end
    edit: tuple[str, str] = ("", "")  # to the cells that are run
    given: str = ""  # further lines of the parameters cell


OWN_FIELD = """
from dataclasses import dataclass
from cliora.models import Cliora, ModelConfig
from cliora.systems import SYSTEMS

@dataclass(frozen=True)
class Config(ModelConfig):
    shrink: float = 0.1

class Shrunk(Cliora):
    config_type = Config

    def loss_terms(self, state):
        return super().loss_terms(state) | {"shrink": self.config.shrink * state.words.square().mean()}

mine = SYSTEMS["cliora"].vary("shrunk", model=Shrunk)
"""
ALL = "."
# A notebook's cells that its answers need first, and an answer to each exercise.
ANSWERS = {
    "corpus": (
        "",
        Answer(ALL, "assert settings.keep_punctuation"),
        Answer(
            code="from cliora import Parse\n"
            "mine = [Parse(((0, len(c.tokens)), *((i, i + 2) for i, w in enumerate(c.tokens) if w in ('a', 'the'))))\n"
            "        for c in corpus.splits['val']]\n"
            "assert evaluate(corpus.splits['val'], mine)['corpus_f1'] > 0"
        ),
        Answer(ALL, given="data = 'captions.txt'"),
    ),
    "regions": (
        "",
        Answer("photograph", edit=("my_photograph = None", "my_photograph = 'photograph.jpg'")),
        Answer("my_photograph = |dropped_for", "assert len(kept) < 100", (r"> 0.6\]:((?s:.*))assert .*", r"> 0.3]:\1")),
        Answer(ALL, "assert len(found.boxes) == 3"),
        Answer("store|bounds", "assert 'patches' in store.extractor"),
    ),
    "chart": (
        r"^def (f|mix)",
        Answer(
            "^(zero|outside) = ",
            "changed = [not torch.allclose(outside[i, i + 1][0], before.outside_vector[0, i]) for i in range(n)]\n"
            "assert changed == [i != 2 for i in range(n)]",
            ("zero = ", "before = chart(leaves[None])\nleaves[2] = -leaves[2]\nzero = "),
        ),
        Answer(ALL, "assert not cells.inside_score.any()", ("zero = ", "chart.bilinear.zero_()\nzero = ")),
        Answer(ALL, "assert chart.composition == 'pooled'"),
        Answer(ALL, "assert len(trees) == 2", (', "near", "the", "box"', "")),
    ),
    "diora": (
        "",
        Answer("study.train", "assert set(report.rows(['diora']).seed) == {0, 1, 2}"),
        Answer(ALL, "assert model.form.initialisation == 'normal'"),
        Answer("^model, caption", "assert caption != study.corpus.splits['val'][0]", given="example = 3"),
    ),
    "cliora": (
        ALL,
        Answer(code="$1"),
        Answer(code="$1"),
        Answer(code="def fuse(h, v, batch):\n    return normalize(h + attention(4 * h, v, batch) @ v, dim=-1)\n$2"),
        Answer(code="i, j = caption.phrases[0].span\ndraw_by_region($1[None], ['mean'], 'The words')"),
    ),
    "ablations": (
        "",
        Answer("^asked|^study.train", "assert tables['table4'].rows[0][1] == '3'", given="ablations = 'continued'"),
        Answer("def show_sweep", "assert (settings.out_folder / 'sweep_gamma.pdf').exists()"),
        Answer(
            "^asked|^study.train",
            "assert tables['systems'].rows[-1][0] == 'CLIORA, best_only'",
            given="ablations = ''\nsystems = 'best_region.py'",
        ),
    ),
    "comparison": (
        "",
        Answer(code="assert study.train(*names).seed.nunique() == 4"),
        Answer(
            "^torch.manual_seed",
            "assert sorted(factors.grad.tolist()) == [0] * 6 + [1] * 4",
            (
                r'sum\(torch.einsum\("axy,x,y->a", .*((?s:.*))log_p = .*\n(.*)(?s:.*)',
                r"torch.stack([binary * beta[i, k][:, None] * beta[k, j] for k in range(i + 1, j)]).amax((0, 2, 3))\1"
                r"log_p = (root * beta[0, length][:N]).max().log()\n\2\nfactors.grad = factors.grad.round(decimals=4)",
            ),
        ),
        Answer(
            "^import json",
            "import json\n"
            "lines = [{'image': c.image, 'tokens': c.tokens, 'spans': [[0, 2]]} for c in study.corpus.splits['test']]\n"
            "open('FILE', 'w').write(''.join(json.dumps(line) + '\\n' for line in lines))\n"
            "study.compare()\n"
            "assert 'NAME' in figures.paper_tables(study.report())['table1'].markdown()",
        ),
    ),
    "vlgrammar": (
        "",
        Answer(
            "^study.train",
            "assert 'no_scan' in str(table.rows + table.header)",
            given="part_systems = 'vlgrammar,no_scan'",
        ),
        Answer("^model = |^batch = |^study.train", "assert 'Bed' in table.latex()", given="part_systems = 'vlgrammar'"),
        Answer("^study.train", "assert '±' in table.markdown()", given="part_systems = 'lpcfg'"),
    ),
    "figures": (
        "",
        Answer("paper_tables|paper.write", "assert 'twocolumn' in (settings.out_folder / 'paper.tex').read_text()"),
        Answer(
            "^trained|case_study|frame = ",
            "assert chosen == [4, 0, 2] and 'caption' in $1",
            given="examples = '4,0,2'",
        ),
        Answer("plot_recall", "assert 'seeds 0, 1, 2' in figures.plot_recall_by_label(report).get_label()"),
    ),
    "plus": (
        ALL,
        Answer(code="$1\nassert 'compact' in $2.markdown()"),
        Answer("^both = ", "assert study.model('diora_plus').teacher is None and settings.mirror"),
        Answer("^phrases, ", edit=(r"tail = .*((?s:.*))\n +np.testing.*", r"tail = 0.03\1")),
    ),
}


class Notebook:
    """One of the workbook's, with a namespace that lasts from run to run."""

    def __init__(self, name, artefacts):
        self.cells = nbformat.read(find_notebook(name), 4).cells
        self.code = [cell.source for cell in self.cells if cell.cell_type == "code"]
        self.usual = f"preset, out, artefacts, device = 'quick', 'out', {str(artefacts)!r}, 'cpu'"
        self.names = {"In": [], "__name__": "__main__"}

    def exercises(self):
        return re.split(r"^\d\. ", self.cells[-1].source, flags=re.MULTILINE)[1:]

    def run(self, cells=ALL, given="", edit=("", "")):
        parameters, imports, *rest = self.code
        chosen = [source for source in rest if cells and re.search(cells, source, re.MULTILINE)]
        sources = [re.sub(*edit, source) if edit[0] else source for source in (imports, *chosen)]
        assert not edit[0] or sources != [imports, *chosen]
        for source in (f"{parameters}\n{self.usual}\n{given}", *sources):
            self.execute(source.replace("steps=100", "steps=5"))

    def execute(self, source):
        self.names["In"].append(source)
        exec(source, self.names)
        plt.close("all")


@pytest.fixture
def notebook(tmp_path, tmp_path_factory, monkeypatch):
    """Opens a notebook in a folder that has the files which exercises ask for. Recordings stand in for downloads."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(SCENES, "quick", (16, 4))
    monkeypatch.setitem(part_study.SIZES, "quick", part_study.Sizes((8, 4), 16))
    monkeypatch.setattr(OwlVitExtractor, "propose", lambda *_: [figures.portrait_proposals()])
    monkeypatch.setattr(PatchExtractor, "encode", lambda *_: figures.portrait_patches()[:6, :6])
    monkeypatch.setattr(plt.Figure, "savefig", lambda _, file, **__: hasattr(file, "touch") and file.touch())
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    figures.portrait().save("photograph.jpg")
    (tmp_path / "captions.txt").write_text("".join(f"a dog runs {k} miles\n" for k in range(40)))
    subclass = next(cell for cell in Notebook("ablations", "").code if cell.startswith("class BestRegion"))
    imports = Notebook("ablations", "").code[1].partition("\nsettings")[0]
    (tmp_path / "best_region.py").write_text(
        f"{imports}\n{subclass.partition('log.')[0].replace('bench.compare', 'mine = ')}"
    )
    with matplotlib.rc_context(), torch.enable_grad():  # notebooks change both
        yield lambda name: Notebook(name, tmp_path_factory.getbasetemp() / "few scenes")
        figures.use_style()


@pytest.mark.parametrize("name", ANSWERS)
def test_every_exercise_can_be_done(name, notebook):
    (first, *answers), own = ANSWERS[name], notebook(name)
    if name == "figures":
        for earlier in ("diora", "cliora"):
            notebook(earlier).run("^study.train", "seeds = '0,1,2'")
    own.run(first, "additions = 'no_prior'" if name == "plus" else "")
    for text, answer in zip(own.exercises(), answers, strict=True):
        pieces = re.findall("`(.+?)`", text)
        given = "\n".join([*(piece for piece in pieces if re.match(r"\w+ = ", piece)), answer.given]).strip()
        if given or answer.cells:
            own.run(answer.cells, given, answer.edit)
        own.execute(re.sub(r"\$(\d)", lambda found, pieces=pieces: pieces[int(found[1]) - 1], answer.code))


@pytest.mark.parametrize("length", [2, 4, 14])
def test_the_chart_takes_a_caption_of_any_length(length, notebook, capsys):
    notebook("chart").run(edit=(r"tokens = \[.*\]", f"tokens = ['word'] * {length}"))
    assert f"all {length * (length + 1) // 2} cells agree" in capsys.readouterr().out


@pytest.mark.parametrize(("line", "meant"), [("epochs = 3", "'cliora_epochs'"), ("lr = 0.1", "'diora_rate'")])
def test_a_parameter_that_would_change_nothing_is_refused(line, meant, notebook, capsys):
    with pytest.raises(InputError, match=meant):
        notebook("chart").run("", line)
    notebook("chart").run("", "patience = 3")
    assert "'patience' is no parameter of the workbook" in capsys.readouterr().err


def test_the_paper_outlasts_a_sweep_and_the_notebooks_that_run_after_it(notebook, tmp_path, capsys):
    def paper(given=""):
        notebook("figures").run("paper_tables|sweep_rows|paper.write", f"venue = 'acl'\n{given}", ("keep.*plot_.*", ""))
        return set(re.findall(r"(\w+)\.(?:tex|pdf)\}", (tmp_path / "out/paper.tex").read_text()))

    def ablate():
        given = "ablations = 'flf,global,continued'\nsweep = 'unit_words=true,false'"
        notebook("ablations").run("^asked|^study.train|def show_sweep", given)

    ablate()
    plain = paper()
    assert {"table4", "table6"} <= plain == paper("sweep = 'gamma=0,1'")
    assert "1 of its 2 points have no scores" in capsys.readouterr().err
    assert paper("sweep = 'unit_words=true,false'") == plain | {"sweep", "sweep_unit_words"}
    before = {path: path.read_text() for path in tmp_path.glob("out/*.tex")}
    ablate()
    assert before == {path: path.read_text() for path in before}


def test_a_sweep_of_a_users_own_field_gets_its_table_and_plot(notebook, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_FIELD)
    given = "systems = 'mine.py'\nsweep = 'shrink=0,0.5'"
    notebook("ablations").run("def show_sweep", given)
    notebook("figures").run("sweep_rows|paper.write", given, ("keep.*plot_.*", ""))
    assert "sweep_shrink.pdf" in (tmp_path / "out/paper.tex").read_text()
    assert re.findall(r"^\| ([\d.]+) \|", (tmp_path / "out/sweep.md").read_text(), re.MULTILINE) == ["0", "0.5"]


def test_the_last_notebook_of_results_runs_alone(notebook, tmp_path):
    notebook("figures").run("paper_tables", "out = artefacts = device = None")
    assert "CLIORA" in (tmp_path / "runs/scenes/table1.md").read_text()
    with pytest.raises(InputError, match="holds no results yet"):  # a mistyped folder trains nothing
        notebook("figures").run("")
