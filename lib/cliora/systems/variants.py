"""The ``variant`` column: the parameters that make a run differ from the preset's, and then the system's own name."""

import re
from pathlib import Path
from typing import Any, get_args

from cliora.storage import fingerprint
from cliora.systems.catalogue import TAKEN, Untrained
from cliora.systems.parameters import Parameters, RegionSource, shaping
from cliora.systems.system import System

# Only the order of the parts; any other parameter follows these. Stored results depend on it.
_ORDER = (
    "keep_punctuation formulation composition score_init {diora} vocabulary_size train_captions dim "
    "diora_epochs diora_rate batch_size max_length negatives bf16 cliora_epochs cliora_rate comparison_epochs {others} "
    "text_encoder regions detector_weights region_count train_images"
)
_FILES = {"detector_weights": "detector", "text_encoder": "encoder", "word_vectors": "words", "extra_captions": "extra"}
_FILES |= {"regions": "regions"}


def variant_of(row: System | Untrained, parameters: Parameters) -> str:
    """Two runs of a system have one variant only if they have one plan."""
    return "+".join(filter(None, [*_parts(row, parameters), row.variant])) or "default"


def acting(row: System | Untrained, parameters: Parameters) -> dict[str, Any]:
    """The given parameters that change this row: each other one can be taken back without a trace."""
    given = parameters.given
    kept = {name: given[name] for name in given if name in Parameters.model_fields or name in TAKEN}
    corpus = {name: kept.pop(name, None) for name in ("data", "preset", "encoding")}
    if isinstance(row, Untrained):
        usual, names = Parameters(**corpus), shaping(frozenset(row.inputs))
        return {name: value for name, value in kept.items() if name in names and value != getattr(usual, name)}
    plan = row.plan(parameters) if kept else None
    for name in list(kept):
        fewer = {key: value for key, value in kept.items() if key != name}
        # A formulation names its rows alike under every preset, also where it is the preset's own.
        others = [fewer, fewer | {name: "default"}] if name == "formulation" else [fewer]
        if all(row.plan(Parameters(**corpus, **other)) == plan for other in others):
            kept = fewer
    return kept


def _parts(row: System | Untrained, parameters: Parameters) -> list[str]:
    if isinstance(row, Untrained) and row.members:
        return list(dict.fromkeys(part for member in row.members for part in _parts(member, parameters)))
    chart = isinstance(row, System) and "dim" in row.parameters
    order = _ORDER.format(diora="word_vectors" * chart, others="word_vectors").split()
    found = acting(row, parameters)
    return [
        part_for(name, found[name])
        for name in dict.fromkeys([*order, *Parameters.model_fields, *sorted(found)])
        if name in found
    ]


def part_for(name: str, value: Any) -> str:
    """What one parameter adds to a variant."""
    if (name, value) == ("formulation", "default"):  # under a preset that has another
        return "formulation=default"
    if name in ("formulation", "composition", "decoding") or (name == "regions" and value in get_args(RegionSource)):
        return value
    if (name, value) == ("word_vectors", "random"):
        return "random_words"
    if name == "start":  # a model's file is named after its variant, which would grow with each fine-tuning
        return "start=" + re.sub(r"(?<=^.{30}).*(?=@\w{6}$)", "", short_name(value)).replace("+", "_")
    if name in _FILES:
        return f"{_FILES[name]}={short_name(value)}"
    if isinstance(value, tuple):
        return f"{name}={'&'.join(value)}"
    return name if value is True else f"{name}={value}"


def short_name(source: str) -> str:
    """Of a file, or of a model on the hub. Two of them may share their last name."""
    path = Path(source).expanduser()
    place = str(path.resolve()) if path.exists() else source
    return path.name + ("" if path.name == source else f"@{fingerprint(place)[:6]}")
