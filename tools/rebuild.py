"""Rebuild a folder of figures/ with today's code: train what is missing, and draw it all again.

Usage: python tools/rebuild.py FOLDER [JOBS]

The corpora are read from data/, and the work is kept in runs/rebuild/, so the same command resumes. The folder is
replaced only when all its rows are there. `make notebooks` rebuilds figures/scenes.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cliora import ClioraError, figures
from cliora.progress import show_progress
from cliora.vlgrammar.tables import part_tables
from cliora.workbook import PartStudy, Settings, Study

ROOT = Path(__file__).parents[1]
FEW = "0-1"  # the seeds of the sweeps and of the corpora without images
SWEEPS = "gamma=0,0.5,1", "reconstruction_weight=0.25,1,4", "margin=0.05,0.2,0.8"  # γ, λ and the margin
# Why CLIORA's grounding depends on the lengths of its inputs: short runs that swap one thing at a time.
SHORT = {"seeds": 0, "diora_epochs": 1, "cliora_epochs": 2}
AS_THEY_COME = {"word_length": 0, "feature_scale": 1}
SWAPS: dict[str, dict[str, Any]] = {
    "Words and features as they come": AS_THEY_COME,
    "The same, without the test-time scaling": AS_THEY_COME | {"unit_words": False},
    "Longer features": {"word_length": 0},
    "Shorter words": {"feature_scale": 1},
    "Both": {},
}
PLOTS = {
    "figure3_recall_by_label": figures.plot_recall_by_label,
    "figure4_recall_by_length": figures.plot_recall_by_length,
    "figure11_constituents": figures.plot_constituents,
    "punctuation": figures.plot_punctuation,
    "training_curves": figures.plot_curves,
    "ablations": figures.plot_ablations,
    "comparison": figures.plot_comparison,
}


def flickr_overnight(settings: Settings) -> None:
    study, contexts = Study(settings), ("global", "none", "language")
    study.record_baselines()
    study.record_region_bounds()
    study.record_gains(["cliora", "shuffled", "flf", "slf", "flf_slf", *contexts], "continued")  # it trains both sides
    study.record_gains(["cliora", "flf", "slf"], "diora")
    for control in ("shuffled", "maf_star", "diora_maf_star", *contexts):
        study.record_gains(["cliora"], control)
    for control in ("diora_random_words", "cpcfg_uniform"):
        study.record_gains(["diora"], control)
    Study(settings.replace(unit_words=False)).train("cliora")
    Study(settings.replace(seeds=0)).train("maf")
    for swap in SWAPS.values():
        Study(settings.replace(**SHORT, **swap)).train("cliora")


def flickr(settings: Settings) -> None:
    study, few, one = (Study(settings.replace(seeds=seeds)) for seeds in (settings.seeds, FEW, 0))
    study.record_baselines()
    study.record_region_bounds()
    study.train("diora", "cliora", "diora_plus", "cliora_plus")
    study.train("cpcfg", "cpcfg_uniform", "vcpcfg", "vgnsl", "vgnsl_hi", "maf_star", "maf", "diora_random_words")
    study.record_ccrr_baseline()
    for grid in SWEEPS:
        few.sweep(grid)
    additions = "no_teacher", "no_minimum_risk", "no_soft_words", "no_labels", "no_prior", "no_lexicon"
    one.record_gains(additions, "cliora_plus")
    mirrored = Study(settings.replace(seeds=0, mirror=True))
    mirrored.record_baselines()
    mirrored.train("diora_plus", "cpcfg")


def text_alone(settings: Settings) -> None:
    study = Study(settings.replace(seeds=FEW))
    study.record_baselines()
    study.train("diora_plus")


def parts(settings: Settings) -> None:
    PartStudy(settings).train(*settings.part_systems)


FOLDERS: dict[str, tuple[Callable[[Settings], None], dict[str, Any]]] = {
    "flickr-overnight": (flickr_overnight, {"data": "data/flickr", "preset": "overnight"}),
    "flickr": (flickr, {"data": "data/flickr"}),
    "mscoco": (text_alone, {"data": "data/mscoco-text"}),
    "keyaki": (text_alone, {"data": "data/keyaki"}),
    "parts": (parts, {}),
}


def draw(settings: Settings, drawn: Path) -> None:
    """From the results files alone, so that no photograph and no caption of a corpus is among the figures."""
    shutil.rmtree(drawn, ignore_errors=True)
    drawn.mkdir()
    for file in (*settings.out_folder.glob("*.csv"), settings.out_folder / "config.json"):
        shutil.copy(file, drawn)
    figures.use_style("iclr")
    report, paper = figures.Report(drawn), figures.Paper(drawn)
    items: dict[str, Any] = figures.paper_tables(report) | part_tables(report)
    if settings.data:
        items["mirror"] = figures.mirror_table(report, figures.Report(drawn, settings.replace(mirror=True).variant))
        items |= {name: plot(report) for name, plot in PLOTS.items()}
    for grid in SWEEPS if settings.out_folder.name == "flickr" else ():
        rows = settings.replace(seeds=FEW, sweep=grid).sweep_rows()
        items |= figures.plot_sweeps(rows) | {f"sweep_{grid.partition('=')[0]}_table": figures.sweep_table(rows)}
    for name, item in items.items():
        if item is not None:
            paper.add(name, item)
    paper.write()


def rebuild(name: str, jobs: str = "1") -> None:
    train, given = FOLDERS[name]
    settings = Settings(**given, out=f"runs/rebuild/{name}", seeds="0-3", jobs=jobs)
    train(settings)
    draw(settings, drawn := settings.out_folder / "drawn")
    shutil.rmtree(ROOT / "figures" / name, ignore_errors=True)
    shutil.move(drawn, ROOT / "figures" / name)


if __name__ == "__main__":
    if not 1 < len(sys.argv) < 4 or sys.argv[1] not in FOLDERS:
        sys.exit(f"usage: python tools/rebuild.py {{{','.join(FOLDERS)}}} [JOBS]")
    show_progress()
    try:
        rebuild(*sys.argv[1:])
    except ClioraError as error:
        sys.exit(f"error: {error}")
