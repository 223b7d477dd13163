"""Write the tables of README.md and docs/results.md from the results files in figures/.

Usage: python tools/result_tables.py
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parameter_tables import filled, markdown
from rebuild import FOLDERS, SHORT, SWAPS, SWEEPS

from cliora.figures import Report
from cliora.figures.report import published
from cliora.figures.table import number, spread, summary
from cliora.systems.catalogue import BUILT_IN
from cliora.workbook import Settings

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs" / "results.md"
F1, GROUNDING, CCRR = HEADLINE = "corpus_f1", "grounding_accuracy", "ccrr"
TITLES = ["Corpus F1", "Grounding", "CCRR"]


def _report(folder: str, **changes: Any) -> Report:
    changes.pop("seeds", None)
    return Report(ROOT / "figures" / folder, Settings(**FOLDERS[folder][1], **changes).variant)


def _cells(report: Report, *names: str, metrics: Sequence[str] = HEADLINE, split: str = "test") -> list[str]:
    """Each metric, of the first of `names` that has it."""
    rows = report.scores(names, split)
    assert set(rows.name) == set(names), f"{report.folder} lacks some of {names}"
    found = (rows[rows.metric == metric] for metric in metrics)
    return [summary(own.value[own.name == own.name.iloc[0]]) if len(own) else "" for own in found]


def _seeds(report: Report, name: str) -> str:
    return str(report.scores([name], "test").seed.nunique() or "")


def _quoted(name: str, metric: str = F1, split: str = "test") -> tuple[float, float]:
    quotes = published().set_index(["corpus", "system", "variant", "split", "metric"])
    row = quotes.loc["flickr30k", BUILT_IN[name].system, BUILT_IN[name].variant or "default", split, metric]
    return row["mean"], row["std"]


def _interval(gain: dict[str, float] | None) -> str:
    return "{} [{}, {}]".format(*(number(value, signed=True) for value in gain.values())) if gain else ""


def _headline(recipe: Report, laptop: Report) -> list[list[str]]:
    return [
        ["", *TITLES],
        ["**CLIORA**, by the authors' recipe", *_cells(recipe, "cliora")],
        ["The paper's (quoted)", *(spread(*_quoted("cliora", metric)) for metric in HEADLINE)],
        ["CLIORA, in a minute: our default", *_cells(laptop, "cliora")],
        ["**CLIORA+**", *_cells(laptop, "cliora_plus")],
        ["Right branching; largest box", *_cells(laptop, "right", "largest_box")],
    ]


def _recipe(recipe: Report) -> list[list[str]]:
    def each_seed(name: str) -> str:
        return ", ".join(map(number, recipe.rows([name], split="test", metric=F1).sort_values("seed").value))

    lines = [["", *TITLES, "F1 by seed"]]
    labels = {"diora": "DIORA", "diora_maf_star": "DIORA + MAF\\*", "cliora": "**CLIORA**"}
    labels |= {"continued": "DIORA, same extra steps", "shuffled": "CLIORA, shuffled images"}
    labels |= {"diora_random_words": "DIORA, random words", "cpcfg_uniform": "C-PCFG, uniform start"}
    lines += [[label, *_cells(recipe, name), each_seed(name)] for name, label in labels.items()]
    unscaled = _cells(_report("flickr-overnight", unit_words=False), "cliora")
    lines.append(["CLIORA, without the test-time scaling", *unscaled, ""])
    lines.append(["MAF, trained on reference phrases; seed 0", *_cells(recipe, "maf"), ""])
    return [*lines, ["Best binary tree; best region", *_cells(recipe, "best_binary", "best_region"), ""]]


def _claims(recipe: Report) -> list[list[str]]:
    claims = (
        ("CLIORA's trees beat DIORA's", "cliora", "diora", F1, "test"),
        ("Feature-level fusion helps", "flf", "diora", F1, "test"),
        ("Score-level fusion helps", "slf", "diora", F1, "test"),
        ("Regions beat a global vector", "cliora", "global", F1, "val"),
        ("Regions beat no context", "cliora", "none", F1, "val"),
        ("Regions beat a language context", "cliora", "language", F1, "val"),
        ("CLIORA grounds better than MAF\\*", "cliora", "maf_star", GROUNDING, "test"),
        ("Its CCRR beats DIORA + MAF\\*'s", "cliora", "diora_maf_star", CCRR, "test"),
        ("Pretrained words help", "diora", "diora_random_words", F1, "test"),
        ("DIORA beats C-PCFG", "diora", "cpcfg_uniform", F1, "test"),
    )
    lines = [["Claim", "Quoted gain", "Ours", "Verdict"]]
    for claim, name, control, metric, split in claims:
        theirs = _quoted(name, metric, split)[0] - _quoted(control.removesuffix("_uniform"), metric, split)[0]
        gain = recipe.gain(name, control, split, metric)
        assert gain, claim
        verdict = "holds" if gain["low"] > 0 else "reversed" if gain["high"] < 0 else "cannot tell"
        verdict += ", but smaller" if verdict != "reversed" and gain["high"] < theirs else ""
        lines.append([claim, number(theirs, signed=True), _interval(gain), verdict])
    return lines


def _controls(recipe: Report) -> list[list[str]]:
    names = "cliora", "shuffled", "flf", "slf", "flf_slf", "global", "none", "language"
    rows = ((name, recipe.gain(name, "continued", "test")) for name in names)
    lines = [[BUILT_IN[name].label, _interval(gain), *_cells(recipe, name, metrics=[GROUNDING])] for name, gain in rows]
    lines.append(["CLIORA, over shuffled images instead", _interval(recipe.gain("cliora", "shuffled", "test")), ""])
    return [["", "F1 over DIORA with the same steps", "Grounding"], *lines]


def _swaps() -> list[list[str]]:
    reports = {label: _report("flickr-overnight", **SHORT, **swap) for label, swap in SWAPS.items()}
    lines = [[label, *_cells(own, "cliora", metrics=[GROUNDING], split="val")] for label, own in reports.items()]
    return [["Seed 0, validation", "Grounding"], *lines]


def _systems(laptop: Report) -> list[list[str]]:
    names = "vgnsl vgnsl_hi cpcfg_uniform cpcfg vcpcfg maf_star maf diora cliora diora_plus cliora_plus"
    rows = [[BUILT_IN[name].label.replace("*", "\\*"), *_cells(laptop, name)] for name in names.split()]
    return [["", *TITLES], *rows]


def _sweeps() -> list[list[str]]:
    lines = [["Validation", "Values", "Corpus F1", "Grounding"]]
    for name, _, values in (grid.partition("=") for grid in SWEEPS):
        reports = [_report("flickr", **{name: value}) for value in values.split(",")]
        rows = [own.scores(["cliora"], "val") for own in reports]
        seeds = set.intersection(*(set(own.seed) for own in rows))
        means = [own[own.seed.isin(seeds)].groupby("metric").value.mean() for own in rows]
        cells = (", ".join(number(own[metric]) for own in means) for metric in (F1, GROUNDING))
        lines.append([f"`{name}`", values.replace(",", ", "), *cells])
    return lines


def _text() -> list[list[str]]:
    reports = [_report(folder) for folder in ("flickr", "mscoco", "keyaki")]
    rows = {"Left branching": ("left", F1), "Right branching": ("right", F1), "`counts`": ("counts", F1)}
    rows |= {"**DIORA+**": ("diora_plus", F1), "Its `long_subject_recall`": ("diora_plus", "long_subject_recall")}
    lines = [[label, *(_cells(own, name, metrics=[m])[0] for own in reports)] for label, (name, m) in rows.items()]
    return [["", "Flickr", "MSCOCO", "Keyaki"], *lines, ["Its seeds", *(_seeds(own, "diora_plus") for own in reports)]]


def _additions(laptop: Report) -> list[list[str]]:
    lines = [["CLIORA+, seed 0", *TITLES[:2]]]
    for name in laptop.rows([name for name in BUILT_IN if name.startswith("no_")]).name.unique():
        gains = (laptop.gain(name, "cliora_plus", "test", metric) or {} for metric in (F1, GROUNDING))
        lines.append([BUILT_IN[name].label, *(number(gain["gain"], signed=True) for gain in gains)])
    return lines


def _parts() -> list[list[str]]:
    rows = _report("parts").tables["parts"].query("split == 'test' and corpus == 'chair' and variant == 'default'")
    lines = [["Corpus F1", "Right branching", "Single grammar", "Joint"]]
    for side, single in (("Vision", "vpcfg"), ("Language", "lpcfg")):
        own = rows[rows.metric == f"{side.lower()}_corpus_f1"]
        lines.append(
            [side, *(summary(own.value[own.system == x], x == "right") for x in ("right", single, "vlgrammar"))]
        )
    return lines


def tables() -> dict[str, str]:
    recipe, laptop = _report("flickr-overnight"), _report("flickr")
    found = {"headline": _headline(recipe, laptop), "recipe": _recipe(recipe), "claims": _claims(recipe)}
    found |= {"controls": _controls(recipe), "swaps": _swaps(), "systems": _systems(laptop), "sweeps": _sweeps()}
    found |= {"text": _text(), "additions": _additions(laptop), "parts": _parts()}
    return {name: markdown(lines) for name, lines in found.items()}


if __name__ == "__main__":
    written = tables()
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8"), written), "utf-8")
