"""Files of earlier format versions, as today's. No other code knows what has changed.

Until version 1 of a model and version 2 of a results folder, ``diora`` and ``cliora`` named our own model, unless the
formulation was `released` or `printed`, and one formulation held the fields of both.
"""

import math
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

# The fields of CLIORA+, each with the value that switches it off.
_OFF: dict[str, Any] = {
    **dict.fromkeys(("span_marginals", "word_spans", "own_queries", "scaled_word_score", "soft_word_score"), False),
    **dict.fromkeys(("minimum_risk", "head_word", "lexicon"), False),
    **dict.fromkeys(("region_prior", "relative_prior", "right_edge", "label_weight", "teacher_weight"), 0.0),
    **dict.fromkeys(("per_word_weight", "head_sharpness", "plural_reach", "exclusion"), 0.0),
    **{"plural_boxes": 1, "teacher_after": 0.5},
}
_SYSTEMS = {"diora": "diora_plus", "cliora": "cliora_plus", "diora_maf_star": "diora_plus_maf_star"}
_NAMES = _SYSTEMS | {"continued": "plus_continued", "shuffled": "plus_shuffled"}


def upgraded_model(model: Any, config: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The class and the configuration of a version 1 model or training state. A user's subclass gains the additions."""
    from cliora import plus  # only models need torch

    if "formulation" not in config:
        return model, config
    config = _split(config)
    if issubclass(model, plus.ClioraPlus) or _has_additions(config):
        model = plus.combined(model, plus.ClioraPlus)
    known = {field.name for field in fields(model.config_type)}
    return model, {name: value for name, value in config.items() if name in known or name not in _OFF}


def upgraded_weights(tensors: dict[str, Any], model: Any) -> dict[str, Any]:
    """Until version 2 of a model or a training state, the teacher was one grammar. It stands for each of today's."""
    if (teacher := getattr(model, "teacher", None)) is None or not hasattr(teacher, "corpus"):
        return tensors
    upgraded = dict(tensors)
    for key, tensor in tensors.items():
        if key.endswith(("teacher.root", "teacher.rules", "teacher.emission")):
            upgraded[key] = tensor.expand(len(teacher.root), *tensor.shape)
            upgraded[f"{key.rpartition('.')[0]}.corpus"] = teacher.corpus.new_zeros(())
    return upgraded


def _split(config: dict[str, Any]) -> dict[str, Any]:
    """Move the fields of CLIORA+ out of the formulation. Averaging has always been the schedule's."""
    form = {name: value for name, value in config["formulation"].items() if name != "averaging"}
    if form.get("span_score") == "marginal":
        form |= {"span_score": "exp", "span_marginals": True}
    additions = {name: form.pop(name, off) for name, off in _OFF.items()}
    return additions | config | {"formulation": form}


def _has_additions(config: dict[str, Any]) -> bool:
    return any(config[name] != off for name, off in _OFF.items() if name != "teacher_after")


def _row(config: dict[str, Any], system: str, variant: str, seed: Any = None) -> tuple[str, str]:
    """Today's system and variant. The default of the first release had rules of English, so it is a variant."""
    parts = [part for part in variant.split("+") if part != "default"]
    ours = [part for part in parts if part.partition("=")[0] in (*_OFF, "averaging")]
    if system not in _SYSTEMS or ({"released", "printed"} & set(parts) and not ours):
        return system, variant
    parts = [f"plus_{part}" if part in ours else part for part in parts]
    runs = {key: run for key, run in config["runs"].items() if key.startswith(f"{system}/{variant}/")}
    made = [run for key, run in runs.items() if seed is None or key.endswith(f"/{seed}")]
    first_release = config["version"] == 1 or any("date" not in run for run in made)
    if first_release and "english" not in variant and not {"released", "printed"} & set(parts):
        parts.insert(0, "english")
    return _SYSTEMS[system], "+".join(parts) or "default"


def renamed_runs(config: dict[str, Any]) -> dict[str, str]:
    """Today's key of each of an earlier ``config.json``'s runs."""
    split = {key: key.split("/") for key in config["runs"]}
    return {key: "/".join([*own[:-3], *_row(config, *own[-3:]), own[-1]]) for key, own in split.items()}


def earlier_outputs(folder: Path) -> list[Path]:
    """What an earlier release drew and executed in `folder`. It shows our model under the paper's name.

    Whether the user has edited any of it cannot be told, so it is put away and not replaced.
    """
    drawn = (folder / ".drawn").read_text("utf-8").splitlines() if (folder / ".drawn").exists() else []
    executed = [path for path in folder.glob("notebooks/*.ipynb") if b"injected-parameters" in path.read_bytes()]
    return [*(folder / Path(name).name for name in (*drawn, ".drawn")), *folder.glob("skipped*.txt"), *executed]


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    runs, rows = {}, {}
    for old, new in renamed_runs(config).items():
        run = config["runs"][old]
        runs[new] = run | {"model": _split(run["model"])} if "formulation" in run.get("model", {}) else run
        if "members" in run and _row(config, "cliora", old.split("/")[-2])[0] != "cliora":  # of an ensemble
            runs[new] = run | {key: list(map(_member, run[key])) for key in ("members", "chosen_from") if key in run}
    for key, entry in config.get("rows", {}).items():
        corpus, system, variant = key.split("/")
        row, entry = _row(config, system, variant), dict(entry)
        if "varies" in entry and (row[0] != system or _is_over_ours(config, entry)):
            entry["under"] = [_row(config, entry["varies"], own)[1] for own in entry["under"]]
            entry |= {
                name: _NAMES.get(entry[name], entry[name])
                for name in ("varies", "control", "starts_from")
                if name in entry
            }
        elif row[0] != system:
            entry["name"] = _NAMES.get(entry["name"], entry["name"])
        if row[0] != system:
            entry["label"] = entry["label"].replace("DIORA", "DIORA+").replace("CLIORA", "CLIORA+")
        rows["/".join((corpus, *row))] = entry
    return config | {"runs": runs, "rows": rows}


def _member(run: str) -> str:
    """``diora_random_words/3`` is ``diora_plus_random_words/3``."""
    return re.sub(r"^(diora|cliora)", r"\1_plus", run)


def _is_over_ours(config: dict[str, Any], entry: dict[str, Any]) -> bool:
    """Whether a user's parser or predictions were compared with our model."""
    return entry["varies"] not in _SYSTEMS and any(_row(config, "cliora", own)[0] != "cliora" for own in entry["under"])


def upgraded_table(table: str, frame: Any, config: dict[str, Any], results: Any) -> Any:
    """A table of an earlier results folder. For the gains, `results` are today's."""
    if "system" not in frame or frame.empty:
        return frame
    keys = list(zip(frame.system, frame.variant, frame.get("seed", [None] * len(frame)), strict=True))
    rows = {key: _row(config, *key) for key in set(keys)}
    upgraded = frame.assign(system=[rows[key][0] for key in keys], variant=[rows[key][1] for key in keys])
    if table != "gains":
        return upgraded
    over_ours = ~upgraded.system.isin(_SYSTEMS) & ~frame.variant.str.contains("released|printed")
    upgraded.loc[over_ours, "control"] = upgraded.control.replace(_NAMES)
    return _with_seeds(upgraded, results)


def _with_seeds(gains: Any, results: Any) -> Any:
    """Fill in the column ``seeds``. Version 2 gave each seed a line, and version 1 only counted them."""
    f1 = results[results.metric == "corpus_f1"].groupby(["system", "variant", "split"])
    scores, gains = {key: own.set_index("seed").value for key, own in f1}, gains.copy()
    for (_, *row, control), group in gains[gains.seeds == ""].groupby(list(gains.columns[:5])):
        seeds = group.value[group.metric.str.startswith("seed_")].tolist()
        if not seeds and tuple(row) in scores:
            seeds, gains.loc[group.index, "value"] = _widened(group, scores, tuple(row), control)
        gains.loc[group.index, "seeds"] = " ".join(str(int(seed)) for seed in sorted(seeds))
    return gains


def _widened(group: Any, scores: dict[tuple, Any], row: tuple, control: str) -> tuple[list[int], Any]:
    """The seeds and the values of a version 1 gain.

    Its interval covered the images alone, so the seeds' spread is added in quadrature, which errs on the wide side.
    It did not name its control's variant: that is the one whose scores give its gain.
    """
    from cliora.evaluation.intervals import seed_half_width

    stored = dict(zip(group.metric, group.value, strict=True))
    for system, variant, split in scores:
        by_seed = (scores[row] - scores[system, variant, split]).dropna()
        is_control = split == row[2] and (system == control or variant.endswith(control.removeprefix("plus_")))
        if is_control and len(by_seed) == stored.get("seeds") and abs(by_seed.mean() - stored["gain"]) <= 0.01:
            half = math.hypot((stored["high"] - stored["low"]) / 2, seed_half_width(by_seed.to_numpy()))
            stored |= {"low": stored["gain"] - half, "high": stored["gain"] + half}
            return list(by_seed.index), list(stored.values())
    return [], group.value
