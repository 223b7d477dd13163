"""Files of earlier format versions, as today's. No other code knows what has changed.

Until version 1 of a model and version 2 of a results folder, ``diora`` and ``cliora`` named our own model, unless the
formulation was `released` or `printed`, and one formulation held the fields of both.
"""

from dataclasses import fields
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


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    runs, rows = {}, {}
    for old, new in renamed_runs(config).items():
        run = config["runs"][old]
        runs[new] = run | {"model": _split(run["model"])} if "formulation" in run.get("model", {}) else run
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
    return _widened(upgraded, results)


def _widened(gains: Any, results: Any) -> Any:
    """A version 1 interval covered the images alone. Add the seeds' spread in quadrature, which errs wide."""
    import pandas as pd

    from cliora.evaluation.intervals import seed_half_width

    f1 = results[results.metric == "corpus_f1"].groupby(["system", "variant", "split"])
    scores, groups = {key: own.set_index("seed").value for key, own in f1}, []
    for (_, system, variant, split, control), group in gains.groupby(list(gains.columns[:5]), sort=False):
        stored = dict(zip(group.metric, group.value, strict=True))
        is_old = not any(name.startswith("seed_") for name in stored) and (system, variant, split) in scores
        # It did not name its control's variant, which is the one whose scores give its gain.
        named = [key for key in scores if key[0] == control or key[1].endswith(control.removeprefix("plus_"))]
        for key in [key for key in named if is_old and key[2] == split]:
            by_seed = (scores[system, variant, split] - scores[key]).dropna()
            if len(by_seed) == stored.get("seeds") and abs(by_seed.mean() - stored["gain"]) <= 0.01:
                half = (((stored["high"] - stored["low"]) / 2) ** 2 + seed_half_width(by_seed.to_numpy()) ** 2) ** 0.5
                stored |= {"low": stored["gain"] - half, "high": stored["gain"] + half}
                stored |= {f"seed_{seed}": seed for seed in by_seed.index}
                break
        groups += [(*group.iloc[0, :5], *pair) for pair in stored.items()]
    return pd.DataFrame(groups, columns=gains.columns)
