"""The model that the parameter `start` names, and what a system takes over from it."""

from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from cliora.apply.loading import SHIPPED_MODEL
from cliora.errors import InputError
from cliora.models import Checkpoint, Cliora, load_checkpoint
from cliora.storage import require


def start_file(start: str) -> Path:
    return SHIPPED_MODEL if start == "shipped" else require(Path(start).expanduser())


def starting_point(start: str) -> Checkpoint:
    """It is shared, so copy its model before changing it."""
    file = start_file(start)
    return _loaded(file.resolve(), file.stat().st_ctime_ns)


@lru_cache(maxsize=4)
def _loaded(file: Path, _changed: int) -> Checkpoint:
    checkpoint = load_checkpoint(file)
    if not isinstance(checkpoint.model, Cliora):
        raise InputError(f"{file}: holds a {checkpoint.model.kind}; only a DIORA or a CLIORA can be fine-tuned")
    return checkpoint


def starting_values(start: str) -> dict[str, Any]:
    """The fields of its configuration and of its formulation, side by side."""
    config = asdict(starting_point(start).model.config)
    return config.pop("formulation") | config
